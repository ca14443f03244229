"""The reachability encoder and the recurrent belief together."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from cairn.core.actions import NO_ACTION
from cairn.core.devices import get_fast_dtype, use_fast_precision
from cairn.core.encoders import FEATURE_SIZE
from cairn.core.spaces import Spaces
from cairn.data.dataset import TrajectoryDataset
from cairn.networks.belief import LSTM_SIZE, RecurrentBeliefEncoder
from cairn.networks.contrastive import normalize
from cairn.networks.cover import assign_clusters
from cairn.networks.reachability import FRAME_EMBEDDING_SIZE, ReachabilityEncoder
from cairn.networks.settings import NetworkSettings

STATE_SIZE = FEATURE_SIZE + LSTM_SIZE
INFERENCE_BATCH_SIZE = 512
SUBSAMPLE_STRIDE = 8  # frames
CLUSTER_SIMILARITY = 0.7
MAX_CLUSTERS = 4096
BALANCE_POWER = 0.75
RECENCY_HALF_LIFE = 16_000  # frames
IDLE_SIMILARITY, IDLE_WEIGHT = 0.9, 0.03  # between consecutive frames of the subsample


class Embeddings(NamedTuple):
    """One row per step."""

    features: Tensor
    """[steps, STATE_SIZE] frame features and LSTM output: the input of the Q network."""
    frame_embedding: Tensor
    belief_embedding: Tensor


class StateEncoder(nn.Module):
    def __init__(self, spaces: Spaces, settings: NetworkSettings) -> None:
        super().__init__()
        self._settings = settings
        self.reachability = ReachabilityEncoder(spaces, settings)
        self.belief = RecurrentBeliefEncoder(spaces.action_factors, settings)

    def forward(
        self, frames: Tensor, vectors: Tensor, previous_actions: Tensor, recurrent_state: Tensor
    ) -> tuple[Embeddings, Tensor]:
        """Encode one step of each environment, and return the next recurrent state too."""
        features, frame_embedding = self.reachability(frames, vectors)
        output, next_state = self.belief.step(frame_embedding, previous_actions, recurrent_state)
        belief_embedding = normalize(self.belief.projection(output))
        return Embeddings(
            torch.cat([features, output], dim=1), frame_embedding, belief_embedding
        ), next_state

    def fit(
        self,
        dataset: TrajectoryDataset,
        reachability_steps: int,
        belief_steps: int,
        rng: np.random.Generator,
    ) -> tuple[TrajectoryDataset, Embeddings, dict[str, float]]:
        """Train both networks. Returns what `encode_dataset` would, and the losses."""
        self.reachability.initialize_background(dataset)
        weights = self._compute_sampling_weights(dataset, rng)
        losses = {"view_loss": self.reachability.fit(dataset, weights, reachability_steps, rng)}
        features, frame_embedding = self._encode_frames(dataset, np.arange(len(dataset)))
        dataset = self._infer_missing_actions(dataset, features)
        losses["place_loss"] = self.belief.fit(dataset, frame_embedding, weights, belief_steps, rng)
        return dataset, self._add_beliefs(dataset, features, frame_embedding), losses

    def encode_dataset(self, dataset: TrajectoryDataset) -> tuple[TrajectoryDataset, Embeddings]:
        """The dataset with the actions that demonstrations lack, and its embeddings."""
        features, frame_embedding = self._encode_frames(dataset, np.arange(len(dataset)))
        dataset = self._infer_missing_actions(dataset, features)
        return dataset, self._add_beliefs(dataset, features, frame_embedding)

    @torch.no_grad()
    def recompute_recurrent_state(
        self, dataset: TrajectoryDataset, frame_embedding: Tensor, episode_index: int
    ) -> Tensor:
        """The state just before the last observation of one stored episode."""
        indices: np.ndarray = np.flatnonzero(dataset.episode == episode_index)[None, :-1]
        actions = self.belief.tensor(dataset.previous_action[indices])
        return self.belief(frame_embedding[indices], actions, self.belief.get_initial_state(1))[1][
            0
        ]

    def _infer_missing_actions(
        self, dataset: TrajectoryDataset, features: Tensor
    ) -> TrajectoryDataset:
        missing: np.ndarray = np.flatnonzero(
            (dataset.action == NO_ACTION) & (dataset.remaining_steps > 0)
        )
        actions = self.reachability.infer_actions(features[missing], features[missing + 1])
        return dataset.replace_actions(missing, actions)

    def _add_beliefs(
        self, dataset: TrajectoryDataset, features: Tensor, frame_embedding: Tensor
    ) -> Embeddings:
        beliefs = self.belief.compute_beliefs(dataset, frame_embedding)
        features = torch.cat([features, beliefs.lstm_output], dim=1)
        return Embeddings(features, frame_embedding, beliefs.belief_embedding)

    def _compute_sampling_weights(
        self, dataset: TrajectoryDataset, rng: np.random.Generator
    ) -> np.ndarray:
        """Favors rare frames, or the start would dominate, and recent ones, not yet learned."""
        subsample = np.arange(0, len(dataset), SUBSAMPLE_STRIDE)
        _, embedding = self._encode_frames(dataset, subsample)
        clusters = assign_clusters(embedding, CLUSTER_SIMILARITY, MAX_CLUSTERS, rng)
        age = np.where(dataset.is_demonstration[subsample], 0, len(dataset) - subsample)
        recency = 1 / (1 + age / RECENCY_HALF_LIFE)
        if self._settings.clock_groups:
            # No step is a no-op where something always moves. Training on an idle agent would
            # give every pixel offset its own embedding.
            is_idle = (embedding * embedding.roll(-1, 0)).sum(1) >= IDLE_SIMILARITY
            recency *= np.where(is_idle.cpu().numpy(), IDLE_WEIGHT, 1)
        weights = recency * np.bincount(clusters, recency)[clusters] ** -BALANCE_POWER
        return weights.repeat(SUBSAMPLE_STRIDE)[: len(dataset)]

    @torch.no_grad()
    def _encode_frames(
        self, dataset: TrajectoryDataset, indices: np.ndarray
    ) -> tuple[Tensor, Tensor]:
        device = self.reachability.device
        features = torch.empty(
            len(indices), FEATURE_SIZE, dtype=get_fast_dtype(device), device=device
        )
        embedding = torch.empty(len(indices), FRAME_EMBEDDING_SIZE, device=device)
        with use_fast_precision(device):
            for start in range(0, len(indices), INFERENCE_BATCH_SIZE):
                rows = slice(start, start + INFERENCE_BATCH_SIZE)
                features[rows], embedding[rows] = self.reachability.encode(
                    dataset.get_observations(indices[rows])
                )
        return features, embedding
