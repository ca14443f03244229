"""Visits room by room, for a world that is made of screens."""

import numpy as np
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure

from cairn.report.html import PAGE_INCHES
from cairn.training.history import RunHistory

COLUMNS = 4
BINS_PER_CELL = 2


def plot_rooms(history: RunHistory) -> Figure | None:
    floor = history.floor
    if not floor or floor.rooms is None or not history.episodes:
        return None
    points = np.concatenate([episode.path for episode in history.episodes])
    room_mask = floor.get_room_mask(points)
    side, counts = floor.cell_size / BINS_PER_CELL, {}
    for room_index, (left, bottom, right, top) in enumerate(floor.rooms):
        edges = [np.arange(left, right + side, side), np.arange(bottom, top + side, side)]
        if (inside := room_mask[:, room_index]).any():
            counts[room_index] = np.histogramdd(points[inside], edges)[0]
    rows = -(-len(counts) // COLUMNS)
    figure = Figure((PAGE_INCHES, 0.85 * rows * PAGE_INCHES / COLUMNS), layout="constrained")
    scale = LogNorm(1, max(10, *(count.max() for count in counts.values())))
    for subplot_index, (room_index, count) in enumerate(counts.items(), 1):
        axes = figure.add_subplot(rows, COLUMNS, subplot_index, xticks=[], yticks=[])
        image = axes.imshow(np.ma.masked_equal(count.T, 0), norm=scale, origin="lower")
        axes.set_title(f"Room {room_index}: {count.sum():,.0f} visits")
    figure.colorbar(image, ax=figure.axes, label="visits", shrink=0.8)
    return figure
