"""Action indices, and the network outputs that score them.

An action is one integer. A large space, such as 12 buttons, is a product of factors, and the
integer's digits are their values. A network then has one output column for each value of each
factor, and an action's score is the sum of its columns. A small space is a single factor.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from cairn.core.arrays import Array, get_namespace

NO_ACTION = -1
MASKED_SCORE = -1e9  # finite, so that its product with a probability of zero is zero


@dataclass(frozen=True)
class ActionFactors:
    sizes: tuple[int, ...]
    """The number of values of each factor, most significant first."""

    @property
    def action_count(self) -> int:
        return math.prod(self.sizes)

    @property
    def column_count(self) -> int:
        return sum(self.sizes)

    @cached_property
    def offsets(self) -> np.ndarray:
        """[factors] the first column of each."""
        return np.cumsum(self.sizes) - self.sizes

    def to_digits(self, actions: np.ndarray | int) -> np.ndarray:
        """[..., factors] the value index of each factor."""
        return np.asarray(actions)[..., None] // self._strides % self.sizes

    def from_digits(self, digits: Array) -> Array:
        return digits @ get_namespace(digits).asarray(self._strides)

    def to_columns(self, actions: np.ndarray) -> np.ndarray:
        """[..., factors] the column of each factor's value."""
        return self.to_digits(actions) + self.offsets

    def to_column_mask(self, actions: Array) -> Array:
        """[batch, columns] true in each action's columns, and nowhere for NO_ACTION."""
        xp, actions = get_namespace(actions), actions[:, None]
        if len(self.sizes) == 1:
            return actions == xp.arange(self.column_count)
        strides, sizes, offsets = (
            xp.asarray(values.repeat(self.sizes))
            for values in (self._strides, np.array(self.sizes), self.offsets)
        )
        columns = actions // strides % sizes + offsets
        return (columns == xp.arange(self.column_count)) & (actions >= 0)

    def select_best(self, scores: Array, illegal: Array | None = None) -> Array:
        """[batch] the legal actions of highest `scores`. Both inputs are [batch, columns]."""
        xp = get_namespace(scores)
        if illegal is not None:
            scores = xp.where(illegal, -math.inf, scores)
        if len(self.sizes) == 1:
            return scores.argmax(1)
        return self.from_digits(scores[:, xp.asarray(self._padded_columns)].argmax(2))

    def select_scores(self, scores: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """[batch, columns] `scores` to the [batch] scores of `actions`."""
        return np.take_along_axis(scores, self.to_columns(actions), 1).sum(1)

    def resample_illegal(
        self, actions: np.ndarray, illegal: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """`actions`, with a uniformly drawn legal value in place of each illegal one."""
        if not illegal.any():
            return actions
        return self.replace_illegal(actions, illegal, rng.random(illegal.shape))

    def replace_illegal(self, actions: Array, illegal: Array, priorities: Array) -> Array:
        """`actions`, with the legal value of highest `priorities` in place of each illegal one."""
        scores = get_namespace(actions).where(self.to_column_mask(actions), math.inf, priorities)
        return self.select_best(scores, illegal)

    def encode(self, actions: Tensor) -> Tensor:
        """[..., columns] ones in each action's columns; zeros for NO_ACTION."""
        codes = actions.new_zeros(*actions.shape, self.column_count)
        return codes.scatter_(-1, self.to_tensor_columns(actions), 1) * (actions >= 0)[..., None]

    def gather(self, scores: Tensor, actions: Tensor) -> Tensor:
        """[batch, columns, ...] `scores` to the [batch, ...] scores of `actions`."""
        columns = self.to_tensor_columns(actions)
        return scores.take_along_dim(columns[(..., *[None] * (scores.ndim - 2))], 1).sum(1)

    def reduce(self, operation: Callable[[Tensor, int], Tensor], scores: Tensor) -> Tensor:
        """`torch.amax` or `torch.logsumexp` over all actions, of [batch, columns, ...] `scores`."""
        return torch.stack([operation(part, 1) for part in scores.split(self.sizes, 1)]).sum(0)

    def log_softmax(self, logits: Tensor) -> Tensor:
        """[batch, columns] log-probabilities of independent factors."""
        return torch.cat([part.log_softmax(1) for part in logits.split(self.sizes, 1)], dim=1)

    def compute_cross_entropy(self, logits: Tensor, actions: Tensor) -> Tensor:
        """The mean over the factors, and over the `actions` other than NO_ACTION."""
        digits = self.to_tensor_columns(actions) - actions.new_tensor(self.offsets)
        labels = digits.where((actions >= 0)[:, None], NO_ACTION).unbind(1)
        losses = [
            F.cross_entropy(part, label, ignore_index=NO_ACTION)
            for part, label in zip(logits.split(self.sizes, 1), labels, strict=True)
        ]
        return torch.stack(losses).mean()

    @cached_property
    def _padded_columns(self) -> np.ndarray:
        """[factors, largest size] the columns of each factor, with its last one repeated."""
        digits = np.minimum(np.arange(max(self.sizes)), np.array(self.sizes)[:, None] - 1)
        return self.offsets[:, None] + digits

    @cached_property
    def _strides(self) -> np.ndarray:
        return np.array([math.prod(self.sizes[index + 1 :]) for index in range(len(self.sizes))])

    def to_tensor_columns(self, actions: Tensor) -> Tensor:
        if len(self.sizes) == 1:
            return actions.clamp(min=0)[..., None]
        strides, sizes, offsets = map(actions.new_tensor, (self._strides, self.sizes, self.offsets))
        return actions[..., None] // strides % sizes + offsets


def mask_scores(scores: Tensor, illegal: np.ndarray | Tensor) -> Tensor:
    """[batch, columns, ...] `scores`, with MASKED_SCORE where [batch, columns] `illegal` is set."""
    if isinstance(illegal, np.ndarray) and not illegal.any():
        return scores
    mask = torch.as_tensor(illegal, device=scores.device)
    return scores.masked_fill(mask[(..., *[None] * (scores.ndim - 2))], MASKED_SCORE)
