"""Counts the tables of the outcome model from the stored steps and their landmarks."""

import numpy as np
import torch
from scipy.sparse import csr_array, diags_array, eye_array
from torch import Tensor
from torch.nn import functional as F

from cairn.data.dataset import TrajectoryDataset
from cairn.data.observations import compute_hash_vectors
from cairn.graph.landmarks import LandmarkGraph

MATCH_TEMPERATURE = 0.08  # of a frame embedding's cosine similarity to a landmark's mean
HASH_LOG_LIKELIHOOD = 60.0  # in a tabular graph an equal observation outweighs any prior
MAX_NEIGHBORS = 32
FRAME_STRIDE = 3  # steps; consecutive frames are near duplicates
MIN_SAMPLE_COUNT, MAX_SAMPLE_COUNT = 2, 32  # per landmark
MAX_SAMPLE_COLUMNS = 1024  # samples times action columns, which bounds the cost of a step
HORIZON_VISITS = (1.2, 2, 2.8)  # in multiples of the mean steps per visit to a landmark


def compute_outcome_tables(
    dataset: TrajectoryDataset,
    graph: LandmarkGraph,
    frame_embeddings: Tensor,
    horizons: np.ndarray,
    rng: np.random.Generator,
) -> dict[str, Tensor]:
    """Return the state of an `OutcomeModel`, except `subgoal_codes` and `task_distance`."""
    start_counts = graph.count_steps(dataset.agent_start_indices)
    neighbors, neighbor_probabilities = find_neighbors(graph.edge_counts)
    column_count = dataset.illegal_actions.shape[1]
    sample_count = np.clip(MAX_SAMPLE_COLUMNS // column_count, MIN_SAMPLE_COUNT, MAX_SAMPLE_COUNT)
    sample_steps, step_counts = sample_landmark_steps(dataset, graph, sample_count, rng)
    outcomes = graph.landmark_indices[dataset.shift(sample_steps[..., None], horizons)]
    edges = graph.edge_counts.tocoo()
    frames = np.union1d(np.arange(0, len(dataset), FRAME_STRIDE), graph.step_indices)
    tables = {
        "frame_landmarks": graph.landmark_indices[frames].astype(np.int32),
        "edges": np.stack([*edges.coords, edges.data]).astype(np.int32),
        "start_probabilities": (start_counts / start_counts.sum()).astype(np.float32),
        "neighbors": neighbors,
        "neighbor_probabilities": neighbor_probabilities,
        "sample_actions": dataset.action[sample_steps],
        "sample_outcomes": outcomes.astype(np.int32),
        "sample_weights": np.sqrt(step_counts.clip(max=sample_count), dtype=np.float32),
    }
    return {name: torch.as_tensor(table) for name, table in tables.items()} | {
        "keys": _compute_keys(dataset, graph, frame_embeddings),
        "frame_embeddings": frame_embeddings[frames].half(),
    }


def choose_horizons(landmark_indices: np.ndarray) -> np.ndarray:
    """Return the step offsets at which outcomes are read: long enough to leave a landmark."""
    visit_steps = len(landmark_indices) / (1 + np.count_nonzero(np.diff(landmark_indices)))
    return np.ceil(visit_steps * np.array(HORIZON_VISITS)).astype(int)


def find_neighbors(edge_counts: csr_array) -> tuple[np.ndarray, np.ndarray]:
    """Return [landmarks, MAX_NEIGHBORS] the likeliest ends of two lazy hops, with probabilities."""
    identity = eye_array(edge_counts.shape[0])
    adjacency = (edge_counts + edge_counts.T).sqrt()
    lazy_walk = (identity + diags_array(1 / adjacency.sum(axis=1).clip(min=1)) @ adjacency) / 2
    walk = (lazy_walk @ lazy_walk).tocoo()
    order = np.lexsort((-walk.data, walk.row))
    rows = walk.row[order]
    ranks = np.arange(len(rows)) - np.searchsorted(rows, rows)
    is_kept = ranks < MAX_NEIGHBORS
    neighbors = np.zeros((walk.shape[0], MAX_NEIGHBORS), np.int32)
    probabilities = np.zeros(neighbors.shape, np.float32)
    neighbors[rows[is_kept], ranks[is_kept]] = walk.col[order[is_kept]]
    probabilities[rows[is_kept], ranks[is_kept]] = walk.data[order[is_kept]]
    return neighbors, probabilities


def sample_landmark_steps(
    dataset: TrajectoryDataset, graph: LandmarkGraph, sample_count: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return [landmarks, sample_count] steps with an action, and how many each landmark has.

    A landmark with fewer repeats them. Those of a landmark with none are arbitrary.
    """
    steps = rng.permutation(np.flatnonzero(dataset.remaining_steps > 0))
    steps = steps[np.argsort(graph.landmark_indices[steps], kind="stable")]
    step_counts = graph.count_steps(steps)
    offsets = np.arange(sample_count) % step_counts.clip(min=1)[:, None]
    first_positions = np.cumsum(step_counts) - step_counts
    return steps.take(first_positions[:, None] + offsets, mode="clip"), step_counts


def _compute_keys(
    dataset: TrajectoryDataset, graph: LandmarkGraph, frame_embeddings: Tensor
) -> Tensor:
    """The belief is left out: it memorizes stored episodes, and localizes new ones poorly."""
    sums = frame_embeddings.new_zeros(len(graph), frame_embeddings.shape[1])
    sums.index_add_(
        0, torch.as_tensor(graph.landmark_indices, device=sums.device), frame_embeddings
    )
    keys = F.normalize(sums) * (graph.metric.distance_scale / MATCH_TEMPERATURE)
    if not graph.metric.is_tabular:
        return keys
    hash_vectors = compute_hash_vectors(dataset.get_observations(graph.step_indices))
    return torch.cat([keys, keys.new_tensor(HASH_LOG_LIKELIHOOD * hash_vectors)], dim=1)
