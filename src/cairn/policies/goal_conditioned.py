"""The explorer's policy, for training, evaluation and navigation alike."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from cairn.core.arrays import Array, convert_tensor, get_namespace, select_rows
from cairn.core.encoders import to_tensors
from cairn.core.settings import NonNegativeFloat, PositiveInt, Settings
from cairn.core.spaces import Spaces
from cairn.data.observations import compute_hash_vectors
from cairn.networks.belief import LSTM_SIZE
from cairn.networks.goal_q_network import (
    EXPLORE_GOAL,
    FIRST_FRONTIER_GOAL,
    TASK_GOAL,
    ExplorerNetwork,
)
from cairn.networks.outcome_model import LANDMARKS, LOCALIZATION_SHAPE, OutcomeModel
from cairn.networks.state_encoder import Embeddings
from cairn.policies.action_repeat import make_repeat_state, repeat_actions
from cairn.policies.action_table import ActionTable
from cairn.policies.base import Policy, PolicyState
from cairn.policies.stall_recovery import make_stall_state, recover_from_stalls

SCORE_WEIGHTS = np.array(
    [
        # Q value, outcome model, repeating the previous action, repeating a no-op
        [1.0, 0.0, 0.0, 0.0],  # EXPLORE_GOAL
        [1.0, 0.3, 0.0, 0.0],  # TASK_GOAL
        [0.2, 0.7, 0.15, -0.9],  # any landmark
    ]
)
_MEMBER_STATE_SHAPES = {"recurrent_state": (2, LSTM_SIZE), "localization": LOCALIZATION_SHAPE}


class SamplingSettings(Settings):
    goal_temperature: NonNegativeFloat = 0.08
    """Of the softmax over action scores. A greedy policy would repeat its mistakes."""
    explore_temperature: NonNegativeFloat = 0.15
    explore_repeat_steps: PositiveInt = 8
    """The longest repetition of an action under the exploration goal."""


class StepOutputs(NamedTuple):
    q_values: Tensor
    """[batch, action columns, 2] for EXPLORE_GOAL and TASK_GOAL."""
    localization: Tensor
    embeddings: Embeddings


class RecurrentGoalPolicy(Policy):
    """Averages the action scores of an ensemble, whose members seldom err in the same state.

    `select_actions` pursues `goal_id`. Other goals go through `encode_step`, `score_actions` and
    `sample_actions`.
    """

    detects_noops = True

    def __init__(
        self,
        spaces: Spaces,
        settings: SamplingSettings,
        ensemble: Sequence[ExplorerNetwork],
        rng: np.random.Generator,
        goal_id: int = EXPLORE_GOAL,
        has_stall_recovery: bool = False,
        action_table: ActionTable | None = None,
    ) -> None:
        super().__init__(spaces, rng)
        self.ensemble = nn.ModuleList(ensemble)
        self._members, self._settings = list(ensemble), settings
        self._goal_id, self._has_stall_recovery = goal_id, has_stall_recovery
        self.action_table = action_table
        self.compute_hash_vectors: Callable[[Array], Array] = compute_hash_vectors
        """For a tabular graph. An export substitutes a table, since ONNX has no hash function."""

    def forward(
        self,
        frames: Tensor,
        vectors: Tensor,
        hash_vectors: Tensor,
        previous_actions: Tensor,
        recurrent_state: Tensor,
        localization: Tensor,
    ) -> tuple[list[StepOutputs], Tensor]:
        """Each member's outputs, and the next recurrent state. States have a member axis."""
        outputs, next_states = [], []
        for index, member in enumerate(self._members):
            embeddings, next_state = member.state_encoder(
                frames, vectors, previous_actions, recurrent_state[:, index]
            )
            keys = torch.cat([embeddings.frame_embedding, hash_vectors], dim=1)
            next_localization = member.outcome_model.localize(keys, localization[:, index])
            q_values = member.q_network(embeddings.features)
            outputs.append(StepOutputs(q_values, next_localization, embeddings))
            next_states.append(next_state)
        return outputs, torch.stack(next_states, dim=1)

    def get_tabular_models(self) -> list[OutcomeModel]:
        return [member.outcome_model for member in self._members if member.outcome_model.is_tabular]

    def get_initial_state(self, batch_size: int) -> PolicyState:
        state = super().get_initial_state(batch_size) | {
            "repeat": make_repeat_state(batch_size),
            "noop_mask": np.zeros((batch_size, self.spaces.action_factors.column_count), bool),
        }
        for name, shape in _MEMBER_STATE_SHAPES.items():
            state[name] = np.zeros((batch_size, len(self._members), *shape), np.float32)
            state[f"next_{name}"] = state[name].copy()
        return state | (make_stall_state(batch_size) if self._has_stall_recovery else {})

    def select_actions(
        self, observations: Array, state: PolicyState, deterministic: bool = False
    ) -> Array:
        outputs, goal_ids = self.encode_step(observations, state), np.array([self._goal_id])
        scores = self.apply_table(
            self.score_actions(outputs, state, goal_ids), observations, goal_ids
        )
        if deterministic:
            return self.spaces.action_factors.select_best(scores, observations["illegal_actions"])
        actions = self.sample_actions(observations, state, scores, goal_ids)
        if not self._has_stall_recovery:
            return actions
        belief_embedding = convert_tensor(outputs[0].embeddings.belief_embedding, scores)
        return recover_from_stalls(actions, belief_embedding, state, self.spaces.actions, self.rng)

    @torch.inference_mode()
    def encode_step(self, observations: Array, state: PolicyState) -> list[StepOutputs]:
        """In float32: for so few rows, converting weights to bfloat16 costs more than it saves."""
        device, vectors = self._members[0].q_network.device, observations["vector"]
        is_tabular = bool(self.get_tabular_models())
        hash_vectors = self.compute_hash_vectors(observations) if is_tabular else vectors[:, :0]
        history = (state[name] for name in ("previous_action", *_MEMBER_STATE_SHAPES))
        inputs = (torch.as_tensor(array, device=device) for array in (hash_vectors, *history))
        outputs, next_state = self(*to_tensors(observations, device), *inputs)
        next_localization = torch.stack([output.localization for output in outputs], 1)
        state["next_recurrent_state"] = convert_tensor(next_state, vectors)
        state["next_localization"] = convert_tensor(next_localization, vectors)
        return outputs

    @torch.inference_mode()
    def score_actions(
        self,
        outputs: Sequence[StepOutputs],
        state: PolicyState,
        goal_ids: np.ndarray,
        goal_distances: Tensor | None = None,
    ) -> Array:
        """[batch, action columns] a Q value, plus the outcome model's preference.

        `goal_ids` has an entry per row, or one for all rows. `goal_distances` is [goals,
        landmarks]. Without it, every row's goal must be a fixed one. A landmark goal has no Q
        value of its own, and takes that of exploration, which avoids obstacles where the graph
        has few samples.
        """
        previous = self.spaces.action_factors.to_column_mask(state["previous_action"])
        xp, weights = get_namespace(previous), SCORE_WEIGHTS[goal_ids.clip(max=FIRST_FRONTIER_GOAL)]
        q_weight, outcome_weight, repeat_weight, noop_weight = map(xp.asarray, weights.T[..., None])
        q_values = torch.stack([output.q_values for output in outputs]).mean(0)
        q_values, is_task = convert_tensor(q_values, previous), xp.asarray(goal_ids == TASK_GOAL)
        scores = q_weight * select_rows(
            is_task, q_values[..., TASK_GOAL], q_values[..., EXPLORE_GOAL]
        )
        has_goal = goal_ids != EXPLORE_GOAL
        rows: Any = slice(None) if has_goal.all() else np.flatnonzero(has_goal)
        for member, output in zip(self._members, outputs, strict=True):
            if (model := member.outcome_model).landmark_count and has_goal.any():
                localization = output.localization[rows]
                row_distances = (
                    model.task_distance
                    if goal_distances is None
                    else goal_distances[goal_ids[rows]]
                ).expand(localization.shape[0], -1)
                predict = partial(member.subgoal_policy, output.embeddings.features[rows])
                preference = model.score_actions(localization, row_distances, predict)
                scores[rows] += (
                    outcome_weight[rows] * convert_tensor(preference, scores) / len(outputs)
                )
        return scores + xp.where(state["noop_mask"], noop_weight, repeat_weight * previous)

    def apply_table(self, scores: Array, observations: Array, goal_ids: np.ndarray) -> Array:
        """For the task, exact values replace the networks' where there are any."""
        if not self.action_table:
            return scores
        is_task = get_namespace(scores).asarray(goal_ids == TASK_GOAL)
        hash_vectors = self.compute_hash_vectors(observations)
        return self.action_table.replace_scores(scores, hash_vectors, is_task)

    def sample_actions(
        self, observations: Array, state: PolicyState, scores: Array, goal_ids: np.ndarray
    ) -> Array:
        """From a softmax over `scores`. Exploring rows repeat their actions."""
        xp, settings = get_namespace(scores), self._settings
        is_exploring = goal_ids[:, None] == EXPLORE_GOAL
        temperature = np.where(
            is_exploring, settings.explore_temperature, settings.goal_temperature
        )
        scores = scores + xp.asarray(temperature) * self.rng.gumbel(size=scores.shape)
        actions = self.spaces.action_factors.select_best(scores, observations["illegal_actions"])
        state["repeat"] = state["repeat"] * xp.asarray(is_exploring)
        return repeat_actions(actions, state["repeat"], settings.explore_repeat_steps, self.rng)

    def record_step(self, state: PolicyState, actions: Array, is_noop: Array) -> None:
        """A no-op leaves the state unchanged, as the training data omits it."""
        columns = self.spaces.action_factors.to_column_mask(actions)
        state["noop_mask"] = (state["noop_mask"] | columns) & is_noop[:, None]
        state["previous_action"] = select_rows(is_noop, state["previous_action"], actions)
        for name in _MEMBER_STATE_SHAPES:
            state[name] = select_rows(is_noop, state[name], state[f"next_{name}"])


def get_likeliest_landmarks(state: PolicyState) -> np.ndarray:
    """[batch] according to the first member, after `encode_step`."""
    return state["next_localization"][:, 0, LANDMARKS, 0].astype(int)
