"""Hindsight relabeling: rewards for stored steps, computed from the latest landmark graph."""

import numpy as np
import torch
from torch import Tensor

from cairn.algorithms.explorer.goal_set import GoalSet
from cairn.data.dataset import TrajectoryDataset
from cairn.networks.goal_q_network import (
    EXPLORE_GOAL,
    FIRST_FRONTIER_GOAL,
    N_STEP,
    TASK_GOAL,
    QTrainingData,
)

MAX_PROGRESS_NATS = 1.5  # per N_STEP steps; a larger change is a localization error
PROGRESS_REWARD = 2.0  # per nat
TASK_REWARD = 10.0  # for the largest reward seen
ROTATION_NOVELTY_FRACTION = 0.5  # of the novelty reward, for a rotation action
TERMINAL_TASK_WEIGHT = 3.0  # of a task whose reward ends the episode
TERMINAL_SHAPING_SCALE = 2.0  # nats added, per square root of the distance to that reward
FAILURE_PENALTY, TASK_FAILURE_PENALTY = 2.0, 6.0  # only the task must always succeed
NUM_ANCHORS = 32
NOVELTY_LAG_STEPS = 12
MAX_NOVELTY_STEPS = 5000  # of an episode to compare with; a longer one is subsampled
NOVELTY_CAP_QUANTILE = 0.9
BALANCE_POWER = 0.6
SUCCESS_WEIGHT = 0.25  # of the best episodes together, relative to the whole dataset
MIN_SUCCESS_FRAMES = 5000  # fewer get a smaller weight, to avoid overfitting
ROUTE_WEIGHT = 0.5  # of the trajectories to the frontier goals together


def relabel_rewards(
    dataset: TrajectoryDataset,
    features: Tensor,
    goal_set: GoalSet,
    is_rotation_action: np.ndarray,
    fatal_steps: int,
    rng: np.random.Generator,
) -> QTrainingData:
    """Return the n-step rewards of every step for every goal, and the sampling weights."""
    step_indices = np.arange(len(dataset))
    bootstrap_indices = dataset.shift(step_indices, N_STEP)

    def sum_n_steps(rewards: np.ndarray) -> np.ndarray:
        cumulative_rewards = np.cumsum(rewards, dtype=np.float64)
        return cumulative_rewards[bootstrap_indices] - cumulative_rewards[step_indices]

    landmark_indices = goal_set.graph.landmark_indices
    distance = goal_set.distance[:, :FIRST_FRONTIER_GOAL].copy()
    goal_weights = np.ones(FIRST_FRONTIER_GOAL)
    if len(goal_set.reward_indices) and dataset.is_terminal[goal_set.reward_indices].all():
        # Nothing lies beyond a terminal reward, so reaching it takes priority. The directed random
        # walk seldom misses it from nearby, so the distance there is almost flat without the square
        # root term.
        goal_weights[TASK_GOAL] = TERMINAL_TASK_WEIGHT
        distance[:, TASK_GOAL] += TERMINAL_SHAPING_SCALE * np.sqrt(distance[:, TASK_GOAL])
    n_step_rewards = compute_progress_rewards(dataset, distance[landmark_indices])

    anchors = rng.integers(len(goal_set.graph), size=(NUM_ANCHORS, 1))
    coordinates = goal_set.diffusion.compute_distances(anchors)[landmark_indices]
    pre_failure_mask = dataset.get_pre_failure_mask(fatal_steps)
    is_rotation_step = np.isin(dataset.previous_action, np.flatnonzero(is_rotation_action))
    novelty = compute_episodic_novelty(dataset, coordinates) * ~pre_failure_mask
    n_step_novelty = sum_n_steps(novelty * np.where(is_rotation_step, ROTATION_NOVELTY_FRACTION, 1))
    n_step_rewards[:, EXPLORE_GOAL] = (n_step_novelty - n_step_novelty.mean()) / (
        n_step_novelty.std() or 1
    )
    penalties = np.where(
        np.arange(n_step_rewards.shape[1]) == TASK_GOAL, TASK_FAILURE_PENALTY, FAILURE_PENALTY
    )
    is_failure: np.ndarray = (pre_failure_mask & dataset.is_terminal)[bootstrap_indices]
    n_step_rewards[is_failure] -= penalties

    route_weights = compute_route_weights(dataset, goal_set.goal_step_indices)
    weights = compute_balancing_weights(landmark_indices) + ROUTE_WEIGHT * route_weights
    if len(goal_set.reward_indices):
        n_step_rewards[:, TASK_GOAL] += (
            TASK_REWARD * sum_n_steps(dataset.reward) / np.abs(dataset.reward).max()
        )
        is_best_episode = np.isin(dataset.episode, dataset.episode[goal_set.reward_indices])
        # Where observations repeat exactly, a memorized route works again.
        min_frames = 1 if goal_set.graph.metric.is_tabular else MIN_SUCCESS_FRAMES
        weights += SUCCESS_WEIGHT * is_best_episode / max(is_best_episode.sum(), min_frames)
    return QTrainingData(dataset, features, weights, n_step_rewards, goal_weights)


