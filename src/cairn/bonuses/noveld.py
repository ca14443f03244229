"""NovelD (Zhang et al., 2021): rewards an increase in novelty.

    bonus = max(novelty(s') - alpha novelty(s), 0), on an episode's first visit to s' only

Novelty is the Euclidean norm of RND's prediction error.
"""

import numpy as np
from torch import Tensor, nn

from cairn.bonuses.dynamics import concatenate_transition_observations
from cairn.bonuses.learned import LearnedSettings
from cairn.bonuses.rnd import RND
from cairn.core.settings import UnitFloat
from cairn.data.observations import hash_observations
from cairn.data.transition import Transition


class NovelDSettings(LearnedSettings):
    alpha: UnitFloat = 0.5


class NovelD(RND):
    settings: NovelDSettings
    episodic = True

    def build_networks(self) -> nn.Module:
        self._visited_hashes: list[set[int]] = [set() for _ in range(self.spaces.copies)]
        return super().build_networks()

    def compute_intrinsic_reward(self, transition: Transition) -> Tensor:
        observations = concatenate_transition_observations(transition)
        novelty, next_novelty = self.compute_prediction_error(observations).sqrt().chunk(2)
        novelty_increase = (next_novelty - self.settings.alpha * novelty).clamp(min=0)
        return novelty_increase * self.to_tensor(self._record_first_visits(transition))

    def _record_first_visits(self, transition: Transition) -> np.ndarray:
        starts = transition[transition.first]
        for env_index, key in zip(starts.copy, hash_observations(starts.observation), strict=True):
            self._visited_hashes[env_index] = {key}
        is_first_visit = []
        hashes = hash_observations(transition.next_observation)
        for env_index, key in zip(transition.copy, hashes, strict=True):
            is_first_visit.append(key not in self._visited_hashes[env_index])
            self._visited_hashes[env_index].add(key)
        return np.array(is_first_visit)
