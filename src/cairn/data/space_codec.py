"""Converts batches of an environment's own values, given only its spaces."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import reduce
from operator import getitem
from typing import Any, Self

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

from cairn.core.errors import InputError
from cairn.core.spaces import Spaces
from cairn.data.preprocessing.actions import ActionCodec
from cairn.data.preprocessing.encoding import Encoding
from cairn.data.preprocessing.observations import (
    ObservationReader,
    format_path,
    iterate_leaves,
    unflatten_leaves,
)

MASK_KEYS = ("action_mask", "action_masks")


@dataclass(frozen=True)
class EnvSpaces:
    """An environment's own spaces, as plain data."""

    observation_space: dict[str, Any]
    action_space: dict[str, Any]
    is_stacked: bool

    @classmethod
    def from_description(cls, env: Any) -> Self:
        """`env` has `observation_space`, `action_space` and `is_stacked`."""
        return cls(
            serialize_space(env.observation_space),
            serialize_space(env.action_space),
            env.is_stacked,
        )


class SpaceCodec:
    def __init__(self, env_spaces: EnvSpaces, spaces: Spaces, encoding: Encoding) -> None:
        self.observation_space = deserialize_space(env_spaces.observation_space)
        self.action_space = deserialize_space(env_spaces.action_space)
        self._spaces = spaces
        self.reader = ObservationReader(
            self.observation_space, spaces.frame_shape[:2], encoding, env_spaces.is_stacked
        )
        self.action_codec = ActionCodec(self.action_space, encoding)
        leaves = iterate_leaves(self.observation_space)
        self._shapes = {path: leaf.shape for path, leaf in leaves if leaf.shape is not None}

    def encode_observations(self, observation: Any, action_masks: Any) -> tuple[np.ndarray, bool]:
        """[batch] preprocessed observations, and whether `observation` was a batch."""
        parts = {path: self._get_part(observation, path) for path in self._shapes}
        first_path = next(iter(parts))
        is_batch = parts[first_path].ndim == len(self._shapes[first_path]) + 1
        batch_shape = parts[first_path].shape[:is_batch]
        for path, part in parts.items():
            if part.shape != (*batch_shape, *self._shapes[path]) or batch_shape == (0,):
                raise InputError(
                    f"{format_path(path)} has shape {part.shape}. Expected {self._shapes[path]}, "
                    "or that with a leading batch axis of one size for all parts."
                )
        rows = [
            unflatten_leaves(
                {path: part[row] if is_batch else part for path, part in parts.items()}
            )
            for row in range(batch_shape[0] if is_batch else 1)
        ]
        records = self._spaces.blank(len(rows))
        self.reader.read(rows, records)
        if action_masks is None and isinstance(observation, Mapping):
            action_masks = next((observation[key] for key in MASK_KEYS if key in observation), None)
        if action_masks is not None:
            records["illegal_actions"] = self._read_masks(
                action_masks if is_batch else [action_masks], len(rows)
            )
        return records, is_batch

    def decode_actions(self, actions: np.ndarray) -> np.ndarray:
        """[batch, ...] members of the action space."""
        return np.array([*map(self.action_codec.decode, actions.tolist())], self.action_space.dtype)

    def _get_part(self, observation: Any, path: tuple[str | int, ...]) -> np.ndarray:
        try:
            return np.asarray(reduce(getitem, path, observation))
        except LookupError, TypeError, ValueError:
            raise InputError(
                f"Expected {format_path(path)} as an array of shape {self._shapes[path]}."
            ) from None

    def _read_masks(self, masks: Any, batch_size: int) -> np.ndarray:
        if len(masks) != batch_size:
            raise InputError(f"action_masks has {len(masks)} rows for {batch_size} observations.")
        illegal = np.array([self.action_codec.read_mask(mask) for mask in masks])
        if np.logical_and.reduceat(illegal, self._spaces.action_factors.offsets, axis=1).any():
            raise InputError("action_masks allows no action for an observation.")
        return illegal


def serialize_space(space: gym.Space) -> dict[str, Any]:
    match space:
        case Dict():
            return {"type": "Dict", "spaces": {k: serialize_space(s) for k, s in space.items()}}
        case Tuple():
            return {"type": "Tuple", "spaces": [serialize_space(part) for part in space]}
        case Box():
            arguments = {"low": space.low, "high": space.high, "shape": space.shape}
            return {"type": "Box", "dtype": str(space.dtype), **arguments}
        case Discrete():
            return {
                "type": "Discrete",
                "n": int(space.n),
                "start": int(space.start),
                "dtype": str(space.dtype),
            }
        case MultiDiscrete():
            arguments = {"nvec": space.nvec, "start": space.start}
            return {"type": "MultiDiscrete", "dtype": str(space.dtype), **arguments}
        case MultiBinary():
            return {"type": "MultiBinary", "n": space.n}
    return {"type": "Space"}  # one that preprocessing leaves out, such as text


def deserialize_space(data: dict[str, Any]) -> gym.Space:
    match data["type"]:
        case "Dict":  # as pairs, which keep their order
            return Dict([(key, deserialize_space(part)) for key, part in data["spaces"].items()])
        case "Tuple":
            return Tuple(map(deserialize_space, data["spaces"]))
    space_types = {
        cls.__name__: cls for cls in (Box, Discrete, MultiDiscrete, MultiBinary, gym.Space)
    }
    return space_types[data["type"]](**{key: value for key, value in data.items() if key != "type"})
