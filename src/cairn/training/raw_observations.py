"""An environment's own observations, as one array per leaf of their space."""

import string
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from operator import getitem
from typing import Any, Self

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Text, Tuple

from cairn.data.preprocessing.observations import Path, format_path, iterate_leaves
from cairn.data.space_codec import deserialize_space, serialize_space

NUMERIC_SPACES = (Box, Discrete, MultiBinary, MultiDiscrete)
MAX_TEXT_LENGTH = 10_000  # declared for strings of a custom space, such as MiniGrid's missions


@dataclass(frozen=True)
class RawSpace:
    """An environment's own observation space, as plain data."""

    serialized: dict[str, Any]
    text_arguments: dict[str, dict[str, Any]]
    """Those of a `Text` space for each leaf that holds strings, by `format_path`."""

    @classmethod
    def from_space(cls, space: gym.Space) -> Self:
        text_arguments = {}
        for path, leaf in iterate_leaves(space):
            if leaf.dtype is not None and leaf.dtype.kind == "U":
                text_arguments[format_path(path)] = {
                    "min_length": leaf.min_length if isinstance(leaf, Text) else 0,
                    "max_length": leaf.max_length if isinstance(leaf, Text) else MAX_TEXT_LENGTH,
                    "charset": leaf.characters if isinstance(leaf, Text) else string.printable,
                }
        return cls(serialize_space(space), text_arguments)

    def to_space(self) -> gym.Space:
        """A leaf that is neither numeric nor text is a bare `gym.Space`."""

        def restore_text(space: gym.Space, path: Path) -> gym.Space:
            if isinstance(space, Dict):
                return Dict([(k, restore_text(part, (*path, k))) for k, part in space.items()])
            if isinstance(space, Tuple):
                return Tuple(restore_text(part, (*path, i)) for i, part in enumerate(space))
            arguments = self.text_arguments.get(format_path(path))
            return Text(**arguments) if arguments else space

        return restore_text(deserialize_space(self.serialized), ())


class LeafReader:
    """Reads the numeric and text leaves of observations, and leaves out any others."""

    def __init__(self, space: gym.Space) -> None:
        self.spaces: dict[Path, gym.Space] = {
            path: leaf
            for path, leaf in iterate_leaves(space)
            if isinstance(leaf, (*NUMERIC_SPACES, Text))
        }
        self._leaves = [(path, isinstance(leaf, Text)) for path, leaf in self.spaces.items()]

    def copy_leaves(self, observation: Any) -> list[np.ndarray]:
        """They keep the dtype that the environment returned, whatever its space declares."""
        return [
            np.array(
                _get_text(observation, path) if is_text else reduce(getitem, path, observation)
            )
            for path, is_text in self._leaves
        ]


def compute_checksum(leaves: Sequence[np.ndarray]) -> int:
    return zlib.crc32(b"".join(leaf.tobytes() for leaf in leaves))


def _get_text(observation: Any, path: Path) -> str:
    try:
        return str(reduce(getitem, path, observation))
    except LookupError:  # agents do not read text, so training does not require it
        return ""
