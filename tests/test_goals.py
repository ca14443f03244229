"""Diffusion distances, goal sampling, reward relabeling and goal control on small graphs."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from factories import CPU, make_transition
from grid_envs import TINY_CONFIG, make_dataset
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import csr_array

from cairn.algorithms.explorer.actor import ExplorerActor
from cairn.algorithms.explorer.config import ExplorerSettings
from cairn.algorithms.explorer.controller import GoalController
from cairn.algorithms.explorer.goal_detection import SCAN_INTERVAL_STEPS, GoalDetector, RotationScan
from cairn.algorithms.explorer.goal_sampling import (
    find_nearest_reliable,
    sample_goals,
    smooth_visit_counts,
)
from cairn.algorithms.explorer.goal_set import find_reward_steps, make_goal_set
from cairn.algorithms.explorer.learner import ExplorerLearner
from cairn.algorithms.explorer.ppo_locomotion import PPOLocomotionLearner, compute_travel_reward
from cairn.algorithms.explorer.relabeling import (
    NOVELTY_LAG_STEPS,
    TASK_REWARD,
    compute_episodic_novelty,
    compute_route_weights,
    relabel_rewards,
)
from cairn.algorithms.explorer.rotation import find_rotation_actions
from cairn.algorithms.explorer.untried_actions import UntriedActions
from cairn.core.actions import ActionFactors
from cairn.core.spaces import Spaces
from cairn.data.dataset import TrajectoryDataset
from cairn.graph.diffusion import DIFFUSION_DISCOUNT, UNREACHABLE_NATS, DiffusionDistance
from cairn.graph.landmarks import build_graph
from cairn.networks.belief import BELIEF_EMBEDDING_SIZE
from cairn.networks.goal_q_network import EXPLORE_GOAL, FIRST_FRONTIER_GOAL, TASK_GOAL
from cairn.networks.optimization import compute_td_target
from cairn.networks.state_encoder import STATE_SIZE, Embeddings
from cairn.policies.stall_recovery import (
    RECOVERY_STEPS,
    STALL_TIMEOUT_STEPS,
    make_stall_state,
    recover_from_stalls,
)


def make_edge_counts(node_count, edges):
    source_nodes, target_nodes, episodes = np.array(edges).T
    return csr_array((episodes, (source_nodes, target_nodes)), shape=(node_count, node_count))


def make_chain_edges(length, episodes=1):
    return [(i, i + 1, episodes) for i in range(length - 1)]


def compute_distances_to(diffusion, goal):
    return diffusion.compute_distances([np.array([goal])])[:, 0]


def test_distance_is_negative_log_arrival_probability():
    # For a chain of three: z1 = s (1 + z0) / 2 and z0 = s z1. Landmark 3 is disconnected.
    middle = DIFFUSION_DISCOUNT / (2 - DIFFUSION_DISCOUNT**2)
    expected = [-np.log(DIFFUSION_DISCOUNT * middle), -np.log(middle), 0, UNREACHABLE_NATS]
    assert compute_distances_to(
        DiffusionDistance(make_edge_counts(4, make_chain_edges(3))), 2
    ) == pytest.approx(expected)


def test_distance_is_strictly_monotonic_over_1000_hops():
    assert (
        np.diff(
            compute_distances_to(
                DiffusionDistance(make_edge_counts(1000, make_chain_edges(1000))), 0
            )
        ).min()
        > 0
    )


def test_single_false_edge_does_not_override_frequent_route():
    # A shortest path from 8 to 19 would go back to 5 and through the false edge.
    diffusion = DiffusionDistance(
        make_edge_counts(20, [*make_chain_edges(20, episodes=50), (5, 18, 1)])
    )
    assert diffusion.find_route(8, compute_distances_to(diffusion, 19)) == list(range(8, 20))


def test_directed_distance_penalizes_reverse_edges():
    # A directed ring whose edge from 9 to 0 is irreversible. From 0, 9 is nine hops ahead.
    ring = make_edge_counts(10, [*make_chain_edges(10, episodes=5), (9, 0, 5)])
    assert DiffusionDistance(ring).find_route(
        0, compute_distances_to(DiffusionDistance(ring), 9)
    ) == [0, 9]
    directed = compute_distances_to(DiffusionDistance(ring, directed=True), 9)
    assert (np.diff(directed) < 0).all()


@given(st.integers(0, 99), st.integers(2, 40), st.booleans())
def test_routes_follow_edges_and_reach_goal(seed, node_count, directed):
    rng = np.random.default_rng(seed)
    tree = [(rng.integers(node), node, rng.integers(1, 99)) for node in range(1, node_count)]
    edge_counts = make_edge_counts(node_count, [*tree, (0, node_count - 1, 3)])
    diffusion, (start, goal) = (
        DiffusionDistance(edge_counts, directed),
        rng.integers(node_count, size=2),
    )
    route = diffusion.find_route(start, compute_distances_to(diffusion, goal))
    assert (route[0], route[-1]) == (start, goal)
    assert (edge_counts + edge_counts.T).toarray()[route[:-1], route[1:]].all()


def test_rare_leaf_of_frequent_landmark_is_not_sampled_as_goal():
    # Landmarks 0 to 4 have 50 visits, 5 to 14 form a chain with one, and 15 is a leaf of 2.
    edges = [*make_chain_edges(5, 50), *make_chain_edges(15)[4:], (2, 15, 1)]
    episode_counts = np.array([50] * 5 + [1] * 11)
    diffusion = DiffusionDistance(make_edge_counts(16, edges))
    visit_counts = smooth_visit_counts(episode_counts, diffusion.transition_matrix, num_hops=12)
    assert visit_counts[15] > 40
    assert visit_counts[14] == pytest.approx(1, abs=0.01)
    goals = sample_goals(
        visit_counts, np.ones(16), diffusion, ExplorerSettings(targets=10), np.random.default_rng(0)
    )
    assert set(goals) <= set(range(6, 15))


def test_least_visited_region_gets_first_goals_but_not_all():
    nodes = np.arange(99)
    diffusion = DiffusionDistance(csr_array((np.ones(99), (nodes, nodes + 1)), shape=(100, 100)))
    visit_counts = np.concatenate([[1.0] * 3, [50] * 94, [3] * 3])
    settings = ExplorerSettings(targets=30, visits_per_target=0.4)
    goals = sample_goals(visit_counts, np.ones(100), diffusion, settings, np.random.default_rng(0))
    assert (goals[:3] < 3).all()
    assert 10 <= (goals > 96).sum() == 30 - (goals < 3).sum() <= 15
    depth = diffusion.compute_distances([np.array([0])])[:, 0]
    goals = sample_goals(
        visit_counts,
        depth,
        diffusion,
        settings.model_copy(update={"targets": 4}),
        np.random.default_rng(0),
    )
    assert (goals > 50).tolist() == [False, True, False, True]


@pytest.mark.parametrize(("min_episodes", "expected"), [(1, [19, 3]), (2, [10, 3]), (99, [19, 3])])
def test_goal_moves_to_where_several_episodes_have_been(min_episodes, expected):
    # Smoothed over two hops, landmark 10 has 50^(5/16) = 3.4 episodes, and 11 has 50^(1/16).
    diffusion = DiffusionDistance(make_edge_counts(20, make_chain_edges(20)))
    episode_counts, goals = np.array([50] * 10 + [1] * 10), np.array([19, 3])
    assert (
        find_nearest_reliable(goals, episode_counts, diffusion, min_episodes).tolist() == expected
    )


def test_travel_reward_is_clipped_progress_plus_proximity_bonus():
    before, after = np.array([9, 9, 9, 2.5]), np.array([8.5, 10, 3, 2])
    assert compute_travel_reward(before, after, after <= 2) == pytest.approx([0.5, -1, 1.5, 0.7])


def test_ppo_locomotion_reaches_both_ends_of_chain():
    rng, cells, num_envs = np.random.default_rng(0), np.arange(9), 16
    distance = np.stack([cells, cells, cells, 8 - cells], axis=1).astype(np.float32)
    goal_set = SimpleNamespace(
        distance=distance, region_mask=distance == 0, goal_embeddings=torch.eye(2, 32)
    )
    torch.manual_seed(0)
    learner = PPOLocomotionLearner(ActionFactors((2,)), CPU)
    goal_ids = FIRST_FRONTIER_GOAL + np.arange(num_envs) % 2
    illegal_actions = np.zeros((num_envs, 2), bool)
    for _ in range(80):
        positions = np.full(num_envs, 4)
        for step_index in range(6):
            features = torch.eye(9, STATE_SIZE)[positions]
            step = learner.network.sample_step(features, illegal_actions, goal_ids, goal_set, rng)
            is_on_policy = np.full(num_envs, step_index < 5)
            learner.rollout.append(step | {"landmark": positions, "is_on_policy": is_on_policy})
            if learner.is_update_due():
                learner.run_update(goal_set, rng)
            positions = (positions + 2 * step["action"] - 1).clip(0, 8)
    assert distance[positions, goal_ids].mean() < 0.5


def test_episodic_novelty_rewards_progress_and_not_loops():
    steps = np.arange(60)
    trajectories = np.concatenate([steps, steps % 4]).astype(np.float32)
    progressing, looping = compute_episodic_novelty(
        make_dataset(steps, steps), trajectories[:, None]
    ).reshape(2, 60)
    assert progressing == pytest.approx(np.minimum(steps, NOVELTY_LAG_STEPS))
    assert not looping[NOVELTY_LAG_STEPS + 4 :].any()


def test_td_target_bootstraps_unless_terminated():
    next_values = torch.tensor([[10.0]] * 2)
    td_target = compute_td_target(
        torch.ones(2, 1), next_values, torch.tensor([[False], [True]]), 0.8
    )
    assert td_target.flatten().tolist() == pytest.approx([9, 1])


def test_task_goal_is_last_rewarded_step_of_best_episodes():
    rewards = [[1, 0, 0], [1, 4, 0], [0, 0, 5], [0, -1, 0]]
    assert find_reward_steps(make_dataset(*[range(4)] * 4, rewards=rewards))[0].tolist() == [6, 11]
    assert not len(find_reward_steps(make_dataset(range(4), rewards=[[0, -1, 0]]))[0])


@pytest.fixture
def corridor_data():
    """Two episodes along a corridor of 30 landmarks, with one goal at its end."""
    trajectory = np.repeat(np.arange(30), 3)
    dataset = make_dataset(trajectory, trajectory, rewards=[[0] * 88 + [2]] * 2)
    embeddings, rng = torch.eye(32)[np.tile(trajectory, 2)], np.random.default_rng(0)
    settings, goal = ExplorerSettings().model_copy(update={"targets": 0}), np.array([89])
    graph = build_graph(dataset, Embeddings(embeddings, embeddings, embeddings), settings, rng)
    return dataset, make_goal_set(dataset, graph, embeddings, goal, goal[:0], settings, rng)


def test_relabeled_rewards_follow_progress_within_episode(corridor_data):
    dataset, goal_set = corridor_data
    is_rotation_action, rng = np.zeros(2, bool), np.random.default_rng(0)
    n_step_rewards = relabel_rewards(
        dataset, torch.zeros(0), goal_set, is_rotation_action, 0, rng
    ).n_step_rewards
    assert (n_step_rewards[:87, TASK_GOAL] > 0).all()
    expected = [False] * 84 + [True] * 5 + [False]
    assert (n_step_rewards[:90, TASK_GOAL] >= TASK_REWARD).tolist() == expected


def test_terminal_goal_has_higher_weight_and_steeper_shaping(corridor_data):
    truncated_dataset, goal_set = corridor_data
    terminated_dataset = TrajectoryDataset(
        [replace(episode, terminated=True) for episode in truncated_dataset.episodes]
    )
    goal_set.distance[:, TASK_GOAL] = 4
    goal_set.distance[goal_set.graph.landmark_indices[45:90], TASK_GOAL] = 3.61
    goal_set.distance[goal_set.graph.landmark_indices[60:90], TASK_GOAL] = 0.25
    goal_set.distance[goal_set.graph.landmark_indices[75:90], TASK_GOAL] = 0.09
    nonterminal, terminal = (
        relabel_rewards(e, torch.zeros(0), goal_set, np.zeros(2, bool), 0, np.random.default_rng(0))
        for e in (truncated_dataset, terminated_dataset)
    )
    assert (nonterminal.goal_weights.tolist(), terminal.goal_weights.tolist()) == (
        [1, 1],
        [1, 3],
    )
    assert nonterminal.n_step_rewards[[44, 74], TASK_GOAL] == pytest.approx(
        [2 * 0.39, 2 * 0.16], abs=1e-5
    )
    assert terminal.n_step_rewards[[44, 74], TASK_GOAL] == pytest.approx(
        [2 * 0.59, 2 * 0.56], abs=1e-5
    )
    assert np.array_equal(
        nonterminal.n_step_rewards[:, EXPLORE_GOAL],
        terminal.n_step_rewards[:, EXPLORE_GOAL],
    )


def run_controller(goal_set, cells, task_share=0.0):
    controller = GoalController(
        1, ExplorerSettings(task_share=task_share), np.random.default_rng(0)
    )
    landmarks = goal_set.graph.landmark_indices[3 * np.array(cells)]
    goal_ids = [controller.update_goals(goal_set, [landmark], [False])[0] for landmark in landmarks]
    return goal_ids, controller


def test_controller_explores_after_reaching_goal(corridor_data):
    goal_ids, controller = run_controller(corridor_data[1], range(30))
    assert goal_ids == [FIRST_FRONTIER_GOAL] * 29 + [EXPLORE_GOAL]
    assert controller.pop_goal_outcomes() == [True]


def test_controller_abandons_goal_on_stall_and_retries(corridor_data):
    corridor_data[1].visit_counts[:] = 100
    settings = ExplorerSettings()
    expected = [FIRST_FRONTIER_GOAL] * (settings.goal_timeout_steps + 2)
    expected += [EXPLORE_GOAL] * (3 * settings.explore_timeout_steps + 1) + [FIRST_FRONTIER_GOAL]
    goal_ids, controller = run_controller(corridor_data[1], [0] * len(expected))
    assert goal_ids == expected
    assert controller.pop_goal_outcomes() == [False]


def test_oscillation_is_stall_and_progress_is_not(corridor_data):
    assert run_controller(corridor_data[1], [0, 1, 2] * 7)[1].get_stall_mask().all()
    assert not run_controller(corridor_data[1], [0, 1, 2] * 7 + [3])[1].get_stall_mask().any()


def test_task_episode_keeps_task_goal(corridor_data):
    assert set(run_controller(corridor_data[1], [0] * 200, task_share=1.0)[0]) == {TASK_GOAL}


def test_task_episode_switches_to_frontier_goal_at_return_threshold(corridor_data):
    goal_set, controller = (
        corridor_data[1],
        run_controller(corridor_data[1], [0], task_share=1.0)[1],
    )
    start = goal_set.graph.landmark_indices[:1]
    for goal_id in (TASK_GOAL, FIRST_FRONTIER_GOAL):  # the best return is 2
        controller.add_rewards(np.ones(1))
        assert controller.update_goals(goal_set, start, [False]) == [goal_id]
    assert controller.end_episode(0)


def test_active_goals_carry_over_to_next_goal_set():
    spaces, rng = Spaces(4, (12, 12, 1), 2), np.random.default_rng(0)
    settings = ExplorerSettings.parse(TINY_CONFIG["agent"] | {"targets": 8})
    actor = ExplorerActor(spaces, settings, rng, CPU)
    learner = ExplorerLearner(spaces, settings, rng, CPU)
    learner.buffer.finished += make_dataset(*[np.arange(120) % 20 * 12] * 4).episodes

    def run_iteration():
        learner.steps_until_update = -settings.round_steps
        actor.apply_update(learner.run_update())

    run_iteration()
    learner.goal_step_ids = np.array([(10, step_index) for step_index in range(8)])
    first = FIRST_FRONTIER_GOAL
    goal_ids = [first + 7, TASK_GOAL, first + 3, first + 7]
    for goal_state, goal_id in zip(actor.controller.goal_states, goal_ids, strict=True):
        goal_state.goal_id = goal_id
    learner.active_goal_ids = actor.controller.get_goal_ids()
    run_iteration()
    assert learner.goal_step_ids[:2].tolist() == [[10, 3], [10, 7]]
    assert actor.controller.get_goal_ids().tolist() == [first + 1, TASK_GOAL, first, first + 1]


@pytest.mark.parametrize(
    ("speeds", "expected"),
    [
        ((0.0, 0.08, 0.3), [False, False, True]),  # stationary, no full turn, period 21
        ((0.3, 0.08, 0.0), [True, False, False]),
        ((0.3, 0.08, 0.3), [False, False, False]),  # periodic under several actions
    ],
)
def test_rotation_action_is_detected_from_periodic_embeddings(speeds, expected):
    actions = np.tile(np.repeat(range(3), 35), 4)
    angles = torch.tensor(np.cumsum([0, *np.array(speeds)[actions]]))
    episode = replace(make_dataset(np.zeros(len(angles))).episodes[0], actions=actions)
    frame_embeddings = torch.stack([angles.cos(), angles.sin()], dim=1)
    assert (
        find_rotation_actions(
            TrajectoryDataset([episode]), frame_embeddings, ActionFactors((3,))
        ).tolist()
        == expected
    )


def test_untried_actions_are_enumerated_for_exploring_env_only():
    untried, observations = (
        UntriedActions(ActionFactors((4,)), np.random.default_rng(0)),
        Spaces(2, (12, 12, 1), 4).blank(2),
    )
    observations["frame"][1] = 1
    exploration_mask, policy_actions = np.array([True, False]), np.array([2, 2])
    selected_actions, masked_actions = np.transpose(
        [untried.replace_tried(observations, policy_actions, exploration_mask) for _ in range(6)]
    ).tolist()
    assert (selected_actions[0], sorted(selected_actions[:4]), selected_actions[4:]) == (
        2,
        [0, 1, 2, 3],
        [2, 2],
    )
    assert masked_actions == [2] * 6


def test_noop_transition_does_not_update_belief():
    frames = make_dataset([1, 1, 1, 9]).episodes[0].observations
    spaces, belief_embeddings = Spaces(1, (12, 12, 1), 2), []
    actor = ExplorerActor(spaces, ExplorerSettings(), np.random.default_rng(0), CPU)
    actor.apply_update(
        ExplorerLearner(
            spaces, ExplorerSettings(), np.random.default_rng(0), CPU
        ).get_actor_update()
    )
    for step in (0, 1, 2, 2):
        [output] = actor.policy.encode_step(frames[[step]], actor.policy_state)
        belief_embeddings.append(output.embeddings.belief_embedding)
        transition = make_transition([0], [0])
        actor.record_transition(
            replace(transition, observation=frames[[step]], next_observation=frames[[step + 1]])
        )
    assert torch.equal(belief_embeddings[0], belief_embeddings[2])
    assert not torch.equal(belief_embeddings[0], belief_embeddings[3])


def test_route_weights_cover_steps_before_each_endpoint():
    weights = compute_route_weights(make_dataset(range(4), range(3)), np.array([2, 3, 4]))
    assert weights.tolist() == [0.4, 0.4, 0.2, 0, 0, 0, 0]


@pytest.mark.parametrize(
    ("mismatches", "expected_step"),
    [
        ([2, 0.5, 0.3, 0.2, 0.4, 0.9], 4),  # one step after the minimum
        ([2, 0.5, 0.1, 0.0], 2),  # as close as any stored frame
        ([2, 0.9, 1.0, 2], None),
        ([2, 0.5, 9, 9], None),  # the next step left the goal region
    ],
)
def test_goal_detector_fires_after_minimum_mismatch(mismatches, expected_step):
    detector = GoalDetector()
    steps = (i for i, mismatch in enumerate(mismatches) if detector.detect_goal(mismatch, True))
    assert next(steps, None) == expected_step


def test_goal_detector_requires_exact_match_in_tabular_graph():
    detector = GoalDetector(is_tabular=True)
    assert [detector.detect_goal(m, True) for m in (2, 0.4, 0.7, 0)] == [False] * 3 + [True]


def test_goal_detector_ignores_aliased_frame_far_from_goal():
    detector = GoalDetector()
    assert not any(
        detector.detect_goal(distance, is_nearby)
        for distance, is_nearby in [(0, False), (0.5, True)]
    )


def test_rotation_scan_turns_full_circle_periodically_near_goal():
    def collect_actions(is_rotation_action, is_nearby):
        scan, heading, selected_actions = (
            RotationScan(np.array(is_rotation_action), np.random.default_rng(0)),
            0,
            [],
        )
        for _ in range(2 * SCAN_INTERVAL_STEPS):
            selected_actions.append(scan.select_action(torch.eye(4)[heading % 4], is_nearby))
            heading += selected_actions[-1] is not None
        return [action for action in selected_actions if action is not None]

    assert collect_actions([False, True, False], is_nearby=True) == [1] * 4
    assert (
        collect_actions([False, True, False], is_nearby=False)
        == collect_actions([False] * 3, is_nearby=True)
        == []
    )


def test_stall_recovery_randomizes_only_stalled_envs_for_limited_steps():
    # The environments are stationary, oscillating, slow and fast.
    # The policy's action is -1, so any other action comes from stall recovery.
    state, rng, random_action_masks = make_stall_state(4), np.random.default_rng(0), []
    for step in range(2 * STALL_TIMEOUT_STEPS):
        angles = np.array([0, step % 2 / 10, step / 200, step / 2])
        belief_embeddings = np.zeros((4, BELIEF_EMBEDDING_SIZE), np.float32)
        belief_embeddings[:, 0], belief_embeddings[:, 1] = np.cos(angles), np.sin(angles)
        actions = recover_from_stalls(np.full(4, -1), belief_embeddings, state, 3, rng)
        random_action_masks.append(actions >= 0)
    assert not np.any(random_action_masks[:STALL_TIMEOUT_STEPS])
    assert np.sum(random_action_masks, axis=0).tolist() == [RECOVERY_STEPS, RECOVERY_STEPS, 0, 0]


@pytest.mark.parametrize(("reward", "has_stall_recovery"), [(0, True), (1, False)])
def test_stall_recovery_is_disabled_for_dense_rewards(reward, has_stall_recovery):
    spaces, rng = Spaces(1, (12, 12, 1), 2), np.random.default_rng(0)
    settings = ExplorerSettings.parse(TINY_CONFIG["agent"])
    learner = ExplorerLearner(spaces, settings, rng, CPU)
    learner.buffer.finished += make_dataset(range(60), rewards=[[reward] * 58 + [1]]).episodes
    learner.steps_until_update = -settings.round_steps
    learner.run_update()
    policy = learner.get_evaluation_policy(rng)
    policy.sample_actions = lambda *_: np.array([-1])  # any other action comes from stall recovery
    state, observations = policy.get_initial_state(1), spaces.blank(1)
    actions = [policy.select_actions(observations, state) for _ in range(2 * STALL_TIMEOUT_STEPS)]
    assert (np.max(actions) >= 0) == has_stall_recovery
