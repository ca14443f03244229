"""The explorer must reach a given goal on each branch of a maze with noisy observations.

True positions are used only to select the goals and to score the attempts.
"""

from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pytest
from branching_maze import BRANCH_LENGTH, BRANCHES, BranchingMazeEnv

from cairn.algorithms.explorer.goal_set import make_goal_set
from cairn.envs.registry import to_env_name
from cairn.networks.goal_q_network import FIRST_FRONTIER_GOAL
from cairn.training.config import resolve
from cairn.training.trainer import Trainer

SEED = 2
CONFIG = {
    "steps": 12_800,
    "device": "cpu",
    "copies": 32,
    "env_backend": "thread",
    "threads": 1,
    "frame_size": [12, 12],
    "agent": {
        "bootstrap_steps": 3840,
        "round_steps": 2560,
        "view_updates": 30,
        "place_updates": 30,
        "locomotion_updates": 100,
        "reachability_batch_size": 128,
        "belief_batch_size": 256,
        "q_batch_size": 256,
        "hidden_size": 128,
        "near_steps": 2,  # the default spans most of a branch
        "targets": 8,
    },
}
EVALUATION_BATCH_COUNT = 8  # of one attempt per environment
GOAL_REGION_LENGTH = 2  # cells at the end of a branch
# Entering two goal regions takes 21 steps, so a policy that ignores its goal has a mean success
# rate of at most 1 / len(BRANCHES).
ATTEMPT_TIMEOUT_STEPS = 2 * BRANCH_LENGTH
MIN_MEAN_SUCCESS_RATE = 0.9
MIN_BRANCH_SUCCESS_RATE = 0.8  # five seeds give 0.98 or more; the controls leave a branch near 0
MAX_CONTROL_SUCCESS_RATE = 0.4


def select_branch_landmarks(dataset, graph, episodes):
    """Return, for each branch, the landmark whose stored step is truly farthest along it."""
    paths = {episode.episode_id: episode.path for episode in episodes}
    cells = [
        tuple(paths[episode_id][step])
        for episode_id, step in dataset.get_step_ids(graph.step_indices)
    ]
    landmarks = []
    for branch in BRANCHES:
        goal_cells = [cell for cell in branch[-GOAL_REGION_LENGTH:] if cell in cells]
        assert goal_cells, f"The graph has no landmark in the goal region at {branch[-1]}."
        landmarks.append(cells.index(goal_cells[-1]))
    return np.array(landmarks)


def run_update_with_branch_goals(trainer):
    """Run one more iteration, in which frontier goal i is at the end of branch i."""
    learner, episodes = trainer.learner.delegate, trainer.get_checkpoint().history.episodes

    def make_branch_goal_set(dataset, graph, *arguments):
        landmarks = select_branch_landmarks(dataset, graph, episodes)
        with patch("cairn.algorithms.explorer.goal_set.sample_goals", return_value=landmarks):
            return make_goal_set(dataset, graph, *arguments)

    learner.truncate_episodes()  # or the goal set would keep the goals of running attempts
    learner.steps_until_update = -CONFIG["agent"]["round_steps"]  # makes the iteration due
    with patch("cairn.algorithms.explorer.learner.make_goal_set", make_branch_goal_set):
        return learner.run_update()


@pytest.fixture(scope="module")
def trainer():
    config = resolve(CONFIG, env=to_env_name(BranchingMazeEnv), seed=SEED)
    with config.open_envs(BranchingMazeEnv) as envs:
        trainer = Trainer(config, envs)
        trainer.train([])
        yield trainer


@pytest.fixture(scope="module")
def actor_update(trainer):
    return run_update_with_branch_goals(trainer)


def measure_success_rates(trainer, actor_update):
    """Return, for each branch, the fraction of its attempts that entered its goal region.

    The controller assigns each episode's branch on the first step. With no attempts, the rate is 0.
    """
    actor, envs = trainer.actor.delegate, trainer.envs
    actor.apply_update(actor_update)
    attempt_counts, success_counts = np.zeros((2, len(BRANCHES)))
    for seed_sequence in np.random.SeedSequence(SEED).spawn(EVALUATION_BATCH_COUNT):
        envs.reset(seed_sequence)
        actor.truncate_episodes()
        step_extras = []
        for _ in range(ATTEMPT_TIMEOUT_STEPS):
            transition, _ = envs.step(actor.select_actions(envs.observation))
            step_extras.append(actor.record_transition(transition))
        goal_ids = step_extras[0]["goal_ids"]
        for env_index in np.flatnonzero(goal_ids >= FIRST_FRONTIER_GOAL):
            branch_index = goal_ids[env_index] - FIRST_FRONTIER_GOAL
            visited_cells = set(map(tuple, envs.get_running_episode(env_index).path))
            goal_region = BRANCHES[branch_index][-GOAL_REGION_LENGTH:]
            attempt_counts[branch_index] += 1
            success_counts[branch_index] += not visited_cells.isdisjoint(goal_region)
    return success_counts / attempt_counts.clip(min=1)


def test_explorer_reaches_assigned_goal_on_each_branch(trainer, actor_update):
    assert not actor_update.goal_set.graph.metric.is_tabular
    success_rates = measure_success_rates(trainer, actor_update)
    assert success_rates.mean() >= MIN_MEAN_SUCCESS_RATE, success_rates
    assert success_rates.min() >= MIN_BRANCH_SUCCESS_RATE, success_rates


def test_policy_without_goal_distances_misses_assigned_goals(trainer, actor_update, monkeypatch):
    score_actions = trainer.actor.delegate.policy.score_actions

    def score_without_goal(outputs, state, goal_ids, distance):
        return score_actions(outputs, state, goal_ids, 0 * distance)

    monkeypatch.setattr(trainer.actor.delegate.policy, "score_actions", score_without_goal)
    success_rates = measure_success_rates(trainer, actor_update)
    assert success_rates.mean() <= MAX_CONTROL_SUCCESS_RATE, success_rates


def test_policy_with_permuted_goal_distances_misses_assigned_goals(trainer, actor_update):
    goal_set, distance = actor_update.goal_set, actor_update.goal_set.distance.copy()
    distance[:, FIRST_FRONTIER_GOAL:] = np.roll(distance[:, FIRST_FRONTIER_GOAL:], 1, axis=1)
    permuted_update = replace(actor_update, goal_set=replace(goal_set, distance=distance))
    success_rates = measure_success_rates(trainer, permuted_update)
    assert success_rates.max() <= MAX_CONTROL_SUCCESS_RATE, success_rates
