"""A user's settings are never silently replaced."""

import gymnasium as gym
import numpy as np
import pytest
from grid_envs import make_dataset
from toy_envs import LADDER_CONFIG, LadderEnv

import cairn
from cairn.algorithms.explorer.relabeling import compute_episodic_novelty
from cairn.envs.introspection import find_time_limit
from cairn.envs.registry import make_env_factory
from cairn.training.config import resolve

pytestmark = pytest.mark.usefixtures("no_reports")


@pytest.mark.parametrize(
    ("name", "env_args", "expected"),
    [
        ("CartPole-v1", {"max_episode_steps": 70_000}, 70_000),
        ("corridor", {"episode_steps": 70_000}, 70_000),
        ("treasure-hunt", {"episode_steps": 70_000}, 70_000),
        ("gravitar", {"episode_steps": 70_000}, 70_000),
        ("doom-maze", {"episode_steps": 70_000}, 70_000),
        ("MiniGrid-Empty-5x5-v0", {"max_steps": 70_000}, 70_000),
        ("CliffWalking-v1", {}, None),
    ],
)
def test_a_declared_time_limit_is_found(name, env_args, expected):
    with make_env_factory(name, env_args)() as env:
        assert find_time_limit(env) == expected


@pytest.mark.parametrize(
    ("declared", "setting", "expected"), [(None, 0, 50), (80, 0, 80), (80, 30, 30)]
)
def test_an_episode_is_cut_only_by_a_setting_or_for_want_of_a_limit(
    declared, setting, expected, monkeypatch
):
    def make_env():
        env = LadderEnv(height=999, limit=999)
        return gym.wrappers.TimeLimit(env, declared) if declared else env

    monkeypatch.setattr("cairn.envs.vector_env.DEFAULT_MAX_EPISODE_STEPS", 50)
    run = cairn.explore(make_env, "random", 100, config={"copies": 1, "max_episode_steps": setting})
    assert run.evaluate(1)["mean_steps"] == expected
    assert bool(run.summary["notes"]) == (expected != declared)


def test_novelty_of_a_long_episode_approximates_the_exact_one(monkeypatch):
    dataset, line = make_dataset(np.zeros(300)), np.arange(300, dtype=np.float32)[:, None]
    exact = compute_episodic_novelty(dataset, line)
    monkeypatch.setattr("cairn.algorithms.explorer.relabeling.MAX_NOVELTY_STEPS", 100)
    assert compute_episodic_novelty(dataset, line) == pytest.approx(exact, abs=2.1)


def test_another_methods_agent_table_carries_over():
    agent = {"learner": {"epochs": 2}, "bonus": {"weight": 0.3}}
    stored = resolve({"env": "corridor", "method": "noveld", "agent": agent}).model_dump()
    carried = resolve(stored, method="icm").agent
    assert (carried["learner"]["epochs"], carried["bonus"]["weight"]) == (2, 0.3)
    with pytest.raises(cairn.InputError, match=r"agent\.learner\.epochs.*icm\+dqn"):
        resolve(stored, method="icm+dqn")


def test_layout_seed_leaves_the_dynamics_random():
    def collect_grids(seeds):
        env = make_env_factory("MiniGrid-Dynamic-Obstacles-8x8-v0", {"layout_seed": 3})()
        grids = []
        for seed in seeds:
            env.reset(seed=seed)
            first = env.unwrapped.grid.encode().tobytes()
            for _ in range(3):
                env.step(0)
            grids.append((first, env.unwrapped.grid.encode().tobytes()))
        return grids

    grids = collect_grids([0, None, None, 1])
    assert [len(set(column)) for column in zip(*grids, strict=True)] == [1, 4]
    assert collect_grids([0, None]) == grids[:2]


def test_a_run_within_its_random_phase_still_learns_and_says_so():
    config = LADDER_CONFIG | {"agent": LADDER_CONFIG["agent"] | {"bootstrap_steps": 2000}}
    run = cairn.explore(LadderEnv, steps=1600, config=config)
    assert run.evaluate(10)["success"] >= 0.9
    assert run.summary["landmarks"]
    assert any("random phase" in note for note in run.summary["notes"])
    assert not run.resume(2200).summary["notes"]


def test_a_run_before_the_learners_first_update_says_so():
    [note] = cairn.explore("corridor", "dqn", 64).summary["notes"]
    assert "untrained" in note
