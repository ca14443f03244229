"""Two labeled coordinates for each of a set of vector observations."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from gymnasium.spaces import Box, Discrete, MultiDiscrete

from cairn.data.observations import MID_GRAY
from cairn.data.preprocessing.observations import (
    GOAL_PATHS,
    MAX_VALUE,
    ObservationReader,
    format_path,
    iterate_leaves,
)
from cairn.data.preprocessing.scaling import Range, VectorScale
from cairn.data.space_codec import deserialize_space
from cairn.training.history import RunHistory

MAX_PROJECTED_COLUMNS = 128
BISECTION_STEPS = 64
_POSITION_NAME = re.compile(r"achieved_goal|agent|player|pos|loc|xy", re.IGNORECASE)
_TARGET_NAME = re.compile(r"desired|target|(?<!achieved_)goal", re.IGNORECASE)


class Axis(NamedTuple):
    label: str
    values: np.ndarray


class Coordinates(NamedTuple):
    x: Axis
    y: Axis
    description: str

    @property
    def points(self) -> np.ndarray:
        return np.c_[self.x.values, self.y.values]


@dataclass(frozen=True)
class Column:
    """One number or category of the observation, in every observation of the set."""

    part: str
    label: str
    values: np.ndarray
    """Preprocessed, if there are `ranges`."""
    ranges: tuple[Range, Range | None] | None = None
    """The declared and the observed range, which determine the preprocessing."""

    def to_axis(self) -> Axis:
        if not self.ranges:
            return Axis(self.label, self.values)
        return Axis(self.label, invert_scale(VectorScale(*self.ranges), self.values))


def compute_coordinates(history: RunHistory, vectors: np.ndarray, fallback: Axis) -> Coordinates:
    """`vectors` are preprocessed. `fallback` is the x axis if only one of their values varies."""
    columns = decode_columns(history, vectors)
    varying = [column for column in columns if np.ptp(column.values)]
    if position := select_position(varying):
        x, y = (column.to_axis() for column in position)
        if len(varying) == 2:
            return Coordinates(x, y, "in the observation's own coordinates")
        return Coordinates(x, y, f"by 2 of the observation's {len(varying):,} varying values")
    if len(varying) > 2:
        description = f"projected from the observation's {len(varying):,} varying values"
        return Coordinates(*project_columns(varying), description)
    value = (varying or columns)[0].to_axis()
    return Coordinates(fallback, value, f"by observation and {fallback.label}")


def decode_columns(history: RunHistory, vectors: np.ndarray) -> list[Column]:
    """Split [observations, vector size] preprocessed `vectors` by the environment's own space."""
    if not (env_spaces := history.env_spaces):
        return [Column("", f"input {i} (preprocessed)", v) for i, v in enumerate(vectors.T)]
    space, encoding = deserialize_space(env_spaces.observation_space), history.encoding
    frame_size = history.spaces.frame_shape[:2]
    reader = ObservationReader(space, frame_size, encoding, env_spaces.is_stacked)
    vector_paths = set(reader.paths) - set(reader.frame_readers)
    columns, offset = [], 0
    for path, leaf in iterate_leaves(space):
        if path not in vector_paths:
            continue
        part, shape = format_path(path), leaf.shape or ()
        observed = (encoding.value_ranges or {}).get(part)
        for flat_index, index in enumerate(np.ndindex(shape)):
            label = part + (str(list(index)) if index else "")
            values, width = vectors[:, offset], 1
            ranges: tuple[Range, Range | None] | None = None
            if isinstance(leaf, Discrete | MultiDiscrete):
                width = int(leaf.n if isinstance(leaf, Discrete) else leaf.nvec[index])
                codes = vectors[:, offset : offset + width].argmax(1)
                values = codes + np.ravel(leaf.start)[flat_index]
            elif reader.goal_range and path in GOAL_PATHS:
                ranges = _get_element_range(reader.goal_range, flat_index), None
            elif isinstance(leaf, Box):
                declared = _get_element_range((leaf.low, leaf.high), flat_index)
                ranges = declared, observed and _get_element_range(observed, flat_index)
            else:  # MultiBinary
                values = (values > 0).astype(int)
            columns.append(Column(part, label, values, ranges))
            offset += width
    return columns


def select_position(columns: Sequence[Column]) -> Sequence[Column] | None:
    """The two of `columns` that locate the agent, if their names or their values show which."""
    if len(columns) == 2:
        return columns
    parts = defaultdict(list)
    for column in columns:
        parts[column.part].append(column)
    for part, members in parts.items():
        if len(members) == 2 and _POSITION_NAME.search(part) and not _TARGET_NAME.search(part):
            return members
    non_binary = [column for column in columns if len(np.unique(column.values)) > 2]
    return non_binary if len(non_binary) == 2 else None


def project_columns(columns: Sequence[Column]) -> tuple[Axis, Axis]:
    """The first two principal components of the standardized columns."""
    columns = columns[:: -(-len(columns) // MAX_PROJECTED_COLUMNS)]
    values = np.stack([column.values for column in columns], axis=1, dtype=float)
    values = (values - values.mean(0)) / values.std(0)
    variances, components = np.linalg.eigh(values.T @ values)

    def make_axis(rank: int) -> Axis:
        component, fraction = components[:, -rank], abs(variances[-rank]) / variances.sum()
        largest = int(np.abs(component).argmax())
        label = f"principal component {rank}, {fraction:.0%} of the variance"
        scores = values @ component * np.sign(component[largest])
        return Axis(f"{label}\nlargest weight: {columns[largest].label}", scores)

    return make_axis(1), make_axis(2)


def images_to_vectors(images: np.ndarray, vector_size: int) -> np.ndarray:
    """The inverse of `to_images`, to 8 bits. Values beyond [-1, 1] were clipped."""
    pixels = images[..., 0].reshape(len(images), -1)[:, :vector_size]
    return pixels / np.float32(MID_GRAY - 1) - 1


def invert_scale(scale: VectorScale, scaled: np.ndarray) -> np.ndarray:
    """By bisection in asinh space, which assumes only that `scale` is increasing."""
    estimate, step = np.zeros(len(scaled)), np.arcsinh(MAX_VALUE)
    for _ in range(BISECTION_STEPS):
        step /= 2
        estimate += np.where(scale(np.sinh(estimate)) < scaled, step, -step)
    return np.sinh(estimate)


def _get_element_range(bounds: Range, flat_index: int) -> Range:
    low, high = (np.ravel(bound)[[flat_index]].astype(float) for bound in bounds)
    return low, high
