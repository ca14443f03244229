"""The Atari protocol, simulator state restoration and Go-Explore."""

from pathlib import Path

import ale_py
import gymnasium as gym
import numpy as np
import pytest

import cairn
from cairn.algorithms.go_explore import compute_selection_probabilities
from cairn.envs.atari import make_atari
from cairn.envs.corridor import Corridor
from cairn.envs.runner import EnvRunner
from cairn.training.config import RunConfig, amend, resolve
from cairn.training.run_directory import RunDirectory

gym.register_envs(ale_py)


def test_step_skips_four_frames_and_matches_ale_env():
    actual_env = make_atari("gravitar", sticky=0)
    reference_env = gym.make("ALE/Gravitar-v5", repeat_action_probability=0).unwrapped
    for seed in (0, 1):
        actual_env.reset(seed=seed), reference_env.reset(seed=seed)
        for action in np.random.default_rng(seed).integers(18, size=100):
            assert actual_env.step(action)[1] == reference_env.step(action)[1]
        assert actual_env._ale.getEpisodeFrameNumber() == 400
        assert (actual_env._ale.getRAM() == reference_env.ale.getRAM()).all()


def test_restored_state_reproduces_sticky_actions():
    runner = EnvRunner(lambda: make_atari("montezuma"), "", owns_process=False)
    runner.build(0)
    runner.reset(0)
    initial_actions, actions, other_actions = np.random.default_rng(0).integers(18, size=(3, 50))

    def collect_ram(actions):
        return np.array([(runner.step(a), runner.env._ale.getRAM())[1] for a in actions])

    collect_ram(initial_actions)
    simulator_state, expected = runner.save_state(False) | {"steps": 50}, collect_ram(actions)
    collect_ram(other_actions)
    runner.load_state(simulator_state)
    assert (collect_ram(actions) == expected).all()
    runner.load_state(simulator_state | {"rng": np.random.default_rng(1).bit_generator.state})
    assert (collect_ram(actions) != expected).any()


def test_montezuma_run_reports_protocol_and_rooms():
    run = cairn.explore("montezuma", "go-explore", 400, config={"copies": 2})
    assert run.config.frame_size == (52, 40)
    assert (run.summary["rooms"], run.summary["uses_restore"]) == (1, True)
    page = (run.path / "report.html").read_text()
    assert all(s in page for s in ("sticky actions 0.25", "Room by room", "restores the simulator"))


def test_preset_supplies_defaults_for_new_runs_only():
    config = resolve({"agent": {"near_steps": 2}}, env="montezuma", env_args={"sticky": 0})
    assert (config.agent["near_steps"], config.agent["fatal_steps"]) == (2, 5)
    assert config.env_args.items() > {"sticky": 0, "end_on_death": True}.items()
    assert resolve({}, env="montezuma", method="rnd").env_args == {}
    existing = amend(RunConfig(env="montezuma"), steps=5)
    assert (existing.agent["fatal_steps"], existing.env_args, existing.steps) == (0, {}, 5)


def test_explorer_resumes_exactly_with_preset(no_reports):
    agent = {"bootstrap_steps": 200, "round_steps": 100, "targets": 3}
    agent |= {"view_updates": 1, "place_updates": 1, "locomotion_updates": 1}
    config = {"copies": 2, "frame_size": [18, 12], "agent": agent}
    uninterrupted = cairn.explore("montezuma", steps=700, config=config)
    resumed = cairn.explore("montezuma", steps=420, config=config).resume(700)
    assert "arrival_rate" in uninterrupted.metrics[-1]
    assert resumed.metrics[-1] | {"seconds": 0} == uninterrupted.metrics[-1] | {"seconds": 0}
    assert resumed.evaluate(1, env_args={"episode_steps": 5})["mean_steps"] == 5


def test_rare_cells_have_higher_selection_probability():
    visit_counts, scores = np.array([0, 3]), np.array([0, 100])
    assert compute_selection_probabilities(visit_counts, scores, 0.5, 0) == pytest.approx(
        [2 / 3, 1 / 3]
    )
    assert compute_selection_probabilities(visit_counts, scores, 1, 0.5) == pytest.approx(
        [0.4, 0.6]
    )


def test_rollout_without_rare_cells_ends_early(no_reports):
    def collect_episode_lengths(timeout_steps):
        agent = {"rollout_steps": 30, "patience_steps": timeout_steps}
        run = cairn.explore("corridor", "go-explore", 1500, config={"copies": 2, "agent": agent})
        return [episode.steps for episode in RunDirectory(run.path).load().history.episodes]

    assert np.median(collect_episode_lengths(3)) < 10
    assert np.median(collect_episode_lengths(30)) == 30


def test_go_explore_solves_corridor_and_replays_trajectory(no_reports):
    agent = {"rollout_steps": 10, "repeat": 0.7}
    options = {"config": {"copies": 8, "agent": agent}, "env_args": {"slip": 0.3}}
    run = cairn.explore("corridor", "go-explore", 8000, **options)
    history = RunDirectory(run.path).load().history
    assert sum(episode.steps for episode in history.episodes) == 8000
    assert run.summary["best_return"] == history.video.total_reward == 1
    assert (history.video.frames[-1] == Corridor()._images[-1]).all()
    assert len(history.video.frames) < 80  # a restore does not reset the time limit
    # Replaying the actions open-loop fails under different random transitions.
    assert run.evaluate(10)["success"] < 0.5

    resumed = cairn.explore("corridor", "go-explore", 3000, **options).resume(8000)
    assert resumed.metrics[-1] | {"seconds": 0} == run.metrics[-1] | {"seconds": 0}


def test_go_explore_rejects_unrestorable_env_before_creating_run():
    with pytest.raises(cairn.InputError, match="cannot be restored"):
        cairn.explore("grid_envs:GridCorridor-v0", "go-explore")
    with pytest.raises(cairn.InputError, match="cannot be restored"):
        cairn.compare("grid_envs:GridCorridor-v0", ["random", "go-explore"])
    assert not Path("runs").exists()
