"""Localizes a goal that is given as one observation."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy.sparse import csr_array
from scipy.special import softmax
from torch import Tensor

from cairn.graph.diffusion import DiffusionDistance
from cairn.graph.outcomes import MATCH_TEMPERATURE
from cairn.networks.outcome_model import OutcomeModel
from cairn.networks.reachability import FRAME_EMBEDDING_SIZE

MAX_MATCH_RADII = 1.5  # between the goal and the nearest stored frame
MATCH_SCALE_RADII = 0.1  # a landmark that is this much further is e times less likely
CANDIDATE_COUNT = 32
NEARBY_NATS, NEARBY_FRACTION = 3.0, 0.03  # of the landmarks; the larger set applies
MIN_CONFIDENCE = 0.8
LOCATION_WEIGHT_FRACTION = 0.9  # of the highest confidence, for a candidate to share its location
PIXEL_SAMPLE_SIZE = 256
MAX_PIXEL_ERROR_RATIO = 1.2  # relative to the error between two unrelated frames
MAX_TABULAR_ERROR_RATIO = 0.4  # every known observation is a thumbnail; this allows for JPEG


@dataclass(frozen=True)
class ObservationGoal:
    frame_embedding: Tensor
    similarity: float
    """The cosine similarity to the nearest stored frame."""
    frame_radius: float
    nearby_mask: np.ndarray
    """[landmarks] the likeliest location and its surroundings. A match elsewhere is aliasing."""
    confidence: float
    """The probability that the goal lies within `nearby_mask`."""
    distance: Tensor
    """[landmarks] the directed diffusion distance to the goal."""

    @property
    def is_ambiguous(self) -> bool:
        return self.confidence < MIN_CONFIDENCE

    def compute_mismatch(self, frame_embedding: Tensor) -> float:
        """Return the cosine distance to the goal, minus the nearest stored frame's, in radii."""
        return (self.similarity - float(frame_embedding @ self.frame_embedding)) / self.frame_radius


class GoalLocalizer:
    def __init__(self, model: OutcomeModel, landmark_radius: float) -> None:
        keys = model.keys[:, :FRAME_EMBEDDING_SIZE]
        self._embeddings = model.frame_embeddings.float()
        self._frame_landmarks = model.frame_landmarks.long()
        self._landmark_count = len(keys)
        distance_scale = float(keys[0].norm()) * MATCH_TEMPERATURE
        self._frame_radius = landmark_radius / distance_scale
        sources, targets, counts = model.edges.cpu().numpy()
        edge_counts = csr_array((counts, (sources, targets)), shape=(len(keys), len(keys)))
        self._undirected = DiffusionDistance(edge_counts)
        self._directed = DiffusionDistance(edge_counts, directed=True)

    def localize(self, frame_embedding: Tensor) -> ObservationGoal | None:
        """Return None if no landmark matches."""
        count = min(CANDIDATE_COUNT, self._landmark_count)
        best_similarities = frame_embedding.new_full((self._landmark_count,), -1).scatter_reduce(
            0, self._frame_landmarks, self._embeddings @ frame_embedding, "amax"
        )
        similarities, candidates = (
            values.cpu().numpy() for values in best_similarities.topk(count)
        )
        if similarities[0] < 1 - MAX_MATCH_RADII * self._frame_radius:
            return None
        probabilities = softmax(similarities / (MATCH_SCALE_RADII * self._frame_radius))
        separation = self._undirected.compute_distances(candidates[:, None])
        limits = np.quantile(separation, NEARBY_FRACTION, axis=0).clip(min=NEARBY_NATS)
        nearby_masks = separation <= limits
        confidences = probabilities @ nearby_masks[candidates]
        # Of the candidates that share the likeliest location, the first matches best.
        best = int(np.argmax(confidences >= LOCATION_WEIGHT_FRACTION * confidences.max()))
        weights = np.zeros((self._landmark_count, 1))
        weights[candidates, 0] = probabilities * nearby_masks[candidates, best]
        distance = self._directed.compute_weighted_distances(weights)[:, 0]
        return ObservationGoal(
            frame_embedding,
            float(similarities[0]),
            self._frame_radius,
            nearby_masks[:, best],
            float(confidences[best]),
            torch.tensor(distance, device=frame_embedding.device),
        )


def resembles_thumbnails(image: np.ndarray, thumbnails: np.ndarray, is_tabular: bool) -> bool:
    """Even an unrelated image gets some embedding, so its pixels must be plausible as well."""
    pixels = thumbnails.reshape(len(thumbnails), -1)
    sample = pixels[:: max(len(pixels) // PIXEL_SAMPLE_SIZE, 1)].astype(np.int16)
    baseline_error = np.abs(sample - np.roll(sample, len(sample) // 3, axis=0)).mean()
    errors = np.abs(pixels - image.ravel().astype(np.int16)).mean(1)
    max_ratio = MAX_TABULAR_ERROR_RATIO if is_tabular else MAX_PIXEL_ERROR_RATIO
    return bool(errors.min() <= max_ratio * baseline_error)
