"""Selects each environment's goal at each step: a frontier landmark, exploration or the task."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from cairn.algorithms.explorer.config import ExplorerSettings
from cairn.algorithms.explorer.goal_set import GoalSet
from cairn.core.checkpointable import Checkpointable, StateDict, load_dataclass
from cairn.networks.goal_q_network import EXPLORE_GOAL, FIRST_FRONTIER_GOAL, TASK_GOAL

ARRIVED_TIMEOUT_STEPS = 8  # without progress, once the goal counts as reached
FAILURE_TIMEOUT_MULTIPLIER = 3  # after a failed attempt, the next would likely fail too
MAX_NOVEL_VISIT_COUNT = 4.0  # episodes
NEARBY_GOAL_NATS = 1.5
RECENT_LANDMARK_COUNT = 20
RANDOM_ACTION_PROBABILITY = 0.5  # per step, while stalled


@dataclass
class GoalState:
    """Of one environment, in its current episode."""

    goal_id: int = EXPLORE_GOAL
    landmark: int = 0
    min_goal_distance: float = np.inf
    has_arrived: bool = False
    steps_until_timeout: int = 0
    is_first_goal: bool = True
    recent_landmarks: list[int] = field(default_factory=list)
    stalled_steps: int = 0
    """Consecutive steps among `recent_landmarks`."""
    is_task_episode: bool = False
    positive_return: float = 0.0

    def record_landmark(self, landmark: int) -> None:
        self.landmark = landmark
        self.stalled_steps = self.stalled_steps + 1 if landmark in self.recent_landmarks else 0
        self.recent_landmarks = [*self.recent_landmarks[1 - RECENT_LANDMARK_COUNT :], landmark]


def randomize_stalled_actions(
    actions: np.ndarray, is_stalled: np.ndarray, action_count: int, rng: np.random.Generator
) -> np.ndarray:
    """An offline learner avoids untried actions, so without these a stall would persist."""
    random_action_mask = is_stalled & (rng.random(len(actions)) < RANDOM_ACTION_PROBABILITY)
    return np.where(random_action_mask, rng.integers(action_count, size=len(actions)), actions)


class GoalController(Checkpointable):
    transient_attributes = ("_rng",)  # the actor's

    def __init__(self, num_envs: int, settings: ExplorerSettings, rng: np.random.Generator) -> None:
        self._settings, self._rng = settings, rng
        self.goal_states = [GoalState() for _ in range(num_envs)]
        self.goal_outcomes: list[bool] = []
        """For each frontier attempt that has ended, whether the graph says that it arrived."""

    def update_goals(
        self, goal_set: GoalSet, landmarks: np.ndarray, is_off_graph: np.ndarray
    ) -> np.ndarray:
        """Given each environment's likeliest landmark, return its goal id."""
        for state, landmark, is_far in zip(self.goal_states, landmarks, is_off_graph, strict=True):
            state.record_landmark(int(landmark))
            state.steps_until_timeout -= 1
            if state.goal_id >= FIRST_FRONTIER_GOAL:
                self._track_progress(state, goal_set)
            elif state.goal_id == TASK_GOAL and state.positive_return >= goal_set.return_threshold:
                state.goal_id = EXPLORE_GOAL  # the episode continues, and may hold more reward
                self._select_goal(state, goal_set)
            elif state.goal_id == EXPLORE_GOAL and state.steps_until_timeout < 0:
                self._select_goal(state, goal_set)
            elif is_far or goal_set.visit_counts[landmark] <= MAX_NOVEL_VISIT_COUNT:
                state.steps_until_timeout = max(
                    state.steps_until_timeout, self._settings.explore_timeout_steps
                )
        return self.get_goal_ids()

    def get_goal_ids(self) -> np.ndarray:
        return np.array([state.goal_id for state in self.goal_states])

    def get_stall_mask(self) -> np.ndarray:
        """Environments that pursue the task are never counted as stalled."""
        limit = self._settings.stuck_steps
        return np.array(
            [s.goal_id != TASK_GOAL and s.stalled_steps >= limit for s in self.goal_states]
        )

    def add_rewards(self, rewards: np.ndarray) -> None:
        for env_index in np.flatnonzero(rewards > 0):
            self.goal_states[env_index].positive_return += float(rewards[env_index])

    def end_episode(self, env_index: int) -> bool:
        """Returns whether the episode pursued the task."""
        state, self.goal_states[env_index] = self.goal_states[env_index], GoalState()
        if state.goal_id >= FIRST_FRONTIER_GOAL:
            self.goal_outcomes.append(state.has_arrived)
        return state.is_task_episode

    def pop_goal_outcomes(self) -> list[bool]:
        outcomes, self.goal_outcomes = self.goal_outcomes, []
        return outcomes

    def remap_goals(self, new_goal_ids: Mapping[int, int]) -> None:
        """Carry the running frontier attempts over to a new goal set."""
        for state in self.goal_states:
            if state.goal_id in new_goal_ids:
                state.goal_id, state.min_goal_distance = new_goal_ids[state.goal_id], np.inf

    def truncate_episodes(self) -> None:
        self.goal_states = [GoalState() for _ in self.goal_states]

    def state_dict(self) -> StateDict:
        return super().state_dict() | {"goal_states": list(map(vars, self.goal_states))}

    def load_state_dict(self, state: StateDict) -> None:
        goal_states = [load_dataclass(GoalState, saved) for saved in state["goal_states"]]
        super().load_state_dict(state | {"goal_states": goal_states})

    def _select_goal(self, state: GoalState, goal_set: GoalSet) -> None:
        distance = goal_set.distance[state.landmark, FIRST_FRONTIER_GOAL:].astype(float)
        weights = 1.0 - goal_set.region_mask[state.landmark, FIRST_FRONTIER_GOAL:]
        if not state.is_first_goal:
            weights *= np.exp(-distance / NEARBY_GOAL_NATS)  # the episode has fewer steps left
        has_task = state.is_first_goal and len(goal_set.reward_indices) > 0
        if has_task and self._rng.random() < self._settings.task_share:
            state.goal_id, state.is_task_episode = TASK_GOAL, True
        elif weights.any():
            state.goal_id = FIRST_FRONTIER_GOAL + int(
                self._rng.choice(len(weights), p=weights / weights.sum())
            )
        state.is_first_goal = state.has_arrived = False
        state.min_goal_distance, state.steps_until_timeout = (
            np.inf,
            self._settings.goal_timeout_steps,
        )

    def _track_progress(self, state: GoalState, goal_set: GoalSet) -> None:
        settings, distance = self._settings, float(goal_set.distance[state.landmark, state.goal_id])
        is_at_goal = bool(goal_set.region_mask[state.landmark, state.goal_id])
        if distance < state.min_goal_distance or (is_at_goal and not state.has_arrived):
            state.min_goal_distance = min(distance, state.min_goal_distance)
            state.has_arrived |= is_at_goal
            state.steps_until_timeout = (
                ARRIVED_TIMEOUT_STEPS if state.has_arrived else settings.goal_timeout_steps
            )
        if state.steps_until_timeout < 0 or distance == 0:
            self.goal_outcomes.append(state.has_arrived)
            multiplier = 1 if state.has_arrived else FAILURE_TIMEOUT_MULTIPLIER
            state.goal_id = EXPLORE_GOAL
            state.steps_until_timeout = multiplier * settings.explore_timeout_steps
