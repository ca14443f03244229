"""How a run converts its environment's observations and actions. It is fixed for the whole run."""

from dataclasses import dataclass

import numpy as np

ValueRanges = dict[str, tuple[np.ndarray, np.ndarray]]


@dataclass(frozen=True)
class Encoding:
    is_basic: bool = False
    """Whether every bounded array of two or more axes is an image, and large or integer action
    spaces are listed only in part. Runs of formats 1 to 5 trained their networks on that."""
    has_continuous_actions: bool = True
    """Whether a Box of floats takes any action, and not only the listed ones."""
    has_goal_space: bool = True
    """Whether `achieved_goal` and `desired_goal` are recognized, and share one scale."""
    value_ranges: ValueRanges | None = None
    """The minimum and maximum that each part of the observation took during calibration. None
    until then. A part without an entry is scaled by its declared bounds."""


DEFAULT_ENCODING = Encoding()
