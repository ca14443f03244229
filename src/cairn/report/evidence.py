"""Reads the evidence for a verdict from a run's history."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import takewhile

import numpy as np

from cairn.report.verdict import SOLVED_RATE, Evidence, SuccessEstimate, Trend
from cairn.training.coverage import RECENT_EPISODES
from cairn.training.history import RunHistory

MIN_TASK_EPISODES = 30  # per window; more would reach back to the policies of earlier iterations
MAX_EVALUATION_AGE = 0.25  # as a fraction of the run's steps
# The growth that counts as progress. Each new graph has a few percent more or fewer landmarks.
EXPLORATION_METRICS = {"coverage": 0.02, "cells": 0.02, "rooms": 0.0, "archive_cells": 0.05}
EXPLORATION_METRICS |= {"landmarks": 0.1}
RETURN_METRICS = {"recent_return": 0.1, "archive_score": 0.0}

Row = Mapping[str, float]


@dataclass(frozen=True)
class Outcomes:
    """Which episodes of `history` succeeded, by its final success rule."""

    history: RunHistory

    @cached_property
    def success_mask(self) -> np.ndarray:
        """One entry per episode of the history."""
        rule, episodes = self.history.success_rule, self.history.episodes
        if not self.history.success_criterion:
            return np.zeros(len(episodes), bool)
        successes = [episode.outcome.is_success(rule) for episode in episodes]
        return np.array(successes, bool)

    @cached_property
    def successful_ids(self) -> set[int]:
        episodes = self.history.episodes
        return {episodes[index].episode_id for index in np.flatnonzero(self.success_mask)}

    @cached_property
    def complete_mask(self) -> np.ndarray:
        return np.array([episode.complete for episode in self.history.episodes], bool)

    @cached_property
    def end_steps(self) -> np.ndarray:
        return np.array([episode.end_step for episode in self.history.episodes], int)

    def compute_rolling_rates(self) -> tuple[np.ndarray, np.ndarray]:
        """The steps at which episodes ended, and the success rate of the latest at each."""
        totals = np.cumsum(np.append(0, self.success_mask[self.complete_mask]))
        # An episode that a restore ended has no end step, and takes its predecessor's.
        steps = np.maximum.accumulate(self.end_steps[self.complete_mask])
        counts = np.flatnonzero(np.diff(steps, append=np.inf)) + 1
        # The very first episodes to end are the successes.
        counts = counts[counts >= min(self.history.spaces.copies, len(steps))]
        sizes = np.minimum(counts, RECENT_EPISODES)
        return steps[counts - 1], (totals[counts] - totals[counts - sizes]) / sizes

    def estimate_training_success(self) -> SuccessEstimate | None:
        """Of the latest episodes that began early enough to have succeeded by now.

        The latest to end would be a biased sample, since failures tend to last longer.
        """
        history, episodes = self.history, self.history.episodes
        running_count = sum(1 for _ in takewhile(lambda e: not e.complete, reversed(episodes)))
        is_running = np.arange(len(episodes)) >= len(episodes) - running_count
        durations = np.array([episode.steps for episode in episodes], int) * history.spaces.copies
        start_steps = np.where(is_running, history.steps, self.end_steps) - durations
        max_duration = durations[self.success_mask][-RECENT_EPISODES:].max(initial=0)
        is_decided = start_steps + max_duration <= history.steps
        indices = np.flatnonzero((self.complete_mask | is_running) & is_decided)
        if not len(indices):
            return None
        # Every episode that began at the same step is included, whichever ended first.
        first_start = np.sort(start_steps[indices])[-RECENT_EPISODES:][0]
        indices = indices[start_steps[indices] >= first_start]
        successes = self.success_mask[indices]
        failed_running_count = int((is_running[indices] & ~successes).sum())
        return SuccessEstimate("training", int(successes.sum()), len(indices), failed_running_count)

    @cached_property
    def task_estimates(self) -> dict[int, SuccessEstimate]:
        """By step count: of the explorer's latest episodes that pursued the task."""
        rows = [row for row in self.history.metrics if "task_episodes" in row]
        keys = "steps", "task_episodes", "task_successes", "running_task_episodes"
        table = np.array([[0] * len(keys), *([row[key] for key in keys] for row in rows)], int)
        first_rows = np.searchsorted(table[:, 1], table[:, 1] - MIN_TASK_EPISODES, "right") - 1
        first_rows = first_rows.clip(min=0)
        # The learner infers success from one episode, so the run's own rule limits its count.
        success_steps = self.end_steps[self.success_mask & self.complete_mask]
        table = np.c_[table, np.searchsorted(success_steps, table[:, 0], "right")]
        estimates = {}
        for step, differences in zip(table[:, 0], table - table[first_rows], strict=True):
            _, ended_count, success_count, running_growth, max_success_count = differences.tolist()
            # More have begun than ended where the failures have not ended yet.
            running_count = max(running_growth, 0)
            if ended_count:
                estimates[int(step)] = SuccessEstimate(
                    "task",
                    min(success_count, max_success_count),
                    ended_count + running_count,
                    running_count,
                )
        return estimates

    def estimate_explorer_success(self) -> SuccessEstimate | None:
        """The last of `task_estimates`. Evaluation runs the best weights, so earlier ones count."""
        if not self.task_estimates:
            return None
        *earlier, latest = self.task_estimates.values()
        rows = self.history.metrics
        # A loss changes only at an update.
        update_row = next(
            row for row in rows if row.get("locomotion_loss") == rows[-1].get("locomotion_loss")
        )
        tested_count = rows[-1].get("task_episodes", 0) - update_row.get("task_episodes", 0)
        was_solved = any(estimate.rate >= SOLVED_RATE for estimate in earlier)
        return replace(latest, may_understate=was_solved or tested_count < MIN_TASK_EPISODES)