def compute_progress_rewards(dataset: TrajectoryDataset, distance: np.ndarray) -> np.ndarray:
    """Return [steps, goals] rewards for the decrease in `distance` over N_STEP steps.

    reward[t] = PROGRESS_REWARD clip(distance[t] - distance[t + N_STEP], +-MAX_PROGRESS_NATS)
    """
    progress = distance - distance[dataset.shift(np.arange(len(dataset)), N_STEP)]
    return PROGRESS_REWARD * progress.clip(-MAX_PROGRESS_NATS, MAX_PROGRESS_NATS)


def compute_route_weights(dataset: TrajectoryDataset, end_indices: np.ndarray) -> np.ndarray:
    """Return [steps] sampling probabilities over the episode prefixes before `end_indices`."""
    num_steps = len(dataset)
    start_counts, end_counts = (
        np.bincount(indices, minlength=num_steps)
        for indices in (end_indices - dataset.step[end_indices], end_indices)
    )
    route_counts = np.cumsum(start_counts - end_counts)
    return route_counts / max(int(route_counts.sum()), 1)


def compute_balancing_weights(landmark_indices: np.ndarray) -> np.ndarray:
    """Return [steps] sampling probabilities ~ (steps at the same landmark)^-BALANCE_POWER."""
    weights = np.bincount(landmark_indices)[landmark_indices] ** -BALANCE_POWER
    return weights / weights.sum()


def compute_episodic_novelty(dataset: TrajectoryDataset, coordinates: np.ndarray) -> np.ndarray:
    """Return each step's distance to the nearest earlier step of its episode.

        novelty[t] = min(s <= max(t - NOVELTY_LAG_STEPS, 0)) |coordinates[t] - coordinates[s]|

    `coordinates` are a step's diffusion distances to a few anchor landmarks. They change fastest
    where the graph is sparse, so the novelty is highest at the frontier.
    """
    distances = []
    for points in torch.from_numpy(coordinates).tensor_split(dataset.start_indices[1:].tolist()):
        steps = torch.arange(len(points))
        stride = -(-len(points) // MAX_NOVELTY_STEPS)
        for rows in steps.split(MAX_NOVELTY_STEPS):
            is_earlier = steps[::stride] <= (rows[:, None] - NOVELTY_LAG_STEPS).clamp(min=0)
            pairwise_distances = torch.cdist(points[rows], points[::stride])
            distances.append(pairwise_distances.where(is_earlier, torch.inf).amin(1))
    distance = torch.cat(distances).numpy()
    # The cap ignores zeros, or a stalled agent's rewards would all be clipped to zero.
    positive_distances = distance[distance > 0]
    return (
        distance.clip(max=np.quantile(positive_distances, NOVELTY_CAP_QUANTILE))
        if len(positive_distances)
        else distance
    )
