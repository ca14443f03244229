"""Reads any observation into the one form that agents see (see `Spaces.dtype`)."""

from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from operator import getitem
from typing import Any, cast

import gymnasium as gym
import numpy as np
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from torch import Tensor

from cairn.core.errors import InputError
from cairn.core.spaces import NO_FRAME
from cairn.data.preprocessing.encoding import DEFAULT_ENCODING, Encoding, ValueRanges
from cairn.data.preprocessing.images import (
    MAX_CHANNELS,
    MAX_VECTOR_SIZE,
    FrameReader,
    find_image_layout,
)
from cairn.data.preprocessing.scaling import Range, VectorScale, find_enclosing_cube, is_tight

MAX_VALUE = 1e150  # the difference or ratio of two values stays finite

Path = tuple[str | int, ...]
GOAL_PATHS: tuple[Path, ...] = (("achieved_goal",), ("desired_goal",))


class ObservationReader:
    """Resizes and stacks images into one frame, and concatenates all else into one vector.

    `is_stacked` says that each part's first axis is time.
    """

    def __init__(
        self,
        space: gym.Space,
        frame_size: tuple[int, int],
        encoding: Encoding = DEFAULT_ENCODING,
        is_stacked: bool = False,
    ) -> None:
        self.frame_readers: dict[Path, FrameReader] = {}
        self._vectors: dict[Path, _NumberReader | _CategoryReader] = {}
        self._scaled_parts: dict[Path, FrameReader | _NumberReader] = {}
        self._shapes: dict[Path, Any] = {}
        self.vector_size = 0
        self.raw_bytes = 0
        """The size of the parts of one raw observation that are read."""
        self.explanation: list[str] = []
        """How each part is read."""
        self.notes: list[str] = []
        """Messages about the parts that are ignored."""
        is_basic, offsets = encoding.is_basic, {}
        for path, part in iterate_leaves(space):
            offsets[path] = self.vector_size
            layout = (
                find_image_layout(part, is_stacked, is_basic) if isinstance(part, Box) else None
            )
            self._add_part(path, part, layout and FrameReader(part, layout, frame_size))  # type: ignore[arg-type]
        channels = sum(reader.shape[2] for reader in self.frame_readers.values())
        self.frame_shape = (*frame_size, channels) if channels else NO_FRAME
        if not channels and not self.vector_size:
            raise InputError(
                f"Nothing in {space} can be read. Wrap the environment so that it returns images, "
                "numbers or categories."
            )
        if channels > MAX_CHANNELS or self.vector_size > MAX_VECTOR_SIZE:
            raise InputError(
                f"Observations come to {channels} channels and {self.vector_size:,} numbers, and "
                f"the limits are {MAX_CHANNELS} and {MAX_VECTOR_SIZE:,}. Leave some out."
            )
        self.goal_size = 0
        self.goal_offsets: tuple[int, ...] = ()
        self.goal_range: Range | None = None
        """The values that both goals map to -1 and 1, once they are calibrated."""
        if encoding.has_goal_space and self._has_goal_parts():
            self.goal_size = int(np.prod(self._shapes[GOAL_PATHS[0]]))
            self.goal_offsets = tuple(offsets[path] for path in GOAL_PATHS)
            self.explanation.append("achieved_goal and desired_goal are points of one goal space")
        self.set_ranges(encoding.value_ranges or {})

    @property
    def paths(self) -> list[Path]:
        """The keys that lead to each part that is read."""
        return list(self._shapes)

    def read(self, observations: Sequence[Any], into: np.ndarray) -> np.ndarray | None:
        """Write one row of `into` per observation. Returns the first image, if any, at full
        size."""
        if self._vectors:
            into["vector"] = np.hstack(
                [
                    reader.read(self._get_parts(observations, path))
                    for path, reader in self._vectors.items()
                ]
            )
        images, channel_offset = [], 0
        for path, reader in self.frame_readers.items():
            images.append([reader.to_pixels(part) for part in self._get_parts(observations, path)])
            reader.resize(
                images[-1], into["frame"][..., channel_offset : channel_offset + reader.shape[2]]
            )
            channel_offset += reader.shape[2]
        return images[0][0] if images else None

    def read_tensors(self, parts: Mapping[Path, Tensor]) -> dict[str, Tensor]:
        """The fields that `read` writes, from a batch of each part, unchecked, for export."""
        batch_size = parts[self.paths[0]].shape[0]
        frames = [reader.read_tensor(parts[path]) for path, reader in self.frame_readers.items()]
        vectors = [
            reader.read_tensor(parts[path].reshape(batch_size, -1)).float()
            for path, reader in self._vectors.items()
        ]
        return {
            "frame": torch.cat(frames or [torch.zeros(batch_size, *NO_FRAME).byte()], 3),
            "vector": torch.cat(vectors or [torch.zeros(batch_size, 0)], 1),
        }

    def needs_calibration(self, observations: Sequence[Any]) -> bool:
        """False if `observations` already show that the declared bounds are tight."""
        if self.goal_size:
            return True
        for path, reader in self._scaled_parts.items():
            minimum, maximum = reader.measure_range(self._get_parts(observations, path))
            if not (
                is_tight(reader.declared_range, (minimum, maximum)) & (minimum < maximum)
            ).all():
                return True
        return False

    def measure_ranges(self, observations: Sequence[Any]) -> ValueRanges:
        return {
            format_path(path): reader.measure_range(self._get_parts(observations, path))
            for path, reader in self._scaled_parts.items()
        }

    def set_ranges(self, ranges: ValueRanges) -> None:
        for path, reader in self._scaled_parts.items():
            reader.set_observed_range(ranges.get(format_path(path)))
        names = [format_path(path) for path in GOAL_PATHS]
        if self.goal_size and all(name in ranges for name in names):
            self.goal_range = find_enclosing_cube([ranges[name] for name in names])
            for path in GOAL_PATHS:
                cast(_NumberReader, self._vectors[path]).scale = VectorScale(self.goal_range, None)

    def _has_goal_parts(self) -> bool:
        are_numbers = all(isinstance(self._vectors.get(p), _NumberReader) for p in GOAL_PATHS)
        return are_numbers and len({self._shapes[path] for path in GOAL_PATHS}) == 1

    def _add_part(self, path: Path, space: Any, frame_reader: FrameReader | None) -> None:
        name = format_path(path)
        if frame_reader:
            self.frame_readers[path] = self._scaled_parts[path] = frame_reader
            height, width, channels = frame_reader.shape
            description = f"an image, shrunk to {height} by {width} with {channels} channels"
        elif isinstance(space, Box | MultiBinary):
            self._vectors[path] = reader = _NumberReader(space, name)
            if isinstance(space, Box):
                self._scaled_parts[path] = reader
            self.vector_size += (size := int(np.prod(space.shape)))
            description = f"{size} numbers, scaled by their bounds or else by their observed range"
        elif isinstance(space, Discrete | MultiDiscrete):
            counts = np.ravel(space.n if isinstance(space, Discrete) else space.nvec).astype(int)
            self._vectors[path] = _CategoryReader(counts, np.ravel(space.start).astype(int), name)
            self.vector_size += int(counts.sum())
            description = f"categories, one-hot in {counts.sum()} numbers"
        else:
            self.notes.append(
                f"The agent does not see {name}: a {type(space).__name__} is not read."
            )
            return
        self._shapes[path] = space.shape
        self.raw_bytes += int(np.prod(space.shape)) * space.dtype.itemsize
        self.explanation.append(f"{name} of shape {space.shape}: {description}")

    def _get_parts(self, observations: Sequence[Any], path: Path) -> list[np.ndarray]:
        return [self._get_part(observation, path) for observation in observations]

    def _get_part(self, observation: Any, path: Path) -> np.ndarray:
        try:
            part = np.asarray(reduce(getitem, path, observation))
        except LookupError, TypeError, ValueError:
            raise InputError(
                f"The environment returned no {format_path(path)} as its space declares. "
                "Make them agree."
            ) from None
        if part.shape != self._shapes[path] or part.dtype.kind not in "biuf":
            raise InputError(
                f"The environment returned {format_path(path)} as {part.dtype} of shape "
                f"{part.shape}, but declares numbers of shape {self._shapes[path]}. "
                "Make them agree."
            )
        return part


