"""Plots the README's figure from two runs on one maze: `held-random` and `cairn`."""

import io
from pathlib import Path

import numpy as np
import tyro
from matplotlib.image import imread, imsave

from cairn.report.plans import plot_graph, plot_visits
from cairn.training.exports import summarize
from cairn.training.run_directory import RunDirectory

DOTS_PER_INCH = 85
MAX_VISITS = 10_000  # both histograms share this scale


def main(random_run: Path, explorer_run: Path, /, out: Path = Path("docs/explored.png")) -> None:
    random_history, explorer_history = (
        RunDirectory(path).load().history for path in (random_run, explorer_run)
    )
    panels = {}
    for name, history in (("Held random actions", random_history), ("Cairn", explorer_history)):
        figure = plot_visits(history)
        figure.axes[0].collections[0].set_clim(1, MAX_VISITS)
        panels[f"{name}: {summarize(history)['coverage']:.0%} covered"] = figure
    panels["The map that Cairn made"] = plot_graph(explorer_history, explorer_history.graph_summary)

    images = []
    for title, figure in panels.items():
        figure.axes[0].set_title(title, fontsize=19)
        buffer = io.BytesIO()
        figure.savefig(buffer, dpi=DOTS_PER_INCH)
        buffer.seek(0)
        images.append(imread(buffer))
    imsave(out, np.hstack(images))


if __name__ == "__main__":
    tyro.cli(main)
