"""Episodic novelty through temporal distance (Jiang et al., 2025).

    d(x, y) = max_i max(0, u_i(x) - u_i(y)) + |v(x) - v(y)|
    bonus   = the minimum of d(earlier, new) over the episode's earlier observations

The distance is kept across episodes, and the memory is not. It is trained by a symmetric InfoNCE
loss on the scores c(y) - d(x, y), where y follows x by a geometrically distributed step count.
"""

from dataclasses import replace

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional as F

from cairn.bonuses.dynamics import concatenate_transition_observations
from cairn.bonuses.learned import LearnedBonus, LearnedSettings
from cairn.core.encoders import FEATURE_SIZE, Encoder
from cairn.core.settings import NonNegativeFloat, PositiveInt
from cairn.core.spaces import Spaces
from cairn.data.transition import Transition

HALF_SIZE = 32  # of u and of v
EMBEDDING_SIZE = 2 * HALF_SIZE + 1  # with c


class ETDSettings(LearnedSettings):
    weight: NonNegativeFloat = 0.1
    """Low, since the bonus never decays: at 1 the agent avoids a goal that ends its episode."""
    update_steps: PositiveInt = 4096
    """Both observations of a pair lie within these steps."""
    pair_discount: float = Field(0.99, gt=0, lt=1)
    memory_size: PositiveInt = 512
    """Embeddings per environment. In a longer episode, the oldest are replaced."""

    def estimate_bytes(self, spaces: Spaces, steps: int) -> int:
        memory_bytes = 4 * spaces.copies * self.memory_size * EMBEDDING_SIZE
        return super().estimate_bytes(spaces, steps) + 4 * memory_bytes  # with the differences


def compute_temporal_distance(source: Tensor, target: Tensor) -> Tensor:
    """A quasimetric on [..., EMBEDDING_SIZE] embeddings, which are broadcast."""
    u_differences, v_differences, _ = (source - target).split(HALF_SIZE, -1)
    return u_differences.max(-1).values.relu() + torch.linalg.vector_norm(v_differences, dim=-1)


def sample_future_rows(
    episodes: np.ndarray, discount: float, rng: np.random.Generator
) -> np.ndarray:
    """For each row, the one k rows later in its episode, with P(k) ~ discount^k from k = 0."""
    order = np.argsort(episodes, kind="stable")
    positions = np.arange(len(order))
    row_counts = np.searchsorted(episodes[order], episodes[order], "right") - positions
    quantiles = rng.random(len(order)) * (1 - discount**row_counts)
    offsets = np.minimum(np.log1p(-quantiles) // np.log(discount), row_counts - 1).astype(int)
    future_rows = np.empty_like(order)
    future_rows[order] = order[positions + offsets]
    return future_rows


class ETD(LearnedBonus):
    settings: ETDSettings
    episodic = True

    def build_networks(self) -> nn.Module:
        self.network = nn.Sequential(Encoder(self.spaces), nn.Linear(FEATURE_SIZE, EMBEDDING_SIZE))
        shape = self.spaces.copies, self.settings.memory_size, EMBEDDING_SIZE
        self.memory = torch.zeros(shape, device=self.device)
        self.step_counts = np.zeros(self.spaces.copies, int)
        return self.network

    def compute_intrinsic_reward(self, transition: Transition) -> Tensor:
        if len(starts := transition[transition.first]):
            # Filling every slot with it changes no minimum, and needs no mask.
            self.memory[starts.copy] = self.network(starts.observation).float()[:, None]
            self.step_counts[starts.copy] = 0
        env_indices, embeddings = transition.copy, self.network(transition.next_observation).float()
        self.step_counts[env_indices] += 1
        memory = self.memory[env_indices, : self.step_counts[env_indices].max()]
        distances = compute_temporal_distance(memory, embeddings[:, None])
        slots = self.step_counts[env_indices] % self.settings.memory_size
        self.memory[env_indices, slots] = embeddings
        return distances.amin(1)

    def update(self, transitions: Transition) -> dict[str, float]:
        """Trains on transitions whose `next_observation` is a later one of their episode."""
        rows = sample_future_rows(transitions.episode, self.settings.pair_discount, self.rng)
        future = transitions.next_observation[rows]
        return super().update(replace(transitions, next_observation=future))

    def compute_loss(self, batch: Transition) -> Tensor:
        sources, targets = self.network(concatenate_transition_observations(batch)).float().chunk(2)
        scores = targets[:, -1] - compute_temporal_distance(sources[:, None], targets)
        labels = torch.arange(len(batch), device=self.device)
        return (F.cross_entropy(scores, labels) + F.cross_entropy(scores.T, labels)) / 2
