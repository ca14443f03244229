"""Exploration by disagreement (Pathak et al., 2019), with an ensemble of forward models f_i.

    bonus = the variance over i of f_i(phi(s), a), averaged over the features

It estimates the information gain of a step. On pure noise every member learns the mean, so unlike a
prediction error it falls to zero there.
"""

import torch
from pydantic import Field
from torch import Tensor, nn

from cairn.bonuses.dynamics import FeatureEncoder, ForwardModel
from cairn.bonuses.learned import LearnedBonus, LearnedSettings
from cairn.data.transition import Transition

BOOTSTRAP_PROBABILITY = 0.8  # that a member trains on a given step


class DisagreementSettings(LearnedSettings):
    members: int = Field(5, ge=2, le=64)


class Disagreement(LearnedBonus):
    settings: DisagreementSettings

    def build_networks(self) -> nn.Module:
        self.feature_encoder = FeatureEncoder(self.spaces).requires_grad_(False).to(self.device)
        members = (ForwardModel(self.spaces) for _ in range(self.settings.members))
        self.ensemble = nn.ModuleList(members)
        return self.ensemble

    def compute_intrinsic_reward(self, transition: Transition) -> Tensor:
        predictions = self._predict_next_features(
            self.feature_encoder(transition.observation), transition
        )
        return predictions.var(0, correction=0).mean(1)

    def compute_loss(self, batch: Transition) -> Tensor:
        features, next_features = self.feature_encoder.encode_transition(batch)
        errors = (self._predict_next_features(features, batch) - next_features).square().mean(2)
        return (
            errors * self.to_tensor(self.rng.random(errors.shape) < BOOTSTRAP_PROBABILITY)
        ).mean()

    def _predict_next_features(self, features: Tensor, transition: Transition) -> Tensor:
        action = self.to_tensor(transition.exact_action)
        return torch.stack([member(features, action) for member in self.ensemble])
