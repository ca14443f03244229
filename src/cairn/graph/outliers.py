"""Reassigns outliers: steps that perceptual aliasing assigned to a distant landmark.

One outlier creates a false edge between two distant regions, which routes then exploit. It is
detected by its temporal context: the steps around it lie in another region of the graph.
"""

import numpy as np
from scipy.sparse import csr_array, diags_array, eye_array

from cairn.data.dataset import TrajectoryDataset
from cairn.graph.edges import count_edges

REGION_EMBEDDING_SIZE = 32
MOVE_PROBABILITY = 0.75  # per hop; at 1 the random walk could be periodic
CONTEXT_STEPS = 10  # in each direction
CANDIDATE_HOPS, CANDIDATE_FRACTION = 30, 0.1
LOW_SIMILARITY_FRACTION = 0.4
REGION_HOPS, MAX_CONTEXT_DISTANCE = 200, 0.05  # cosine distance


def forward_fill(values: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Replace each value under `mask` with the last unmasked one, or else with `values[0]`."""
    source_indices = np.where(mask, 0, np.arange(len(values)))
    return values[np.maximum.accumulate(source_indices)]


def reassign_outliers(
    dataset: TrajectoryDataset,
    landmark_indices: np.ndarray,
    similarities: np.ndarray,
    step_indices: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """Return `landmark_indices` with each outlier assigned to its previous step's landmark.

    `similarities` holds the cosine similarity of each step to its landmark.
    """
    all_steps = np.arange(len(dataset))
    window_starts, window_ends = (
        dataset.shift(all_steps, sign * CONTEXT_STEPS) for sign in (-1, 1)
    )
    # CSR layout: the context of step i is context_steps[row_offsets[i] : row_offsets[i + 1]].
    row_offsets = np.append(0, np.cumsum(window_ends + 1 - window_starts))
    context_steps = np.arange(row_offsets[-1]) + (window_starts - row_offsets[:-1]).repeat(
        np.diff(row_offsets)
    )
    ones = np.ones(len(context_steps), np.float32)

    def fill_masked_steps(mask: np.ndarray) -> np.ndarray:
        return forward_fill(landmark_indices, mask & (dataset.step > 0))

    def compute_context_distances(assignments: np.ndarray, num_hops: int) -> np.ndarray:
        """Return the cosine distance from each step's context to that of its landmark's step."""
        visits = csr_array(
            (ones, assignments[context_steps], row_offsets),
            shape=(len(all_steps), len(step_indices)),
        )
        regions = _compute_region_embeddings(dataset, assignments, len(step_indices), num_hops, rng)
        contexts = _normalize_rows(visits @ regions)
        return 1 - np.einsum("ij,ij->i", contexts, contexts[step_indices][landmark_indices])

    # Where the graph is sparse, a few outliers merge two regions. So the final region embeddings
    # are computed without any step that might be an outlier.
    distances = compute_context_distances(landmark_indices, CANDIDATE_HOPS)
    candidate_mask = distances > np.quantile(distances, 1 - CANDIDATE_FRACTION)
    candidate_mask |= similarities < np.quantile(similarities, LOW_SIMILARITY_FRACTION)
    distances = compute_context_distances(fill_masked_steps(candidate_mask), REGION_HOPS)
    return fill_masked_steps(distances > MAX_CONTEXT_DISTANCE)


def _compute_region_embeddings(
    dataset: TrajectoryDataset,
    landmark_indices: np.ndarray,
    num_landmarks: int,
    num_hops: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """Return a random vector per landmark, diffused along the edges so that neighbors agree."""
    edge_counts = count_edges(dataset, landmark_indices, num_landmarks)
    adjacency = edge_counts + edge_counts.T
    degree = np.maximum(adjacency.sum(axis=1), 1)
    transition_matrix = diags_array(MOVE_PROBABILITY / degree) @ adjacency + (
        1 - MOVE_PROBABILITY
    ) * eye_array(num_landmarks)
    regions = rng.standard_normal((num_landmarks, REGION_EMBEDDING_SIZE)) / degree[:, None] ** 0.5
    for _ in range(num_hops):
        regions = transition_matrix @ regions
    return _normalize_rows(regions)


def _normalize_rows(rows: np.ndarray) -> np.ndarray:
    return (rows * np.einsum("ij,ij->i", rows, rows)[:, None] ** -0.5).astype(np.float32)
