"""Forward and inverse dynamics models."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from cairn.core.encoders import FEATURE_SIZE, Encoder, make_mlp
from cairn.core.spaces import Spaces
from cairn.data.observations import concatenate_observations
from cairn.data.transition import Transition

DYNAMICS_FEATURE_SIZE = 64


def concatenate_transition_observations(transition: Transition) -> np.ndarray:
    """Return the observations, then the next observations, for one forward pass."""
    return concatenate_observations([transition.observation, transition.next_observation])


class FeatureEncoder(nn.Module):
    """Maps observations to features of zero mean and unit variance."""

    def __init__(self, spaces: Spaces) -> None:
        super().__init__()
        self.encoder = Encoder(spaces)
        self.projection = nn.Linear(FEATURE_SIZE, DYNAMICS_FEATURE_SIZE)

    def forward(self, observations: np.ndarray) -> Tensor:
        return F.layer_norm(
            self.projection(self.encoder(observations)).float(), (DYNAMICS_FEATURE_SIZE,)
        )

    def encode_transition(self, transition: Transition) -> tuple[Tensor, Tensor]:
        """Return the features of the observations and of the next observations."""
        return self(concatenate_transition_observations(transition)).chunk(2)


class InverseModel(nn.Module):
    """Predicts the action of a step. Its loss keeps only the features that the agent controls."""

    def __init__(self, spaces: Spaces) -> None:
        super().__init__()
        self._action_factors = spaces.action_factors
        self.layers = make_mlp(2 * DYNAMICS_FEATURE_SIZE, spaces.action_width)

    def forward(self, features: Tensor, next_features: Tensor, action: Tensor) -> Tensor:
        """Return the cross-entropy of an action index, or the squared error of a vector."""
        outputs = self.layers(torch.cat([features, next_features], dim=1))
        if action.is_floating_point():
            return F.mse_loss(outputs.float(), action)
        return self._action_factors.compute_cross_entropy(outputs, action)


class ForwardModel(nn.Module):
    """Predicts the features of the next observation."""

    def __init__(self, spaces: Spaces) -> None:
        super().__init__()
        self._action_factors = spaces.action_factors
        self.layers = make_mlp(DYNAMICS_FEATURE_SIZE + spaces.action_width, DYNAMICS_FEATURE_SIZE)

    def forward(self, features: Tensor, action: Tensor) -> Tensor:
        code = action if action.is_floating_point() else self._action_factors.encode(action)
        return self.layers(torch.cat([features, code], dim=1)).float()
