"""Elliptical episodic bonuses (Henaff et al., 2022): an episodic count for continuous features.

    bonus = phi^T C^-1 phi,    C = ridge I + the sum of phi phi^T over the episode so far

For one-hot features this is 1 / (visits + ridge). An inverse dynamics model trains phi.
"""

import torch
from torch import Tensor, nn

from cairn.bonuses.dynamics import DYNAMICS_FEATURE_SIZE, FeatureEncoder, InverseModel
from cairn.bonuses.learned import LearnedBonus, LearnedSettings
from cairn.core.settings import NonNegativeFloat, PositiveFloat
from cairn.data.transition import Transition


class E3BSettings(LearnedSettings):
    weight: NonNegativeFloat = 0.1
    """Low, since the bonus never decays: at 1 the agent avoids a goal that ends its episode."""
    ridge: PositiveFloat = 0.1


class E3B(LearnedBonus):
    settings: E3BSettings
    episodic = True

    def build_networks(self) -> nn.Module:
        self.feature_encoder = FeatureEncoder(self.spaces)
        self.inverse_model = InverseModel(self.spaces)
        # In single precision, rounding over a long episode would give C^-1 negative eigenvalues.
        shape = (self.spaces.copies, DYNAMICS_FEATURE_SIZE, DYNAMICS_FEATURE_SIZE)
        self.inverse_covariances = torch.zeros(shape, dtype=torch.float64, device=self.device)
        return nn.ModuleList([self.feature_encoder, self.inverse_model])

    def compute_intrinsic_reward(self, transition: Transition) -> Tensor:
        if len(starts := transition[transition.first]):
            identity = torch.eye(DYNAMICS_FEATURE_SIZE).to(self.inverse_covariances)
            self.inverse_covariances[starts.copy] = identity / self.settings.ridge
            self._update_covariances(
                self.to_tensor(starts.copy), self.feature_encoder(starts.observation)
            )
        return self._update_covariances(
            self.to_tensor(transition.copy), self.feature_encoder(transition.next_observation)
        )

    def compute_loss(self, batch: Transition) -> Tensor:
        return self.inverse_model(
            *self.feature_encoder.encode_transition(batch), self.to_tensor(batch.exact_action)
        )

    def _update_covariances(self, env_indices: Tensor, features: Tensor) -> Tensor:
        """Return the bonus of `features`, and add them to C by the Sherman-Morrison formula."""
        inverse_covariances, phi = (
            self.inverse_covariances[env_indices],
            features.double()[:, :, None],
        )
        projected = inverse_covariances @ phi
        bonus = phi.mT @ projected
        self.inverse_covariances[env_indices] = inverse_covariances - projected @ projected.mT / (
            1 + bonus
        )
        return bonus.flatten()
