"""Figures drawn on the true floor plan."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import LineCollection
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from cairn.data.graph_summary import GraphSummary
from cairn.envs.episode_stats import EpisodeStats
from cairn.envs.floor import FloorPlan
from cairn.report.goals import SUCCESS_LABEL
from cairn.training.exports import get_true_positions
from cairn.training.history import RunHistory

FIGURE_INCHES = (6.4, 5.6)
MAX_BINS = 500  # per axis
GOAL_COLOR = "#00c853"  # in neither color map
NO_POSITIONS = np.zeros((0, 2))


@dataclass(frozen=True)
class Viewport:
    """The rectangle of floor that a figure shows."""

    floor: FloorPlan
    low: np.ndarray
    high: np.ndarray
    bin_size: float

    @classmethod
    def from_histories(cls, histories: Sequence[RunHistory]) -> Self:
        """The bounds of all walls and visited positions. `histories` must have a floor plan."""
        floor = histories[0].floor
        assert floor
        visited = np.concatenate(
            [
                [floor.start],
                *(episode.path for history in histories for episode in history.episodes),
            ]
        )
        # In a grid world positions are whole steps apart, and half-cells would leave stripes.
        is_on_grid = np.allclose((visited - visited[0]) / floor.cell_size % 1, 0)
        side = floor.cell_size if is_on_grid else floor.cell_size / 2
        corners = floor.walls.reshape(-1, 2)
        low = np.vstack([corners, visited // side * side]).min(0)
        high = np.vstack([corners, visited // side * side + side]).max(0)
        return cls(floor, low, high, max(side, (high - low).max() / MAX_BINS))

    @property
    def _bin_edges(self) -> list[np.ndarray]:
        bins = np.ceil((self.high - self.low) / self.bin_size)
        return [
            low + self.bin_size * np.arange(n + 1) for low, n in zip(self.low, bins, strict=True)
        ]

    def count_visits(self, episodes: Sequence[EpisodeStats]) -> np.ndarray:
        x, y = np.concatenate([np.zeros((0, 2)), *(episode.path for episode in episodes)]).T
        return np.histogram2d(x, y, self._bin_edges)[0]

    def draw_visits(self, axes: Axes, counts: np.ndarray, scale: LogNorm) -> ScalarMappable:
        x, y = self._bin_edges
        mesh = axes.pcolormesh(x, y, np.ma.masked_equal(counts.T, 0), norm=scale)
        self.draw_floor(axes)
        return mesh

    def draw_floor(self, axes: Axes) -> None:
        floor = self.floor
        walls = list(floor.walls.reshape(-1, 2, 2))
        axes.add_collection(LineCollection(walls, colors="black", linewidths=0.9, zorder=3))
        for letter, position in (("S", floor.start), ("G", floor.goal)):
            if position:
                badge = {"boxstyle": "circle,pad=0.2", "facecolor": "white", "alpha": 0.85}
                axes.text(*position, letter, ha="center", va="center", size=8, bbox=badge, zorder=4)
        margin = 0.02 * (self.high - self.low)
        axes.set_xlim(self.low[0] - margin[0], self.high[0] + margin[0])
        axes.set_ylim(self.low[1] - margin[1], self.high[1] + margin[1])
        if walls:  # else the axes may be in different units, and their ticks are all there is
            axes.set_aspect("equal")
            axes.set_axis_off()
        else:
            axes.set(xlabel="x", ylabel="y")


def plot_visits(history: RunHistory, success_positions: np.ndarray = NO_POSITIONS) -> Figure:
    figure, viewport = (
        Figure(FIGURE_INCHES, layout="constrained"),
        Viewport.from_histories([history]),
    )
    counts = viewport.count_visits(history.episodes)
    axes = figure.subplots()
    mesh = viewport.draw_visits(axes, counts, LogNorm(1, max(counts.max(), 10)))
    add_colorbar(axes, mesh, "visits")
    draw_goals(axes, success_positions, SUCCESS_LABEL)
    add_legend(figure)
    return figure


def plot_graph(
    history: RunHistory, graph_summary: GraphSummary, success_positions: np.ndarray = NO_POSITIONS
) -> Figure:
    figure = Figure(FIGURE_INCHES, layout="constrained")
    axes = figure.subplots()
    draw_graph(axes, history, graph_summary)
    Viewport.from_histories([history]).draw_floor(axes)
    draw_goals(axes, success_positions, SUCCESS_LABEL)
    add_legend(figure)
    return figure


def draw_graph(axes: Axes, history: RunHistory, graph_summary: GraphSummary) -> None:
    draw_landmarks(axes, get_true_positions(history, graph_summary.step_ids), graph_summary)


def draw_landmarks(axes: Axes, positions: np.ndarray, graph_summary: GraphSummary) -> None:
    line_scale = float(np.clip(40 / len(positions) ** 0.5, 1, 4))  # thicker lines for a small graph
    style = {"linewidths": 0.25 * line_scale, "alpha": 0.25 * line_scale}
    axes.add_collection(
        LineCollection(list(positions[graph_summary.edges]), colors="#56657a", **style)
    )
    colors = make_visit_colormap(axes, graph_summary).to_rgba(graph_summary.visit_counts)
    axes.scatter(
        positions[:, 0], positions[:, 1], s=6 * line_scale, c=colors, linewidths=0, zorder=2
    )


def draw_goals(axes: Axes, positions: np.ndarray, label: str) -> None:
    if len(positions := np.unique(positions, axis=0)):
        style: dict[str, Any] = {"mfc": GOAL_COLOR, "mec": "black", "mew": 0.6, "clip_on": False}
        size = np.clip(60 / len(positions) ** 0.5, 11, 20)
        axes.plot(*positions.T, "*", label=label, ms=size, zorder=5, **style)


def add_legend(figure: Figure) -> None:
    """For the marks on the figure's first axes, if there are any."""
    if handles := figure.axes[0].get_legend_handles_labels()[0]:
        figure.legend(handles=handles, loc="outside upper left", ncols=2, frameon=False)


def add_colorbar(axes: Axes, colors: ScalarMappable, label: str) -> None:
    """For a log scale. Its labels are plain numbers, since mathematical text is slow to draw."""
    is_short = colors.get_clim()[1] <= 1000
    ticks = LogLocator(subs=(1, 2, 5) if is_short else (1,))
    bar = axes.figure.colorbar(
        colors, ax=axes, label=label, shrink=0.8, ticks=ticks, format="{x:,.0f}"
    )
    bar.minorticks_off()


def make_visit_colormap(axes: Axes, graph_summary: GraphSummary) -> ScalarMappable:
    """The color scale of landmarks. Where they differ, its bar is drawn beside `axes`."""
    colors = ScalarMappable(LogNorm(1, max(graph_summary.visit_counts.max(), 10)), "plasma")
    if np.ptp(graph_summary.visit_counts):
        add_colorbar(axes, colors, "visit count (episodes)")
    return colors
