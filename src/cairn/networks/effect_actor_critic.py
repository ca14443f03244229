"""An actor-critic whose policy is weighted by the probability that each action has an effect.

Most actions on an object do nothing in most states. A plain policy learns to avoid them everywhere,
and then never tries the one that opens a door. Here a supervised head suppresses them only where
they do nothing, so the policy gradient has no reason to.
"""

from dataclasses import replace

import torch
from torch import Tensor, nn

from cairn.core.devices import use_fast_precision
from cairn.core.encoders import Encoder, EncoderSpec, make_mlp
from cairn.core.spaces import Spaces
from cairn.networks.heads import ActionEmbedding, PolicyHead, make_value_heads

WIDTH = 128
MIN_PRIOR = 0.1  # so that a wrong prediction is still tested
VARIANCE_FLOOR = 0.1


class EffectActorCritic(nn.Module):
    vector_mean: Tensor
    vector_variance: Tensor

    def __init__(self, spaces: Spaces, spec: EncoderSpec) -> None:
        super().__init__()
        # Centering matters for one-hot vectors, most of whose entries seldom change.
        self.register_buffer("vector_mean", torch.zeros(spaces.vector_size))
        self.register_buffer("vector_variance", torch.ones(spaces.vector_size))
        self.encoder = Encoder(spaces, replace(spec, features=WIDTH))
        self.previous_action = ActionEmbedding(spaces, WIDTH)
        self.policy_layer, self.value_layer = nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, WIDTH)
        self.policy, self.values = PolicyHead(spaces, WIDTH), make_value_heads(WIDTH)
        self.effects = make_mlp(WIDTH, spaces.action_factors.column_count, WIDTH // 2)

    def forward(
        self,
        frames: Tensor,
        vectors: Tensor,
        illegal_actions: Tensor,
        previous_actions: Tensor,
        effect_logits: Tensor | None = None,
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The outputs of `ActorCritic`, and [batch, action columns] logits of an effect.

        Training passes the `effect_logits` that acting used, or the prior would move the ratios.
        """
        vectors = (vectors - self.vector_mean) * (self.vector_variance + VARIANCE_FLOOR).rsqrt()
        with use_fast_precision(frames.device):
            features = self.encoder.encode(frames, vectors)
        features = features.float() + self.previous_action(previous_actions)
        predicted = self.effects(features)
        prior = (predicted.detach() if effect_logits is None else effect_logits).sigmoid()
        parameters = self.policy.compute_parameters(
            self.policy_layer(features).relu(), illegal_actions, (prior + MIN_PRIOR).log()
        )
        return parameters, self.values(self.value_layer(features).relu()), predicted

    def update_moments(self, vectors: Tensor, rate: float) -> None:
        """Move the mean and the variance a fraction `rate` toward those with [rows] `vectors`."""
        mean = vectors.mean(0)
        variance = (vectors - mean).square().mean(0) + (1 - rate) * (mean - self.vector_mean) ** 2
        self.vector_variance.lerp_(variance, rate)
        self.vector_mean.lerp_(mean, rate)
