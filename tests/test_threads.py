"""Seeded runs are deterministic when PyTorch computes gradients on several threads."""

import pytest
import torch

import cairn
from cairn.training.run_directory import RunDirectory

EXPLORER = {"bootstrap_steps": 500, "round_steps": 100, "view_updates": 1, "place_updates": 5}


@pytest.fixture
def two_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


@pytest.mark.parametrize(
    ("method", "steps", "agent", "get_weights"),
    [
        ("cairn", 720, EXPLORER | {"locomotion_updates": 2}, lambda state: state["network"]),
        ("ppo", 4000, {}, lambda state: state["learner"]["network"]),
    ],
)
def test_seeded_runs_learn_identical_weights(
    method, steps, agent, get_weights, two_threads, no_reports
):
    config = {"copies": 8, "threads": 1, "frame_size": [12, 12], "device": "cpu", "agent": agent}
    runs = [cairn.explore("corridor", method, steps, config=config) for _ in range(2)]
    first, second = (get_weights(RunDirectory(run.path).load().agent.learner) for run in runs)
    torch.testing.assert_close(first, second, rtol=0, atol=0)
