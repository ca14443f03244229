"""The Curiosity Bottleneck (Kim et al., 2019): task-relevant novelty.

An encoder gives a Gaussian posterior over a latent z, from which a head predicts the return y.

    loss  = (y - head(z))^2 + beta KL(posterior || standard Gaussian)
    bonus = the KL divergence for the next observation

Rewards are divided by the largest magnitude seen, so beta does not depend on their units.

The posteriors of familiar observations approach the prior. Rare observations, and those that
predict the reward, keep a high divergence; irrelevant noise is compressed away.
"""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from cairn.bonuses.learned import LearnedBonus, LearnedSettings
from cairn.core.devices import use_fast_precision
from cairn.core.encoders import FEATURE_SIZE, Encoder
from cairn.core.returns import compute_gae
from cairn.core.settings import NonNegativeFloat, UnitFloat
from cairn.data.transition import Transition
from cairn.networks.observation_normalizer import ObservationNormalizer

LATENT_SIZE = 64
MIN_STD = 1e-4


class BottleneckSettings(LearnedSettings):
    beta: NonNegativeFloat = 0.001
    discount: UnitFloat = 0.99
    gae_lambda: UnitFloat = 0.95


class Bottleneck(LearnedBonus):
    settings: BottleneckSettings

    def build_networks(self) -> nn.Module:
        self.max_abs_reward = 0.0
        self.observation_normalizer = ObservationNormalizer(self.spaces, self.device)
        self.encoder = Encoder(self.spaces)
        self.gaussian = nn.Linear(FEATURE_SIZE, 2 * LATENT_SIZE)
        self.head = nn.Linear(LATENT_SIZE, 1)
        nn.init.zeros_(self.head.weight)  # so that the initial prediction is 0
        nn.init.zeros_(self.head.bias)
        return nn.ModuleList([self.encoder, self.gaussian, self.head])

    def encode_posterior(self, observations: np.ndarray) -> tuple[Tensor, Tensor]:
        """Return the posterior's mean and standard deviation."""
        features = self.encoder.encode(*self.observation_normalizer(observations))
        mean, raw_std = self.gaussian(features).float().chunk(2, dim=1)
        return mean, F.softplus(raw_std) + MIN_STD

    def compute_intrinsic_reward(self, transition: Transition) -> Tensor:
        return compute_kl_divergence(*self.encode_posterior(transition.next_observation))

    def compute_loss(self, batch: Transition) -> Tensor:
        """`batch.reward` holds the returns."""
        mean, std = self.encode_posterior(batch.next_observation)
        noise = self.to_tensor(self.rng.standard_normal(mean.shape, np.float32))
        error = self.head(mean + std * noise)[:, 0] - self.to_tensor(batch.reward)
        return (error.square() + self.settings.beta * compute_kl_divergence(mean, std)).mean()

    def update(self, transitions: Transition) -> dict[str, float]:
        self.observation_normalizer.add(transitions.next_observation)
        batch = transitions[np.argsort(transitions.episode, kind="stable")]
        batch = replace(batch, reward=self.normalize_rewards(batch.reward))
        return super().update(replace(batch, reward=self.compute_returns(batch)))

    @torch.no_grad()
    def normalize_rewards(self, rewards: np.ndarray) -> np.ndarray:
        """Divide by the largest magnitude seen, and rescale the head when that unit changes.

        The head bootstraps its own targets, so predictions in an old unit would persist. While
        `max_abs_reward` is 0, the head is in the environment's units.
        """
        if (batch_max := float(np.abs(rewards).max())) > self.max_abs_reward:
            for parameter in self.head.parameters():
                parameter.div_(batch_max / (self.max_abs_reward or 1))
            self.max_abs_reward = batch_max
        return rewards / (self.max_abs_reward or 1)

    @torch.no_grad()
    def compute_returns(self, batch: Transition) -> np.ndarray:
        """Return the lambda-return of each step of `batch`, which is sorted by episode.

        The head estimates a step's return from its next observation. It thus serves as its own
        critic, and the bonus needs nothing from the learner.
        """
        with use_fast_precision(self.device):
            values = (
                self.head(self.encode_posterior(batch.next_observation)[0])[:, 0]
                .float()
                .cpu()
                .numpy()
            )
        is_last_step = np.append(batch.episode[1:] != batch.episode[:-1], True)
        next_values = np.where(is_last_step, values, np.roll(values, -1))
        gae_parameters = self.settings.discount, self.settings.gae_lambda
        advantages = compute_gae(
            batch.reward, values, next_values, batch.terminated, is_last_step, *gae_parameters
        )
        return (values + advantages).astype(np.float32)


def compute_kl_divergence(mean: Tensor, std: Tensor) -> Tensor:
    """Return KL(N(mean, std^2) || N(0, I)) = 0.5 sum(mean^2 + std^2 - ln std^2 - 1)."""
    return (mean.square() + std.square() - 2 * std.log() - 1).sum(1) / 2
