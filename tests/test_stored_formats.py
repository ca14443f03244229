"""Runs and `Curiosity` files of earlier releases behave as they did in release 0.8.1.

`fixtures/write_fixtures.py` recorded the expected outputs in float32. The tolerances allow for
bfloat16, which Cairn uses on CPUs that have it.
"""

import json
import shutil
from collections import Counter
from pathlib import Path

import fixture_outputs as outputs
import numpy as np
import pytest

import cairn
from cairn.envs.registry import make_env_factory

FIXTURE_DIRECTORY = Path(__file__).parent / "fixtures"
RELEASE_DIRECTORY = FIXTURE_DIRECTORY / "0.8.1"
POLICIES, BONUSES, CURIOSITIES, FORMATS = (
    json.loads((RELEASE_DIRECTORY / f"{group}.json").read_text())
    for group in ("policies", "bonuses", "curiosity", "formats")
)
MIN_AGREEMENT = 0.95
# These policies are barely trained, so other weights would choose many of the same actions.
MIN_FORMAT_AGREEMENT = 0.99
CURIOSITY_TOLERANCE = 0.05
# Name: relative tolerances of the metrics that depend on its optimizer, buffer or archive.
RESUME_TOLERANCES = {
    # DQN reports the loss of one minibatch, and another sample can double it.
    "dqn": {"value_loss": 1.5, "epsilon": 1e-6},
    "ppo-vector": {"value_loss": 0.2, "policy_entropy": 0.1},
    "ppo-stack": {"value_loss": 0.2, "policy_entropy": 0.1},
    "go-explore": {"archive_cells": 0, "archive_score": 0},
}
# Another sample of minibatches moves `locomotion_loss` by 17%, and the others by 1%.
REFIT_TOLERANCES = {"view_loss": 0.03, "place_loss": 0.03, "locomotion_loss": 0.3}
BONUS_TOLERANCES = {
    # Rounding can flip an action, which these read.
    "icm": {"rel": 0.02},
    "disagreement": {"rel": 0.02},
    # A difference of two errors has the rounding of both.
    "noveld": {"rel": 0.01},
    # Rounding can move a similarity across the threshold for entering the memory.
    "ecr": {"abs": 0.02},
    "ecr-persistent": {"abs": 0.02},
    "ecr-map": {"abs": 0.01},
}

pytestmark = pytest.mark.usefixtures("no_reports")


@pytest.fixture(scope="module")
def unpacked_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("stored")
    for group in ("policies", "bonuses", "curiosity"):
        shutil.unpack_archive(RELEASE_DIRECTORY / f"{group}.tar.xz", directory / group)
    return directory


def load_copy(run_directory):
    return cairn.load(shutil.copytree(run_directory, "run"))


def assert_same_evaluation(actual, expected, min_agreement=MIN_AGREEMENT):
    pairs = zip(actual["actions"], expected["actions"], strict=False)
    agreement = sum(left == right for left, right in pairs) / len(expected["actions"])
    assert agreement >= min_agreement, f"{agreement:.1%} of the actions agree"
    assert actual["mean_steps"] == pytest.approx(expected["mean_steps"], rel=0.05)
    assert actual["mean_return"] == pytest.approx(expected["mean_return"], abs=0.5)


@pytest.mark.parametrize("name", POLICIES)
def test_evaluate_repeats_the_learned_actions(name, unpacked_directory):
    actual = outputs.measure_evaluation(load_copy(unpacked_directory / "policies" / name))
    expected = POLICIES[name]["evaluation"]
    assert_same_evaluation(actual, expected)
    assert actual["mean_return"] == pytest.approx(expected["mean_return"], rel=0.05)


@pytest.mark.parametrize("name", [name for name in POLICIES if name != "go-explore"])
def test_evaluate_repeats_the_actions_on_unseen_observations(name, unpacked_directory):
    actual = outputs.measure_unseen_evaluation(load_copy(unpacked_directory / "policies" / name))
    assert_same_evaluation(actual, POLICIES[name]["unseen_evaluation"])


