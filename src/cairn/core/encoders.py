"""Networks that turn observations into features."""

from contextlib import nullcontext
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from cairn.core.arrays import Array
from cairn.core.devices import get_fast_dtype
from cairn.core.errors import InputError
from cairn.core.spaces import NO_FRAME, Spaces

FEATURE_SIZE = 256
MIN_FRAME_SIDE = 12  # pixels; the convolutions leave nothing of a smaller frame


@dataclass(frozen=True)
class EncoderSpec:
    convolutions: tuple[tuple[int, int, int], ...]
    """The channels, kernel size and stride of each."""
    features: int = FEATURE_SIZE
    is_normalized: bool = True


def make_two_layer_spec(channels: int) -> EncoderSpec:
    """Small enough to train on a CPU."""
    return EncoderSpec(((channels, 6, 3), (2 * channels, 3, 2)))


TINY, SMALL = make_two_layer_spec(16), make_two_layer_spec(32)
NATURE = EncoderSpec(((32, 8, 4), (64, 4, 2), (64, 3, 1)), features=512, is_normalized=False)
"""The encoder of DQN (Mnih et al., 2015), which most libraries use on frames of 84 by 84."""
ENCODER_SPECS = {"tiny": TINY, "small": SMALL, "nature": NATURE}


def to_tensors(observations: Array, device: torch.device) -> tuple[Tensor, Tensor]:
    """The frames and the vectors, as floats of about unit size."""
    frames = torch.as_tensor(observations["frame"], device=device)
    vectors = torch.as_tensor(observations["vector"], device=device)
    # bfloat16 holds these values exactly, and autocast would only convert them again.
    is_autocast = torch.is_autocast_enabled(device.type) and not torch.compiler.is_exporting()
    dtype = get_fast_dtype(device) if is_autocast else torch.float32
    frames = frames.to(dtype)
    return torch.add(frames.new_tensor(-1), frames, alpha=1 / 64, out=frames), vectors


class Encoder(nn.Module):
    """Convolutions for the frame, a layer for the vector, and one that joins them."""

    def __init__(self, spaces: Spaces, spec: EncoderSpec = SMALL) -> None:
        super().__init__()
        self.convolutions = self.vector_layer = None
        size, features = 0, spec.features
        if spaces.frame_shape != NO_FRAME:
            rows, columns, depth = spaces.frame_shape
            self.convolutions = nn.Sequential()
            for channels, kernel, stride in spec.convolutions:
                self.convolutions.append(nn.Conv2d(depth, channels, kernel, stride))
                self.convolutions.append(nn.ReLU(inplace=True))
                rows, columns = ((side - kernel) // stride + 1 for side in (rows, columns))
                depth = channels
            if min(rows, columns) < 1:
                raise InputError(
                    f"frame_size={spaces.frame_shape[:2]} is too small for this network. Raise it."
                )
            size += rows * columns * depth
        if spaces.vector_size:
            self.vector_layer = nn.Sequential(nn.Linear(spaces.vector_size, features), nn.ReLU())
            size += features
        normalization = nn.LayerNorm(features) if spec.is_normalized else nn.Identity()
        self.head = nn.Sequential(nn.Linear(size, features), normalization, nn.ReLU())

    def forward(self, observations: np.ndarray) -> Tensor:
        """[batch] observations to [batch, features]."""
        return self.encode(*to_tensors(observations, next(self.parameters()).device))

    def encode(self, frames: Tensor, vectors: Tensor) -> Tensor:
        # An exported graph is in float32, whatever the machine that exports it.
        is_exporting = torch.compiler.is_exporting()
        with torch.autocast(frames.device.type, enabled=False) if is_exporting else nullcontext():
            return self._compute_features(frames, vectors)

    def _compute_features(self, frames: Tensor, vectors: Tensor) -> Tensor:
        parts = []
        if self.convolutions:
            # Permuted views keep the channels last in memory, where convolutions are fastest.
            maps = self.convolutions(frames.permute(0, 3, 1, 2))
            parts.append(maps.permute(0, 2, 3, 1).flatten(1))
        if self.vector_layer:
            # bfloat16 would round a coordinate to 256 levels.
            with torch.autocast(vectors.device.type, enabled=False):
                parts.append(self.vector_layer(vectors))
        return self.head(torch.cat(parts, dim=1) if len(parts) > 1 else parts[0])


def make_mlp(input_size: int, output_size: int, hidden_size: int = FEATURE_SIZE) -> nn.Sequential:
    return nn.Sequential(
        nn.Linear(input_size, hidden_size), nn.ReLU(), nn.Linear(hidden_size, output_size)
    )
