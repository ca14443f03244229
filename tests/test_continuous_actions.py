"""Continuous actions, from the codec to the methods and the datasets."""

import gymnasium as gym
import minari
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import cairn
from cairn.data.preprocessing.actions import ActionCodec
from cairn.networks.distributions import GaussianDistribution

pytestmark = pytest.mark.usefixtures("no_reports")

PRECISION = "task_envs:Precision-v0"
SPACE = gym.spaces.Box(np.float32([[0.1, -3], [2, 5]]), np.float32([[0.7, 1], [2, 9]]))


@given(st.lists(st.floats(-3, 3), min_size=4, max_size=4))
def test_any_vector_decodes_to_a_member_of_the_space(values):
    codec = ActionCodec(SPACE)
    action = codec.decode(values)
    assert SPACE.contains(action)
    np.testing.assert_array_equal(
        codec.decode_tensor(torch.tensor([values], dtype=float))[0], action
    )
    expected = np.clip(values, -1, 1) * [1, 1, 0, 1]
    np.testing.assert_allclose(codec.encode_continuous([action])[0], expected, atol=1e-6)


def test_listed_actions_keep_their_values_as_vectors():
    codec = ActionCodec(SPACE)
    indices = np.arange(codec.factors.action_count)
    _, vectors = codec.complete_actions(indices)
    for index, vector in zip(indices.tolist(), vectors.tolist(), strict=True):
        np.testing.assert_array_equal(codec.decode(vector), codec.decode(index))
    np.testing.assert_array_equal(codec.complete_actions(0.8 * vectors)[0], indices)


def test_gaussian_matches_pytorch():
    mean, log_std, actions = torch.tensor([[[0.2, -0.5]], [[-1.0, 0.0]], [[1.3, 0.1]]])
    distribution, expected = (
        GaussianDistribution(2),
        torch.distributions.Normal(mean, log_std.exp()),
    )
    parameters = torch.cat([mean, log_std], 1)
    log_probability = distribution.compute_log_probability(parameters, actions)
    torch.testing.assert_close(log_probability, expected.log_prob(actions).sum(1))
    torch.testing.assert_close(distribution.compute_entropy(parameters), expected.entropy().mean())


@pytest.mark.parametrize(
    ("method", "agent"),
    [
        ("icm", {"learner": {"rollout_steps": 8}, "bonus": {"weight": 0.01}}),
        ("cairn", {"bootstrap_steps": 500, "goal_space": {"width": 32, "batch_size": 64}}),
        ("cairn", {"scope": "episode", "episodic": {"rollout_steps": 8}}),
    ],
)
def test_method_learns_actions_between_the_listed_ones(method, agent):
    run = cairn.explore(PRECISION, method, 3000, config={"copies": 16, "agent": agent})
    assert run.evaluate(20, deterministic=True)["success"] == 1
    assert not any("become" in note for note in run.summary["notes"])


def test_method_for_finite_actions_says_that_it_lists_them():
    run = cairn.explore(PRECISION, "dqn", 200, config={"copies": 2})
    assert run.summary["first_success_step"] is None
    assert any("continuous actions become 3" in note for note in run.summary["notes"])


def test_dataset_holds_the_actions_that_were_taken(monkeypatch, tmp_path):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "datasets"))
    run = cairn.explore(PRECISION, "ppo", 400, config={"copies": 2})
    run.export_dataset("precision-v0", successful_only=True)
    episodes = list(minari.load_dataset("precision-v0"))
    errors = np.ravel([e.actions[0] - 7.5 - 0.5 * e.observations[0] for e in episodes])
    assert len(set(errors)) > 5
    assert abs(errors).max() < 1.5
