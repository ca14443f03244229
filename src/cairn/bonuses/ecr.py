"""Episodic Curiosity through Reachability (Savinov et al., 2019).

    C     = the 90th percentile of R(s', m) over the entries m of the episodic memory
    bonus = beta - C

The frame is added to the memory if C < 0.5. The agent is thus rewarded for getting more than a few
steps away from every state that it has visited in this episode.
"""

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from cairn.bonuses.comparator import (
    EMBEDDING_SIZE,
    ComparatorBonus,
    ComparatorSettings,
    get_memory_entry_bytes,
)
from cairn.core.settings import PositiveInt
from cairn.core.spaces import Spaces
from cairn.data.transition import Transition

NOVELTY_THRESHOLD = 0.5


class ECRSettings(ComparatorSettings):
    beta: float = 0.5
    """1 suits episodes of varying length: the bonus is then never negative."""
    memory_size: PositiveInt = Field(200, le=100_000)
    percentile: float = Field(90.0, ge=0, le=100)

    def estimate_bytes(self, spaces: Spaces, steps: int) -> int:
        memory_bytes = spaces.copies * self.memory_size * get_memory_entry_bytes(spaces)
        return memory_bytes + super().estimate_bytes(spaces, steps)


class ECR(ComparatorBonus):
    settings: ECRSettings
    episodic = True

    def setup(self) -> None:
        super().setup()
        shape = (self.spaces.copies if self.episodic else 1, self.settings.memory_size)
        self.memory_sizes = np.zeros(shape[0], int)
        self._observations = self.spaces.blank(*shape)
        self.embeddings = torch.zeros(*shape, EMBEDDING_SIZE, device=self.device)

    def reward(self, transition: Transition) -> np.ndarray:
        env_indices, observations = transition.copy, transition.next_observation
        if len(starts := transition[transition.first]):
            self.memory_sizes[starts.copy] = 0
            self.add_to_memory(
                starts.copy, starts.observation, self.embed_observations(starts.observation)
            )
        if not self.is_fitted:
            return np.zeros(len(transition))
        embeddings = self.embed_observations(observations)
        reachability = self.compute_reachability(embeddings[:, None], self.embeddings[env_indices])[
            :, 0
        ]
        similarity = compute_row_percentiles(
            reachability, self.memory_sizes[env_indices], self.settings.percentile
        )
        novel_rows: np.ndarray = np.flatnonzero(similarity < NOVELTY_THRESHOLD)
        self.add_to_memory(
            env_indices[novel_rows], observations[novel_rows], embeddings[novel_rows]
        )
        return (self.settings.beta - similarity) * ~transition.ended

    def add_to_memory(
        self, memory_indices: np.ndarray, observations: np.ndarray, embeddings: Tensor
    ) -> None:
        """Add one entry to each of `memory_indices`. In a full memory it replaces a random one."""
        capacity, sizes = self.settings.memory_size, self.memory_sizes[memory_indices]
        slots = np.where(sizes < capacity, sizes, self.rng.integers(capacity, size=len(sizes)))
        self._observations[memory_indices, slots] = observations
        self.embeddings[memory_indices, slots] = embeddings
        self.memory_sizes[memory_indices] = np.minimum(sizes + 1, capacity)

    def recompute_embeddings(self) -> None:
        for memory_index in np.flatnonzero(self.memory_sizes):
            used_slots = slice(self.memory_sizes[memory_index])
            self.embeddings[memory_index, used_slots] = self.embed_observations(
                self._observations[memory_index, used_slots]
            )


def compute_row_percentiles(values: np.ndarray, sizes: np.ndarray, rank: float) -> np.ndarray:
    """Return the percentile `rank` of the first `sizes[row]` values of each row, or 0 if none."""
    is_valid: np.ndarray = np.arange(values.shape[1]) < sizes[:, None]
    sorted_values = np.sort(np.where(is_valid, values, np.inf))
    sorted_values[sizes == 0] = 0
    position, rows = rank / 100 * (sizes - 1).clip(min=0), np.arange(len(values))
    low, high = (
        sorted_values[rows, round_function(position).astype(int)]
        for round_function in (np.floor, np.ceil)
    )
    return low + position % 1 * (high - low)
