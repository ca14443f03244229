"""Packs a policy's state into one float32 tensor, in which a row of zeros starts an episode."""

from functools import reduce
from operator import getitem
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cairn.core.arrays import select_rows
from cairn.data.preprocessing.observations import Path, unflatten_leaves
from cairn.export.policy_random import WORD_BITS
from cairn.policies.base import PolicyState

WORDS_PER_INTEGER = 3


class StatePacker:
    """`initial_state` has one row. Its record arrays become dicts of their fields.

    Column 0 is 1 within an episode. The floats follow, and then the integers, each of which takes
    WORDS_PER_INTEGER columns to stay exact.
    """

    def __init__(self, initial_state: PolicyState) -> None:
        self._initial: dict[Path, np.ndarray] = {}
        for name, array in initial_state.items():
            if array.dtype.names:
                self._initial |= {(name, field): array[field] for field in array.dtype.names}
            else:
                self._initial[name,] = array
        self._float_sizes: dict[Path, int] = {}
        self._integer_sizes: dict[Path, int] = {}
        for path, array in self._initial.items():
            if array.size:
                sizes = self._integer_sizes if array.dtype == np.int64 else self._float_sizes
                sizes[path] = array.size
        self._integer_offset = 1 + sum(self._float_sizes.values())
        self.size = self._integer_offset + WORDS_PER_INTEGER * sum(self._integer_sizes.values())

    def pack(self, state: Any, batch_size: int) -> Tensor:
        floats, integers = (
            [reduce(getitem, path, state).reshape(batch_size, size) for path, size in sizes.items()]
            for sizes in (self._float_sizes, self._integer_sizes)
        )
        columns = torch.ones(batch_size, 1), *floats, *_split_words(torch.cat(integers, 1))
        return torch.cat([column.float() for column in columns], 1)

    def unpack(self, packed: Tensor) -> PolicyState:
        is_running, *floats = packed[:, : self._integer_offset].split(
            [1, *self._float_sizes.values()], 1
        )
        integers = _join_words(packed[:, self._integer_offset :]).split(
            [*self._integer_sizes.values()], 1
        )
        paths = *self._float_sizes, *self._integer_sizes
        columns = dict(zip(paths, (*floats, *integers), strict=True))
        leaves, is_running = {}, is_running[:, 0] != 0
        for path, initial in self._initial.items():
            shape, dtype = (packed.shape[0], *initial.shape[1:]), getattr(torch, initial.dtype.name)
            if not initial.size:
                leaves[path] = torch.zeros(shape, dtype=dtype)
                continue
            leaves[path] = columns[path].to(dtype).reshape(shape)
            if initial.any():
                leaves[path] = select_rows(is_running, leaves[path], torch.asarray(initial))
        return unflatten_leaves(leaves)


def _split_words(values: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Least significant first. The last word has the sign."""
    upper = values // 2**WORD_BITS
    return values % 2**WORD_BITS, upper % 2**WORD_BITS, upper // 2**WORD_BITS


def _join_words(columns: Tensor) -> Tensor:
    low, middle, top = columns.long().chunk(WORDS_PER_INTEGER, 1)
    return (top * 2**WORD_BITS + middle) * 2**WORD_BITS + low
