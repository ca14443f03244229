"""Compares bonuses in Treasure Hunt, where idling triggers noise and treasure is seldom visible."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from matplotlib.figure import Figure

from cairn.bonuses.bottleneck import Bottleneck, compute_kl_divergence
from cairn.data.transition import Transition
from cairn.envs.treasure import SIDE, render_frame
from cairn.experiments.compare import run_study
from cairn.experiments.trials import plan_trials
from cairn.report.comparison import CaptionedFigure, Finding, TrialResult, write_comparison
from cairn.report.curves import style_axes
from cairn.report.html import PAGE_INCHES, to_png_url
from cairn.report.panels import NON_NEGATIVE, align_metric, draw_band
from cairn.training.history import RunHistory
from cairn.training.run_directory import RunDirectory
from cairn.training.user_callbacks import Watch

PROBED_METHOD = "cairn.experiments.treasure:ProbedBottleneck"
METHODS = ("ppo", "icm", "rnd", "count", PROBED_METHOD)
SETTINGS = {
    "env": "treasure-hunt",
    "steps": 200_000,
    # With the usual sizes, no method has begun to learn by then.
    "env_args": {"episode_steps": 300, "speed": 3, "reach": 5, "sight": 14},
    "threads": 1,
    "frame_size": (24, 24),
    "agent": {
        "learner": {
            "network": "small",
            "learning_rate": 1e-3,
            "discount": 0.9,
            "entropy_weight": 0.01,
        }
    },
    "methods": {method: {"bonus": {"weight": 0.1}} for method in METHODS[1:]},
}
EPISODES = 10
PROBE_COUNT = 64
PROBE_OFFSETS = (4, 9)  # of the treasure from the player, minimum and maximum pixels per axis
SCENES = {"empty": "nothing in sight", "treasure": "treasure in sight", "noise": "noise alone"}
CAPTION = (
    "The bottleneck's KL on fixed images that it does not learn from. Lines are means over "
    "seeds, and bands their 95% Student-t intervals."
)


class ProbedBottleneck(Bottleneck):
    """Also logs its KL on fixed images. That changes nothing in its training or rewards."""

    def update(self, transitions: Transition) -> dict[str, float]:
        metrics, rng = super().update(transitions), np.random.default_rng(0)
        min_offset, max_offset = PROBE_OFFSETS
        players = rng.integers(max_offset, SIDE - max_offset, (PROBE_COUNT, 2))
        offsets = rng.choice([-1, 1], (PROBE_COUNT, 2)) * rng.integers(
            min_offset, max_offset + 1, (PROBE_COUNT, 2)
        )
        observations = self.spaces.blank(PROBE_COUNT)
        for scene in SCENES:
            for row, (player, offset) in enumerate(zip(players, offsets, strict=True)):
                treasure = player + offset if scene == "treasure" else None
                image = render_frame(player, treasure, rng if scene == "noise" else None)
                size, interpolation = self.spaces.frame_shape[1::-1], cv2.INTER_AREA
                observations["frame"][row, ..., 0] = cv2.resize(
                    image, size, interpolation=interpolation
                )
            with torch.no_grad():
                metrics[f"kl_{scene}"] = (
                    compute_kl_divergence(*self.encode_posterior(observations)).mean().item()
                )
        return metrics


def compute_kl_ratio(histories: list[RunHistory]) -> tuple[np.ndarray, np.ndarray]:
    """Steps, and [seeds, steps] the KL of treasure over that of noise."""
    steps, treasure = align_metric(histories, "bonus_kl_treasure")
    return steps, treasure / align_metric(histories, "bonus_kl_noise")[1]


def plot_kl(runs: list[TrialResult]) -> Figure:
    figure, histories = Figure((PAGE_INCHES, 4), layout="constrained"), [r.history for r in runs]
    left, middle, right = figure.subplots(1, 3)
    for scene, label in SCENES.items():
        steps, values = align_metric(histories, f"bonus_kl_{scene}")
        left.plot(steps, values.mean(0), label=label)
    curves = {middle: compute_kl_ratio(histories), right: align_metric(histories, "recent_return")}
    for axes, (steps, values) in curves.items():
        if len(steps):
            axes.plot(steps, values.mean(0))
            draw_band(axes, steps, values, NON_NEGATIVE)
    left.set_yscale("log")
    left.legend(frameon=False)
    middle.axhline(1, color="gray", linewidth=0.8)
    style_axes(left, "KL (nats)", histories[0].steps)
    style_axes(middle, "Treasure's KL over noise's", histories[0].steps)
    style_axes(right, "Treasures per episode", histories[0].steps)
    return figure


def evaluate_claims(results: dict[str, list[TrialResult]]) -> list[Finding]:
    def get_returns(method: str) -> np.ndarray:
        return np.array([run.metrics["recent_return"] or 0 for run in results[method]])

    def format_values(values: np.ndarray) -> str:
        return ", ".join(f"{value:.3g}" for value in values)

    bottleneck_runs = results["bottleneck"]
    first, last = compute_kl_ratio([run.history for run in bottleneck_runs])[1][:, [0, -1]].T
    return [
        *(
            Finding(
                f"The bottleneck collects more treasure than {other}.",
                "Its last 50 training episodes have the higher mean return.",
                int((get_returns("bottleneck") > get_returns(other)).sum()),
                len(bottleneck_runs),
                f"bottleneck {format_values(get_returns('bottleneck'))}; "
                f"{other} {format_values(get_returns(other))}",
            )
            for other in METHODS[:-1]
        ),
        Finding(
            "Its KL moves from plain novelty to what matters for the task.",
            "Treasure in sight costs less than noise at first, and more at the end.",
            int(((first < 1) & (last > 1)).sum()),
            len(bottleneck_runs),
            f"ratio at first {format_values(first)}; at the end {format_values(last)}",
        ),
    ]


def run_treasure(
    out: Path, seeds: int, jobs: int, watch: Watch | None, **overrides: Any
) -> list[Finding]:
    trials = [
        replace(trial, run_directory=RunDirectory(out / f"bottleneck-{trial.config.seed}"))
        if trial.config.method == PROBED_METHOD
        else trial
        for trial in plan_trials(SETTINGS, METHODS, seeds, EPISODES, out, **overrides)
    ]
    with run_study(out, trials, jobs, watch) as results:
        results["bottleneck"] = [
            replace(run, config=run.config.model_copy(update={"method": "bottleneck"}))
            for run in results.pop(PROBED_METHOD)
        ]
        findings = evaluate_claims(results)
        image = to_png_url(plot_kl(results["bottleneck"]))
        exhibit = CaptionedFigure("What the bottleneck finds novel", CAPTION, image)
        write_comparison(results, out, findings, exhibits=[exhibit])
    return findings
