"""The explorer's actor: localize on the graph, select a goal, and act toward it."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from cairn.algorithms.base import ActorUpdate, Extras, GoalSummary, PolicyActor
from cairn.algorithms.explorer.config import ExplorerSettings
from cairn.algorithms.explorer.controller import GoalController, randomize_stalled_actions
from cairn.algorithms.explorer.goal_set import GoalSet
from cairn.algorithms.explorer.ppo_locomotion import GoalActorCritic, RolloutStep
from cairn.algorithms.explorer.summaries import summarize_goal
from cairn.algorithms.explorer.task_reward import relabel_transition
from cairn.algorithms.explorer.untried_actions import UntriedActions
from cairn.core.spaces import Spaces
from cairn.core.success import SuccessRule
from cairn.data.graph_summary import GraphSummary
from cairn.data.transition import Transition
from cairn.networks.goal_q_network import (
    EXPLORE_GOAL,
    FIRST_FRONTIER_GOAL,
    TASK_GOAL,
    ExplorerNetwork,
)
from cairn.networks.outcome_model import LANDMARKS, PROBABILITIES
from cairn.policies.action_repeat import repeat_actions
from cairn.policies.action_table import ActionTable
from cairn.policies.goal_conditioned import RecurrentGoalPolicy, get_likeliest_landmarks

BOOTSTRAP_REPEAT_STEPS = 40  # at most; long enough to show which actions are rotations
OFF_GRAPH_RADII = 1.75  # between a frame and its likeliest landmark


@dataclass(frozen=True)
class ExplorerUpdate(ActorUpdate):
    """Weights, graph and goals belong together, and change together."""

    goal_set: GoalSet | None
    """None during the bootstrap."""
    graph_summary: GraphSummary | None
    success_rule: SuccessRule | None
    ppo_weights: Mapping[str, Tensor] | None
    action_table: ActionTable | None
    new_goal_ids: Mapping[int, int] = field(default_factory=dict)
    """Of the frontier goals that were being pursued, by their old ids."""
    recurrent_states: Mapping[int, np.ndarray] = field(default_factory=dict)
    """Of the running episodes under the new weights, by environment index."""
    landmarks: Mapping[int, int] = field(default_factory=dict)
    """Where those episodes are on the new graph."""


class ExplorerActor(PolicyActor[RecurrentGoalPolicy]):
    transient_attributes = (
        "policy",
        "_update",
        "_ppo_network",
        "_ppo_step",
        "_goal_distances",
        "_network",
    )

    def __init__(
        self,
        spaces: Spaces,
        settings: ExplorerSettings,
        rng: np.random.Generator,
        device: torch.device,
    ) -> None:
        self._network = network = ExplorerNetwork(spaces, settings).to(device)
        super().__init__(RecurrentGoalPolicy(spaces, settings, [network], rng))
        self._spaces, self._settings, self._device = spaces, settings, device
        self.controller = GoalController(spaces.copies, settings, rng)
        self.untried_actions = UntriedActions(spaces.action_factors, rng)
        uses_ppo = settings.locomotion == "ppo"
        self._ppo_network = GoalActorCritic(spaces.action_factors).to(device) if uses_ppo else None
        self._ppo_step: RolloutStep | None = None
        self._update: ExplorerUpdate
        self._goal_distances: Tensor

    def select_actions(self, observations: np.ndarray) -> np.ndarray:
        goal_set, state, action_count = (
            self._update.goal_set,
            self.policy_state,
            self._spaces.actions,
        )
        if goal_set is None:
            proposed = self.rng.integers(action_count, size=len(observations))
            return repeat_actions(proposed, state["repeat"], BOOTSTRAP_REPEAT_STEPS, self.rng)
        [output] = self.policy.encode_step(observations, state)
        landmarks = get_likeliest_landmarks(state)
        similarity = self._network.outcome_model.compute_similarity(
            output.embeddings.frame_embedding, output.localization
        )
        min_similarity = 1 - OFF_GRAPH_RADII * goal_set.graph.metric.frame_radius
        is_off_graph = similarity.cpu().numpy() < min_similarity
        goal_ids = self.controller.update_goals(goal_set, landmarks, is_off_graph)
        scores = self.policy.score_actions([output], state, goal_ids, self._goal_distances)
        scores = self.policy.apply_table(scores, observations, goal_ids)
        actions = self.policy.sample_actions(observations, state, scores, goal_ids)
        if self._ppo_network:
            inputs = output.embeddings.features, observations["illegal_actions"], goal_ids
            self._ppo_step = self._ppo_network.sample_step(*inputs, goal_set, self.rng) | {
                "landmark": landmarks
            }
            actions = np.where(goal_ids >= FIRST_FRONTIER_GOAL, self._ppo_step["action"], actions)
        actions = randomize_stalled_actions(
            actions, self.controller.get_stall_mask(), action_count, self.rng
        )
        if self._settings.try_untried:
            actions = self.untried_actions.replace_tried(
                observations, actions, goal_ids == EXPLORE_GOAL
            )
        return actions

    def record_transition(self, transition: Transition) -> Extras:
        transition, controller = (
            relabel_transition(self._update.success_rule, transition),
            self.controller,
        )
        super().record_transition(transition)
        if step := self._ppo_step:
            is_followed = (transition.action == step["action"]) & ~transition.ended
            step["is_on_policy"] = (step["goal_id"] >= FIRST_FRONTIER_GOAL) & is_followed
        controller.add_rewards(transition.reward)
        ended_indices = np.flatnonzero(transition.ended).tolist()
        return {
            "task_env_indices": [index for index in ended_indices if controller.end_episode(index)],
            "goal_outcomes": controller.pop_goal_outcomes(),
            "goal_ids": controller.get_goal_ids(),
            "ppo_step": step,
        }

    def apply_update(self, update: ExplorerUpdate) -> None:
        self._update, self.policy.action_table = update, update.action_table
        self._network.load_state_dict(update.weights)
        if self._ppo_network and update.ppo_weights:
            self._ppo_network.load_state_dict(update.ppo_weights)
        self.controller.remap_goals(update.new_goal_ids)
        for env_index, recurrent_state in update.recurrent_states.items():
            self.policy_state["recurrent_state"][env_index] = recurrent_state
        for env_index, landmark in update.landmarks.items():
            localization = self.policy_state["localization"][env_index, 0]
            localization[:] = 0
            localization[[LANDMARKS, PROBABILITIES], 0] = landmark, 1
        if update.goal_set:
            self._goal_distances = torch.tensor(
                update.goal_set.distance.T, device=self._device
            ).contiguous()
            self._goal_distances[TASK_GOAL] = self._network.outcome_model.task_distance

    def get_goal_summary(self, env_index: int) -> GoalSummary:
        state = self.controller.goal_states[env_index]
        return summarize_goal(state, self._update.goal_set, self._update.graph_summary)

    def truncate_episodes(self) -> None:
        super().truncate_episodes()
        self.controller.truncate_episodes()
