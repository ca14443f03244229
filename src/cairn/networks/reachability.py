"""The reachability encoder: frames that are a few steps apart get similar embeddings."""

import numpy as np
import torch
from torch import Tensor, nn

from cairn.core.encoders import FEATURE_SIZE, Encoder, make_mlp, make_two_layer_spec, to_tensors
from cairn.core.spaces import Spaces
from cairn.data.dataset import TrajectoryDataset
from cairn.data.observations import concatenate_observations
from cairn.data.samplers import WeightedSampler
from cairn.networks.contrast_groups import ContrastGroups
from cairn.networks.contrastive import compute_info_nce, normalize
from cairn.networks.optimization import BETAS, TrainableModule
from cairn.networks.settings import NetworkSettings
from cairn.networks.static_noise import swap_static_noise

FRAME_EMBEDDING_SIZE = 64
MAX_PRECONDITIONED_SIZE = 64  # preconditioning a larger axis costs more than it gains
PRECONDITION_INTERVAL = 20
MAX_SHIFT_PIXELS = 1
BACKGROUND_FRAME_COUNT = 512
FOREGROUND_SCALE = 2.0  # since little of the frame is left


class ReachabilityEncoder(TrainableModule):
    def __init__(self, spaces: Spaces, settings: NetworkSettings) -> None:
        super().__init__()
        self._settings, self._action_factors = settings, spaces.action_factors
        self.encoder = Encoder(spaces, make_two_layer_spec(settings.encoder_channels))
        self.projection = nn.Linear(FEATURE_SIZE, FRAME_EMBEDDING_SIZE)
        self.inverse_model = make_mlp(2 * FEATURE_SIZE, spaces.action_factors.column_count)
        self.background: Tensor | None
        self.register_buffer(
            "background", torch.zeros(spaces.frame_shape) if settings.fixed_camera else None
        )
        # The policy must still see the moving objects that the embedding ignores.
        self.full_frame_projection = (
            nn.Linear(FEATURE_SIZE, FRAME_EMBEDDING_SIZE) if settings.clock_groups else None
        )

    def forward(self, frames: Tensor, vectors: Tensor) -> tuple[Tensor, Tensor]:
        """[batch, FEATURE_SIZE] features and [batch, FRAME_EMBEDDING_SIZE] unit embeddings."""
        if self.background is not None:
            frames = (frames - self.background).mul_(FOREGROUND_SCALE)
        features = self.encoder.encode(frames, vectors)
        return features, normalize(self.projection(features))

    def encode(self, observations: np.ndarray) -> tuple[Tensor, Tensor]:
        return self(*to_tensors(observations, self.device))

    def initialize_background(self, dataset: TrajectoryDataset) -> None:
        """Only the first call has an effect, since later weights depend on the background."""
        if self.background is not None and not self.background.any():
            indices = np.linspace(0, len(dataset) - 1, BACKGROUND_FRAME_COUNT).astype(int)
            frames, _ = to_tensors(dataset.get_observations(indices), self.device)
            self.background.copy_(frames.median(0).values)

    @torch.no_grad()
    def infer_actions(self, features: Tensor, next_features: Tensor) -> np.ndarray:
        logits = self.inverse_model(torch.cat([features, next_features], dim=1).float())
        return self._action_factors.select_best(logits.cpu().numpy())

    def make_optimizers(self, learning_rate: float) -> list[torch.optim.Optimizer]:
        """SOAP (Vyas et al., 2024), which on pixels needs about half the updates of Adam.

        For a weight with no axis to precondition it equals Adam, which is faster in PyTorch.
        """
        from pytorch_optimizer import SOAP  # takes over a second, which other methods can save

        preconditioned: list[Tensor] = []
        others: list[Tensor] = []
        for weight in self.parameters():
            is_narrow = weight.ndim > 1 and min(weight.shape) <= MAX_PRECONDITIONED_SIZE
            (preconditioned if is_narrow else others).append(weight)
        soap = SOAP(
            preconditioned,
            learning_rate,
            betas=BETAS,
            max_precondition_dim=MAX_PRECONDITIONED_SIZE,
            precondition_frequency=PRECONDITION_INTERVAL,
        )
        return [soap, torch.optim.AdamW(others, learning_rate, betas=BETAS, fused=True)]

    def fit(
        self,
        dataset: TrajectoryDataset,
        weights: np.ndarray,
        step_count: int,
        rng: np.random.Generator,
    ) -> float:
        """InfoNCE on pairs of nearby frames, plus an inverse model's cross-entropy."""
        settings, weights = self._settings, weights * (dataset.remaining_steps > 0)
        sampler, group_count = WeightedSampler(weights, rng), settings.clock_groups
        group_size = settings.reachability_batch_size // max(group_count, 1)
        groups = (
            ContrastGroups(dataset, weights, group_count, settings.fixed_camera, rng)
            if group_count
            else None
        )

        def sample_pairs() -> tuple[np.ndarray, np.ndarray]:
            if groups is None:
                first = sampler.draw(group_size)
                return first, dataset.sample_future_steps(first, settings.near_steps, rng)
            first = groups.draw(group_size)
            second = dataset.shift(first, rng.integers(1, settings.near_steps + 1, (len(first), 1)))
            return first.ravel(), second.ravel()

        def compute_loss() -> Tensor:
            first, second = sample_pairs()
            before, after = dataset.get_observations(first), dataset.get_observations(second)
            # With a fixed camera, a static patch that no other episode shows is the agent itself.
            if not settings.fixed_camera:
                if before["frame"].size:
                    episodes = dataset.episode[first]
                    after["frame"] = swap_static_noise(before["frame"], after["frame"], episodes)
                before, after = _shift_randomly(before, rng), _shift_randomly(after, rng)
            features, embeddings = self.encode(concatenate_observations([before, after]))
            # Predicting the action keeps in the features what control needs.
            logits = self.inverse_model(torch.cat(features.chunk(2), dim=1))
            actions = self.tensor(dataset.action[first])
            inverse_loss = self._action_factors.compute_cross_entropy(logits, actions)
            if self.full_frame_projection is None:
                return compute_info_nce(*embeddings.chunk(2)) + inverse_loss
            halves = (half.split(group_size) for half in embeddings.chunk(2))
            group_losses = list(map(compute_info_nce, *halves, strict=True))
            full_frame_loss = compute_info_nce(
                *normalize(self.full_frame_projection(features)).chunk(2)
            )
            return torch.stack(group_losses).mean() + full_frame_loss + inverse_loss

        return self.run_gradient_steps(
            compute_loss, step_count, settings.reachability_learning_rate
        )


def _shift_randomly(observations: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Augments the frames in place, against overfitting."""
    rows, columns = rng.integers(-MAX_SHIFT_PIXELS, MAX_SHIFT_PIXELS + 1, 2)
    observations["frame"] = np.roll(observations["frame"], (rows, columns), axis=(1, 2))
    return observations
