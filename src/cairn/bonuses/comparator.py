"""The comparator network of episodic curiosity: R(a, b), the probability that a reaches b.

It is a classifier, refitted on the agent's recent episodes. Two frames of one episode are a
positive pair if they are 1 to k steps apart, and a negative pair if more than gap x k; other pairs
are not used.
"""

from itertools import compress

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from cairn.bonuses.base import Bonus, BonusSettings
from cairn.core.devices import use_fast_precision
from cairn.core.encoders import FEATURE_SIZE, Encoder
from cairn.core.settings import PositiveInt
from cairn.core.spaces import Spaces
from cairn.data.dataset import TrajectoryDataset
from cairn.data.episodes import EpisodeBuffer
from cairn.data.samplers import WeightedSampler
from cairn.data.transition import Transition
from cairn.networks.optimization import TrainableModule

EMBEDDING_SIZE = 64
EMBEDDING_BYTES = 4 * EMBEDDING_SIZE
INITIAL_LOGIT_SCALE = 10.0  # logits per unit of cosine similarity
BATCH_EPISODES = 16
PAIRS_PER_EPISODE = 16
LEARNING_RATE = 2e-3
INFERENCE_BATCH_SIZE = 1024


def get_memory_entry_bytes(spaces: Spaces) -> int:
    """Return the size of one observation and its embedding."""
    return spaces.dtype.itemsize + EMBEDDING_BYTES


class ComparatorSettings(BonusSettings):
    near_steps: PositiveInt = 5
    """k, the maximum number of steps between the frames of a positive pair."""
    gap: PositiveInt = 5
    refit_steps: PositiveInt = 32_768
    """The maximum number of steps between fits. Until then, the interval doubles."""
    refit_updates: PositiveInt = 100

    def estimate_bytes(self, spaces: Spaces, steps: int) -> int:
        buffer_bytes = min(2 * self.refit_steps, steps) * spaces.dtype.itemsize
        return buffer_bytes + super().estimate_bytes(spaces, steps)

    def get_running_step_bytes(self, spaces: Spaces) -> int:
        return spaces.dtype.itemsize


class Comparator(TrainableModule):
    def __init__(self, spaces: Spaces) -> None:
        super().__init__()
        self.encoder = Encoder(spaces)
        self.projection = nn.Linear(FEATURE_SIZE, EMBEDDING_SIZE)
        self.slope, self.midpoint = nn.Parameter(torch.tensor(1.0)), nn.Parameter(torch.tensor(0.5))

    def forward(self, observations: np.ndarray) -> Tensor:
        return F.normalize(self.projection(self.encoder(observations)).float())

    def compute_logits(self, left: Tensor, right: Tensor) -> Tensor:
        """Map [..., m, size] and [..., n, size] embeddings to [..., m, n] reachability logits."""
        return INITIAL_LOGIT_SCALE * self.slope * ((left @ right.mT).float() - self.midpoint)

    def fit(
        self, dataset: TrajectoryDataset, settings: ComparatorSettings, rng: np.random.Generator
    ) -> float:
        def compute_loss() -> Tensor:
            first_indices, second_indices = sample_positive_pairs(dataset, settings.near_steps, rng)
            step_indices = np.stack([first_indices, second_indices])
            embeddings = self(dataset.get_observations(step_indices.ravel())).unflatten(
                0, step_indices.shape
            )
            # Comparing all pairs within an episode needs no further encoder passes.
            logits = self.compute_logits(*embeddings)
            is_positive, is_negative = label_pairs(
                first_indices, second_indices, settings.near_steps, settings.gap
            )
            weights = (
                self.tensor(
                    is_positive / is_positive.sum() + is_negative / max(is_negative.sum(), 1)
                ).float()
                / 2
            )
            labels = self.tensor(is_positive).float()
            return F.binary_cross_entropy_with_logits(logits, labels, weights, reduction="sum")

        return self.run_gradient_steps(compute_loss, settings.refit_updates, LEARNING_RATE)


def sample_positive_pairs(
    dataset: TrajectoryDataset, near_steps: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return two [episodes, pairs] arrays of step indices, each row from one episode."""
    episode_lengths = dataset.remaining_steps[dataset.start_indices]
    episodes = WeightedSampler(episode_lengths, rng).draw(BATCH_EPISODES)[:, None]
    shape = (BATCH_EPISODES, PAIRS_PER_EPISODE)
    first_indices = dataset.start_indices[episodes] + rng.integers(
        episode_lengths[episodes], size=shape
    )
    return first_indices, dataset.sample_future_steps(
        first_indices.ravel(), near_steps, rng
    ).reshape(shape)


def label_pairs(
    first_indices: np.ndarray, second_indices: np.ndarray, near_steps: int, gap: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the [episodes, first, second] masks of the positive and the negative pairs."""
    offsets: np.ndarray = first_indices[:, :, None] - second_indices[:, None, :]
    step_distance = np.abs(offsets)
    return (step_distance >= 1) & (step_distance <= near_steps), step_distance > gap * near_steps


class ComparatorBonus(Bonus):
    """Compares each frame with a memory of others. The reward is 0 until the first fit."""

    settings: ComparatorSettings

    def setup(self) -> None:
        self.comparator = Comparator(self.spaces).to(self.device)
        self.is_fitted = False
        self._episode_buffer = EpisodeBuffer()
        self._step_count = self._next_fit_step = 0

    def recompute_embeddings(self) -> None:
        """Embed the observations in memory again, after the network has changed."""
        raise NotImplementedError

    @torch.no_grad()
    def embed_observations(self, observations: np.ndarray) -> Tensor:
        chunks = np.array_split(observations, max(len(observations) // INFERENCE_BATCH_SIZE, 1))
        with use_fast_precision(self.device):
            return torch.cat([self.comparator(chunk) for chunk in chunks])

    @torch.no_grad()
    def compute_reachability(self, left: Tensor, right: Tensor) -> np.ndarray:
        return self.comparator.compute_logits(left, right).sigmoid().cpu().numpy()

    def update(self, transitions: Transition) -> dict[str, float]:
        episode_buffer, settings = self._episode_buffer, self.settings
        episode_buffer.add(transitions)
        self._step_count += len(transitions)
        if self._step_count < self._next_fit_step:
            return {}
        self._next_fit_step = self._step_count + min(self._step_count, settings.refit_steps)
        is_recent = episode_buffer.get_recent_mask(settings.refit_steps)
        episode_buffer.finished = list(compress(episode_buffer.finished, is_recent))
        dataset = TrajectoryDataset(
            [*episode_buffer.finished, *episode_buffer.get_running_episodes().values()]
        )
        loss = self.comparator.fit(dataset, settings, self.rng)
        self.is_fitted = True
        self.recompute_embeddings()
        return {"loss": loss}
