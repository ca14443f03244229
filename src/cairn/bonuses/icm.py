"""The Intrinsic Curiosity Module (Pathak et al., 2017): the prediction error of a forward model.

    bonus = 0.5 |f(phi(s), a) - phi(s')|^2
    loss  = 10 (0.8 inverse cross-entropy + 0.2 bonus)

The inverse model trains phi, so it omits noise that the agent cannot control. Here phi has length
1, so the sum is a mean over the features.
"""

from torch import Tensor, nn

from cairn.bonuses.dynamics import FeatureEncoder, ForwardModel, InverseModel
from cairn.bonuses.learned import LearnedBonus
from cairn.data.transition import Transition

LOSS_SCALE = 10.0
FORWARD_LOSS_WEIGHT = 0.2


class ICM(LearnedBonus):
    def build_networks(self) -> nn.Module:
        self.feature_encoder = FeatureEncoder(self.spaces)
        self.inverse_model = InverseModel(self.spaces)
        self.forward_model = ForwardModel(self.spaces)
        return nn.ModuleList([self.feature_encoder, self.inverse_model, self.forward_model])

    def compute_intrinsic_reward(self, transition: Transition) -> Tensor:
        return self._compute_prediction_error(
            *self.feature_encoder.encode_transition(transition),
            self.to_tensor(transition.exact_action),
        )

    def compute_loss(self, batch: Transition) -> Tensor:
        (features, next_features), action = (
            self.feature_encoder.encode_transition(batch),
            self.to_tensor(batch.exact_action),
        )
        # Detached, or the encoder would minimize the error by collapsing to a constant.
        forward_loss = self._compute_prediction_error(
            features.detach(), next_features.detach(), action
        ).mean()
        inverse_loss = self.inverse_model(features, next_features, action)
        return LOSS_SCALE * (
            (1 - FORWARD_LOSS_WEIGHT) * inverse_loss + FORWARD_LOSS_WEIGHT * forward_loss
        )

    def _compute_prediction_error(
        self, features: Tensor, next_features: Tensor, action: Tensor
    ) -> Tensor:
        return (self.forward_model(features, action) - next_features).square().mean(1) / 2
