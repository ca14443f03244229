"""The report of the Fashion-MNIST experiment."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from cairn.report.comparison import CaptionedFigure, Finding, write_csv
from cairn.report.html import PAGE_INCHES, to_png_url, write_page

CAPTION = (
    "The rare class's mean novelty, over all seeds. Each map has its own color scale, and yellow "
    "is high. The titles give the fractions of its variance that retention and distraction explain."
)


def write_heat_maps(
    output_directory: Path,
    panels: Mapping[str, Mapping[str, np.ndarray]],
    levels: Sequence[float],
    compute_dependence: Callable[[np.ndarray], dict[str, float]],
    findings: Sequence[Finding],
) -> None:
    """`panels` holds a [retention, distraction] map by distraction and method."""
    table: list[dict[str, Any]] = []
    figure = Figure((PAGE_INCHES, 2.8 * len(panels)), layout="constrained")
    subfigures = figure.subfigures(len(panels), squeeze=False)[:, 0]
    for subfigure, (kind, maps) in zip(subfigures, panels.items(), strict=True):
        row = subfigure.subplots(1, len(maps), sharey=True)
        row[0].set_ylabel(f"{kind}\nretention")
        for axes, (method, novelty) in zip(row, maps.items(), strict=True):
            stats = {name: round(value, 3) for name, value in compute_dependence(novelty).items()}
            table.append({"distraction": kind, "method": method, **stats})
            subfigure.colorbar(axes.pcolormesh(levels, levels, novelty), format="%.3g")
            fractions = "{retention_share:.2f} and {distraction_share:.2f}".format(**stats)
            axes.set(xticks=levels, yticks=levels, xlabel="distraction")
            axes.set_title(f"{method}\n{fractions}", size="medium")
    write_csv(output_directory / "results.csv", table)
    exhibits = [CaptionedFigure("Novelty of one class", CAPTION, to_png_url(figure))]
    values = {"findings": findings, "exhibits": exhibits, "phases": 0, "table": None}
    write_page(output_directory / "report.html", "experiment.html", env="Fashion-MNIST", **values)
