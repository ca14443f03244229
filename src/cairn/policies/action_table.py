"""The task's action scores for the observations of a small world."""

from dataclasses import dataclass

import numpy as np

from cairn.core.arrays import Array, get_namespace, select_rows

MIN_SIMILARITY = 0.99  # of equal hash vectors; one different bit gives 0.97


@dataclass(frozen=True)
class ActionTable:
    hash_vectors: np.ndarray
    scores: np.ndarray
    """[observations, actions]"""

    def replace_scores(self, scores: Array, hash_vectors: Array, row_mask: Array) -> Array:
        """`scores`, with the table's in the rows of `row_mask` whose observation it holds."""
        xp = get_namespace(scores)
        similarities = hash_vectors @ xp.asarray(self.hash_vectors.T)
        is_listed = (similarities > MIN_SIMILARITY).any(1) & row_mask
        return select_rows(is_listed, xp.asarray(self.scores)[similarities.argmax(1)], scores)
