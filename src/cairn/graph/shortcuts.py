"""Shortcut edges within demonstrations, by sequence matching (Savinov et al., 2018).

A demonstration visits most positions once or twice, too rarely for the belief to learn that two
visits share a position. Two frames may be aliased; two sequences of frames seldom are.
"""

import numpy as np
from torch import Tensor

from cairn.networks.cover import CHUNK_ROWS

WINDOW_STEPS = 10  # in each direction
MIN_SPAN_STEPS = 6


def match_sequences(frame_embeddings: Tensor, min_similarity: float) -> np.ndarray:
    """Return [pairs, 2] the similar steps i < j whose surrounding sequences also match:

    median over |w| <= WINDOW_STEPS of similarity(i + w, j + w) >= min_similarity
    """
    chunks = frame_embeddings.split(CHUNK_ROWS)
    is_similar = np.concatenate(
        [(rows @ frame_embeddings.T >= min_similarity).cpu().numpy() for rows in chunks]
    )
    match_counts = is_similar.astype(np.uint8)
    for shift in range(1, WINDOW_STEPS + 1):
        match_counts[shift:, shift:] += is_similar[:-shift, :-shift]
        match_counts[:-shift, :-shift] += is_similar[shift:, shift:]
    pairs = np.argwhere(is_similar & (match_counts > WINDOW_STEPS))
    return pairs[pairs[:, 1] - pairs[:, 0] >= MIN_SPAN_STEPS]