def iterate_leaves(space: gym.Space, path: Path = ()) -> Iterator[tuple[Path, gym.Space]]:
    if isinstance(space, Dict | Tuple):
        for key, part in space.items() if isinstance(space, Dict) else enumerate(space):
            yield from iterate_leaves(part, (*path, key))
    else:
        yield path, space


def unflatten_leaves(leaves: Mapping[Path, Any]) -> Any:
    """Return the nested value that has each of `leaves` at its path."""
    if () in leaves:
        return leaves[()]
    keys = {path[0] for path in leaves}
    return {k: unflatten_leaves({p[1:]: v for p, v in leaves.items() if p[0] == k}) for k in keys}


def format_path(path: Path) -> str:
    return "observation" + "".join(f"[{key!r}]" for key in path)


class _NumberReader:
    def __init__(self, space: Box | MultiBinary, name: str) -> None:
        low, high = (space.low, space.high) if isinstance(space, Box) else (0, 1)
        self.declared_range = np.ravel(low).astype(float), np.ravel(high).astype(float)
        self._name = name
        self.set_observed_range(None)

    def measure_range(self, parts: Sequence[np.ndarray]) -> Range:
        values = self._to_matrix(parts)
        return values.min(0), values.max(0)

    def set_observed_range(self, observed: Range | None) -> None:
        self.scale = VectorScale(self.declared_range, observed)

    def read(self, parts: Sequence[np.ndarray]) -> np.ndarray:
        return self.scale(self._to_matrix(parts))

    def read_tensor(self, values: Tensor) -> Tensor:
        return self.scale(values.double())

    def _to_matrix(self, parts: Sequence[np.ndarray]) -> np.ndarray:
        values = np.array(parts, float).reshape(len(parts), -1)
        if not (is_valid := np.abs(values) < MAX_VALUE).all():
            raise InputError(
                f"The environment returned {values[~is_valid][0]:g} in {self._name}. "
                f"Values must be finite, and below {MAX_VALUE:g} in size."
            )
        return values


class _CategoryReader:
    def __init__(self, counts: np.ndarray, starts: np.ndarray, name: str) -> None:
        self._counts, self._starts, self._name = counts, starts, name
        self._offsets = np.cumsum(counts) - counts

    def read(self, parts: Sequence[np.ndarray]) -> np.ndarray:
        codes = np.reshape(parts, (len(parts), -1)) - self._starts
        if not ((codes >= 0) & (codes < self._counts)).all():
            raise InputError(
                f"The environment returned {self._name} outside its space. Make them agree."
            )
        one_hot = np.zeros((len(parts), self._counts.sum()), np.float32)
        np.put_along_axis(one_hot, self._offsets + codes.astype(int), 1, axis=1)
        return one_hot

    def read_tensor(self, values: Tensor) -> Tensor:
        axes = np.arange(len(self._counts)).repeat(self._counts)
        categories = np.arange(len(axes)) + (self._starts - self._offsets)[axes]
        return values.long().index_select(1, torch.asarray(axes)) == torch.asarray(categories)
