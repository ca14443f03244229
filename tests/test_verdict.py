"""The report's verdict, the evidence for it, and the commands that it recommends."""

import shlex
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from cairn.core.spaces import NO_FRAME, Spaces
from cairn.core.success import SuccessRule
from cairn.envs.episode_stats import EpisodeStats
from cairn.report.advice import recommend_next_steps
from cairn.report.commands import RunCommands
from cairn.report.evidence import Outcomes, collect_evidence
from cairn.report.explanation import format_headline, list_evidence
from cairn.report.privacy import redact_directory
from cairn.report.verdict import Evidence, Status, SuccessEstimate, Trend, Verdict, decide_verdict
from cairn.training.config import RunConfig
from cairn.training.history import RunHistory

SOLVED, UNRELIABLE, EXPLORING, STALLED = Status


def make_episode(is_success, end_step, steps=10, complete=True):
    final_reward = 1.0 if is_success else None
    return EpisodeStats(
        end_step, steps, is_success, complete, np.zeros((0, 2)), final_reward, end_step=end_step
    )


def make_history(successes=(), metrics=(), num_envs=1, **fields):
    """Consecutive episodes of 10 steps each."""
    episodes = [make_episode(value, 10 * index) for index, value in enumerate(successes, 1)]
    defaults = {"episodes": episodes, "steps": 10 * len(episodes), "metrics": list(metrics)}
    return RunHistory(Spaces(num_envs, NO_FRAME, 2, 1), **defaults | fields)


def make_task_row(steps, ended_count, success_count, running_count=0, loss=1.0):
    counts = {"task_episodes": ended_count, "task_successes": success_count}
    return {
        "steps": steps,
        "running_task_episodes": running_count,
        "locomotion_loss": loss,
    } | counts


def make_evaluation_row(steps, rate, total_steps=200):
    return {
        "steps": steps,
        "eval_success_rate": rate,
        "eval_mean_length": 10,
        "eval_steps": total_steps,
    }


def assess_run(history, method="cairn"):
    """Return the verdict, its sentences, and the recommended commands."""
    config, outcomes = RunConfig(env="corridor", method=method, steps=1000), Outcomes(history)
    evidence = collect_evidence(outcomes, method == "cairn")
    verdict = decide_verdict(evidence)
    sentences = [format_headline(verdict, evidence, history)]
    sentences += list_evidence(verdict, evidence, config, outcomes)
    steps = recommend_next_steps(verdict, evidence, config, history, RunCommands("run", config))
    return verdict, " ".join(sentences), [step.command for step in steps]


def test_wilson_interval():
    assert SuccessEstimate("task", 8, 10).interval == pytest.approx((0.490, 0.943), abs=1e-3)
    assert SuccessEstimate("task", 0, 20).interval == pytest.approx((0, 0.161), abs=1e-3)


@pytest.mark.parametrize(
    ("success_count", "episode_count", "expected"),
    [
        (40, 50, Verdict(SOLVED)),
        (6, 6, Verdict(SOLVED)),
        (5, 5, Verdict(UNRELIABLE, is_provisional=True)),  # the interval starts at 57%
        (39, 50, Verdict(UNRELIABLE, is_provisional=True)),  # the interval ends at 87%
        (30, 50, Verdict(UNRELIABLE)),
        (0, 50, Verdict(UNRELIABLE)),
    ],
)
def test_verdict_after_a_success(success_count, episode_count, expected):
    estimate = SuccessEstimate("task", success_count, episode_count)
    assert decide_verdict(Evidence(True, True, estimate)) == expected


@pytest.mark.parametrize(
    ("trends", "expected"),
    [
        ([], EXPLORING),
        ([Trend("coverage", 0.5, 0.52, 0.02)], EXPLORING),
        ([Trend("coverage", 0.5, 0.505, 0.02)], STALLED),
        ([Trend("coverage", 1, 1, 0.02), Trend("landmarks", None, 30, 0.1)], EXPLORING),
        ([Trend("recent_return", -200, -170, 0.1)], EXPLORING),
        ([Trend("recent_return", -200, -200, 0.1)], STALLED),
    ],
)
def test_verdict_before_a_success(trends, expected):
    assert decide_verdict(Evidence(True, False, trends=tuple(trends))) == Verdict(expected)


def test_explorer_is_judged_by_its_latest_task_episodes():
    rows = [make_task_row(200, 10, 0), make_task_row(400, 20, 5), make_task_row(1000, 50, 35)]
    history = make_history([False, True] * 50, rows)
    verdict, text, commands = assess_run(history)
    assert verdict == Verdict(SOLVED)
    assert "Of the 30 training episodes that most recently pursued the task, 30 succeeded" in text
    assert commands == [
        "cairn evaluate run --episodes 50",
        "cairn export run --policy policy.onnx",
    ]
    verdict, _, commands = assess_run(history, "ppo")  # all of whose episodes pursue the task
    assert verdict == Verdict(UNRELIABLE)
    assert commands[0] == "cairn resume run --steps 2000"


def test_task_episodes_that_have_not_ended_count_as_failures():
    history = make_history([True] * 10, [make_task_row(100, 10, 10, running_count=10)])
    assert Outcomes(history).task_estimates == {100: SuccessEstimate("task", 10, 20, 10)}


def test_task_successes_cannot_exceed_the_successes_of_the_run():
    history = make_history([True] + [False] * 39, [make_task_row(400, 40, 40)])
    assert Outcomes(history).task_estimates[400].success_count == 1


