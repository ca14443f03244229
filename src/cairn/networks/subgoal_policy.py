"""The action that leads from a frame to a nearby landmark: goal-conditioned imitation.

A landmark's stored actions were taken from slightly different poses. This network adapts them to
the frame at hand. Every stored step trains it, with a landmark that followed as the subgoal.
"""

import numpy as np
from torch import Tensor, nn
from torch.nn import functional as F

from cairn.core.actions import ActionFactors
from cairn.core.encoders import FEATURE_SIZE, make_mlp
from cairn.data.dataset import TrajectoryDataset
from cairn.data.samplers import WeightedSampler
from cairn.networks.optimization import TrainableModule
from cairn.networks.reachability import FRAME_EMBEDDING_SIZE
from cairn.networks.settings import NetworkSettings

SUBGOAL_CODE_SIZE = 32
SUBGOAL_HIDDEN_SIZE = 128
CODE_SCALE = 0.25  # keeps the initial logits small


class SubgoalPolicy(TrainableModule):
    """logit(action) = trunk(frame, action) · code(landmark).

    It does not read the recurrent belief, which memorizes the stored episodes.
    """

    def __init__(self, action_factors: ActionFactors, settings: NetworkSettings) -> None:
        super().__init__()
        self._action_factors, self._settings = action_factors, settings
        width, column_count = settings.hidden_size, action_factors.column_count
        self.trunk = nn.Sequential(
            nn.Linear(FEATURE_SIZE, width),
            nn.LayerNorm(width),
            nn.ReLU(),
            nn.Linear(width, column_count * SUBGOAL_CODE_SIZE),
            nn.Unflatten(1, (column_count, SUBGOAL_CODE_SIZE)),
        )
        self.subgoal_encoder = make_mlp(
            FRAME_EMBEDDING_SIZE, SUBGOAL_CODE_SIZE, SUBGOAL_HIDDEN_SIZE
        )

    def forward(self, features: Tensor, codes: Tensor) -> Tensor:
        """[batch, action columns, subgoals] logits, from [batch, subgoals, code size] `codes`."""
        return self.trunk(features[:, :FEATURE_SIZE]) @ codes.mT

    def encode_subgoals(self, landmark_keys: Tensor) -> Tensor:
        embeddings = F.normalize(landmark_keys[:, :FRAME_EMBEDDING_SIZE])
        return self.subgoal_encoder(embeddings * FRAME_EMBEDDING_SIZE**0.5) * CODE_SCALE

    def fit(
        self,
        dataset: TrajectoryDataset,
        features: Tensor,
        weights: np.ndarray,
        landmark_keys: Tensor,
        landmark_indices: np.ndarray,
        horizons: np.ndarray,
        step_count: int,
        rng: np.random.Generator,
    ) -> float:
        """The subgoal of a step is the landmark up to the longest of `horizons` steps later."""
        settings = self._settings
        sampler = WeightedSampler(weights * (dataset.remaining_steps > 0), rng)

        def compute_loss() -> Tensor:
            indices = sampler.draw(settings.q_batch_size)
            offsets = rng.integers(horizons[0] // 2, horizons[-1], len(indices), endpoint=True)
            keys = landmark_keys[landmark_indices[dataset.shift(indices, offsets)]]
            # Equal to `forward`, whose batched product is slow for one subgoal per row.
            outputs = self.trunk(features[:, :FEATURE_SIZE].index_select(0, self.tensor(indices)))
            logits = (outputs * self.encode_subgoals(keys)[:, None]).sum(2)
            actions = self.tensor(dataset.action[indices])
            return self._action_factors.compute_cross_entropy(logits.float(), actions)

        return self.run_gradient_steps(compute_loss, step_count, settings.q_learning_rate)
