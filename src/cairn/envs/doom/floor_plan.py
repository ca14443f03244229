"""Computes the reachable part of a map's floor."""

import numpy as np
from scipy import ndimage

from cairn.envs.doom.level import Level
from cairn.envs.floor import FloorPlan

CELL_UNITS = 64
SAMPLE_UNITS = 8
PLAYER_RADIUS_UNITS = 16


def compute_floor_plan(level: Level, start: tuple[float, float]) -> FloorPlan:
    """Flood-fill from `start`. Steps, doors and obstacles other than walls are ignored."""
    segments = level.walls.reshape(-1, 2, 2)
    low, high = _get_sample_bounds(np.vstack([*segments, start]))
    free_mask = np.ones(high - low, bool)  # [x, y]
    for segment in segments:
        first, last = _get_sample_bounds(segment)
        window = tuple(map(slice, first - low, last - low, strict=True))
        xs, ys = ((np.arange(a, b) + 0.5) * SAMPLE_UNITS for a, b in zip(first, last, strict=True))
        free_mask[window] &= (
            _compute_segment_distances(xs[:, None] + 1j * ys, *segment @ [1, 1j])
            >= PLAYER_RADIUS_UNITS
        )

    # A start that touches a wall lies on a blocked sample, so take the nearest clear one.
    regions, _ = ndimage.label(free_mask)
    first, last = _get_sample_bounds(np.array([start]))
    nearby = np.argwhere(free_mask[tuple(map(slice, first - low, last - low, strict=True))]) + first
    nearest = nearby[np.linalg.norm((nearby + 0.5) * SAMPLE_UNITS - start, axis=1).argmin()]
    reached = np.argwhere(regions == regions[tuple(nearest - low)]) + low
    return FloorPlan(level.walls, start, level.goal, CELL_UNITS, _to_cells(reached))


def _get_sample_bounds(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Index bounds of a box of samples that holds the points and a player beside them."""
    margin = 2 * PLAYER_RADIUS_UNITS
    low, high = points.min(axis=0) - margin, points.max(axis=0) + margin
    return (low // SAMPLE_UNITS).astype(int), (high // SAMPLE_UNITS).astype(int) + 1


def _compute_segment_distances(points: np.ndarray, begin: complex, end: complex) -> np.ndarray:
    """The distances from `points` to a segment, all given as complex numbers."""
    projection = np.clip(((points - begin) / (end - begin)).real, 0, 1) if end != begin else 0
    return np.abs(points - begin - projection * (end - begin))


def _to_cells(samples: np.ndarray) -> np.ndarray:
    cells = samples // (CELL_UNITS // SAMPLE_UNITS)
    low = cells.min(axis=0)
    occupied_mask = np.zeros(
        cells.max(axis=0) - low + 1, bool
    )  # far quicker than np.unique on rows
    occupied_mask[tuple((cells - low).T)] = True
    return np.argwhere(occupied_mask) + low
