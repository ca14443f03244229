"""Normalizes each pixel and each vector element by its running mean and standard deviation."""

import numpy as np
import torch
from torch import Tensor

from cairn.core.checkpointable import Checkpointable
from cairn.core.encoders import to_tensors
from cairn.core.spaces import Spaces
from cairn.core.statistics import RunningMoments

CLIP_RANGE = 5.0
STD_EPSILON = 1e-4


class ObservationNormalizer(Checkpointable):
    """Computes clip((x - mean) / std, -CLIP_RANGE, CLIP_RANGE). Initially mean = 0 and std = 1."""

    def __init__(self, spaces: Spaces, device: torch.device) -> None:
        shapes = (spaces.frame_shape, (spaces.vector_size,))
        self._device = device
        self._moments = [RunningMoments(*shape) for shape in shapes]
        self._means = [torch.zeros(shape, device=device) for shape in shapes]
        self._deviations = [torch.ones(shape, device=device) for shape in shapes]

    def add(self, observations: np.ndarray) -> None:
        for field_index, values in enumerate(to_tensors(observations, torch.device("cpu"))):
            moments = self._moments[field_index]
            moments.add(values.numpy())
            self._means[field_index].copy_(torch.from_numpy(moments.mean))
            self._deviations[field_index].copy_(
                torch.from_numpy(moments.variance**0.5 + STD_EPSILON)
            )

    def __call__(self, observations: np.ndarray) -> list[Tensor]:
        """Return the normalized frames and vectors, for `Encoder.encode`."""
        fields = to_tensors(observations, self._device)
        return [
            (values - mean).div_(std).clamp_(-CLIP_RANGE, CLIP_RANGE)
            for values, mean, std in zip(fields, self._means, self._deviations, strict=True)
        ]
