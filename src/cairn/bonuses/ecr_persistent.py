"""Episodic curiosity with one memory that all environments share and that no reset clears.

A visited region is never rewarded again. That drives the agent out of each region in turn, until no
reward leads it to the next: detachment.
"""

from dataclasses import replace

import numpy as np
from pydantic import Field

from cairn.bonuses.ecr import ECR, NOVELTY_THRESHOLD, ECRSettings, compute_row_percentiles
from cairn.core.settings import PositiveInt
from cairn.core.spaces import Spaces
from cairn.data.transition import Transition


class PersistentSettings(ECRSettings):
    memory_size: PositiveInt = Field(2000, le=100_000)
    percentile: float = Field(100.0, ge=0, le=100)
    """The nearest entry decides, since no state is near a tenth of a whole run's memory."""

    def estimate_bytes(self, spaces: Spaces, steps: int) -> int:
        return super().estimate_bytes(replace(spaces, copies=1), steps)


class PersistentECR(ECR):
    settings: PersistentSettings
    episodic = False

    def reward(self, transition: Transition) -> np.ndarray:
        if not self.is_fitted:
            return np.zeros(len(transition))
        observations, size = transition.next_observation, self.memory_sizes[0]
        embeddings = self.embed_observations(observations)
        reachability = self.compute_reachability(embeddings, self.embeddings[0, : max(size, 1)])
        similarity = compute_row_percentiles(
            reachability, np.full(len(observations), size), self.settings.percentile
        )
        # Environments that reach the same state in the same step store it once.
        is_novel = similarity < NOVELTY_THRESHOLD
        pairwise_reachability = self.compute_reachability(embeddings, embeddings)
        for row in range(len(observations)):
            if is_novel[row]:
                self.add_to_memory(
                    np.zeros(1, int), observations[row : row + 1], embeddings[row : row + 1]
                )
                is_novel &= pairwise_reachability[row] < NOVELTY_THRESHOLD
        return (self.settings.beta - similarity) * ~transition.ended
