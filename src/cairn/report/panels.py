"""Figures that compare methods. Each takes the run histories, by method."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from scipy import stats

from cairn.envs.episode_stats import EpisodeStats
from cairn.report.curves import style_axes
from cairn.report.html import PAGE_INCHES
from cairn.report.plans import Viewport, draw_graph
from cairn.training.coverage import RECENT_EPISODES, split_into_phases
from cairn.training.history import RunHistory

COLUMNS = 4
CONFIDENCE = 0.95
CURVE_POINTS = 200
CURVES = {
    "coverage": "Coverage",
    "recent_coverage": f"Coverage, last {RECENT_EPISODES} episodes",
    "cells": "Cells visited",
    "recent_cells": f"Cells visited, last {RECENT_EPISODES} episodes",
    "rooms": "Rooms found",
    "recent_return": f"Return, last {RECENT_EPISODES} episodes",
    "eval_success_rate": "Evaluation success rate",
    "policy_entropy": "Policy entropy (nats)",
}
UNBOUNDED, NON_NEGATIVE = (-np.inf, np.inf), (0.0, np.inf)
BOUNDS = dict.fromkeys(("coverage", "recent_coverage", "eval_success_rate"), (0.0, 1.0))
BOUNDS["recent_return"] = UNBOUNDED
"""The possible range of each of `CURVES`. The others are `NON_NEGATIVE`."""

HistoriesByMethod = Mapping[str, Sequence[RunHistory]]


def plot_visit_panels(histories: HistoriesByMethod) -> Figure:
    panels = {name: [e for run in runs for e in run.episodes] for name, runs in histories.items()}
    return _plot_histograms(histories, panels, min(len(panels), COLUMNS))


def plot_phase_panels(histories: HistoriesByMethod, count: int) -> Figure:
    """A column per method, and rows for the first, a middle and the last of `count` phases."""
    panels = {
        f"{name}, {label}": [
            e for run in runs for e in split_into_phases(run.episodes, count)[index]
        ]
        for label, index in (("early", 0), ("middle", count // 2), ("late", -1))
        for name, runs in histories.items()
    }
    return _plot_histograms(histories, panels, len(histories))


def plot_graph_panels(histories: Mapping[str, RunHistory]) -> Figure | None:
    if not histories:
        return None
    figure, grid = _make_grid(len(histories), 2 if len(histories) < 3 else 3)
    viewport = Viewport.from_histories(list(histories.values()))
    for axes, (name, history) in zip(grid, histories.items(), strict=True):
        assert history.graph_summary
        draw_graph(axes, history, history.graph_summary)
        viewport.draw_floor(axes)
        axes.set_title(
            f"{name}: {len(history.graph_summary.step_ids):,} landmarks", parse_math=False
        )
    return figure


def plot_mean_curves(histories: HistoriesByMethod) -> Figure | None:
    logged = {
        key for runs in histories.values() for run in runs for row in run.metrics for key in row
    }
    keys = [key for key in CURVES if key in logged]
    if not keys:
        return None
    figure, grid = _make_grid(len(keys), min(len(keys), 2), aspect=0.55 if len(keys) > 1 else 0.35)
    palette = colormaps["tab10" if len(histories) <= 10 else "tab20"]
    lines = {}
    for axes, key in zip(grid, keys, strict=True):
        for index, (name, runs) in enumerate(histories.items()):
            steps, values = align_metric(runs, key)
            if len(steps):
                color, marker = palette(index % palette.N), "." if len(steps) == 1 else ""
                lines[name] = axes.plot(steps, values.mean(0), color=color, marker=marker)[0]
                draw_band(axes, steps, values, BOUNDS.get(key, NON_NEGATIVE), color=color)
        style_axes(axes, CURVES[key], max(run.steps for runs in histories.values() for run in runs))
    columns = min(len(lines), 8)
    figure.legend(lines.values(), lines, loc="outside upper left", ncols=columns, frameon=False)
    return figure


def draw_band(
    axes: Axes, steps: np.ndarray, values: np.ndarray, bounds: tuple[float, float], **style: Any
) -> None:
    """Shade the interval of [seeds, steps] `values`, clipped to `bounds`. One seed has none."""
    if len(values) > 1:
        low, high = np.clip(compute_confidence_interval(values), *bounds)
        axes.fill_between(steps, low, high, alpha=0.18, linewidth=0, **style)


def compute_confidence_interval(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The 95% Student-t interval of the mean over the first axis, which needs two or more rows."""
    standard_error = values.std(0, ddof=1) / np.sqrt(len(values))
    half_width = stats.t.ppf((1 + CONFIDENCE) / 2, len(values) - 1) * standard_error
    mean = values.mean(0)
    return mean - half_width, mean + half_width


def align_metric(runs: Sequence[RunHistory], key: str) -> tuple[np.ndarray, np.ndarray]:
    """[points] steps at which every run had logged `key`, and [runs, points] its values."""
    series = [np.array([(r["steps"], r[key]) for r in run.metrics if key in r]) for run in runs]
    if not all(map(len, series)):
        return np.zeros(0), np.zeros((len(runs), 0))
    first, last = max(s[0, 0] for s in series), max(s[-1, 0] for s in series)
    steps = np.unique(np.linspace(first, last, CURVE_POINTS))
    return steps, np.array([np.interp(steps, *s.T) for s in series])


def _plot_histograms(
    histories: HistoriesByMethod, panels: Mapping[str, list[EpisodeStats]], columns: int
) -> Figure:
    viewport = Viewport.from_histories([run for runs in histories.values() for run in runs])
    counts = [viewport.count_visits(episodes) for episodes in panels.values()]
    norm = LogNorm(1, max(10, *(count.max() for count in counts)))
    figure, grid = _make_grid(len(panels), max(columns, 2))
    for axes, title, count in zip(grid, panels, counts, strict=True):
        mesh = viewport.draw_visits(axes, count, norm)
        axes.set_title(title, parse_math=False)
    figure.colorbar(mesh, ax=grid, label="visits, all seeds", shrink=0.6, aspect=30)
    return figure


def _make_grid(count: int, columns: int, aspect: float = 0.92) -> tuple[Figure, list[Axes]]:
    rows = -(-count // columns)
    figure = Figure((PAGE_INCHES, PAGE_INCHES / columns * aspect * rows), layout="constrained")
    return figure, [figure.add_subplot(rows, columns, index + 1) for index in range(count)]
