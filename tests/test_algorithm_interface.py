"""What the trainer guarantees to any actor and learner."""

import signal
import time

import numpy as np
import pytest
import torch
from grid_envs import TINY_CONFIG

import cairn
from cairn.algorithms.base import Algorithm, Learner, PolicyActor
from cairn.algorithms.explorer.learner import ExplorerLearner
from cairn.algorithms.registry import ALGORITHMS
from cairn.core.settings import Settings
from cairn.policies.open_loop import RandomPolicy
from cairn.training.run_directory import RunDirectory
from cairn.training.storage import read_data, write_data

pytestmark = pytest.mark.usefixtures("no_reports")


class CountingLearner(Learner):
    """Counts steps, and draws `draw_count` random numbers at each."""

    draw_count = 0

    def __init__(self, spaces, settings, rng, device):
        self.spaces, self.rng, self.step_count = spaces, rng, 0

    def add_transition(self, transition, extras):
        self.step_count += len(transition)
        self.rng.random(self.draw_count)

    def get_metrics(self):
        return {"counted_steps": self.step_count}

    def get_evaluation_policy(self, rng):
        return RandomPolicy(self.spaces, 1, rng)


@pytest.fixture
def counting_algorithm(monkeypatch):
    def make_actor(spaces, settings, rng, device):
        return PolicyActor(RandomPolicy(spaces, 1, rng))

    monkeypatch.setitem(ALGORITHMS, "counter", Algorithm("", Settings, make_actor, CountingLearner))


def load_episodes(run):
    return [vars(episode) for episode in RunDirectory(run.path).load().history.episodes]


def test_one_registry_entry_adds_an_algorithm(counting_algorithm):
    run = cairn.explore("corridor", "counter", 64).resume(128)
    assert run.metrics[-1]["counted_steps"] == 128
    assert run.evaluate(1)["episodes"] == 1


def test_learner_draws_do_not_change_actions(counting_algorithm, monkeypatch):
    expected = load_episodes(cairn.explore("corridor", "counter", 640))
    monkeypatch.setattr(CountingLearner, "draw_count", 5)
    np.testing.assert_equal(load_episodes(cairn.explore("corridor", "counter", 640)), expected)


@pytest.mark.parametrize("locomotion", ["q", "ppo"])
def test_signal_aborts_an_update_and_resume_is_exact(locomotion, monkeypatch):
    config = TINY_CONFIG | {"agent": TINY_CONFIG["agent"] | {"locomotion": locomotion}}
    uninterrupted = cairn.explore("corridor", steps=1200, config=config)
    run_iteration = ExplorerLearner._run_iteration

    def run_endless_iteration(learner, multiplier):
        update = run_iteration(learner, multiplier)
        if learner.iteration == 2:
            signal.raise_signal(signal.SIGTERM)
            time.sleep(30)
            pytest.fail("The signal did not abort the update.")
        return update

    monkeypatch.setattr(ExplorerLearner, "_run_iteration", run_endless_iteration)
    with pytest.raises(KeyboardInterrupt):
        cairn.explore("corridor", steps=1200, config=config, out="run")
    monkeypatch.setattr(ExplorerLearner, "_run_iteration", run_iteration)
    assert RunDirectory(cairn.load("run").path).load().agent.learner["iteration"] == 1
    resumed = cairn.load("run").resume()
    assert resumed.summary["resumed_at"] == []
    weights = (
        RunDirectory(r.path).load().agent.learner["network"] for r in (resumed, uninterrupted)
    )
    torch.testing.assert_close(*weights, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("keys", "name"),
    [
        (("agent", "actor"), "rng"),
        (("agent", "actor", "policy_state"), "history"),
        (("agent", "learner", "learner"), "optimizer"),
        (("agent", "learner", "learner", "network"), "policy.weight"),
        (("agent", "learner", "normalizer", "bonus"), "predictor"),
        (("history",), "steps"),
    ],
)
def test_a_renamed_checkpoint_key_is_refused(keys, name):
    run = cairn.explore("corridor", "rnd", 64, config={"frame_size": [12, 12]})
    path = run.path / "checkpoint" / "state.pt"
    section = state = read_data(path)
    for key in keys:
        section = section[key]
    section["renamed"] = section.pop(name)
    write_data(path, state)
    with pytest.raises(cairn.InputError, match=name):
        cairn.load(run.path).resume(128)