def collect_evidence(outcomes: Outcomes, is_explorer: bool) -> Evidence:
    """`is_explorer` says that only some of the training episodes pursued the task."""
    history = outcomes.history
    evaluation = find_latest_evaluation(history)
    is_found = bool(outcomes.success_mask.any() or (evaluation and evaluation.success_count))
    if not history.has_success_history:
        is_found |= history.first_reward_step is not None

    estimate = evaluation
    if (
        history.success_criterion
        and not history.uses_restore
        and not _is_current(evaluation, history)
    ):
        if is_explorer:
            estimate = outcomes.estimate_explorer_success()
        else:
            estimate = outcomes.estimate_training_success()

    exploration = compute_trends(history.metrics, EXPLORATION_METRICS)
    returns = compute_trends(history.metrics, RETURN_METRICS)
    return Evidence(
        is_success_known=bool(history.success_criterion),
        is_found=is_found,
        estimate=estimate,
        # With `end_note`, the run stopped before its method had begun.
        trends=() if history.end_note else (*exploration, *returns),
        measures_exploration=bool(exploration),
    )


def find_latest_evaluation(history: RunHistory) -> SuccessEstimate | None:
    rows: list[Row] = [{"eval_steps": 0}, *(row for row in history.metrics if "eval_steps" in row)]
    if "eval_success_rate" not in (row := rows[-1]):
        return None
    # Not `eval_episodes`, which a resumed run may have changed since.
    count = round((row["eval_steps"] - rows[-2]["eval_steps"]) / row["eval_mean_length"])
    success_count = round(row["eval_success_rate"] * count)
    return SuccessEstimate("evaluation", success_count, count, step=int(row["steps"]))


def compute_trends(rows: Sequence[Row], min_growths: Mapping[str, float]) -> list[Trend]:
    """Empty if the first half of the run logged no row."""
    first_half = [row for row in rows if 2 * row["steps"] <= rows[-1]["steps"]]
    trends = []
    for metric, min_growth in min_growths.items():
        if first_half and (values := [row[metric] for row in rows if metric in row]):
            midpoint = max((row[metric] for row in first_half if metric in row), default=None)
            trends.append(Trend(metric, midpoint, max(values), min_growth))
    return trends


def _is_current(evaluation: SuccessEstimate | None, history: RunHistory) -> bool:
    """Whether it is recent, and not from before the first success."""
    min_step = max((1 - MAX_EVALUATION_AGE) * history.steps, history.find_first_success_step() or 0)
    return bool(evaluation and evaluation.step >= min_step)
