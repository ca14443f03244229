"""Where the agent is on the landmark graph, and where each action leads from there.

The model is a set of tables, counted from stored steps. A goal enters only as a distance per
landmark, so a new goal needs no training.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from cairn.core.actions import ActionFactors
from cairn.networks.reachability import FRAME_EMBEDDING_SIZE

BEAM_SIZE = 64
LOCALIZATION_SHAPE = (3, BEAM_SIZE)
LANDMARKS, PROBABILITIES, HISTORY = range(3)
"""The rows of a localization, all zero before an episode: the likeliest landmarks in order, their
probabilities, and 1 + the likeliest landmark of each earlier step."""

TELEPORT_PROBABILITY = 1e-6  # per step, so that the filter recovers from a false match
SCORED_LANDMARK_COUNT = 8
REVISIT_PENALTY_NATS = 0.05  # per step in HISTORY, which fills a local minimum of the distance
MAX_PROGRESS_NATS = 2.0
PROGRESS_SHARPNESS = 3.0  # per nat
PREDICTED_ACTION_WEIGHT = 0.7  # against a sample's stored action
BEHAVIOR_CORRECTION = 0.8  # at 1, an action's frequency in the data has no effect
TARGET_SMOOTHING, BEHAVIOR_SMOOTHING = 0.01, 0.03  # their ratio is the score of an untried action


class OutcomeModel(nn.Module):
    """It is empty until `load_state_dict`, whose tables may have any number of landmarks."""

    keys: Tensor
    """[landmarks, key size] whose product with an observation's key is its log-likelihood."""
    edges: Tensor
    """[3, edges] source, target and count, from which distances to new goals are computed."""
    frame_embeddings: Tensor
    """[frames, embedding size] of a subsample of the stored steps, to localize new goals."""
    frame_landmarks: Tensor
    start_probabilities: Tensor
    """[landmarks]"""
    neighbors: Tensor
    """[landmarks, neighbors] where one step may lead, whatever the action."""
    neighbor_probabilities: Tensor
    sample_actions: Tensor
    """[landmarks, samples] the actions of stored steps at each landmark."""
    sample_outcomes: Tensor
    """[landmarks, samples, horizons] the landmarks that followed those steps."""
    sample_weights: Tensor
    """[landmarks] lower where the samples repeat a few steps."""
    subgoal_codes: Tensor
    """[landmarks, code size] for the subgoal policy."""
    task_distance: Tensor
    """[landmarks] in nats."""

    def __init__(self, action_factors: ActionFactors) -> None:
        super().__init__()
        self._action_factors = action_factors
        for name in OutcomeModel.__annotations__:
            self.register_buffer(name, torch.zeros(0))
        self.register_load_state_dict_pre_hook(_resize_buffers)

    @property
    def landmark_count(self) -> int:
        return len(self.keys)

    @property
    def is_tabular(self) -> bool:
        """Whether a key is the frame embedding followed by the observation's hash vector."""
        return self.keys.shape[-1] > FRAME_EMBEDDING_SIZE

    def localize(self, observation_keys: Tensor, localization: Tensor) -> Tensor:
        """One step of a Bayes filter. A frame alone often fits a distant landmark best."""
        if not self.landmark_count:
            return localization
        landmarks, probabilities = localization[:, LANDMARKS].long(), localization[:, PROBABILITIES]
        is_first = (probabilities[:, 0] == 0).float()
        # Filled in, not added: the ONNX optimizer drops an added scalar below 1e-8.
        teleport = TELEPORT_PROBABILITY / self.landmark_count
        prior = is_first.new_full((is_first.shape[0], self.landmark_count), teleport)
        flow = probabilities[..., None] * F.embedding(landmarks, self.neighbor_probabilities)
        prior.scatter_add_(
            1, F.embedding(landmarks, self.neighbors).flatten(1).long(), flow.flatten(1)
        )
        prior.addr_(is_first, self.start_probabilities)
        scores = prior.log_().addmm_(observation_keys[:, : self.keys.shape[1]], self.keys.T)
        scores, landmarks = scores.topk(min(BEAM_SIZE, self.landmark_count))
        beam = torch.stack([landmarks.float(), scores.softmax(1)], dim=1)
        history = torch.cat([1 + landmarks[:, :1], localization[:, HISTORY, :-1]], dim=1)
        return torch.cat([F.pad(beam, (0, BEAM_SIZE - scores.shape[1])), history[:, None]], dim=1)

    def compute_similarity(self, frame_embeddings: Tensor, localization: Tensor) -> Tensor:
        """[batch] the cosine similarity of each frame to its likeliest landmark."""
        keys = self.keys[localization[:, LANDMARKS, 0].long(), :FRAME_EMBEDDING_SIZE]
        return F.cosine_similarity(frame_embeddings, keys)

    def score_actions(
        self, localization: Tensor, distance: Tensor, predict_logits: Callable[[Tensor], Tensor]
    ) -> Tensor:
        """[batch, action columns] log-preferences, given each row's [landmarks] goal `distance`.

        Each sample i near the agent has a posterior weight w and an action distribution p: its
        stored action, mixed with `predict_logits` for the code of its outcome.

            target(a)   ~ sum_i w_i p_i(a) exp(PROGRESS_SHARPNESS progress_i)
            behavior(a) ~ sum_i w_i p_i(a)
            score(a)    = ln target(a) - BEHAVIOR_CORRECTION ln behavior(a)
        """
        history = localization[:, HISTORY].long()
        penalties = torch.full_like(localization[:, HISTORY], REVISIT_PENALTY_NATS) * (history > 0)
        distance = distance.scatter_add(1, (history - 1).clamp(min=0), penalties)
        landmarks = localization[:, LANDMARKS, :SCORED_LANDMARK_COUNT].long()
        outcomes = self.sample_outcomes[landmarks].long()
        outcome_distance = distance.gather(1, outcomes.flatten(1)).view(outcomes.shape).mean(3)
        progress = distance.gather(1, landmarks)[..., None] - outcome_distance
        progress = progress.clamp(-MAX_PROGRESS_NATS, MAX_PROGRESS_NATS)

        probabilities = localization[:, PROBABILITIES, :SCORED_LANDMARK_COUNT]
        behavior = (probabilities * self.sample_weights[landmarks])[..., None].expand_as(progress)
        target = behavior * (PROGRESS_SHARPNESS * progress).exp()
        weights = F.normalize(torch.stack([target, behavior], dim=1).flatten(2), p=1, dim=2)

        factors = self._action_factors
        columns = factors.to_tensor_columns(self.sample_actions[landmarks].flatten(1))
        stored = weights.new_zeros(weights.shape[0], 2, factors.column_count)
        for factor_columns in columns.unbind(2):
            stored.scatter_add_(2, factor_columns[:, None].expand_as(weights), weights)
        codes = F.embedding(outcomes[..., 0].flatten(1), self.subgoal_codes)
        predicted = weights @ factors.log_softmax(predict_logits(codes)).exp().mT
        target, behavior = stored.lerp(predicted, PREDICTED_ACTION_WEIGHT).unbind(1)
        correction = BEHAVIOR_CORRECTION * (behavior + BEHAVIOR_SMOOTHING).log()
        return (target + TARGET_SMOOTHING).log() - correction


def _resize_buffers(module: nn.Module, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
    for name, buffer in module.named_buffers():
        if (saved := state.get(prefix + name)) is not None:
            setattr(module, name, torch.empty_like(saved, device=buffer.device))
