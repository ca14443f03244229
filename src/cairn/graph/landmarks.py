"""The landmark graph: nodes are representative steps, and edges are observed transitions."""

from collections.abc import Iterable
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from cairn.core.devices import get_fast_dtype
from cairn.data.dataset import TrajectoryDataset
from cairn.data.observations import compute_hash_vectors, hash_observations
from cairn.graph.edges import count_edges
from cairn.graph.outliers import forward_fill, reassign_outliers
from cairn.graph.settings import GraphSettings
from cairn.graph.shortcuts import match_sequences
from cairn.networks.cover import CHUNK_ROWS, find_greedy_cover, find_nearest, find_nearest_locally
from cairn.networks.state_encoder import Embeddings

MAX_LANDMARKS = 16_384
COVER_STRIDE = 3  # steps; consecutive frames are near duplicates
HASH_WEIGHT = 1.0
EQUAL_HASH_SIMILARITY = 0.99
TABULAR_SAMPLE_SIZE = 8192
MAX_TABULAR_UNIQUE_FRACTION = 0.25
MIN_DISTINCT_FRAMES = 128
DISTINCT_FRAME_DISTANCE = 0.2  # cosine distance, at a distance scale of 1
DISTANCE_SCALES = (1, 2, 4, 8, 16, 32)  # bfloat16 cannot resolve more


@dataclass(frozen=True)
class LandmarkMetric:
    """The distance that decides whether two steps share a landmark. They do if

        distance_scale (1 - w) frame_distance + w belief_distance <= radius

    Both are cosine distances between embeddings, and w is `belief_weight`. If `is_tabular`, the
    observations must also be equal.
    """

    radius: float
    distance_scale: int
    is_tabular: bool
    belief_weight: float

    @property
    def frame_radius(self) -> float:
        """The cosine distance within which two frame embeddings match, without a belief."""
        return self.radius / self.distance_scale

    @property
    def _frame_weight(self) -> float:
        return self.distance_scale * (1 - self.belief_weight)

    @property
    def _total_weight(self) -> float:
        return self._frame_weight + self.belief_weight + self.is_tabular * HASH_WEIGHT

    def compute_keys(
        self, embeddings: Embeddings, observation_batches: Iterable[np.ndarray]
    ) -> Tensor:
        """Return unit vectors whose cosine distance is proportional to this metric."""
        parts = [
            (embeddings.frame_embedding, self._frame_weight),
            (embeddings.belief_embedding, self.belief_weight),
        ]
        if self.is_tabular:
            hash_vectors = np.concatenate(
                [compute_hash_vectors(batch) for batch in observation_batches]
            )
            parts.append((embeddings.frame_embedding.new_tensor(hash_vectors), HASH_WEIGHT))
        return torch.cat([part * (weight / self._total_weight) ** 0.5 for part, weight in parts], 1)

    def get_similarity_threshold(self, radii: float = 1) -> float:
        """Return the cosine similarity of two keys that are `radii` times `radius` apart."""
        return 1 - radii * self.radius / self._total_weight


@dataclass(frozen=True)
class LandmarkGraph:
    metric: LandmarkMetric
    step_indices: np.ndarray
    """[landmarks] the index in the dataset of each landmark's step."""
    episode_counts: np.ndarray
    """[landmarks] how many episodes came near or, if tabular, had the same observation."""
    edge_counts: csr_array
    """[source, target] how many episodes took each edge."""
    landmark_indices: np.ndarray
    """[steps] the landmark of each step in the dataset."""

    def __len__(self) -> int:
        return len(self.step_indices)

    def to_dict(self) -> dict[str, Any]:
        edge_counts = (self.edge_counts.data, self.edge_counts.indices, self.edge_counts.indptr)
        state = {field.name: getattr(self, field.name) for field in fields(self)}
        return state | {"metric": vars(self.metric), "edge_counts": edge_counts}

    @classmethod
    def from_dict(cls, state: dict[str, Any]) -> Self:
        edge_counts = csr_array(state["edge_counts"], shape=(len(state["step_indices"]),) * 2)
        built: dict[str, Any] = {"metric": LandmarkMetric(**state["metric"])}
        return cls(**state | built | {"edge_counts": edge_counts})

    def count_steps(self, steps: np.ndarray) -> np.ndarray:
        """Return [landmarks] how many of `steps`, a mask or indices, are at each landmark."""
        return np.bincount(self.landmark_indices[steps], minlength=len(self))


