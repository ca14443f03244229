"""One report and two tables for many runs."""

import csv
import io
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure

from cairn.report.html import to_png_url, write_page
from cairn.report.panels import (
    plot_graph_panels,
    plot_mean_curves,
    plot_phase_panels,
    plot_visit_panels,
)
from cairn.report.thumbnails import plot_thumbnail_graph
from cairn.report.vector_map import locate_landmarks, plot_vector_graph
from cairn.training.config import RunConfig
from cairn.training.exports import summarize
from cairn.training.history import RunHistory
from cairn.training.run_directory import RunDirectory
from cairn.training.storage import write_text

FORMATS = {"coverage": ".2f", "late_coverage": ".2f", "cells": ",.0f", "rooms": ".3g"}
FORMATS |= {"success": ".2f", "best_return": ",.4g", "recent_return": ".3g", "seconds": ",.0f"}
FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")
TITLE_CHARACTERS = 28  # per line, above a panel
LEGEND_CHARACTERS = 130  # across the page
LEGEND_ROW_INCHES = 0.25


@dataclass(frozen=True)
class TrialResult:
    config: RunConfig
    history: RunHistory
    run_directory: Path
    success: float | None
    success_criterion: str | None = None
    swept_values: Mapping[str, Any] = field(default_factory=dict)

    @cached_property
    def metrics(self) -> dict[str, Any]:
        summary = summarize(self.history) | {"success": self.success}
        identity = {"method": self.config.method, "seed": self.config.seed}
        identity["uses_restore"] = summary["uses_restore"]
        keys = ("steps", "first_reward_step", *FORMATS, "first_success_step")
        return (
            identity
            | {key: summary[key] for key in keys}
            | {"success_criterion": self.success_criterion}
        )


@dataclass(frozen=True)
class Finding:
    """A claim that an experiment tested."""

    claim: str
    rule: str
    held: int
    """The number of seeds on which it held."""
    seeds: int
    evidence: str

    @property
    def verdict(self) -> str:
        word = "Held" if 2 * self.held > self.seeds else "Did not hold"
        return f"{word} ({self.held} of {self.seeds} seeds)"


class CaptionedFigure(NamedTuple):
    """An experiment's own figure."""

    title: str
    caption: str
    image: str | None


TrialResults = Mapping[str, Sequence[TrialResult]]
"""By label: the method, followed by its swept settings."""


def tabulate_results(results: TrialResults) -> list[dict[str, Any]]:
    """A row per label: the mean, minimum and maximum of each metric over the seeds."""
    rows = []
    for runs in results.values():
        row = _identify_run(runs[0], results) | {"seeds": len(runs), "steps": runs[0].config.steps}
        row["uses_restore"] = runs[0].metrics["uses_restore"]
        row["seeds_rewarded"], row["first_reward_step"] = _summarize_step(runs, "first_reward_step")
        for key in FORMATS:
            values = [run.metrics[key] for run in runs if run.metrics[key] is not None]
            for suffix, reduce in (("", np.mean), ("_min", np.min), ("_max", np.max)):
                row[key + suffix] = round(float(reduce(values)), 4) if values else None
        row["seeds_successful"], row["first_success_step"] = _summarize_step(
            runs, "first_success_step"
        )
        rows.append(row)
    return rows


def _identify_run(run: TrialResult, results: TrialResults) -> dict[str, Any]:
    """The method, and a column per swept setting: None if the method lacks it."""
    keys = dict.fromkeys(key for runs in results.values() for key in runs[0].swept_values)
    return {"method": run.config.method} | {f"sweep_{k}": run.swept_values.get(k) for k in keys}


def _summarize_step(runs: Sequence[TrialResult], key: str) -> tuple[int, int | None]:
    """How many seeds have the step `key`, and its median."""
    # A seed that found nothing counts as the latest, or one seed could set the median.
    steps = [run.metrics[key] or np.inf for run in runs]
    median = np.median(steps)
    return int(np.isfinite(steps).sum()), int(median) if np.isfinite(median) else None


