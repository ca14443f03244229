"""A run's verdict and its evidence, in sentences."""

from collections.abc import Iterator

from cairn.report.advice import RANDOM_METHODS, has_frontier_episodes
from cairn.report.evidence import Outcomes
from cairn.report.verdict import SOLVED_RATE, Evidence, Status, SuccessEstimate, Trend, Verdict
from cairn.training.config import RunConfig
from cairn.training.history import RunHistory

_TREND_FORMATS = {
    "coverage": ("Coverage", ".0%"),
    "cells": ("The number of cells visited", ",.0f"),
    "rooms": ("The number of rooms found", ",.0f"),
    "archive_cells": ("The number of archived cells", ",.0f"),
    "landmarks": ("The largest number of landmarks", ",.0f"),
    "recent_return": ("The highest mean return", ",.4g"),
    "archive_score": ("The best route's return", ",.4g"),
}


def format_headline(verdict: Verdict, evidence: Evidence, history: RunHistory) -> str:
    if evidence.is_found and not evidence.estimate:
        event = "goal" if evidence.is_success_known else "reward"
        return f"The {event} was found. How often the policy reaches it has not been measured."
    if evidence.is_found and (estimate := evidence.estimate):
        phase = "evaluation" if estimate.source == "evaluation" else "training"
        result = f"In recent {phase}, the policy succeeded {estimate.rate:.0%} of the time."
        if verdict.status is Status.SOLVED:
            return result
        if verdict.is_provisional:
            return f"{result} An evaluation may show a higher rate."
        return f"{result} A task counts as solved at {SOLVED_RATE:.0%}."
    growing = [trend for trend in evidence.trends if trend.is_growing]
    if verdict.status is Status.EXPLORING and all(trend.midpoint is None for trend in growing):
        progress = "the run is too short to show a trend"
    elif verdict.status is Status.EXPLORING:
        progress = "the second half of the run made progress"
    else:
        progress = "the second half of the run made little or no progress"
    if evidence.is_success_known:
        return f"No episode has succeeded, and {progress}."
    if history.has_success_history:
        return f"Success is undefined, so the verdict goes by progress alone: {progress}."
    return f"No step has been rewarded, and {progress}."


def list_evidence(
    verdict: Verdict, evidence: Evidence, config: RunConfig, outcomes: Outcomes
) -> Iterator[str]:
    history = outcomes.history
    if evidence.is_found and evidence.estimate:
        yield _format_estimate(evidence.estimate)
        if evidence.estimate.may_understate and verdict.is_provisional:
            yield "An evaluation runs the best weights, which may be newer or older than these."
    if success_count := len(outcomes.successful_ids):
        yield (
            f"In all of training, {success_count:,} of {len(history.episodes):,} episodes "
            f"succeeded, the first at step {history.find_first_success_step():,}."
        )
    if not evidence.is_found:
        yield from map(_format_trend, evidence.trends)

    if not history.has_success_history:
        yield "The run began in a release that did not record successes."
    if config.method in RANDOM_METHODS:
        yield f"The method {config.method} learns nothing: its policy takes random actions."
    elif history.uses_restore and evidence.is_found:
        yield "Training restored the simulator. The policy only replays the best route's actions."
    elif has_frontier_episodes(config, history) and success_count:
        yield "Only some training episodes pursue the task (task_share); the others explore."

    if verdict.status is not Status.STALLED:
        return
    if not evidence.measures_exploration:
        yield "Only the return was measured. With --position, a run also measures coverage."
    if not evidence.is_success_known:
        yield "A return that has stopped rising may be the highest possible."
    elif has_frontier_episodes(config, history):
        yield (
            "Check that the goal can be reached within an episode's time limit. "
            "A demonstration (--demo) can lead past an obstacle."
        )


def _format_estimate(estimate: SuccessEstimate) -> str:
    sample = {
        "evaluation": f"episodes of the evaluation at step {estimate.step:,}",
        "task": "training episodes that most recently pursued the task",
        "training": "most recent training episodes",
    }[estimate.source]
    lower_bound, upper_bound = estimate.interval
    sentence = (
        f"Of the {estimate.episode_count:,} {sample}, {estimate.success_count:,} succeeded "
        f"(95% interval: {lower_bound:.0%} to {upper_bound:.0%})."
    )
    if estimate.running_count:
        sentence += f" The {estimate.running_count:,} still running counted as failed."
    return sentence


def _format_trend(trend: Trend) -> str:
    subject, format_spec = _TREND_FORMATS[trend.metric]
    final = format(trend.final, format_spec)
    if trend.midpoint is None:
        return f"{subject} is {final} so far."
    if (midpoint := format(trend.midpoint, format_spec)) == final:
        return f"{subject} stayed at {final} over the second half of the run."
    return f"{subject} rose from {midpoint} to {final} over the second half of the run."
