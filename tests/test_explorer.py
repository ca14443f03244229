"""End-to-end tests of the explorer on small seeded environments."""

import numpy as np
import pytest
import torch
from grid_envs import SMALL_CONFIG, TINY_CONFIG, CounterEnv, FloorPlanCorridorEnv, GridCorridorEnv

import cairn
from cairn.algorithms.explorer.best_policy import (
    MIN_EPISODES,
    MIN_PARTIAL_EPISODES,
    BestPolicyTracker,
)
from cairn.training.run_directory import RunDirectory

pytestmark = pytest.mark.usefixtures("no_reports")
SMALL_BATCHES = {"reachability_batch_size": 64, "belief_batch_size": 128, "q_batch_size": 128}


def test_explorer_learns_task_with_permuted_actions():
    config = SMALL_CONFIG | {"agent": SMALL_CONFIG["agent"] | SMALL_BATCHES}
    run = cairn.explore(
        GridCorridorEnv, steps=20_000, config=config, env_args={"permutation_seed": 1}
    )
    assert run.evaluate(20)["success"] >= 0.9


def test_explorer_solves_corridor_from_vector_observations():
    arguments = {"observation": "vector", "side": 4, "episode_steps": 40}
    run = cairn.explore("corridor", steps=14_000, config=SMALL_CONFIG, env_args=arguments)
    assert run.evaluate(20)["success"] >= 0.9


def collect_actions(seed=0, **arguments):
    envs = []

    def make_env():
        envs.append(FloorPlanCorridorEnv(episode_steps=20, **arguments))
        return envs[-1]

    run = cairn.explore(make_env, steps=800, seed=seed, config=TINY_CONFIG)
    assert "arrival_rate" in run.metrics[-1]  # the run reached the goal-directed phase
    return [env.actions for env in envs], run.summary["coverage"]


def test_actions_are_independent_of_true_positions():
    actions, coverage = collect_actions()
    randomized_actions, randomized_coverage = collect_actions(randomize_position=True)
    assert randomized_actions == actions
    assert randomized_coverage != coverage
    assert collect_actions(seed=1)[0] != actions


@pytest.mark.parametrize("length", [1, 250])
def test_graph_is_built_for_one_step_and_multi_iteration_episodes(length):
    run = cairn.explore(
        CounterEnv, steps=1200, config=TINY_CONFIG, env_args={"length": length, "reward": 1}
    )
    assert run.summary["landmarks"] >= 1
    assert np.isfinite(list(run.metrics[-1].values())).all()


def test_episode_buffer_respects_stored_frames():
    config = TINY_CONFIG | {"agent": TINY_CONFIG["agent"] | {"stored_frames": 300}}
    run = cairn.explore(GridCorridorEnv, steps=2000, config=config, env_args={"episode_steps": 10})
    shards = RunDirectory(run.path).load(with_shards=True).agent.shards
    frame_count = sum(len(shard.get("observations", ())) for shard in shards.values())
    assert 300 - 11 <= frame_count <= 300 + 250
    assert len(list(run.path.glob("checkpoint/parts/*"))) == len(shards)


def test_best_weights_are_replaced_only_by_equal_or_better_policy():
    tracker, network = BestPolicyTracker(), torch.nn.Linear(1, 1)

    def update_and_get_best_weight(weight, returns):
        torch.nn.init.constant_(network.weight, weight)
        tracker.update_best_weights(network, returns)
        return tracker.weights and tracker.weights["weight"].item()

    assert update_and_get_best_weight(1, [0] * MIN_EPISODES) is None
    assert update_and_get_best_weight(2, [1, 1, 0] * MIN_EPISODES) == 2
    assert update_and_get_best_weight(3, [1, 0, 0] * MIN_EPISODES) == 2
    assert update_and_get_best_weight(4, [1]) == 2
    assert update_and_get_best_weight(5, [1, 1, 0] * MIN_EPISODES) == 5


@pytest.mark.parametrize(
    ("best_return", "returns", "expected"),
    [
        (0.8, [1] * MIN_PARTIAL_EPISODES, ["newest"]),
        (0.8, [1] * MIN_EPISODES, ["best", "newest"]),
        (0.8, [0.7] * MIN_PARTIAL_EPISODES, ["best", "newest"]),
        (0.8, [0.6] * MIN_PARTIAL_EPISODES, ["best"]),
        (0.8, [1], ["best"]),
        (-10, [-11] * MIN_PARTIAL_EPISODES, ["best", "newest"]),
        (-10, [-13] * MIN_PARTIAL_EPISODES, ["best"]),
    ],
)
def test_ensemble_includes_newest_policy_according_to_its_returns(best_return, returns, expected):
    assert BestPolicyTracker("best", best_return).select_ensemble("newest", returns) == expected
