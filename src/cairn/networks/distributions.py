"""The action distributions of a stochastic policy, over [batch, ...] network outputs."""

import math
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from cairn.core.actions import ActionFactors
from cairn.core.arrays import Array, cast_array, get_namespace
from cairn.core.spaces import Spaces


@dataclass(frozen=True)
class CategoricalDistribution:
    """Its parameters are the log-probabilities of each factor's values."""

    factors: ActionFactors

    def sample(self, parameters: Array, rng: np.random.Generator, deterministic: bool) -> Array:
        noise = 0 if deterministic else rng.gumbel(size=parameters.shape)
        return self.factors.select_best(parameters + noise)

    def compute_log_probability(self, parameters: Tensor, actions: Tensor) -> Tensor:
        return self.factors.gather(parameters, actions)

    def compute_entropy(self, parameters: Tensor) -> Tensor:
        return -(parameters.exp() * parameters).sum(1).mean()


@dataclass(frozen=True)
class GaussianDistribution:
    """Its parameters are each axis's mean, and then each axis's log standard deviation.

    Samples are not clipped, so that their density is exact. The action codec clips them.
    """

    size: int

    def sample(self, parameters: Array, rng: np.random.Generator, deterministic: bool) -> Array:
        mean, log_std = parameters[:, : self.size], parameters[:, self.size :]
        noise = 0 if deterministic else rng.standard_normal(mean.shape)
        return cast_array(mean + get_namespace(mean).exp(log_std) * noise, "float32")

    def compute_log_probability(self, parameters: Tensor, actions: Tensor) -> Tensor:
        mean, log_std = parameters.chunk(2, 1)
        squared_errors = ((actions - mean) / log_std.exp()).square()
        return -(squared_errors / 2 + log_std + math.log(math.tau) / 2).sum(1)

    def compute_entropy(self, parameters: Tensor) -> Tensor:
        """Per axis, so that one weight suits any number of axes."""
        return parameters[:, self.size :].mean() + math.log(math.tau * math.e) / 2


type ActionDistribution = CategoricalDistribution | GaussianDistribution


def make_distribution(spaces: Spaces) -> ActionDistribution:
    if spaces.action_size:
        return GaussianDistribution(spaces.action_size)
    return CategoricalDistribution(spaces.action_factors)
