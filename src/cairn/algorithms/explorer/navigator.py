"""Navigates to the location of an observation, with the controller that reaches frontier goals."""

import numpy as np
import torch

from cairn.algorithms.base import PolicyActor
from cairn.algorithms.explorer.config import ExplorerSettings
from cairn.algorithms.explorer.controller import GoalState, randomize_stalled_actions
from cairn.algorithms.explorer.goal_detection import GoalDetector, RotationScan
from cairn.algorithms.explorer.learner import ExplorerLearner
from cairn.algorithms.explorer.observation_goal import GoalLocalizer, ObservationGoal
from cairn.core.spaces import Spaces
from cairn.networks.goal_q_network import FIRST_FRONTIER_GOAL
from cairn.policies.goal_conditioned import RecurrentGoalPolicy, get_likeliest_landmarks

LAST_SEARCH_STEPS = 80  # near the goal


class Navigator:
    """It trains nothing. `learner` must have an outcome model, and needs no shards."""

    def __init__(
        self,
        spaces: Spaces,
        settings: ExplorerSettings,
        learner: ExplorerLearner,
        rng: np.random.Generator,
    ) -> None:
        attributes, self._settings = learner.get_policy_attributes(), settings
        self._network = learner.copy_network(attributes["network"])
        self._is_rotation_action = attributes["is_rotation_action"]
        self._policy = RecurrentGoalPolicy(spaces, settings, [self._network], rng)
        self._localizer = GoalLocalizer(self._network.outcome_model, settings.landmark_radius)
        self.is_tabular = self._network.outcome_model.is_tabular

    @torch.no_grad()
    def find_goal(self, observations: np.ndarray) -> ObservationGoal | None:
        """`observations` is an array of one."""
        _, [frame_embedding] = self._network.state_encoder.reachability.encode(observations)
        return self._localizer.localize(frame_embedding)

    def start_attempt(self, goal: ObservationGoal, is_last: bool) -> GoalAttempt:
        scan = RotationScan(self._is_rotation_action, self._policy.rng)
        detector = GoalDetector(self.is_tabular)
        return GoalAttempt(self._policy, self._settings, goal, detector, scan, is_last)


class GoalAttempt(PolicyActor[RecurrentGoalPolicy]):
    """Controls one environment for one episode.

    The last attempt at a goal also stops without a matching frame, at the goal's landmark.
    """

    def __init__(
        self,
        policy: RecurrentGoalPolicy,
        settings: ExplorerSettings,
        goal: ObservationGoal,
        detector: GoalDetector,
        scan: RotationScan,
        is_last: bool,
    ) -> None:
        super().__init__(policy)
        self._settings, self._goal, self._scan = settings, goal, scan
        self._goal_state, self._detector = GoalState(), detector
        self._remaining_search_steps = LAST_SEARCH_STEPS if is_last else np.inf
        self.is_matched = self.should_stop = False
        """Both are of the observation that `select_actions` last received."""

    def select_actions(self, observations: np.ndarray) -> np.ndarray:
        policy, state, goal = self.policy, self.policy_state, self._goal
        [output] = policy.encode_step(observations, state)
        [landmark], [embedding] = get_likeliest_landmarks(state), output.embeddings.frame_embedding
        is_nearby = bool(goal.nearby_mask[landmark])
        self._remaining_search_steps -= is_nearby
        self.is_matched = self._detector.detect_goal(goal.compute_mismatch(embedding), is_nearby)
        self.should_stop = self.is_matched or (
            self._remaining_search_steps < 0 and not goal.distance[landmark]
        )
        self._goal_state.record_landmark(int(landmark))
        if (rotation := self._scan.select_action(embedding, is_nearby)) is not None:
            return np.array([rotation])
        goal_ids = np.array([FIRST_FRONTIER_GOAL])
        goal_distances = goal.distance.expand(FIRST_FRONTIER_GOAL + 1, -1)
        scores = policy.score_actions([output], state, goal_ids, goal_distances)
        actions = policy.sample_actions(observations, state, scores, goal_ids)
        is_stalled = np.array([self._goal_state.stalled_steps >= self._settings.stuck_steps])
        return randomize_stalled_actions(actions, is_stalled, policy.spaces.actions, policy.rng)
