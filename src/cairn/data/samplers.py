"""Draws the indices of minibatches."""

import numpy as np


def sample_minibatches(
    row_count: int, batch_size: int, rng: np.random.Generator
) -> list[np.ndarray]:
    """All indices below `row_count`, shuffled, in nearly equal groups of at most `batch_size`."""
    return np.array_split(rng.permutation(row_count), -(-row_count // batch_size))


class WeightedSampler:
    """Draws indices in proportion to fixed weights, in logarithmic time."""

    def __init__(self, weights: np.ndarray, rng: np.random.Generator) -> None:
        self._cumulative_weights = np.cumsum(weights, dtype=np.float64)
        self._rng = rng

    def draw(self, count: int) -> np.ndarray:
        points = self._rng.random(count) * self._cumulative_weights[-1]
        return np.searchsorted(self._cumulative_weights, points, side="right")
