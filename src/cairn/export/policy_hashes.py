"""A table in place of `compute_hash_vectors`, since ONNX has no hash function.

The policy only compares an observation's hash vector with those of the landmarks. The table
therefore holds the landmarks' observations, as short random projections. Any other observation
gets zeros, where its hash vector would be nearly orthogonal to those of all landmarks.
"""

from collections.abc import Iterable, Mapping

import numpy as np
import torch
from torch import Tensor

from cairn.core.spaces import Spaces
from cairn.data.observations import HASH_BYTES, compute_hash_vectors

PROJECTION_SIZE = 16
VECTOR_SCALE = 1e6  # in pixel levels, so that the tolerance for pixels hides no change in a vector


class HashTable:
    """Holds those of `observation_batches` whose hash vector has the signs of a row of `keys`."""

    def __init__(
        self, spaces: Spaces, keys: np.ndarray, observation_batches: Iterable[np.ndarray]
    ) -> None:
        pixel_count = int(np.prod(spaces.frame_shape))
        shape = (pixel_count + spaces.vector_size, PROJECTION_SIZE)
        # Real weights: with signs alone, two observations could have the same projection.
        self._projection = np.random.default_rng(0).standard_normal(shape, np.float32)
        self._tolerance = float(PROJECTION_SIZE * (1 + pixel_count))
        """As a squared distance: about one level in every pixel, for rounding in a resize."""
        missing = {signs.tobytes() for signs in keys > 0}
        projections = [np.zeros((1, PROJECTION_SIZE))]
        hash_vectors = [np.zeros((1, 8 * HASH_BYTES), np.float32)]
        for observations in observation_batches:
            for row, hash_vector in enumerate(compute_hash_vectors(observations)):
                if (signs := (hash_vector > 0).tobytes()) in missing:
                    missing.remove(signs)
                    fields = {
                        name: torch.tensor(observations[name][row, None])
                        for name in ("frame", "vector")
                    }
                    projections.append(self._project(fields).numpy())
                    hash_vectors.append(hash_vector[None])
            if not missing:
                break
        self._projections, self._hash_vectors = np.vstack(projections), np.vstack(hash_vectors)

    def __call__(self, observations: Mapping[str, Tensor]) -> Tensor:
        offsets = self._project(observations)[:, None] - torch.asarray(self._projections[1:])
        distances = (offsets * offsets).sum(2)
        # Row 0, of zeros, is nearest unless a landmark is within the tolerance.
        tolerance = distances.new_full((distances.shape[0], 1), self._tolerance)
        return torch.asarray(self._hash_vectors)[torch.cat([tolerance, distances], 1).argmin(1)]

    def _project(self, observations: Mapping[str, Tensor]) -> Tensor:
        fields = observations["frame"].flatten(1).double(), observations["vector"].double()
        values = [field * scale for field, scale in zip(fields, (1, VECTOR_SCALE), strict=True)]
        return torch.cat(values, 1) @ torch.asarray(self._projection).double()
