"""Novelty within the episode, weighted by rarity over the run.

    bonus = [the observation is new] + the sum of sqrt(episodes / episodes with f) - 1

The sum is over the features f that are true for the first time in this episode. A feature is one
entry of the observation having one quantized value, as in width-based planning (Lipovetzky and
Geffner, 2012). Whole observations seldom recur in another layout, but features do, so a rare event
such as an opened door stands out in any layout.
"""

import math

import numpy as np

from cairn.core.checkpointable import Checkpointable
from cairn.core.spaces import Spaces
from cairn.data.observations import hash_observations
from cairn.data.transition import Transition

LEVEL_COUNT = 16  # the bits of a mask
LEVELS_PER_UNIT = 4  # of a vector's entry
PIXEL_LEVEL_SIZE = 32


class EpisodicNovelty(Checkpointable):
    def __init__(self, spaces: Spaces) -> None:
        entry_count = spaces.vector_size + math.prod(spaces.frame_shape)
        self.episode_ids = np.full(spaces.copies, -1)
        self.seen_hashes: list[set[int]] = [set() for _ in range(spaces.copies)]
        self.seen_level_masks = np.zeros((spaces.copies, entry_count), np.uint16)
        self.feature_episode_counts = np.zeros((entry_count, LEVEL_COUNT), np.int32)
        self.episode_count = 0

    def compute_bonus(self, transition: Transition) -> np.ndarray:
        # Not `first`: the run may select this scope in the middle of its episodes.
        if len(starts := np.flatnonzero(transition.episode != self.episode_ids)):
            self.episode_ids, self.seen_level_masks[starts] = transition.episode, 0
            self.episode_count += len(starts)
            for env_index in starts:
                self.seen_hashes[env_index] = set()
            self._add_observations(starts, transition.observation[starts])
        return self._add_observations(transition.copy, transition.next_observation)

    def _add_observations(self, env_indices: np.ndarray, observations: np.ndarray) -> np.ndarray:
        is_new = np.zeros(len(observations), bool)
        for row, key in enumerate(hash_observations(observations)):
            is_new[row] = key not in (seen := self.seen_hashes[env_indices[row]])
            seen.add(key)
        env_indices, levels = env_indices[is_new], quantize_observations(observations[is_new])
        level_masks = np.uint16(1) << levels
        rows, entries = np.nonzero(level_masks & ~self.seen_level_masks[env_indices])
        self.seen_level_masks[env_indices] |= level_masks
        features = entries, levels[rows, entries]
        np.add.at(self.feature_episode_counts, features, 1)
        rarity = np.sqrt((self.episode_count + 1) / (self.feature_episode_counts[features] + 1)) - 1
        bonus = is_new.astype(np.float32)
        bonus[is_new] += np.bincount(rows, rarity, len(levels))
        return bonus


def quantize_observations(observations: np.ndarray) -> np.ndarray:
    """[observations, entries] levels below LEVEL_COUNT."""
    vector_levels = (observations["vector"] * LEVELS_PER_UNIT + LEVEL_COUNT / 2).round()
    pixels = observations["frame"].reshape(len(observations), observations.dtype["frame"].itemsize)
    return np.hstack(
        [vector_levels.clip(0, LEVEL_COUNT - 1).astype(np.uint8), pixels // PIXEL_LEVEL_SIZE]
    )
