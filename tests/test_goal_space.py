"""The explorer and `td3-her` with `achieved_goal` and `desired_goal`."""

import json
import sys
from dataclasses import replace
from unittest.mock import patch

import gymnasium as gym
import numpy as np
import pytest
import torch
from factories import make_transition, make_vector_spaces
from gymnasium.envs.registration import EnvSpec
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from task_envs import WallEnv

import cairn
from cairn.algorithms.goal_space.buffer import HindsightBuffer
from cairn.algorithms.goal_space.config import GoalSpaceSettings, TD3Settings
from cairn.cli.main import main
from cairn.data.preprocessing.observations import ObservationReader
from cairn.envs.registry import is_thread_safe, make_env_factory
from cairn.graph.coordinate_graph import build_coordinate_graph, compute_edge_costs
from cairn.training.run_directory import RunDirectory

WALL = "task_envs:Wall-v0"
SMALL_NETWORK = {"warm_up_steps": 3000, "width": 32, "batch_size": 64, "steps_per_update": 8}
CONFIG = {"copies": 16, "agent": {"goal_space": SMALL_NETWORK | {"max_landmarks": 150}}}


@pytest.fixture(scope="module")
def wall_run(tmp_path_factory):
    config = CONFIG | {"env_backend": "thread", "threads": 1, "device": "cpu"}
    return cairn.explore(WALL, steps=12_000, config=config, out=tmp_path_factory.mktemp("wall"))


def test_policy_plans_around_a_wall_between_random_starts_and_goals(wall_run):
    assert wall_run.evaluate(10)["success"] >= 0.9
    assert wall_run.summary["landmarks"] == 150


def test_network_alone_stops_at_the_wall(wall_run):
    policy, env = wall_run.load_policy(), WallEnv()
    policy.graph = None
    observation, _ = env.reset(options={"start": (2, 1), "goal": (8, 1)})
    for _ in range(100):
        observation, *_ = env.step(policy.predict(observation)[0])
    assert observation["achieved_goal"][0] < 5


def test_evaluation_overrides_reset_options(wall_run, capsys):
    options = "--reset-option start=[1,1] --reset-option goal=[50,50]".split()
    assert main(["evaluate", str(wall_run.path), "--episodes", "1", *options]) == 0
    assert json.loads(capsys.readouterr().out)["success"] == 0


def test_navigation_reaches_a_point_and_refuses_one_off_the_map(wall_run):
    goals = [dict.fromkeys(WallEnv().observation_space, np.float32(p)) for p in ([9, 9], [30, 5])]
    near, far = wall_run.navigate_each(goals)
    assert near["reached"]
    assert not far["on_map"]


@pytest.mark.usefixtures("no_reports")
def test_discrete_actions_reach_goals():
    run = cairn.explore(WALL, steps=12_000, config=CONFIG, env_args={"is_discrete": True})
    assert run.evaluate(10)["success"] >= 0.8


@pytest.mark.usefixtures("no_reports")
def test_td3_her_reaches_a_goal_that_reset_options_fix():
    config = {"copies": 16, "agent": SMALL_NETWORK | {"warm_up_steps": 1000}}
    options = {"start": [0.5, 0.5], "goal": [3, 6]}
    run = cairn.explore(WALL, "td3-her", 9000, config=config, reset_options=options)
    assert run.config.reset_options == options
    assert run.evaluate(3)["mean_return"] > 30


def test_td3_her_refuses_discrete_actions():
    with pytest.raises(cairn.InputError, match="needs continuous actions"):
        cairn.explore("corridor", "td3-her", 100, config={"copies": 1})


@pytest.mark.usefixtures("no_reports")
def test_resumed_run_keeps_its_steps_and_trains():
    config = {"copies": 4, "agent": {"bootstrap_steps": 200, "goal_space": SMALL_NETWORK}}
    run = cairn.explore(WALL, steps=240, config=config)
    before = RunDirectory(run.path).load(with_shards=True).agent
    after = RunDirectory(run.resume(320).path).load(with_shards=True).agent
    [old], [new] = before.shards.values(), after.shards.values()
    np.testing.assert_array_equal(new["fields"]["vector"][:240], old["fields"]["vector"])
    weights = (state.learner["network"]["actor.0.weight"] for state in (before, after))
    assert not torch.equal(*weights)


@pytest.mark.usefixtures("no_reports")
def test_demonstration_puts_its_route_on_the_graph():
    with cairn.Recorder(WallEnv(), "demos") as env:
        env.reset(options={"start": (9, 9), "goal": (0, 0)})
        for _ in range(16):
            env.step(np.float32([0, -2]))
    options = {"start": [0, 0], "goal": [9, 1]}
    config = {"copies": 1, "agent": {"bootstrap_steps": 100}, "max_episode_steps": 4}
    run = cairn.explore(
        WALL, steps=140, config=config, reset_options=options, demos=["demos/walk-0.npz"]
    )
    graph = RunDirectory(run.path).load().history.graph_summary
    assert (graph.step_ids[graph.edges, 0] < 0).all(1).sum() == 15