def write_comparison(
    results: TrialResults,
    output_directory: Path,
    findings: Sequence[Finding] = (),
    phases: int = 0,
    exhibits: Sequence[CaptionedFigure] = (),
) -> None:
    """With `phases`, the histograms show the first, a middle and the last of that many phases."""
    table = tabulate_results(results)
    all_runs = [run for runs in results.values() for run in runs]
    write_csv(output_directory / "results.csv", table)
    write_csv(
        output_directory / "runs.csv",
        [_identify_run(run, results) | run.metrics for run in all_runs],
    )

    visits, graph_images = [], {}
    maps: list[str] = []
    for group in _group_by_env(results):
        graph_runs = {
            label: runs[0] for label, runs in group.items() if runs[0].history.graph_summary
        }
        if next(iter(group.values()))[0].history.floor:
            histories = {_wrap_title(label): runs for label, runs in _get_histories(group).items()}
            figure = (
                plot_phase_panels(histories, phases) if phases else plot_visit_panels(histories)
            )
            visits.append(to_png_url(figure))
            graph_histories = {_wrap_title(label): run.history for label, run in graph_runs.items()}
            maps += filter(None, [to_png_url(plot_graph_panels(graph_histories))])
            continue
        for label, run in graph_runs.items():
            history = RunDirectory(run.run_directory).load().history
            if graph := history.graph_summary:
                coordinates = locate_landmarks(history, graph)
                graph_images[label] = to_png_url(
                    plot_vector_graph(graph, coordinates, "reward")
                    if coordinates
                    else plot_thumbnail_graph(graph)
                )
    write_page(
        output_directory / "report.html",
        "comparison.html",
        env=Path(all_runs[0].config.env).name,
        table=table,
        goal="success" if all(run.history.success_criterion for run in all_runs) else "reward",
        criteria=sorted({run.success_criterion for run in all_runs if run.success_criterion}),
        columns={
            k: format_spec
            for k, format_spec in FORMATS.items()
            if any(r[k] is not None for r in table)
        },
        results=results,
        notes=list(dict.fromkeys(note for run in all_runs for note in run.history.notes)),
        restored=any(run.history.restored_at for run in all_runs),
        findings=findings,
        phases=phases,
        exhibits=exhibits,
        visits=visits,
        maps=maps,
        graph_images=graph_images,
        curves=to_png_url(_fit_legend(plot_mean_curves(_get_histories(results)))),
    )


def _get_histories(results: TrialResults) -> dict[str, list[RunHistory]]:
    return {label: [run.history for run in runs] for label, runs in results.items()}


def _group_by_env(results: TrialResults) -> list[TrialResults]:
    """Only the runs of one group can be drawn on one floor plan."""
    groups: dict[str, dict[str, Sequence[TrialResult]]] = {}
    for label, runs in results.items():
        config = runs[0].config
        # A preset gives one method other arguments, such as a time limit, on the same floor.
        env_args = [
            v
            for k, v in runs[0].swept_values.items()
            if k.startswith(("env_args.", "reset_options."))
        ]
        key = repr((env_args, config.position, config.cell_size))
        groups.setdefault(key, {})[label] = runs
    return list(groups.values())


def _wrap_title(label: str) -> str:
    lines = textwrap.wrap(label, TITLE_CHARACTERS, drop_whitespace=False, break_on_hyphens=False)
    return "\n".join(lines)


def _fit_legend(figure: Figure | None) -> Figure | None:
    """Use as many columns as the labels leave room for, and read no dollar sign as a formula."""
    if figure is None or not figure.legends:
        return figure
    legend = figure.legends.pop()
    labels = [textwrap.fill(text.get_text(), LEGEND_CHARACTERS) for text in legend.get_texts()]
    width = max(map(len, labels), default=0) + 8  # with the line and the gaps
    columns = max(LEGEND_CHARACTERS // width, 1)
    fitted = figure.legend(
        legend.get_lines(), labels, loc="outside upper left", ncols=columns, frameon=False
    )
    for text in fitted.get_texts():
        text.set_parse_math(False)
    figure.set_figheight(figure.get_figheight() + LEGEND_ROW_INCHES * (len(labels) // columns))
    return figure


def write_csv(path: Path, rows: list[dict[str, Any]]) -> None:
    def escape_formula(cell: Any) -> Any:
        """A spreadsheet would run a name that begins like a formula."""
        return f"'{cell}" if isinstance(cell, str) and cell.startswith(FORMULA_PREFIXES) else cell

    content = io.StringIO()
    csv.writer(content).writerows(
        [list(rows[0]), *(map(escape_formula, row.values()) for row in rows)]
    )
    write_text(path, content.getvalue())
