"""The networks of PPO and DQN."""

import numpy as np
import torch
from torch import Tensor, nn

from cairn.core.actions import NO_ACTION, ActionFactors, mask_scores
from cairn.core.devices import use_fast_precision
from cairn.core.encoders import Encoder, EncoderSpec, to_tensors
from cairn.core.spaces import NO_FRAME, Spaces

PREVIOUS_ACTION_SCALE = 0.5  # about the size of a feature
INITIAL_LOG_STD = -0.5
GRU_SIZE = 128


class ActorCritic(nn.Module):
    """A policy head, and one value head each for the task's reward and the bonus."""

    def __init__(self, spaces: Spaces, spec: EncoderSpec) -> None:
        super().__init__()
        self.encoder = Encoder(spaces, spec)
        # Convolutions cost too much to have twice. Without them, sharing only causes interference.
        self.critic_encoder = Encoder(spaces, spec) if spaces.frame_shape == NO_FRAME else None
        # With its previous action as an input, a policy can learn to keep a direction.
        self.previous_action = ActionEmbedding(spaces, spec.features)
        self.policy = PolicyHead(spaces, spec.features)
        self.values = make_value_heads(spec.features)

    def forward(
        self, frames: Tensor, vectors: Tensor, illegal_actions: Tensor, previous_actions: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The parameters of the action distribution, and [batch, 2] values."""
        features, critic_features = self._encode(frames, vectors, previous_actions)
        return self.policy.compute_parameters(features, illegal_actions), self.values(
            critic_features
        )

    def _encode(
        self, frames: Tensor, vectors: Tensor, previous_actions: Tensor
    ) -> tuple[Tensor, Tensor]:
        with use_fast_precision(frames.device):
            features = self.encoder.encode(frames, vectors)
            critic_features = (
                self.critic_encoder.encode(frames, vectors) if self.critic_encoder else features
            )
        return features.float() + self.previous_action(previous_actions), critic_features.float()


class RecurrentActorCritic(ActorCritic):
    """Both heads also read the state of a GRU."""

    def __init__(self, spaces: Spaces, spec: EncoderSpec) -> None:
        super().__init__(spaces, spec)
        self.gru = nn.GRUCell(spec.features, GRU_SIZE)
        self.state_projection = nn.Sequential(nn.Linear(GRU_SIZE, spec.features), nn.ReLU())

    def forward(  # type: ignore[override]
        self,
        frames: Tensor,
        vectors: Tensor,
        illegal_actions: Tensor,
        previous_actions: Tensor,
        state: Tensor,
        step_count: int = 1,
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The rows are `step_count` consecutive batches. Also returns the state after them."""
        features, critic_features = self._encode(frames, vectors, previous_actions)
        is_running, states = (previous_actions != NO_ACTION)[:, None], []
        # `chunk` would fix the batch size of an exported graph.
        steps = (x.chunk(step_count) if step_count > 1 else [x] for x in (features, is_running))
        for step_features, step_mask in zip(*steps, strict=True):
            states.append(state := self.gru(step_features, state * step_mask))
        state_features = self.state_projection(torch.cat(states))
        parameters = self.policy.compute_parameters(features + state_features, illegal_actions)
        return parameters, self.values(critic_features + state_features), state


class ActionEmbedding(nn.Embedding):
    """Of action indices. For a continuous space, it only marks an episode's first step."""

    def __init__(self, spaces: Spaces, size: int) -> None:
        self._action_factors = ActionFactors((1,)) if spaces.action_size else spaces.action_factors
        super().__init__(self._action_factors.column_count + 1, size)

    def forward(self, actions: Tensor) -> Tensor:
        factors = self._action_factors
        columns = factors.to_tensor_columns(actions.clamp(max=factors.action_count - 1))
        columns = torch.where((actions == NO_ACTION)[:, None], factors.column_count, columns)
        return super().forward(columns).mean(1) * PREVIOUS_ACTION_SCALE


class PolicyHead(nn.Linear):
    """Gives the parameters of the distribution that `make_distribution` returns."""

    def __init__(self, spaces: Spaces, feature_size: int) -> None:
        super().__init__(feature_size, spaces.action_width)
        nn.init.orthogonal_(self.weight, gain=0.01)
        nn.init.zeros_(self.bias)
        self._action_factors = spaces.action_factors
        initial_log_std = torch.full((spaces.action_size,), INITIAL_LOG_STD)
        self.log_std = nn.Parameter(initial_log_std) if spaces.action_size else None

    def compute_parameters(
        self, features: Tensor, illegal_actions: Tensor, log_prior: Tensor | float = 0.0
    ) -> Tensor:
        if self.log_std is None:
            logits = mask_scores(self(features) + log_prior, illegal_actions)
            return self._action_factors.log_softmax(logits)
        mean = self(features).tanh()
        # Actions are clipped, so a larger deviation would raise the entropy at no cost.
        return torch.cat([mean, self.log_std.clamp(max=0).expand_as(mean)], 1)


def make_value_heads(feature_size: int) -> nn.Linear:
    """A head whose reward never comes stays at zero, and adds no noise to advantages."""
    heads = nn.Linear(feature_size, 2)
    for parameter in heads.parameters():
        nn.init.zeros_(parameter)
    return heads


class QNetwork(nn.Module):
    def __init__(self, spaces: Spaces, spec: EncoderSpec) -> None:
        super().__init__()
        self.encoder = Encoder(spaces, spec)
        self.values = nn.Linear(spec.features, spaces.action_factors.column_count)
        self._factor_count = len(spaces.action_factors.sizes)

    def forward(self, frames: Tensor, vectors: Tensor, illegal_actions: Tensor) -> Tensor:
        """[batch, action columns] Q values."""
        with use_fast_precision(frames.device):
            features = self.encoder.encode(frames, vectors)
        # An action's value sums one column per factor, which would multiply noise and step size.
        return mask_scores(self.values(features.float()) / self._factor_count, illegal_actions)


def to_network_inputs(
    observations: np.ndarray, network: nn.Module
) -> tuple[Tensor, Tensor, Tensor]:
    """The frames, vectors and illegal actions, on the device of `network`."""
    device = next(network.parameters()).device
    with use_fast_precision(device):
        frames, vectors = to_tensors(observations, device)
    return frames, vectors, torch.as_tensor(observations["illegal_actions"], device=device)
