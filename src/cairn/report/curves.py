"""Training curves of one run."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator, PercentFormatter

from cairn.report.evidence import Outcomes
from cairn.training.coverage import RECENT_EPISODES
from cairn.training.history import RunHistory

PANEL_INCHES = (4.0, 2.9)
PANEL_RECTANGLE = (0.16, 0.16, 0.79, 0.6)  # fixed, since a layout engine draws everything twice
MAX_CURVE_POINTS = 500
SUCCESS_TITLE = "Success rate"
_ALL = "all episodes"
_RECENT = f"last {RECENT_EPISODES} episodes"
_PANELS = {
    "Return": {"recent_return": _RECENT, "eval_mean_return": "evaluation"},
    "Coverage": {"coverage": _ALL, "recent_coverage": _RECENT},
    "Cells visited": {"cells": _ALL, "recent_cells": _RECENT},
    "Rooms found": {"rooms": _ALL},
    "Archive": {"archive_cells": "cells"},
    "Landmarks": {"landmarks": "on the map"},
    "Frontier goals reached": {"arrival_rate": "per iteration, by the agent's own graph"},
    "Bonus": {"bonus": "mean per step, in its own units"},
    "Policy entropy": {"policy_entropy": "nats"},
}
_FRACTION_PANELS = (SUCCESS_TITLE, "Coverage", "Frontier goals reached")
_COUNT_PANELS = ("Cells visited", "Rooms found", "Archive", "Landmarks")


class Curve(NamedTuple):
    label: str
    steps: Sequence[float] | np.ndarray
    values: Sequence[float] | np.ndarray


def plot_curves(outcomes: Outcomes) -> Iterator[tuple[str, Figure]]:
    """A title and a figure for each quantity that the run logged, so that the page can wrap."""
    history = outcomes.history
    panels = {SUCCESS_TITLE: compute_success_curves(outcomes)} | {
        title: [_read_curve(history, key, label) for key, label in lines.items()]
        for title, lines in _PANELS.items()
    }
    for title, curves in panels.items():
        if curves := [curve for curve in curves if len(curve.steps)]:
            yield title, _plot_panel(title, curves, history)


def compute_success_curves(outcomes: Outcomes) -> list[Curve]:
    history = outcomes.history
    curves = [_read_curve(history, "eval_success_rate", "evaluation")]
    if not history.success_criterion:
        return curves
    steps, rates = outcomes.compute_rolling_rates()
    indices = np.linspace(0, len(steps) - 1, min(len(steps), MAX_CURVE_POINTS)).astype(int)
    label = f"{_RECENT}, with restores" if history.uses_restore else _RECENT
    task = outcomes.task_estimates
    task_curve = Curve("task episodes", list(task), [estimate.rate for estimate in task.values()])
    return [Curve(label, steps[indices], rates[indices]), task_curve, *curves]


def style_axes(axes: Axes, title: str, steps: int) -> None:
    axes.set_xlim(0, steps * 1.02)
    axes.set_title(title, loc="left", weight="bold")
    axes.set_xlabel("environment steps")
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.spines[["top", "right"]].set_visible(False)


def _read_curve(history: RunHistory, key: str, label: str) -> Curve:
    rows = [row for row in history.metrics if key in row]
    return Curve(label, [row["steps"] for row in rows], [row[key] for row in rows])


def _plot_panel(title: str, curves: Sequence[Curve], history: RunHistory) -> Figure:
    figure = Figure(PANEL_INCHES)
    axes = figure.add_axes(PANEL_RECTANGLE)
    for label, steps, values in curves:
        style = "--" if label == _RECENT and curves[0].label == _ALL else "-"  # they can coincide
        is_marked = len(steps) == 1 or label == "evaluation"
        axes.plot(steps, values, label=label, marker="o" if is_marked else "", ms=4, ls=style)
    if title == SUCCESS_TITLE and (first_success := history.find_first_success_step()):
        axes.axvline(first_success, color="gray", ls=":", label="first success")
    axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    axes.yaxis.set_major_locator(
        MaxNLocator(5, steps=[1, 2, 5, 10], integer=title in _COUNT_PANELS)
    )
    if title in _FRACTION_PANELS:
        axes.set_ylim(-0.03, 1.03)
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    elif title in _COUNT_PANELS:
        axes.set_ylim(0, 1.05 * max(1, *curves[0].values))
    style_axes(axes, "", history.steps)
    # Given positions save measuring every tick label.
    axes.set_title(title, loc="left", weight="bold", y=1.25)
    axes.xaxis.set_label_coords(0.5, -0.16)
    axes.yaxis.set_label_coords(0, 0.5)
    legend_style = {"frameon": False, "fontsize": "small", "borderpad": 0, "borderaxespad": 0}
    axes.legend(loc="upper left", bbox_to_anchor=(0, 1.24), ncols=2, **legend_style)
    return figure
