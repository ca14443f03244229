"""Conversions of arrays of observations (see `Spaces.dtype`)."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from cairn.core.spaces import Spaces

MID_GRAY = 128
HASH_BYTES = 8


def view_as_bytes(observations: np.ndarray) -> np.ndarray:
    """Return an [observations, bytes] view, which NumPy concatenates far faster than records."""
    return observations[:, None].view(np.uint8)


def concatenate_observations(batches: Sequence[np.ndarray]) -> np.ndarray:
    """Return the same as `np.concatenate(batches)`, faster."""
    return np.concatenate([view_as_bytes(batch) for batch in batches]).view(batches[0].dtype)[:, 0]


def flatten_observations(observations: np.ndarray) -> np.ndarray:
    """Return [observations, features] of about unit scale: the pixels, then the vector."""
    pixels = observations["frame"].reshape(len(observations), -1)
    return np.hstack([pixels / np.float32(MID_GRAY) - 1, observations["vector"]])


def hash_observations(rows: np.ndarray) -> list[int]:
    """Return a 64-bit hash of each row, which is the same in every process."""
    if rows.dtype.names:  # a record's padding bytes are arbitrary
        pixels = rows["frame"].reshape(len(rows), rows.dtype["frame"].itemsize)
        rows = np.hstack([pixels, rows["vector"].view(np.uint8)])
    digests = (hashlib.blake2b(row.tobytes(), digest_size=HASH_BYTES).digest() for row in rows)
    return [int.from_bytes(digest, signed=True) for digest in digests]


def compute_hash_vectors(observations: np.ndarray) -> np.ndarray:
    """Return a unit vector per observation: equal for equal ones, else nearly orthogonal."""
    return to_hash_vectors(np.array(hash_observations(observations)))


def to_hash_vectors(hashes: np.ndarray) -> np.ndarray:
    bits = np.unpackbits(hashes[:, None].view(np.uint8), axis=1)
    return (2 * bits.astype(np.float32) - 1) / bits.shape[1] ** 0.5


def to_images(observations: np.ndarray) -> np.ndarray:
    """Return images for display: the frames, or else each vector as a grayscale square."""
    if observations["frame"].size:
        return np.ascontiguousarray(observations["frame"])
    count, size = observations["vector"].shape
    side = int(np.ceil(size**0.5))
    gray_pixels = np.zeros((count, side * side), np.uint8)
    gray_pixels[:, :size] = (observations["vector"].clip(-1, 1) + 1) * (MID_GRAY - 1)
    return gray_pixels.reshape(count, side, side, 1)


def get_stacked_spaces(spaces: Spaces, stack_size: int) -> Spaces:
    height, width, channels = spaces.frame_shape
    frame_shape = (height, width, channels * stack_size)
    return replace(spaces, frame_shape=frame_shape, vector_size=spaces.vector_size * stack_size)


def stack_observations(history: np.ndarray, spaces: Spaces) -> np.ndarray:
    """Stack [batch, stack_size] observations along their last axis, giving [batch]."""
    batch_size, stack_size = history.shape
    if stack_size == 1:
        return history[:, 0]
    stacked = get_stacked_spaces(spaces, stack_size).blank(batch_size)
    for field in ("frame", "vector"):
        stacked[field] = np.concatenate(history[field].swapaxes(0, 1), axis=-1)
    stacked["illegal_actions"] = history["illegal_actions"][:, -1]
    return stacked
