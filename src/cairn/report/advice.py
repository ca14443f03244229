"""What to do next, given a run's verdict."""

from typing import NamedTuple

from cairn.report.commands import RunCommands
from cairn.report.verdict import Evidence, Status, Verdict
from cairn.training.config import RunConfig
from cairn.training.history import RunHistory

EXPLORER_METHOD = "cairn"
RANDOM_METHODS = ("random", "held-random")
PROMISING_RATE = 0.5  # from which an evaluation may well show the task solved


class NextStep(NamedTuple):
    purpose: str
    command: str


def has_frontier_episodes(config: RunConfig, history: RunHistory) -> bool:
    """Whether some training episodes pursue landmarks, and not the task."""
    return config.method == EXPLORER_METHOD and history.graph_summary is not None


def recommend_next_steps(
    verdict: Verdict,
    evidence: Evidence,
    config: RunConfig,
    history: RunHistory,
    commands: RunCommands,
) -> list[NextStep]:
    """The most useful is first."""
    total_steps = config.steps if history.steps < config.steps else 2 * history.steps
    resume = NextStep(f"Continue to {total_steps:,} steps", commands.format_resume(total_steps))
    evaluate = NextStep("Measure the policy on new episodes", commands.format_evaluate())
    use_explorer = NextStep(
        "Train a policy with the method cairn", commands.format_explore(method=EXPLORER_METHOD)
    )
    export_dataset = NextStep("Export the successful episodes", commands.format_dataset_export())
    archived = history.archive.episodes.values() if history.archive else ()
    has_success = any(episode.outcome.is_success(history.success_rule) for episode in archived)
    exports = [export_dataset] if has_success else []

    if config.method in RANDOM_METHODS:
        return [use_explorer, *exports]
    if history.uses_restore and evidence.is_found:
        replay = evaluate._replace(purpose="Test whether the best route succeeds without restores")
        return [replay, use_explorer, *exports]
    match verdict.status:
        case Status.SOLVED:
            export_policy = NextStep("Export the policy", commands.format_policy_export())
            return [evaluate, export_policy, *exports]
        case Status.UNRELIABLE:
            if estimate := evidence.estimate:
                is_evaluation_first = verdict.is_provisional and estimate.rate >= PROMISING_RATE
            else:  # the success is too recent to have been learned, unless it was not recorded
                is_evaluation_first = not history.has_success_history
            return [*([evaluate, resume] if is_evaluation_first else [resume, evaluate]), *exports]
        case Status.EXPLORING:
            steps = [resume]
        case Status.STALLED if config.method == EXPLORER_METHOD:
            new_seed = commands.format_explore(seed=config.seed + 1)
            steps = [NextStep("Try another seed", new_seed), resume]
        case Status.STALLED:
            steps = [use_explorer, resume]
    if evidence.is_success_known:
        return steps
    if not history.has_success_history:
        return [evaluate, *steps]
    define_success = commands.format_explore(success="MODULE:FUNCTION")
    measure_return = evaluate._replace(purpose="Measure the policy's return")
    steps.insert(verdict.status is Status.EXPLORING, measure_return)
    return [*steps, NextStep("Define success with a function of your own", define_success)]
