"""Nearest-neighbor search and greedy covers of unit vectors, by cosine similarity."""

import numpy as np
import torch
from torch import Tensor

from cairn.core.devices import get_fast_dtype

CHUNK_ROWS = 1024
PADDING_ROWS = 512
MAX_CANDIDATE_CENTERS = 2048
GROUP_ROWS = 1024  # on average


def find_nearest(vectors: Tensor, centers: Tensor) -> tuple[np.ndarray, np.ndarray]:
    """Return the index of each vector's nearest center, and the cosine similarity to it."""
    dtype = get_fast_dtype(vectors.device)
    center_columns = centers.to(dtype).T
    # Preallocated: small results between large matrices fragment the heap by gigabytes.
    index = vectors.new_empty(len(vectors), dtype=torch.long)
    for chunk, nearest_indices in zip(
        vectors.split(CHUNK_ROWS), index.split(CHUNK_ROWS), strict=True
    ):
        nearest_indices[:] = _compute_row_argmax(chunk.to(dtype) @ center_columns)
    similarity = (vectors * centers.index_select(0, index)).sum(1)
    return index.cpu().numpy(), similarity.cpu().numpy()


def _compute_row_argmax(similarity_matrix: Tensor) -> Tensor:
    """On a CPU, use NumPy's argmax, which is over ten times as fast as PyTorch's."""
    if similarity_matrix.is_cuda:
        return similarity_matrix.argmax(1)
    # NumPy has no bfloat16, but the bits of positive floats sort as those of integers do.
    integer_dtype = torch.int16 if similarity_matrix.dtype == torch.bfloat16 else torch.int32
    bits = similarity_matrix.view(integer_dtype).numpy()
    best_indices = bits.argmax(1)
    if (is_negative := bits[np.arange(len(best_indices)), best_indices] < 0).any():
        best_indices[is_negative] = bits[is_negative].argmin(1)
    return torch.from_numpy(best_indices)


def find_nearest_locally(
    vectors: Tensor, centers: np.ndarray, belief_embeddings: Tensor
) -> tuple[np.ndarray, np.ndarray]:
    """Approximate `find_nearest(vectors, vectors[centers])` at a bounded cost per vector.

    Rows are grouped by `belief_embeddings`, and each group searches only the MAX_CANDIDATE_CENTERS
    centers nearest to its mean.
    """
    if len(centers) <= 2 * MAX_CANDIDATE_CENTERS:
        return find_nearest(vectors, vectors[centers])
    # Centers are spread evenly over the graph, whereas rows are not.
    group_centers = belief_embeddings[centers[:: max(len(centers) * GROUP_ROWS // len(vectors), 1)]]
    group_ids, _ = find_nearest(belief_embeddings, group_centers)
    index, similarity = np.zeros(len(vectors), int), np.zeros(len(vectors), np.float32)
    center_vectors, center_beliefs = vectors[centers], belief_embeddings[centers]
    for rows in np.split(np.argsort(group_ids), np.cumsum(np.bincount(group_ids))[:-1]):
        if len(rows):
            candidate_indices = (
                (center_beliefs @ belief_embeddings[rows].mean(0))
                .topk(MAX_CANDIDATE_CENTERS, sorted=False)
                .indices
            )
            nearest_indices, similarity[rows] = find_nearest(
                vectors[rows], center_vectors.index_select(0, candidate_indices)
            )
            index[rows] = candidate_indices.cpu().numpy()[nearest_indices]
    return index, similarity


def find_greedy_cover(
    vectors: Tensor, min_similarity: float, max_centers: int, rng: np.random.Generator
) -> np.ndarray:
    """Return the indices of centers such that every vector has `min_similarity` to one.

    Vectors are visited in random order, so a cover truncated at `max_centers` is uniformly sparser
    and omits no region.
    """
    order = rng.permutation(len(vectors))
    center_indices = [int(order[0])]
    centers = vectors.new_zeros(max_centers + CHUNK_ROWS, vectors.shape[1]).to(
        get_fast_dtype(vectors.device)
    )
    centers[:] = vectors[center_indices]
    for start in range(0, len(order), CHUNK_ROWS):
        chunk: np.ndarray = order[start : start + CHUNK_ROWS]
        # Padded, since PyTorch compiles a kernel for each new shape.
        padded_count = len(center_indices) + -len(center_indices) % PADDING_ROWS
        similarity_matrix = vectors[chunk].to(centers.dtype) @ centers[:padded_count].T
        max_similarity = similarity_matrix.take_along_dim(
            _compute_row_argmax(similarity_matrix)[:, None], 1
        )[:, 0].float()
        chunk = chunk[(max_similarity < min_similarity).cpu().numpy()]
        is_similar = (vectors[chunk] @ vectors[chunk].T >= min_similarity).cpu().numpy()
        is_covered, previous_count = np.zeros(len(chunk), bool), len(center_indices)
        for row in range(len(chunk)):
            if not is_covered[row]:
                center_indices.append(int(chunk[row]))
                is_covered |= is_similar[row]
        if len(center_indices) >= max_centers:
            break
        centers[previous_count : len(center_indices)] = vectors[center_indices[previous_count:]]
    return np.sort(center_indices[:max_centers])


def assign_clusters(
    vectors: Tensor, min_similarity: float, max_centers: int, rng: np.random.Generator
) -> np.ndarray:
    """Return each vector's cluster index: that of its nearest center in a greedy cover."""
    center_indices = find_greedy_cover(vectors, min_similarity, max_centers, rng)
    return find_nearest(vectors, vectors[center_indices])[0]
