"""Tests whether episodes share an initial state."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist

from cairn.core.spaces import Spaces
from cairn.data.episodes import Episode
from cairn.data.observations import flatten_observations, hash_observations

MAX_EPISODES = 64
PREFIX_STEPS = 30
MAX_SAME_START_DISTANCE = 0.6  # as a multiple of one step's change


@dataclass(frozen=True)
class StartStatistics:
    episodes: int
    distinct: int
    """The number of distinct initial observations."""
    gap: float
    """The median distance from an initial observation to the first PREFIX_STEPS observations of
    other episodes, as a multiple of one step's change. A random heading leaves it small; a new
    layout does not.
    """
    categorical: bool

    @property
    def has_varying_starts(self) -> bool:
        # Categorical observations have no metric: any difference is another state.
        return self.distinct > 1 and (self.categorical or self.gap > MAX_SAME_START_DISTANCE)

    def format_description(self) -> str:
        if self.distinct == 1:
            return f"All {self.episodes} episodes began with the same observation."
        count = f"{self.episodes} episodes began with {self.distinct} different observations"
        if not self.has_varying_starts:
            return (
                f"{count}, each close to what others saw ({self.gap:.2f} of one step's change). "
                "That looks like one start with a random heading or noise."
            )
        return f"{count}, so the start changes."


def compute_start_statistics(episodes: Sequence[Episode], spaces: Spaces) -> StartStatistics:
    """With `achieved_goal`, only that counts: a body's joints would hide where it stands."""

    def flatten(observations: np.ndarray) -> np.ndarray:
        if spaces.goal_size:
            return observations["vector"][:, spaces.goal_slices[0]]
        return flatten_observations(observations)

    prefixes = [episode.observations[:PREFIX_STEPS] for episode in episodes[:MAX_EPISODES]]
    initial_observations = np.concatenate([prefix[:1] for prefix in prefixes])
    starts, min_distances, changes = flatten(initial_observations), [], []
    for prefix in map(flatten, prefixes):
        min_distances.append(cdist(starts, prefix).min(1))
        changes.append(np.linalg.norm(np.diff(prefix, axis=0), axis=1))
    nearest_distances = np.where(np.eye(len(prefixes), dtype=bool), np.inf, min_distances).min(0)
    step_changes = np.concatenate(changes)
    median_change = (
        np.median(step_changes[step_changes > 0]) if step_changes.any() else np.finfo(float).eps
    )
    is_categorical = not initial_observations["frame"].size and bool(
        np.isin(starts, (-1, 0, 1)).all()
    )
    num_distinct = len(set(hash_observations(starts)))
    return StartStatistics(
        len(prefixes),
        num_distinct,
        float(np.median(nearest_distances) / median_change),
        is_categorical,
    )
