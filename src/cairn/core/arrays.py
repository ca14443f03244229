"""Lets one function take NumPy arrays, which are faster at acting, or tensors, which export.

Such a function uses only what both libraries share, never branches on an array's values, and reads
the batch size from `shape`, since `len` would fix it in the exported graph.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

type Array = Any
"""A NumPy array or a tensor."""


def get_namespace(array: Array) -> Any:
    """The module `torch` or `numpy`, conventionally named `xp`."""
    return torch if isinstance(array, Tensor) else np


def cast_array(array: Array, dtype: str) -> Array:
    return array.to(getattr(torch, dtype)) if isinstance(array, Tensor) else array.astype(dtype)


def convert_tensor(tensor: Tensor, reference: Array) -> Array:
    """`tensor` in the library of `reference`."""
    return tensor if isinstance(reference, Tensor) else tensor.cpu().numpy()


def select_rows(row_mask: Array, if_true: Array, if_false: Array) -> Array:
    """`where`, with a [batch] mask for arrays of any rank."""
    row_mask = row_mask[(..., *[None] * (if_true.ndim - 1))]
    return get_namespace(row_mask).where(row_mask, if_true, if_false)