def build_graph(
    dataset: TrajectoryDataset,
    embeddings: Embeddings,
    settings: GraphSettings,
    rng: np.random.Generator,
) -> LandmarkGraph:
    """Cover the dataset with landmarks, joined by transitions and demonstration shortcuts."""
    distance_scale = choose_distance_scale(embeddings.frame_embedding[::COVER_STRIDE], rng)
    is_tabular = has_repeating_observations(dataset, rng)
    metric = LandmarkMetric(
        settings.landmark_radius, distance_scale, is_tabular, settings.place_weight
    )
    batches = np.array_split(np.arange(len(dataset)), -(-len(dataset) // CHUNK_ROWS))
    keys = metric.compute_keys(embeddings, map(dataset.get_observations, batches))
    pre_failure_mask = dataset.get_pre_failure_mask(settings.fatal_steps)
    candidates: np.ndarray = np.flatnonzero(~pre_failure_mask)[
        :: 1 if metric.is_tabular else COVER_STRIDE
    ]
    step_indices = candidates[
        find_greedy_cover(keys[candidates], metric.get_similarity_threshold(), MAX_LANDMARKS, rng)
    ]
    num_landmarks = len(step_indices)
    if metric.is_tabular:  # equal observations match regardless of their beliefs
        landmark_indices, similarities = find_nearest(keys, keys[step_indices])
    else:
        landmark_indices, similarities = find_nearest_locally(
            keys, step_indices, embeddings.belief_embedding
        )
    # Rounding must not leave a landmark without steps.
    landmark_indices[step_indices] = np.arange(num_landmarks)
    landmark_indices = reassign_outliers(dataset, landmark_indices, similarities, step_indices, rng)
    # A fatal fall would otherwise be the shortest path to the landmark where it ends.
    landmark_indices = forward_fill(landmark_indices, pre_failure_mask)
    if metric.is_tabular:  # a repeated observation is not novel, regardless of its belief
        hash_vectors = compute_hash_vectors(dataset.get_observations(step_indices))
        visit_keys, min_similarity = keys.new_tensor(hash_vectors), EQUAL_HASH_SIMILARITY
    else:
        visit_keys = keys[step_indices]
        min_similarity = metric.get_similarity_threshold(settings.familiar_radii)
    episode_counts = _count_visiting_episodes(dataset, landmark_indices, visit_keys, min_similarity)
    edge_counts = count_edges(dataset, landmark_indices, num_landmarks)
    demonstration_steps: np.ndarray = np.flatnonzero(dataset.is_demonstration)
    if demonstration_steps.size:
        matches = match_sequences(
            embeddings.frame_embedding[demonstration_steps], 1 - metric.frame_radius
        )
        shortcuts = landmark_indices[demonstration_steps[matches]]
        source_nodes, target_nodes = np.unique(
            shortcuts[shortcuts[:, 0] != shortcuts[:, 1]], axis=0
        ).T
        edge_counts += csr_array(
            (np.ones_like(source_nodes), (source_nodes, target_nodes)),
            shape=(num_landmarks, num_landmarks),
        )
    return LandmarkGraph(metric, step_indices, episode_counts, edge_counts, landmark_indices)


def has_repeating_observations(dataset: TrajectoryDataset, rng: np.random.Generator) -> bool:
    """Return whether a few observations recur exactly, as in a grid world.

    A new observation is then significant, but the learned metric would merge it with its neighbors.
    """
    subsample = dataset.get_observations(rng.permutation(len(dataset))[:TABULAR_SAMPLE_SIZE])
    return len(set(hash_observations(subsample))) <= MAX_TABULAR_UNIQUE_FRACTION * len(subsample)


def choose_distance_scale(frame_embeddings: Tensor, rng: np.random.Generator) -> int:
    """Return the smallest scale at which MIN_DISTINCT_FRAMES frame embeddings are distinct.

    In a small environment every frame is a few steps from many others, so all frame embeddings are
    similar, and landmarks would split on noise in the belief instead of on position.
    """
    for distance_scale in DISTANCE_SCALES:
        center_indices = find_greedy_cover(
            frame_embeddings, 1 - DISTINCT_FRAME_DISTANCE / distance_scale, MIN_DISTINCT_FRAMES, rng
        )
        if len(center_indices) == MIN_DISTINCT_FRAMES:
            break
    return distance_scale


def _count_visiting_episodes(
    dataset: TrajectoryDataset, landmark_indices: np.ndarray, keys: Tensor, min_similarity: float
) -> np.ndarray:
    """For each landmark, count the episodes that visited any landmark with `min_similarity`."""
    visit_matrix = csr_array((np.ones(len(dataset), bool), (landmark_indices, dataset.episode)))
    keys = keys.to(get_fast_dtype(keys.device))
    episode_counts = []
    for rows in keys.split(CHUNK_ROWS):
        is_similar = (rows @ keys.T >= min_similarity).cpu().numpy()
        pairs = np.divmod(np.flatnonzero(is_similar), len(keys))
        neighborhoods = csr_array((np.ones(len(pairs[0]), bool), pairs), shape=is_similar.shape)
        episode_counts.append((neighborhoods @ visit_matrix).sum(axis=1))
    return np.concatenate(episode_counts)
