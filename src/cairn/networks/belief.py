"""The recurrent belief: an embedding of the agent's location, given the episode so far.

A close-up of a wall is the same all over a maze. An LSTM that must predict future frames has to
remember which wall this is, so its prediction identifies the location.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from cairn.core.actions import NO_ACTION, ActionFactors
from cairn.core.devices import get_fast_dtype, use_fast_precision
from cairn.core.encoders import make_mlp
from cairn.data.dataset import TrajectoryDataset
from cairn.data.samplers import WeightedSampler
from cairn.networks.contrastive import compute_info_nce, normalize
from cairn.networks.optimization import TrainableModule
from cairn.networks.reachability import FRAME_EMBEDDING_SIZE
from cairn.networks.settings import NetworkSettings

BELIEF_EMBEDDING_SIZE = 32
LSTM_SIZE = 128
HORIZON_STEPS = 40
WINDOW_STEPS = 32
BATCH_WINDOWS = 32
INFERENCE_WINDOWS = 256
MAX_INITIAL_TIMESCALE_STEPS = 60


@dataclass(frozen=True)
class Beliefs:
    lstm_output: Tensor
    """[steps, LSTM_SIZE]"""
    belief_embedding: Tensor
    """[steps, BELIEF_EMBEDDING_SIZE] unit vectors."""
    window_state: Tensor
    """[windows, 2, LSTM_SIZE] the recurrent state before each window's first step."""


class RecurrentBeliefEncoder(TrainableModule):
    def __init__(self, action_factors: ActionFactors, settings: NetworkSettings) -> None:
        super().__init__()
        self._action_factors, self._settings = action_factors, settings
        # An LSTM, because on a CPU it has a fused kernel and a GRU has none.
        input_size = FRAME_EMBEDDING_SIZE + 1 + action_factors.column_count
        self.lstm = nn.LSTM(input_size, LSTM_SIZE, batch_first=True)
        self.projection = nn.Linear(LSTM_SIZE, BELIEF_EMBEDDING_SIZE)
        self.future_encoder = make_mlp(FRAME_EMBEDDING_SIZE, BELIEF_EMBEDDING_SIZE, LSTM_SIZE)
        with torch.no_grad():  # chrono initialization
            bias = torch.linspace(1, MAX_INITIAL_TIMESCALE_STEPS, LSTM_SIZE).log()
            self.get_parameter("lstm.bias_ih_l0")[: 2 * LSTM_SIZE] = torch.cat([-bias, bias])

    def get_initial_state(self, batch_size: int) -> Tensor:
        return torch.zeros(batch_size, 2, LSTM_SIZE, device=self.device)

    def forward(
        self, frame_embeddings: Tensor, previous_actions: Tensor, state: Tensor
    ) -> tuple[Tensor, Tensor]:
        """[batch, time] inputs to [batch, time] outputs, and the state after the last."""
        hidden, cell = state.transpose(0, 1).contiguous().split(1)
        outputs, next_state = self.lstm(
            self._make_inputs(frame_embeddings, previous_actions), (hidden, cell)
        )
        return outputs, torch.cat(next_state).transpose(0, 1).float()

    def step(
        self, frame_embeddings: Tensor, previous_actions: Tensor, state: Tensor
    ) -> tuple[Tensor, Tensor]:
        """`forward` without a time axis. The fused kernel would first repack all its weights."""
        inputs = self._make_inputs(frame_embeddings, previous_actions)
        next_state = torch.lstm_cell(inputs, state.unbind(1), *self.lstm.parameters())
        return next_state[0], torch.stack(next_state, dim=1)

    @torch.no_grad()
    def compute_beliefs(self, dataset: TrajectoryDataset, frame_embeddings: Tensor) -> Beliefs:
        """Run through every episode from its start, one window of all episodes at a time."""
        starts, dtype = _find_window_starts(dataset), get_fast_dtype(self.device)
        lstm_output = frame_embeddings.new_empty(len(dataset), LSTM_SIZE, dtype=dtype)
        belief_embedding = frame_embeddings.new_empty(len(dataset), BELIEF_EMBEDDING_SIZE)
        window_state = self.get_initial_state(len(starts))
        episode_state = self.get_initial_state(len(dataset.episodes))
        for first_step in range(0, dataset.step.max() + 1, WINDOW_STEPS):
            current = np.flatnonzero(dataset.step[starts] == first_step)
            batches: list[np.ndarray] = np.array_split(
                current, -(-len(current) // INFERENCE_WINDOWS)
            )
            for windows in batches:
                episodes = dataset.episode[starts[windows]]
                indices, is_valid = _get_window_indices(dataset, starts[windows])
                window_state[windows] = episode_state[episodes]
                with use_fast_precision(self.device):
                    inputs = (
                        frame_embeddings[indices],
                        self.tensor(dataset.previous_action[indices]),
                    )
                    outputs, episode_state[episodes] = self(*inputs, window_state[windows])
                    outputs = outputs[is_valid]
                    lstm_output[indices[is_valid]] = outputs.to(dtype)
                    belief_embedding[indices[is_valid]] = normalize(self.projection(outputs))
        return Beliefs(lstm_output, belief_embedding, window_state)

    def fit(
        self,
        dataset: TrajectoryDataset,
        frame_embeddings: Tensor,
        weights: np.ndarray,
        step_count: int,
        rng: np.random.Generator,
    ) -> float:
        """InfoNCE between beliefs and the frames of up to HORIZON_STEPS steps later."""
        starts, settings = _find_window_starts(dataset), self._settings
        sampler = WeightedSampler(np.add.reduceat(weights, starts), rng)
        # Windows begin from their episode's real state, so the LSTM can remember beyond them.
        window_state = self.compute_beliefs(dataset, frame_embeddings).window_state

        def compute_loss() -> Tensor:
            windows = sampler.draw(BATCH_WINDOWS)
            indices, is_valid = _get_window_indices(dataset, starts[windows])
            actions = self.tensor(dataset.previous_action[indices])
            outputs, _ = self(frame_embeddings[indices], actions, window_state[windows])
            rows = rng.choice(np.flatnonzero(is_valid), settings.belief_batch_size)
            future = dataset.sample_future_steps(indices.ravel()[rows], HORIZON_STEPS, rng)
            targets = self.future_encoder(frame_embeddings[future] * FRAME_EMBEDDING_SIZE**0.5)
            # Plain indexing would sum the gradients of repeated rows in a nondeterministic order.
            outputs = outputs.flatten(0, 1).index_select(0, self.tensor(rows))
            return compute_info_nce(normalize(self.projection(outputs)), normalize(targets))

        return self.run_gradient_steps(compute_loss, step_count, settings.belief_learning_rate)

    def _make_inputs(self, frame_embeddings: Tensor, previous_actions: Tensor) -> Tensor:
        is_first = (previous_actions == NO_ACTION)[..., None]
        actions = self._action_factors.encode(previous_actions)
        return torch.cat([frame_embeddings * FRAME_EMBEDDING_SIZE**0.5, is_first, actions], dim=-1)


def _find_window_starts(dataset: TrajectoryDataset) -> np.ndarray:
    return np.flatnonzero(dataset.step % WINDOW_STEPS == 0)


def _get_window_indices(
    dataset: TrajectoryDataset, starts: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each window's step indices, padded with its episode's last, and a mask of the real ones."""
    offsets = np.arange(WINDOW_STEPS)
    indices = dataset.shift(starts[:, None], offsets)
    return indices, indices == starts[:, None] + offsets
