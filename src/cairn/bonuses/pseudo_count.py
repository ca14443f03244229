"""Pseudo-counts (Bellemare et al., 2016): visit counts derived from a density model.

If the model gives an observation probability p before training on it, and p' after:

    N     = p (1 - p') / (p' - p)
    bonus = 1 / sqrt(N + 0.01)
"""

import cv2
import numpy as np
from pydantic import Field

from cairn.bonuses.base import Bonus, BonusSettings
from cairn.core.checkpointable import Checkpointable
from cairn.core.settings import PositiveInt
from cairn.data.transition import Transition

COUNT_FLOOR = 0.01
MAX_PREDICTION_GAIN_NATS = 50.0  # N is negligible well below this


class PseudoCountSettings(BonusSettings):
    side: PositiveInt = Field(12, ge=2, le=64)
    """Frames are modeled in grayscale, at this height and width."""
    levels: PositiveInt = Field(8, ge=2, le=16)
    """Quantization levels per pixel and per vector element."""


class ContextModel(Checkpointable):
    """An autoregressive density model: a frequency table per symbol, given two earlier symbols.

    In an image those are the pixels to its left and above it.
    """

    def __init__(self, parents: np.ndarray, levels: int) -> None:
        """`parents` is [2, symbols]: positions of earlier symbols, or -1 for none."""
        self._parents, self._levels = parents, levels
        self._counts = np.zeros((parents.shape[1] * levels**2, levels), np.int32)
        self._totals = np.zeros(len(self._counts), np.int32)

    def update_counts(self, symbols: np.ndarray) -> tuple[float, float]:
        """Count `symbols`, and return their log-probability before and after the update."""
        left, above = np.append(symbols, 0)[self._parents]
        context_indices = (np.arange(len(symbols)) * self._levels + left) * self._levels + above
        # The prior is uniform, with the weight of one observation.
        count, total = (
            self._counts[context_indices, symbols] + 1 / self._levels,
            self._totals[context_indices] + 1,
        )
        self._counts[context_indices, symbols] += 1
        self._totals[context_indices] += 1
        return np.log(count / total).sum(), np.log((count + 1) / (total + 1)).sum()


def compute_pseudo_count(log_prob: np.ndarray, recoding_log_prob: np.ndarray) -> np.ndarray:
    """Return p (1 - p') / (p' - p), computed in log space: both may be as small as 1e-100."""
    prediction_gain = np.clip(
        recoding_log_prob - log_prob, np.finfo(float).eps, MAX_PREDICTION_GAIN_NATS
    )
    return -np.expm1(recoding_log_prob) / np.expm1(prediction_gain)


class PseudoCountBonus(Bonus):
    settings: PseudoCountSettings

    def setup(self) -> None:
        side = self.settings.side if self.spaces.frame_shape[0] else 0
        position = np.arange(side**2 + self.spaces.vector_size)
        above = position - np.where(position < side**2, side, 2)
        parents = np.stack([position - 1, above]).clip(min=-1)
        self._model = ContextModel(parents, self.settings.levels)

    def reward(self, transition: Transition) -> np.ndarray:
        log_probs = [
            self._model.update_counts(row)
            for row in self._quantize_observations(transition.next_observation)
        ]
        return (compute_pseudo_count(*np.transpose(log_probs)) + COUNT_FLOOR) ** -0.5

    def _quantize_observations(self, observations: np.ndarray) -> np.ndarray:
        unit_values = (np.tanh(observations["vector"]) + 1) / 2
        if observations["frame"].size:
            size = (self.settings.side,) * 2
            gray_frames = observations["frame"].mean(3, dtype=np.float32) / 256
            resized_frames = [
                cv2.resize(frame, size, interpolation=cv2.INTER_AREA).ravel()
                for frame in gray_frames
            ]
            unit_values = np.hstack([resized_frames, unit_values])
        return (unit_values * self.settings.levels).astype(int).clip(max=self.settings.levels - 1)