def test_goals_share_one_scale_that_preserves_distance_ratios():
    reader = ObservationReader(WallEnv().observation_space, (12, 12))

    def make_observation(achieved, desired):
        values = {"observation": achieved, "achieved_goal": achieved, "desired_goal": desired}
        return {key: np.float32(value) for key, value in values.items()}

    reader.set_ranges(reader.measure_ranges([make_observation([0, 0], [8, 2])]))
    rows = make_vector_spaces(size=6).blank(1)
    reader.read([make_observation([4, 5], [4, 5])], rows)
    for offset in reader.goal_offsets:
        assert rows["vector"][0, offset : offset + 2].tolist() == [0, 1]


def test_waypoints_skip_along_straight_routes_and_stop_at_corners():
    centers = np.float32([(0, 0), (1, 0), (2, 0), (2, 1), (2, 2), (9, 9)])
    edge_counts = np.eye(6, k=1) + np.eye(6, k=-1)
    edge_counts[5] = edge_counts[:, 5] = 0
    graph = build_coordinate_graph(centers, 0.5, edge_counts, 2.0)
    goals = np.float32([(2, 2.1), (2, 2.1), (9, 8)])
    subgoals = graph.find_subgoals(centers[[0, 2, 0]], goals)
    np.testing.assert_array_equal(subgoals, [(2, 0), goals[1], goals[2]])


def test_route_leaves_the_boundary_of_a_corridor():
    centers = np.float32(list(np.ndindex(20, 7)))
    edge_counts = (cdist(centers, centers) < 1.5) & ~np.eye(len(centers), dtype=bool)
    graph = build_coordinate_graph(centers, 0.5, edge_counts.astype(int), 2.0)
    [subgoal] = graph.find_subgoals(np.float32([(0, 0)]), np.float32([(19, 0)]))
    assert 2 <= subgoal[1] <= 4
    assert graph.distances[19 * 7, 0] == 19 * 2  # still that of the shortest route


@pytest.mark.parametrize(("axis_count", "expected"), [(0, 1), (1, 1), (2, 1), (3, 0.5), (8, 1 / 7)])
def test_default_action_limit_falls_with_the_axis_count(axis_count, expected):
    spaces = replace(make_vector_spaces(), action_size=axis_count)
    assert GoalSpaceSettings().get_action_limit(spaces) == expected
    assert TD3Settings().get_action_limit(spaces) == 1


@pytest.mark.usefixtures("no_reports")
def test_policy_acts_at_its_action_limit():
    settings = SMALL_NETWORK | {"warm_up_steps": 600, "action_limit": 0.2}
    run = cairn.explore(WALL, steps=3000, config={"copies": 16, "agent": {"goal_space": settings}})
    policy, env = run.load_policy(), WallEnv()
    actions = [policy.predict(env.reset(seed=s)[0], deterministic=True)[0] for s in range(20)]
    assert np.sqrt(np.square(actions).mean()) == pytest.approx(0.2 * 2, rel=0.4)


def test_edge_costs():
    costs = compute_edge_costs(np.full((3, 3), 2.0), np.array([[0, 4, 0], [0, 0, 0], [0, 0, 0]]), 2)
    assert costs.tolist() == [[0, 2 * 1.5, 0], [2 * 6, 0, 0], [0, 0, 0]]


@given(st.lists(st.booleans(), min_size=1, max_size=40), st.integers(2, 30), st.integers(2, 30))
def test_buffer_finds_later_steps_after_reloading(first_flags, capacity, new_capacity):
    spaces, episodes = make_vector_spaces(), np.cumsum(first_flags)
    with patch("cairn.algorithms.goal_space.buffer.BLOCK_STEPS", 4):
        buffer, loaded = HindsightBuffer(spaces, capacity), HindsightBuffer(spaces, new_capacity)
    for index, (is_first, episode) in enumerate(zip(first_flags, episodes, strict=True)):
        buffer.add(make_transition([index], [index + 1], first=is_first, episode=episode), False)
    loaded.load_state_dict(buffer.state_dict())
    loaded.load_shards(buffer.get_shards())
    indices = np.arange(loaded.start, loaded.stop)
    assert len(indices) >= min(capacity, new_capacity, len(first_flags))
    assert loaded[indices]["vector"].ravel().tolist() == indices.tolist()
    expected = [min((episodes[index + 1 :] == episodes[index]).sum(), 3) for index in indices]
    assert loaded.count_later_steps(indices, 3).tolist() == expected


@pytest.mark.parametrize("name", ["HandDrawn-v0", "task_envs:HandDrawn-v0"])
def test_own_id_with_a_robotics_prefix_needs_no_extra(name, monkeypatch):
    monkeypatch.setitem(gym.registry, "HandDrawn-v0", EnvSpec("HandDrawn-v0", WallEnv))
    monkeypatch.setitem(sys.modules, "gymnasium_robotics", None)
    assert isinstance(make_env_factory(name, {})().unwrapped, WallEnv)
    assert not is_thread_safe(name, {})


def test_check_reports_that_the_ant_maze_has_changing_starts(monkeypatch):
    monkeypatch.setattr("cairn.env_checker.ROLLOUT_STEPS", 32)
    monkeypatch.setattr("cairn.env_checker.LAYOUT_STEPS", 16)
    facts = cairn.check("AntMaze_UMaze-v5").facts
    assert facts["Actions"] == ["continuous, on 8 axes"]
    assert "the start changes" in facts["Starts"][0]
    assert facts["Starts"][1] == "The goal changes."
    assert "one map" in facts["Layout"][0]
