"""Random Network Distillation (Burda et al., 2019): bonus = |predictor(s') - target(s')|^2.

The target is a fixed random network. The predictor is trained to match it on the agent's
observations, so its error stays high only on novel ones.
"""

import numpy as np
from torch import Tensor, nn

from cairn.bonuses.learned import LearnedBonus
from cairn.core.encoders import FEATURE_SIZE, Encoder, make_mlp
from cairn.data.transition import Transition
from cairn.networks.observation_normalizer import ObservationNormalizer

OUTPUT_SIZE = 128


class RND(LearnedBonus):
    def build_networks(self) -> nn.Module:
        self.observation_normalizer = ObservationNormalizer(self.spaces, self.device)
        self.target = nn.ModuleList([Encoder(self.spaces), nn.Linear(FEATURE_SIZE, OUTPUT_SIZE)])
        self.target.requires_grad_(False).to(self.device)
        self.predictor = nn.ModuleList([Encoder(self.spaces), make_mlp(FEATURE_SIZE, OUTPUT_SIZE)])
        return self.predictor

    def compute_prediction_error(self, observations: np.ndarray) -> Tensor:
        inputs = self.observation_normalizer(observations)
        predicted_features, target_features = (
            head(encoder.encode(*inputs)).float()  # type: ignore[operator]
            for encoder, head in (self.predictor, self.target)
        )
        return (predicted_features - target_features).square().sum(1)

    def compute_intrinsic_reward(self, transition: Transition) -> Tensor:
        return self.compute_prediction_error(transition.next_observation)

    def compute_loss(self, batch: Transition) -> Tensor:
        return self.compute_prediction_error(batch.next_observation).mean() / OUTPUT_SIZE

    def update(self, transitions: Transition) -> dict[str, float]:
        self.observation_normalizer.add(transitions.next_observation)
        return super().update(transitions)
