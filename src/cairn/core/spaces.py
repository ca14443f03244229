"""The shapes of observations and actions after preprocessing."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cairn.core.actions import ActionFactors

NO_FRAME = (0, 0, 0)
OBSERVATION_FIELDS = {"vector": np.float32, "frame": np.uint8, "illegal_actions": np.bool_}


def make_observation_dtype(*shapes: tuple[int, ...]) -> np.dtype:
    """Return the record dtype whose fields have `shapes`, in the order of OBSERVATION_FIELDS."""
    fields = zip(OBSERVATION_FIELDS.items(), shapes, strict=False)
    return np.dtype([(name, dtype, shape) for (name, dtype), shape in fields], align=True)


@dataclass(frozen=True)
class Spaces:
    """The number of environments, and the sizes of their observation and action spaces."""

    copies: int
    frame_shape: tuple[int, int, int]
    """Height, width and channels; NO_FRAME where the environment shows no image."""
    actions: int
    vector_size: int = 0
    factor_sizes: tuple[int, ...] = ()
    """The sizes of a factored action space; their product is `actions`."""
    action_size: int = 0
    """The axes of a continuous action space, else 0. Its `actions` are a grid of three values
    per axis, for the methods that need a finite set."""
    goal_size: int = 0
    """The entries of `achieved_goal` and of `desired_goal`, if the observation has both."""
    goal_offsets: tuple[int, ...] = ()
    """The index in the vector at which each of the two begins."""

    @property
    def action_width(self) -> int:
        """The size of a layer that reads or predicts an action."""
        return self.action_size or self.action_factors.column_count

    @property
    def goal_slices(self) -> list[slice]:
        return [slice(offset, offset + self.goal_size) for offset in self.goal_offsets]

    @cached_property
    def action_factors(self) -> ActionFactors:
        return ActionFactors(self.factor_sizes or (self.actions,))

    @cached_property
    def dtype(self) -> np.dtype:
        """An observation is a NumPy record.

        `observations["frame"]` holds the images as bytes, channels last, and
        `observations["vector"]` everything else, as floats of about unit size. Either may be
        empty. `observations["illegal_actions"]` marks the action columns that are masked out.
        """
        column_count = self.action_factors.column_count
        return make_observation_dtype((self.vector_size,), self.frame_shape, (column_count,))

    def blank(self, *shape: int) -> np.ndarray:
        """Return an array of `shape` observations that are all zero."""
        return np.zeros(shape, self.dtype)
