"""Frontier goal sampling, from each landmark's visit count and depth."""

import numpy as np
from scipy.sparse import csr_array

from cairn.algorithms.explorer.config import ExplorerSettings
from cairn.data.dataset import TrajectoryDataset
from cairn.graph.diffusion import DiffusionDistance
from cairn.graph.landmarks import LandmarkGraph

VISIT_RADIUS_NATS = 4.0  # around a goal
PRE_FAILURE_STEPS_MULTIPLIER = 1.6
RELIABILITY_HOPS = 2


def estimate_visit_counts(
    dataset: TrajectoryDataset,
    graph: LandmarkGraph,
    diffusion: DiffusionDistance,
    previous_goal_steps: np.ndarray,
    settings: ExplorerSettings,
) -> np.ndarray:
    """Return each landmark's smoothed episode count, plus the previous goals near it."""
    visit_counts = graph.episode_counts.astype(float)
    if not graph.metric.is_tabular:
        visit_counts = smooth_visit_counts(
            graph.episode_counts, diffusion.transition_matrix, settings.surrounding_hops
        )
    pre_failure_mask = dataset.get_pre_failure_mask(
        round(PRE_FAILURE_STEPS_MULTIPLIER * settings.fatal_steps)
    )
    is_safe = graph.count_steps(~pre_failure_mask) > 0
    # Landmarks that are only visited just before a failure are rare, but useless as goals.
    visit_counts[~is_safe] = visit_counts.max()
    if len(previous_goal_steps):
        previous_goals, selection_counts = np.unique(
            graph.landmark_indices[previous_goal_steps], return_counts=True
        )
        visit_counts += (
            diffusion.compute_distances(previous_goals[:, None]) <= VISIT_RADIUS_NATS
        ) @ selection_counts
    return visit_counts


def compute_depths(
    dataset: TrajectoryDataset,
    graph: LandmarkGraph,
    diffusion: DiffusionDistance,
    settings: ExplorerSettings,
) -> np.ndarray:
    """Return each landmark's distance from the start, in nats or steps by `settings.depth`."""
    if settings.depth == "map":
        start_landmarks = graph.landmark_indices[dataset.agent_start_indices]
        return diffusion.compute_distances([start_landmarks])[:, 0]
    steps = dataset.step + dataset.elapsed_steps - dataset.observation_indices  # evicted ones too
    min_steps = steps[graph.step_indices]
    np.minimum.at(min_steps, graph.landmark_indices, steps)
    return min_steps


def smooth_visit_counts(
    episode_counts: np.ndarray, transition_matrix: csr_array, num_hops: int
) -> np.ndarray:
    """Return the geometric mean of `episode_counts` over a lazy random walk of `num_hops`.

        ln(visit_counts) = ((I + transition_matrix) / 2)^num_hops ln(episode_counts)

    The least visited landmarks are unusual frames at well-known positions. Smoothing leaves low
    counts only where the neighborhood is new too.
    """
    # In log space, so that one frequently visited neighbor does not hide a small new region.
    log_counts = np.log(episode_counts)
    for _ in range(num_hops):
        log_counts = (log_counts + transition_matrix @ log_counts) / 2
    return np.exp(log_counts).clip(min=1)


def sample_goals(
    visit_counts: np.ndarray,
    depths: np.ndarray,
    diffusion: DiffusionDistance,
    settings: ExplorerSettings,
    rng: np.random.Generator,
) -> np.ndarray:
    """Sample goal landmarks, cycling through the exponents (a, b) in `settings.target_powers`.

        probability ~ visit_counts^-a (1 + depths)^b

    Rarity alone favors small corners, and depth alone favors dead ends. Each sampled goal adds to
    the counts near it, so that one small region does not receive every goal.
    """
    expected_counts, goals = visit_counts.copy(), np.zeros(settings.targets, int)
    for goal_index in range(len(goals)):
        rarity_power, depth_power = settings.target_powers[goal_index % len(settings.target_powers)]
        weights = expected_counts**-rarity_power * (1 + depths.astype(float)) ** depth_power
        goals[goal_index] = rng.choice(len(weights), p=weights / weights.sum())
        is_nearby = (
            diffusion.compute_distances([goals[goal_index : goal_index + 1]])[:, 0]
            <= VISIT_RADIUS_NATS
        )
        expected_counts += settings.visits_per_target * is_nearby
    return goals


def find_nearest_reliable(
    landmarks: np.ndarray,
    episode_counts: np.ndarray,
    diffusion: DiffusionDistance,
    min_episodes: float,
) -> np.ndarray:
    """Return the nearest landmark to each whose surroundings `min_episodes` episodes visited.

    The outcome model seldom leads along a route that a single episode took. Exploring from where
    that route leaves the well-known graph costs fewer steps than failing to follow it.
    """
    smoothed = smooth_visit_counts(episode_counts, diffusion.transition_matrix, RELIABILITY_HOPS)
    if not len(landmarks) or not (is_reliable := smoothed >= min_episodes).any():
        return landmarks
    distances = diffusion.compute_distances(landmarks[:, None])
    return np.where(is_reliable[:, None], distances, np.inf).argmin(0)
