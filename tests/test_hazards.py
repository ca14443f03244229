"""Environments with failure terminations and time-dependent distractors."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from grid_envs import make_dataset

from cairn.algorithms.explorer.config import ExplorerSettings
from cairn.algorithms.explorer.goal_sampling import compute_depths, estimate_visit_counts
from cairn.algorithms.explorer.goal_set import make_goal_set
from cairn.algorithms.explorer.relabeling import relabel_rewards
from cairn.core.spaces import Spaces
from cairn.data.dataset import TrajectoryDataset
from cairn.data.episodes import EpisodeBuffer
from cairn.graph.diffusion import DiffusionDistance
from cairn.graph.landmarks import build_graph
from cairn.networks.contrast_groups import GroupSampler, find_scenes
from cairn.networks.goal_q_network import FIRST_FRONTIER_GOAL
from cairn.networks.settings import NetworkSettings
from cairn.networks.state_encoder import Embeddings, StateEncoder

SAFE_TRAJECTORY = list(range(21))
# A fatal shortcut from the top of the stairs to the bottom.
FATAL_TRAJECTORY = [0, 1, 2, 25, 26, 19]
NO_STEPS = np.zeros(0, int)


def build_test_graph(
    fatal_trajectories=(FATAL_TRAJECTORY,) * 8, trajectories=(SAFE_TRAJECTORY,) * 9, **settings
):
    episodes = make_dataset(*trajectories, *fatal_trajectories).episodes
    dataset = TrajectoryDataset(
        [replace(e, terminated=e.episode_id >= 10 + len(trajectories)) for e in episodes]
    )
    embeddings, rng = (
        torch.eye(32)[np.concatenate([*trajectories, *fatal_trajectories])],
        np.random.default_rng(0),
    )
    settings = ExplorerSettings(targets=1, **settings)
    return (
        dataset,
        build_graph(dataset, Embeddings(embeddings, embeddings, embeddings), settings, rng),
        settings,
    )


def make_stairs_goal_set(**settings):
    dataset, graph, settings = build_test_graph(**settings)
    belief_embeddings, rng = torch.zeros(len(dataset), 1), np.random.default_rng(0)
    return dataset, make_goal_set(
        dataset, graph, belief_embeddings, np.array([20]), NO_STEPS, settings, rng
    )


def test_only_unrewarded_termination_is_failure():
    rewards = [[0, 0, 0], [0, 0, 1], [1, 0, -1]]
    dataset = make_dataset(*[range(4)] * 3, rewards=rewards, terminated=True)
    assert np.flatnonzero(dataset.get_pre_failure_mask(2)).tolist() == [2, 3, 10, 11]
    assert not dataset.get_pre_failure_mask(0).any()
    assert not dataset.get_pre_failure_mask(9)[dataset.start_indices].any()
    assert not make_dataset(range(4)).get_pre_failure_mask(2).any()


@pytest.mark.parametrize(("fatal_steps", "uses_safe_route"), [(0, False), (2, True)])
def test_route_avoids_fatal_shortcut(fatal_steps, uses_safe_route, monkeypatch):
    # In a graph this small, the shortcut's last step would be reassigned as an outlier.
    monkeypatch.setattr(
        "cairn.graph.landmarks.reassign_outliers", lambda _, assignments, *__: assignments
    )
    _, goal_set = make_stairs_goal_set(fatal_steps=fatal_steps)
    safe_route = goal_set.graph.landmark_indices[SAFE_TRAJECTORY].tolist()
    route = goal_set.diffusion.find_route(safe_route[0], goal_set.distance[:, FIRST_FRONTIER_GOAL])
    assert (route[:18] == safe_route[:18]) == uses_safe_route


def test_failure_penalty_is_largest_for_task_goal():
    dataset, goal_set = make_stairs_goal_set(fatal_steps=2)
    rng, is_rotation_action = np.random.default_rng(0), np.zeros(2, bool)
    unpenalized, penalized = (
        relabel_rewards(
            dataset, torch.zeros(0), goal_set, is_rotation_action, steps, rng
        ).n_step_rewards
        for steps in (0, 2)
    )
    explore_penalty, task_penalty = (unpenalized - penalized).T
    assert task_penalty[-len(FATAL_TRAJECTORY) :] == pytest.approx(6)
    assert not task_penalty[: len(SAFE_TRAJECTORY)].any()
    # The novelty changes too, but it is standardized, so its mean does not.
    assert explore_penalty.sum() == pytest.approx(task_penalty.sum() / 3, abs=1e-3)


def test_recent_mask_selects_newest_complete_episodes():
    buffer = EpisodeBuffer(make_dataset(range(3), range(5), range(4)).episodes)
    assert buffer.get_recent_mask(9).tolist() == [False, True, True]
    assert buffer.get_recent_mask(8).tolist() == [False, False, True]
    assert not buffer.get_recent_mask(0).any()


def get_visit_counts(step_indices, previous_goals=NO_STEPS, **settings):
    dataset, graph, settings = build_test_graph(surrounding_hops=0, **settings)
    visit_counts = estimate_visit_counts(
        dataset, graph, DiffusionDistance(graph.edge_counts), previous_goals, settings
    )
    return visit_counts[graph.landmark_indices[step_indices]].tolist()


def test_landmark_before_failure_gets_higher_visit_count():
    pre_failure_steps = [-3]
    assert get_visit_counts(pre_failure_steps, fatal_trajectories=[FATAL_TRAJECTORY]) == [1]
    assert get_visit_counts(
        pre_failure_steps, fatal_trajectories=[FATAL_TRAJECTORY], fatal_steps=2
    ) == [10]


def test_previous_goal_increases_nearby_visit_counts():
    assert get_visit_counts([0, 19, 20], np.array([20, 20]), fatal_trajectories=[]) == [9, 11, 11]


def test_time_depth_is_earliest_arrival_step():
    dataset, graph, settings = build_test_graph(
        [], [[0, 0, 0, 0, 1, 2], *[[0, 1]] * 9], depth="time"
    )
    depth = compute_depths(dataset, graph, DiffusionDistance(graph.edge_counts), settings)
    assert depth[graph.landmark_indices[[0, 4, 5]]].tolist() == [0, 1, 5]


def test_group_sampler_matches_weights_within_group():
    dataset = make_dataset(range(3), range(5), range(5))
    weights = np.array([1.0] * 3 + [3] * 5 + [0] * 5)
    early, late = GroupSampler(
        dataset.elapsed_steps, weights, np.random.default_rng(0)
    ).sample_from_groups([1, 7], 2000)
    assert (set(early), set(late)) == ({1, 4}, {7})
    assert np.mean(early == 4) == pytest.approx(0.75, abs=0.03)


@pytest.mark.parametrize(("clock_groups", "is_invariant"), [(0, False), (8, True)])
def test_clock_groups_make_embedding_invariant_to_periodic_distractor(clock_groups, is_invariant):
    def render_frames(agent, distractor):
        observations = Spaces(1, (12, 12, 1), 2).blank(len(agent))
        observations["frame"][range(len(agent)), 2, agent] = observations["frame"][
            range(len(agent)), 6, distractor
        ] = 255
        return observations

    rng, distractor = np.random.default_rng(0), np.arange(36) // 4
    trajectories = (rng.integers(9, size=(40, 1)) + rng.integers(-1, 2, (40, 36)).cumsum(1)) % 9
    episodes = make_dataset(*trajectories).episodes
    dataset = TrajectoryDataset(
        [
            replace(e, observations=render_frames(w, distractor))
            for e, w in zip(episodes, trajectories, strict=True)
        ]
    )
    torch.manual_seed(0)
    settings = NetworkSettings(fixed_camera=True, clock_groups=clock_groups, near_steps=2)
    state_encoder = StateEncoder(Spaces(1, (12, 12, 1), 2), settings)
    state_encoder.fit(dataset, 60, 1, rng)
    anchor, other_time, other_position = state_encoder.reachability.encode(
        render_frames([2, 2, 6], [1, 7, 1])
    )[1]
    assert (anchor @ other_time > 0.8) == is_invariant
    assert anchor @ other_position < 0.8


def make_two_room_dataset(rng):
    """Return 199 episodes in one room and 1 in another, and a function that renders frames."""
    walls = 200 * rng.integers(2, size=(2, 12, 12, 1))

    def render_frames(room, agent):
        observations = Spaces(1, (12, 12, 1), 2).blank(len(agent))
        observations["frame"] = walls[room]
        observations["frame"][:, 2] = 0
        observations["frame"][range(len(agent)), 2, agent] = 255
        return observations

    trajectories = [
        *(rng.integers(9, size=(199, 1)) + rng.integers(-1, 2, (199, 32)).cumsum(1)) % 9
    ]
    trajectories.append(np.arange(32) * 9 // 32)
    episodes = make_dataset(*trajectories).episodes
    observations = [
        render_frames(int(trajectory is trajectories[-1]), trajectory)
        for trajectory in trajectories
    ]
    pairs = zip(episodes, observations, strict=True)
    return TrajectoryDataset(
        [replace(e, observations=trajectory) for e, trajectory in pairs]
    ), render_frames


def test_scene_depends_on_background_and_not_agent_position():
    dataset, _ = make_two_room_dataset(np.random.default_rng(0))
    scene = find_scenes(dataset)
    np.testing.assert_array_equal(scene != scene[0], dataset.episode == 199)


def test_positions_in_rare_room_have_distinct_embeddings():
    rng = np.random.default_rng(0)
    dataset, render_frames = make_two_room_dataset(rng)
    torch.manual_seed(0)
    settings = NetworkSettings(fixed_camera=True, clock_groups=8, near_steps=2)
    state_encoder = StateEncoder(Spaces(1, (12, 12, 1), 2), settings)
    state_encoder.fit(dataset, 60, 1, rng)
    door, far_wall = state_encoder.reachability.encode(render_frames(1, [0, 8]))[1]
    assert door @ far_wall < 0.7