@pytest.mark.parametrize(
    ("first_success_count", "last_loss", "is_provisional"),
    [(10, 1.0, False), (10, 0.5, True), (40, 1.0, True)],
    ids=["tested", "just-updated", "earlier-weights-better"],
)
def test_verdict_is_provisional_if_evaluation_runs_other_weights(
    first_success_count, last_loss, is_provisional
):
    rows = [make_task_row(500, 40, first_success_count)]
    rows += [make_task_row(1000, 80, first_success_count + 20, loss=last_loss)]
    verdict, _, commands = assess_run(make_history([True] * 100, rows))
    assert verdict == Verdict(UNRELIABLE, is_provisional)
    assert commands[0].split()[1] == ("evaluate" if is_provisional else "resume")


def test_training_estimate_is_not_biased_toward_short_episodes():
    """Of 20 environments, 10 succeeded at their fifth step, and 10 are still running."""
    episodes = [make_episode(True, 100, steps=5)] * 10
    episodes += [make_episode(False, 0, steps, complete=False) for steps in [7] * 10 + [2] * 10]
    history = make_history(num_envs=20, episodes=episodes, steps=140)
    assert Outcomes(history).estimate_training_success() == SuccessEstimate("training", 10, 20, 10)


def test_rolling_success_rate_never_goes_back_in_time():
    episodes = [make_episode(True, 30), make_episode(False, 0), make_episode(False, 50)]
    steps, _ = Outcomes(make_history(episodes=episodes)).compute_rolling_rates()
    assert steps.tolist() == [30, 50]


def test_rolling_success_rate():
    steps, rates = Outcomes(make_history([False] * 50 + [True] * 50)).compute_rolling_rates()
    assert steps[[0, 49, 74, 99]].tolist() == [10, 500, 750, 1000]
    assert rates[[0, 49, 74, 99]].tolist() == [0, 0, 0.5, 1]


@pytest.mark.parametrize(("step", "expected"), [(900, UNRELIABLE), (500, SOLVED)])
def test_only_a_recent_evaluation_overrides_training(step, expected):
    rows = [make_evaluation_row(100, 1.0, total_steps=50), make_evaluation_row(step, 0.25, 250)]
    verdict, text, _ = assess_run(make_history([True] * 100, rows), "ppo")
    assert verdict == Verdict(expected)
    is_cited = "Of the 20 episodes of the evaluation at step 900, 5 succeeded" in text
    assert is_cited == (expected is UNRELIABLE)


def test_successes_after_restores_do_not_solve_the_task():
    history = make_history([True] * 100, uses_restore=True)
    verdict, text, commands = assess_run(history, "go-explore")
    assert verdict == Verdict(UNRELIABLE, is_provisional=True)
    assert "restored the simulator" in text
    assert commands[0] == "cairn evaluate run --episodes 50"
    evaluated = replace(history, metrics=[make_evaluation_row(1000, 1.0)])
    assert assess_run(evaluated, "go-explore")[0] == Verdict(SOLVED)


def test_random_actions_are_neither_resumed_nor_exported_as_a_policy():
    _, text, commands = assess_run(make_history([True] * 100), "random")
    assert "learns nothing" in text
    assert commands[0] == "cairn explore corridor --config run/config.toml --method cairn"
    assert not any("resume" in command or "--policy" in command for command in commands)


def test_stalled_and_exploring_runs_get_different_commands():
    rows = [{"steps": 250 * index, "coverage": 0.4} for index in range(1, 5)]
    verdict, text, commands = assess_run(make_history([False] * 100, rows))
    assert verdict == Verdict(STALLED)
    assert "Coverage stayed at 40%" in text
    assert commands[0] == "cairn explore corridor --config run/config.toml --seed 1"
    rows[2]["coverage"] = 0.6
    verdict, text, commands = assess_run(make_history([False] * 100, rows))
    assert verdict == Verdict(EXPLORING)
    assert "Coverage rose from 40% to 60%" in text
    assert commands == ["cairn resume run --steps 2000"]


def test_undefined_success_is_never_solved():
    rule = SuccessRule(step_count=900, positive_sum=900, max_step_reward=1, max_final_reward=1)
    rows = [{"steps": steps, "recent_return": 500} for steps in (500, 1000)]
    verdict, text, commands = assess_run(make_history([True] * 100, rows, success_rule=rule), "ppo")
    assert verdict == Verdict(STALLED, is_provisional=True)
    assert "Success is undefined" in text
    assert commands[-1].endswith("--success MODULE:FUNCTION")


def test_run_without_success_history_is_left_to_evaluation():
    history = make_history([True] * 100, has_success_history=False, first_reward_step=10)
    verdict, text, commands = assess_run(history)
    assert verdict == Verdict(UNRELIABLE, is_provisional=True)
    assert "did not record successes" in text
    assert commands[0] == "cairn evaluate run --episodes 50"


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("/home/private/runs/cave", "runs/cave"),
        ("/home/private/it's $(here); a b", "it's $(here); a b"),
        ("/home/private/--steps", "./--steps"),
    ],
)
def test_commands_quote_the_directory_and_omit_its_parents(path, expected):
    commands = RunCommands(redact_directory(Path(path)), RunConfig(env="corridor"))
    assert shlex.split(commands.format_resume(5)) == ["cairn", "resume", expected, "--steps", "5"]


def test_commands_are_python_if_the_shell_cannot_build_the_environment():
    commands = RunCommands("it's", RunConfig(env="<factory> build"))
    assert commands.format_resume(5) == """cairn.load("it's", env=make_env).resume(5)"""
