"""Converts between an environment's actions and the indices or vectors that agents choose."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium.spaces import Box, Discrete, MultiBinary, MultiDiscrete
from scipy.spatial.distance import cdist
from torch import Tensor

from cairn.core.actions import ActionFactors
from cairn.core.arrays import Array, cast_array, get_namespace
from cairn.core.errors import InputError
from cairn.data.preprocessing.encoding import DEFAULT_ENCODING, Encoding

MAX_COLUMNS = 1024
MAX_LISTED_COMBINATIONS = 256
MAX_FACTORED_ACTIONS = 2**63 - 1

type AgentAction = int | list[float]
"""An index, or a continuous action from -1 to 1 on each axis."""


class ActionCodec:
    """Lists every combination of the axes' values if there are few, and else factors the space.

    A batch of agent actions is [batch] indices, or [batch, `continuous_size`] floats.
    """

    def __init__(self, space: gym.Space, encoding: Encoding = DEFAULT_ENCODING) -> None:
        self._space, is_basic = space, encoding.is_basic
        self._axes, values = _list_axis_values(space, is_basic)
        sizes = tuple(map(len, self._axes))
        self._axis_factors, count = ActionFactors(sizes), math.prod(sizes)
        is_factored = len(sizes) > 1 and count > MAX_LISTED_COMBINATIONS
        column_count = sum(sizes) - (len(sizes) - 1) * is_factored
        if column_count > MAX_COLUMNS:
            raise InputError(
                f"{space} has {column_count:,} values over its axes, and the limit is "
                f"{MAX_COLUMNS:,}. Wrap the environment so that it offers fewer."
            )
        self._table: np.ndarray | None = None
        """[actions, axes] the value indices of each listed action."""
        if not is_factored:
            self._table = np.array(list(itertools.product(*map(range, sizes))))
            description = f"every combination of each axis's {values}"
        elif is_basic or count > MAX_FACTORED_ACTIONS:
            units = np.eye(len(sizes), dtype=int)
            single_axis_actions = [
                units[axis] * i for axis, size in enumerate(sizes) for i in range(1, size)
            ]
            self._table = np.array([0 * units[0], *single_axis_actions])
            description = (
                f"one axis at a time takes its {values}, while the others keep their first"
            )
        else:
            description = f"every combination of each axis's {values}, chosen axis by axis"
        self.factors = (
            self._axis_factors if self._table is None else ActionFactors((len(self._table),))
        )
        self.mask_sizes = (
            (sum(sizes), len(sizes)) if isinstance(space, MultiBinary) else (sum(sizes),)
        )
        """An entry per value of each axis, or else per button."""
        listed_count = self.factors.action_count
        self.explanation = (
            f"all {count}" if isinstance(space, Discrete) else f"{listed_count:,}: {description}"
        )
        self.last_mask: np.ndarray | None = None
        """The flat values of the last mask read, which show the environment's format."""
        self.notes, self.continuous_size = [], 0
        self.grid_note = f"With this method, continuous actions become {self.explanation}."
        if isinstance(space, Box) and space.dtype.kind == "f" and encoding.has_continuous_actions:
            self.continuous_size = len(sizes)
            self._low, self._high = (np.ravel(b).astype(float) for b in (space.low, space.high))
            self._center, self._radius = (self._high + self._low) / 2, (self._high - self._low) / 2
            self.explanation = f"continuous, on {len(sizes)} {'axes' if sizes[1:] else 'axis'}"
        elif isinstance(space, Box) and (space.dtype.kind == "f" or values != "values"):
            self.notes.append(f"Continuous actions become {self.explanation}.")
        elif listed_count < count:
            self.notes.append(f"Of {count:,} actions, the agent has {self.explanation}.")

    def decode(self, action: AgentAction) -> Any:
        """Convert it to a new element of the environment's action space."""
        if isinstance(action, list):
            scaled = self._scale_to_bounds(np.array(action)).astype(self._space.dtype)
            return scaled.reshape(self._space.shape or ())
        if isinstance(self._space, Discrete):
            return self._axes[0][action]
        digits = self.factors.to_digits(action) if self._table is None else self._table[action]
        values = [axis[digit] for axis, digit in zip(self._axes, digits.tolist(), strict=True)]
        return np.array(values, self._space.dtype).reshape(self._space.shape or ())

    def decode_tensor(self, actions: Tensor) -> Tensor:
        """`decode` of a batch, for export."""
        shape = actions.shape[0], *(self._space.shape or ())
        if actions.ndim == 2:
            scaled = self._scale_to_bounds(actions.double())
            return cast_array(scaled, str(self._space.dtype)).reshape(shape)
        if self._table is None:
            column_values: list[Any] = [value for axis in self._axes for value in axis]
        else:
            column_values = [*map(self.decode, range(len(self._table)))]
        table = torch.asarray(np.array(column_values, self._space.dtype))
        return table[self.factors.to_tensor_columns(actions)].reshape(shape)

    def complete_actions(self, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """`Transition.action` and `continuous_action`, from a batch of either."""
        if actions.ndim == 2:
            return self.encode(self._scale_to_bounds(actions)), actions.clip(-1, 1).astype("f")
        if not self.continuous_size:
            return actions, np.zeros((len(actions), 0), np.float32)
        return actions, self.encode_continuous([*map(self.decode, actions.tolist())]).round()

    def encode_continuous(self, env_actions: Any) -> np.ndarray:
        """[batch, `continuous_size`] from -1 to 1."""
        if not self.continuous_size:
            return np.zeros((len(env_actions), 0), np.float32)
        offsets = np.reshape(env_actions, (-1, self.continuous_size)) - self._center
        return (offsets / np.where(self._radius, self._radius, 1)).clip(-1, 1).astype("f")

    def encode(self, env_actions: Any) -> np.ndarray:
        """[batch] the index of the nearest action to each of `env_actions`."""
        rows = np.asarray(env_actions, float).reshape(-1, len(self._axes))
        if self._table is not None:
            listed = np.stack(
                [np.take(a, i) for a, i in zip(self._axes, self._table.T, strict=True)]
            )
            return cdist(rows, listed.T.astype(float)).argmin(1)
        distances = [np.abs(row[:, None] - a) for a, row in zip(self._axes, rows.T, strict=True)]
        return self.factors.select_best(-np.hstack(distances))

    def read_mask(self, mask: Any) -> np.ndarray:
        """[action columns] which of them the environment's action mask makes illegal."""
        is_nested = isinstance(mask, Sequence) and np.ndim(mask[0]) > 0
        values = np.concatenate([np.ravel(part) for part in mask]) if is_nested else np.ravel(mask)
        if len(values) not in self.mask_sizes or values.dtype.kind not in "biuf":
            raise InputError(
                f"The action mask has {len(values)} values of type {values.dtype}, and "
                f"{self._space} needs {self.mask_sizes[0]} Booleans: one per value of each axis."
            )
        self.last_mask = values
        return self.read_flat_masks(values[None])[0]

    def read_flat_masks(self, values: Array) -> Array:
        """`read_mask` of [batch, one of `mask_sizes`] values."""
        xp, factors = get_namespace(values), self._axis_factors
        illegal_mask = values == 0
        if values.shape[1] != factors.column_count:
            # Booleans allow each button. Gymnasium's codes force 0 or 1, and 2 leaves it free.
            codes = 2 * values if values.dtype == xp.bool else values
            illegal_mask = xp.stack([codes == 1, illegal_mask], 2).reshape(-1, factors.column_count)
        if self._table is not None:
            return illegal_mask[:, xp.asarray(self._table + factors.offsets)].any(2)
        return illegal_mask

    def _scale_to_bounds(self, actions: Array) -> Array:
        xp = get_namespace(actions)
        center, radius, low, high = map(
            xp.asarray, (self._center, self._radius, self._low, self._high)
        )
        return xp.minimum(xp.maximum(center + radius * actions, low), high)


def _list_axis_values(space: gym.Space, is_basic: bool) -> tuple[list[Sequence[Any]], str]:
    """The values that each axis can take, and a phrase for them."""
    if isinstance(space, MultiBinary):
        return [range(2)] * math.prod(space.shape), "values"
    if isinstance(space, Discrete | MultiDiscrete):
        counts = space.n if isinstance(space, Discrete) else space.nvec
        # Python integers, since the sum can overflow a narrow type.
        pairs = zip(np.ravel(space.start).tolist(), np.ravel(counts).tolist(), strict=True)
        return [range(start, start + count) for start, count in pairs], "values"
    if isinstance(space, Box) and space.is_bounded():
        bounds = list(zip(space.low.ravel().tolist(), space.high.ravel().tolist(), strict=True))
        is_countable = sum(high - low + 1 for low, high in bounds) <= MAX_COLUMNS
        if space.dtype.kind != "f" and is_countable and not is_basic:
            return [range(low, high + 1) for low, high in bounds], "values"
        axes = [np.array([(low + high) / 2, low, high], space.dtype) for low, high in bounds]
        return [list(dict.fromkeys(axis)) for axis in axes], "middle, least and greatest value"
    raise InputError(
        f"Cannot choose actions from {space}. Wrap the environment so that they are Discrete, "
        "MultiDiscrete, MultiBinary or a Box with finite bounds."
    )
