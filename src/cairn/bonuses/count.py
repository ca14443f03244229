"""Count-based exploration: bonus = 1 / sqrt(N), where N includes this visit.

A table counts exact observations. Where none ever repeats, SimHash (Tang et al., 2017) counts the
signs of random projections: two observations at an angle theta differ in each sign with probability
theta / pi, so similar ones share a count.
"""

from collections import Counter
from typing import Literal

import numpy as np
from pydantic import Field

from cairn.bonuses.base import Bonus, BonusSettings
from cairn.core.settings import PositiveInt
from cairn.data.observations import flatten_observations, hash_observations
from cairn.data.transition import Transition


class CountSettings(BonusSettings):
    code: Literal["simhash", "table"] = "simhash"
    bits: PositiveInt = Field(32, le=4096)
    """The length of the SimHash. More bits distinguish more observations."""


class CountBonus(Bonus):
    settings: CountSettings

    def setup(self) -> None:
        self._visit_counts: Counter[int] = Counter()
        input_size = flatten_observations(self.spaces.blank(1)).shape[1]
        self._planes = self.rng.standard_normal((input_size, self.settings.bits), np.float32)
        # Hyperplanes through the origin would not distinguish x from 2x.
        self._offsets = self.rng.standard_normal(self.settings.bits, np.float32)

    def compute_simhash(self, observations: np.ndarray) -> np.ndarray:
        return flatten_observations(observations) @ self._planes > self._offsets

    def compute_hashes(self, observations: np.ndarray) -> list[int]:
        return hash_observations(
            observations if self.settings.code == "table" else self.compute_simhash(observations)
        )

    def preview_reward(self, observations: np.ndarray) -> np.ndarray:
        """Return the reward for each observation, without incrementing its count."""
        return 1 / np.sqrt(
            [self._visit_counts[key] + 1 for key in self.compute_hashes(observations)]
        )

    def reward(self, transition: Transition) -> np.ndarray:
        visit_counts = []
        for key in self.compute_hashes(transition.next_observation):
            self._visit_counts[key] += 1
            visit_counts.append(self._visit_counts[key])
        return 1 / np.sqrt(visit_counts)
