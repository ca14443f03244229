"""The goals of one iteration, and the distance from every landmark to each."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from cairn.algorithms.explorer.config import ExplorerSettings
from cairn.algorithms.explorer.goal_sampling import (
    compute_depths,
    estimate_visit_counts,
    find_nearest_reliable,
    sample_goals,
)
from cairn.data.dataset import TrajectoryDataset
from cairn.graph.diffusion import DiffusionDistance
from cairn.graph.landmarks import LandmarkGraph
from cairn.networks.goal_q_network import FIRST_FRONTIER_GOAL, TASK_GOAL

NEAR_BEST_FRACTION = 0.9  # of the best episode's return
GOAL_REGION_HOPS = 2
MIN_REGION_WEIGHT = 0.05  # for a landmark to count as the goal


@dataclass(frozen=True)
class GoalSet:
    graph: LandmarkGraph
    diffusion: DiffusionDistance
    visit_counts: np.ndarray
    """[landmarks] the estimated number of episodes that visited each neighborhood."""
    goal_step_indices: np.ndarray
    """[frontier goals] the index in the dataset of each goal's step."""
    goal_embeddings: Tensor
    """[frontier goals, belief size] the belief embeddings that condition PPO locomotion."""
    reward_indices: np.ndarray
    """The last rewarded step of each of the best episodes; empty until a reward is found."""
    distance: np.ndarray
    """[landmarks, goals] the directed diffusion distance, in nats."""
    region_mask: np.ndarray
    """[landmarks, goals] where each goal counts as reached."""
    return_threshold: float
    """The sum of positive rewards at which an episode counts as one of the best."""

    def to_dict(self) -> dict[str, Any]:
        return vars(self) | {"graph": self.graph.to_dict(), "diffusion": None}

    @classmethod
    def from_dict(cls, state: dict[str, Any], device: torch.device) -> Self:
        graph = LandmarkGraph.from_dict(state["graph"])
        goal_embeddings = state["goal_embeddings"].to(device)
        built = {
            "graph": graph,
            "diffusion": DiffusionDistance(graph.edge_counts),
            "goal_embeddings": goal_embeddings,
        }
        return cls(**state | built)


def make_goal_set(
    dataset: TrajectoryDataset,
    graph: LandmarkGraph,
    belief_embeddings: Tensor,
    kept_goal_steps: np.ndarray,
    previous_goal_steps: np.ndarray,
    settings: ExplorerSettings,
    rng: np.random.Generator,
) -> GoalSet:
    """Build the goals for the task reward, `kept_goal_steps` and newly sampled frontier steps."""
    diffusion = DiffusionDistance(graph.edge_counts)
    visit_counts = estimate_visit_counts(dataset, graph, diffusion, previous_goal_steps, settings)
    depths = compute_depths(dataset, graph, diffusion, settings)
    frontier = sample_goals(visit_counts, depths, diffusion, settings, rng)
    if not graph.metric.is_tabular:  # where it is, one episode's route can be repeated
        _, episode_counts = dataset.count_episodes(graph.landmark_indices)
        frontier = find_nearest_reliable(
            frontier, episode_counts, diffusion, settings.min_goal_episodes
        )
    frontier_steps = graph.step_indices[frontier]
    goal_step_indices = np.concatenate([kept_goal_steps, frontier_steps])
    reward_indices, return_threshold = find_reward_steps(dataset)
    region_weights = np.zeros((len(graph), FIRST_FRONTIER_GOAL + len(goal_step_indices)))
    region_weights[:, TASK_GOAL] = graph.count_steps(reward_indices)
    region_weights[:, FIRST_FRONTIER_GOAL:] = compute_goal_regions(
        graph.landmark_indices[goal_step_indices],
        diffusion,
        0 if graph.metric.is_tabular else GOAL_REGION_HOPS,
    )
    failure_mask = dataset.get_pre_failure_mask(settings.fatal_steps) & dataset.is_terminal
    directed_diffusion = DiffusionDistance(
        graph.edge_counts, directed=True, failure_counts=graph.count_steps(failure_mask)
    )
    distance = directed_diffusion.compute_weighted_distances(region_weights)
    goal_embeddings = belief_embeddings[goal_step_indices]
    return GoalSet(
        graph,
        diffusion,
        visit_counts,
        goal_step_indices,
        goal_embeddings,
        reward_indices,
        distance,
        region_weights > MIN_REGION_WEIGHT,
        return_threshold,
    )


def compute_goal_regions(
    goal_landmarks: np.ndarray, diffusion: DiffusionDistance, num_hops: int
) -> np.ndarray:
    """Return [landmarks, goals] weights that spread each goal over `num_hops` random hops.

    A landmark is one pose of one episode, and the poses beside it serve as well.
    """
    weights = np.zeros((diffusion.transition_matrix.shape[0], len(goal_landmarks)))
    weights[goal_landmarks, np.arange(len(goal_landmarks))] = 1
    for _ in range(num_hops):
        weights += diffusion.transition_matrix.T @ weights
    return weights


def find_reward_steps(dataset: TrajectoryDataset) -> tuple[np.ndarray, float]:
    """Return the last rewarded step of each near-best episode, and the return threshold.

    Returns here sum only the positive rewards.
    """
    episode_returns = np.add.reduceat(dataset.reward.clip(min=0), dataset.start_indices)
    rewarded_steps = np.where(dataset.reward > 0, np.arange(len(dataset)), 0)
    last_reward_steps = np.maximum.reduceat(rewarded_steps, dataset.start_indices)
    return_threshold = NEAR_BEST_FRACTION * episode_returns.max()
    return last_reward_steps[(episode_returns > 0) & (episode_returns >= return_threshold)], float(
        return_threshold
    )
