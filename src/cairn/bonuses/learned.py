"""The training loop of bonuses that fit a network to the latest transitions."""

import numpy as np
import torch
from torch import Tensor, nn

from cairn.bonuses.base import Bonus, BonusSettings
from cairn.core.devices import use_fast_precision
from cairn.core.settings import PositiveFloat, PositiveInt
from cairn.data.samplers import sample_minibatches
from cairn.data.transition import Transition
from cairn.networks.optimization import apply_gradient_step, make_adam


class LearnedSettings(BonusSettings):
    learning_rate: PositiveFloat = 1e-3
    batch_size: PositiveInt = 128


class LearnedBonus(Bonus):
    """A subclass defines the networks, reward and loss. Each update is one epoch of Adam."""

    settings: LearnedSettings

    def build_networks(self) -> nn.Module:
        """Create the networks, and return those that are trained."""
        raise NotImplementedError

    def compute_intrinsic_reward(self, transition: Transition) -> Tensor:
        raise NotImplementedError

    def compute_loss(self, batch: Transition) -> Tensor:
        raise NotImplementedError

    def setup(self) -> None:
        self._optimizer = make_adam(
            self.build_networks().to(self.device), self.settings.learning_rate
        )

    @torch.no_grad()
    def reward(self, transition: Transition) -> np.ndarray:
        with use_fast_precision(self.device):
            return self.compute_intrinsic_reward(transition).float().cpu().numpy()

    def update(self, transitions: Transition) -> dict[str, float]:
        losses = []
        for indices in sample_minibatches(len(transitions), self.settings.batch_size, self.rng):
            with use_fast_precision(self.device):
                loss = self.compute_loss(transitions[indices])
            apply_gradient_step(self._optimizer, loss)
            losses.append(loss.item())
        return {"loss": float(np.mean(losses))}

    def to_tensor(self, array: np.ndarray) -> Tensor:
        return torch.as_tensor(array, device=self.device)