@pytest.mark.parametrize("name", RESUME_TOLERANCES)
def test_resume_continues_the_stored_training(name, unpacked_directory):
    actual = outputs.measure_resume(load_copy(unpacked_directory / "policies" / name))
    expected = POLICIES[name]["resume"]
    common_steps = Counter(map(str, actual["steps"])) & Counter(map(str, expected["steps"]))
    agreement = common_steps.total() / len(expected["steps"])
    assert agreement >= MIN_AGREEMENT, f"{agreement:.1%} of the state-action pairs agree"
    for key, tolerance in (RESUME_TOLERANCES[name] | {"steps": 0}).items():
        assert actual["metrics"][key] == pytest.approx(expected["metrics"][key], rel=tolerance), key
    assert actual["mean_return"] == pytest.approx(expected["mean_return"], rel=0.1)


def test_the_explorer_refits_from_its_stored_weights_and_episodes(unpacked_directory):
    """It does so at once, to build an outcome model, so its next actions are not 0.8.1's."""
    run, expected = load_copy(unpacked_directory / "policies" / "explorer"), POLICIES["explorer"]
    actual = outputs.measure_refit(run)
    for key, tolerance in REFIT_TOLERANCES.items():
        assert actual[key] == pytest.approx(expected["refit"][key], rel=tolerance), key
    mean_return = run.evaluate(outputs.EVALUATION_EPISODES)["mean_return"]
    assert mean_return == pytest.approx(expected["resume"]["mean_return"], rel=0.1)


def test_a_stored_explorer_navigates_without_changing_its_directory(unpacked_directory):
    run = load_copy(unpacked_directory / "policies" / "explorer")
    state_bytes = (run.path / "checkpoint" / "state.pt").read_bytes()
    with make_env_factory(run.config.env, run.config.env_args)() as env:
        env.reset(seed=0)
        observations = [
            env.step(action)[0] for action in POLICIES["explorer"]["evaluation"]["actions"][:3]
        ]
    result = run.navigate(observations[-1])
    assert result["reached"]
    assert result["steps"] > 0
    assert (run.path / "checkpoint" / "state.pt").read_bytes() == state_bytes


@pytest.mark.parametrize("name", BONUSES)
def test_resume_repeats_the_bonus_metric(name, unpacked_directory, monkeypatch):
    # After three updates in bfloat16, `ecr` admits other frames to its memory than in float32.
    monkeypatch.setattr("cairn.core.devices._has_cpu_bfloat16", lambda: False)
    run = load_copy(unpacked_directory / "bonuses" / name)
    tolerance = BONUS_TOLERANCES.get(name, {"rel": 0.005})
    assert outputs.measure_bonuses(run) == pytest.approx(BONUSES[name], **tolerance)
    assert run.summary["resumed_at"] == []  # both resumes were exact


@pytest.mark.parametrize("name", CURIOSITIES)
def test_a_loaded_curiosity_repeats_its_bonuses(name, unpacked_directory):
    path, expected = unpacked_directory / "curiosity" / f"{name}.pt", CURIOSITIES[name]
    actual = outputs.measure_curiosity(path, expected["arguments"])
    # NovelD is a clipped difference, so its error is not proportional to its value.
    absolute_tolerance = 0.01 * np.mean(expected["bonuses"])
    np.testing.assert_allclose(actual, expected["bonuses"], CURIOSITY_TOLERANCE, absolute_tolerance)


@pytest.mark.parametrize("name", [name for name in FORMATS if name != "format-3"])
def test_evaluate_repeats_the_actions_of_earlier_formats(name):
    shutil.unpack_archive(FIXTURE_DIRECTORY / f"{name}.zip", "run")
    actual, expected = outputs.measure_format_evaluation("run"), FORMATS[name]
    assert_same_evaluation(actual, expected, min_agreement=0.9)
    # Later episodes differ slightly: 0.8.1 carried the stall recovery's anchor across a reset.
    first_episode = {"actions": expected["actions"][: int(expected["mean_steps"])]}
    assert_same_evaluation(actual, expected | first_episode, MIN_FORMAT_AGREEMENT)


def test_resume_keeps_the_go_explore_archive_of_format_3():
    """That run found no reward, so it has no trajectory for `evaluate` to replay."""
    shutil.unpack_archive(FIXTURE_DIRECTORY / "format-3.zip", "run")
    assert outputs.measure_archive("run") == FORMATS["format-3"]
