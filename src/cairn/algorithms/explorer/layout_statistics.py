"""Tests whether episodes share one layout, which is all that one graph can describe."""

from collections import Counter, defaultdict

import numpy as np

from cairn.algorithms.explorer.predictability import measure_agreement
from cairn.core.checkpointable import Checkpointable
from cairn.core.spaces import Spaces
from cairn.data.observations import flatten_observations, hash_observations
from cairn.data.transition import Transition

MIN_AGREEMENT_DIFFERENCE = 0.15
MIN_EPISODES, MAX_EPISODES = 8, 32  # that are searched for constant entries
MIN_CONSTANT_FRACTION = 0.9  # of the episodes, since the agent may cover an entry in some
MIN_DISTINCT_FRACTION = 0.8
MIN_EPISODE_STEPS = 8
MAX_GOAL_CORRELATION = 0.99
HIDDEN_LAYOUT = (
    "the same observation and action have one outcome in an episode, and others in others"
)
VISIBLE_LAYOUT = "part of the observation is constant in each episode, and new in the next"


class LayoutStatistics(Checkpointable):
    def __init__(self, spaces: Spaces) -> None:
        self._spaces = spaces
        self.steps: dict[int, list[tuple[int, int, int]]] = defaultdict(list)
        """By episode: the hash of each observation, its action, and the next observation's hash."""
        self.first_observations: dict[int, np.ndarray] = {}
        self.constant_masks: dict[int, np.ndarray] = {}

    def add(self, transition: Transition) -> None:
        hashes = map(hash_observations, (transition.observation, transition.next_observation))
        rows = zip(transition.episode.tolist(), transition.action.tolist(), *hashes, strict=True)
        for row, (episode, action, before, after) in enumerate(rows):
            self.steps[episode].append((before, action, after))
            if transition.first[row] and len(self.first_observations) < MAX_EPISODES:
                [first] = flatten_observations(transition.observation[row, None])
                self.first_observations[episode] = first
                self.constant_masks[episode] = np.ones(len(first), bool)
            if episode in self.constant_masks:
                [values] = flatten_observations(transition.next_observation[row, None])
                self.constant_masks[episode] &= values == self.first_observations[episode]

    def find_layout_change(self) -> str | None:
        """The evidence that the layout changes between episodes, as a clause; None for none."""
        if self._has_hidden_layouts():
            return HIDDEN_LAYOUT
        return VISIBLE_LAYOUT if self._has_visible_layouts() else None

    def _has_hidden_layouts(self) -> bool:
        """Random dynamics differ within an episode as much as between two; a layout does not."""
        counts = Counter((e, *step) for e, steps in self.steps.items() for step in steps)
        effective_keys = {
            (before, action) for _, before, action, after in counts if before != after
        }
        agreement = measure_agreement(
            ((before, action), episode, after, count)
            for (episode, before, action, after), count in counts.items()
            if (before, action) in effective_keys
        )
        # Regions that look alike in one layout have the same effect, but its episodes repeat.
        return agreement.depends_on_group(MIN_AGREEMENT_DIFFERENCE) and not self._is_repeatable()

    def _is_repeatable(self) -> bool:
        """Whether all episodes have one start, and equal actions from it had equal outcomes."""
        outcomes: dict[int, int] = {}
        for steps in self.steps.values():
            history = 0
            for before, action, after in [(0, -1, steps[0][0]), *steps]:
                key = hash((history, action))
                if outcomes.setdefault(key, after) != after:
                    return False
                history = history if before == after else key
        return True

    def _has_visible_layouts(self) -> bool:
        episodes = [e for e in self.constant_masks if len(self.steps[e]) >= MIN_EPISODE_STEPS]
        if len(episodes) < MIN_EPISODES:
            return False
        values = np.stack([self.first_observations[episode] for episode in episodes])
        is_constant = np.stack([self.constant_masks[episode] for episode in episodes])
        is_layout = is_constant.mean(0) >= MIN_CONSTANT_FRACTION
        lowest = np.where(is_constant, values, np.inf).min(0)
        is_layout &= (is_constant & (values != lowest)).any(0)
        if self._spaces.goal_size:
            vector_start = values.shape[1] - self._spaces.vector_size
            achieved, desired = (np.r_[part] + vector_start for part in self._spaces.goal_slices)
            if is_constant[:, achieved].mean() > 0.5:  # an object that has not been moved yet
                return False
            is_layout[is_layout] = ~_find_copies(values[:, is_layout], values[:, desired])
        distinct_count = len({row.tobytes() for row in values[:, is_layout]})
        return distinct_count >= MIN_DISTINCT_FRACTION * len(episodes)


def _find_copies(columns: np.ndarray, originals: np.ndarray) -> np.ndarray:
    """Which `columns` equal one of `originals`, up to their scale."""
    left, right = (array - array.mean(0) for array in (columns, originals))
    norms = np.outer(np.linalg.norm(left, axis=0), np.linalg.norm(right, axis=0))
    return (np.abs(left.T @ right) > MAX_GOAL_CORRELATION * norms).any(1)
