"""Selects each environment's goal: the task's, a frontier landmark, or a direction beyond it."""

from enum import IntEnum

import numpy as np

from cairn.core.checkpointable import Checkpointable
from cairn.core.spaces import Spaces
from cairn.data.transition import Transition
from cairn.graph.coordinate_graph import CoordinateGraph

GOAL_TIMEOUT_STEPS = 60  # without progress
EXPLORE_STEPS = 50
RANDOM_ACTION_PROBABILITY = 0.25  # that an exploration phase takes random actions
DIRECTION_GOAL_RADII = 30.0
NEARBY_GOAL_RADII = 20.0  # after an episode's first goal, nearer ones are preferred at this scale
MAX_ON_GRAPH_RADII = 3.0
OFF_GRAPH_TASK_FRACTION = 0.25  # of `task_share`, since such a goal is seldom reached
RARITY_EXPONENT = 2.0


class Activity(IntEnum):
    NONE, TASK, FRONTIER, DIRECTION, RANDOM = range(5)


class GoalSpaceController(Checkpointable):
    transient_attributes = ("_rng", "_task_share")

    def __init__(
        self, spaces: Spaces, goal_size: int, task_share: float, rng: np.random.Generator
    ) -> None:
        self._spaces, self._task_share, self._rng = spaces, task_share, rng
        self.activities = np.zeros(spaces.copies, int)
        self.goals = np.zeros((spaces.copies, goal_size), np.float32)
        self.min_distances = np.zeros(spaces.copies)
        self.steps_until_timeout = np.zeros(spaces.copies, int)
        self.is_task_episode = np.zeros(spaces.copies, bool)

    def update_goals(
        self,
        graph: CoordinateGraph,
        achieved: np.ndarray,
        desired: np.ndarray,
        may_start_task: np.ndarray,
    ) -> None:
        self._start_tasks(graph, desired, may_start_task)
        activities, landmarks = self.activities, graph.localize(achieved)
        distances = graph.distances[graph.localize(self.goals), landmarks]
        is_frontier = activities == Activity.FRONTIER
        self.steps_until_timeout -= 1
        has_progress = is_frontier & (distances < self.min_distances)
        self.min_distances[has_progress] = distances[has_progress]
        self.steps_until_timeout[has_progress] = GOAL_TIMEOUT_STEPS
        is_finished = (self.steps_until_timeout < 0) | (is_frontier & (distances == 0))
        for env_index in np.flatnonzero(is_finished & (activities != Activity.TASK)).tolist():
            if is_frontier[env_index]:
                self._start_exploration(env_index, graph, achieved[env_index])
            else:
                self._select_frontier_goal(env_index, graph, landmarks[env_index])
        if self._spaces.goal_size:
            self.goals[activities == Activity.TASK] = desired[activities == Activity.TASK]

    def record_transition(self, transition: Transition) -> np.ndarray:
        """Returns which of its episodes began by pursuing the task."""
        is_task_episode = self.is_task_episode.copy()
        if self._spaces.goal_size:  # waiting at a goal that is reached teaches nothing
            is_reached = (transition.success_flag > 0) & (self.activities == Activity.TASK)
            self.activities[is_reached], self.steps_until_timeout[is_reached] = Activity.NONE, 0
        self.end_episodes(transition.ended)
        return is_task_episode

    def end_episodes(self, rows: np.ndarray | slice) -> None:
        self.activities[rows], self.steps_until_timeout[rows] = Activity.NONE, 0
        self.is_task_episode[rows] = False

    def _start_tasks(self, graph: CoordinateGraph, desired: np.ndarray, mask: np.ndarray) -> None:
        if not mask.any():
            return
        probabilities = np.full(len(mask), self._task_share)
        if self._spaces.goal_size:
            is_off_graph = graph.measure_offsets(desired) > MAX_ON_GRAPH_RADII
            probabilities[is_off_graph] *= OFF_GRAPH_TASK_FRACTION
        is_task = mask & (self._rng.random(len(mask)) < probabilities)
        self.activities[is_task], self.is_task_episode[is_task] = Activity.TASK, True

    def _select_frontier_goal(self, env_index: int, graph: CoordinateGraph, landmark: int) -> None:
        radii = graph.distances[:, landmark] / graph.radius
        log_weights = -RARITY_EXPONENT * np.log1p(graph.entry_counts)
        if self.activities[env_index] != Activity.NONE:
            log_weights -= radii / NEARBY_GOAL_RADII
        log_weights[np.isinf(radii)] = -np.inf
        goal = (log_weights + self._rng.gumbel(size=len(radii))).argmax()
        self.activities[env_index], self.goals[env_index] = Activity.FRONTIER, graph.centers[goal]
        self.min_distances[env_index] = np.inf
        self.steps_until_timeout[env_index] = GOAL_TIMEOUT_STEPS

    def _start_exploration(self, env_index: int, graph: CoordinateGraph, point: np.ndarray) -> None:
        is_random = self._rng.random() < RANDOM_ACTION_PROBABILITY
        self.activities[env_index] = Activity.RANDOM if is_random else Activity.DIRECTION
        direction = self._rng.standard_normal(len(point))
        length = DIRECTION_GOAL_RADII * graph.radius
        self.goals[env_index] = point + length * direction / np.linalg.norm(direction)
        self.steps_until_timeout[env_index] = EXPLORE_STEPS
