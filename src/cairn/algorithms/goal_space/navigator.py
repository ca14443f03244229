"""Navigates to the point that an observation has in the goal space."""

from dataclasses import dataclass

import numpy as np

from cairn.algorithms.base import PolicyActor
from cairn.algorithms.goal_space.controller import MAX_ON_GRAPH_RADII
from cairn.policies.goal_space import GoalSpacePolicy


@dataclass(frozen=True)
class PointGoal:
    point: np.ndarray
    """[1, goal space size]"""
    is_ambiguous = False


class PointNavigator:
    """It has the interface of `Navigator`. `policy` must have a graph."""

    is_tabular = False

    def __init__(self, policy: GoalSpacePolicy) -> None:
        assert policy.graph
        self._policy, self._graph = policy, policy.graph

    def find_goal(self, observations: np.ndarray) -> PointGoal | None:
        point = self._policy.network.inputs.get_achieved_goals(observations["vector"])
        [offset] = self._graph.measure_offsets(point)
        return PointGoal(point) if offset <= MAX_ON_GRAPH_RADII else None

    def start_attempt(self, goal: PointGoal, is_last: bool) -> PointAttempt:
        return PointAttempt(self._policy, goal.point, self._graph.radius)


class PointAttempt(PolicyActor[GoalSpacePolicy]):
    def __init__(self, policy: GoalSpacePolicy, point: np.ndarray, tolerance: float) -> None:
        super().__init__(policy)
        self._point, self._tolerance = point, tolerance
        self.is_matched = self.should_stop = False

    def select_actions(self, observations: np.ndarray) -> np.ndarray:
        achieved = self.policy.network.inputs.get_achieved_goals(observations["vector"])
        distance = float(np.linalg.norm(achieved - self._point))
        self.is_matched = self.should_stop = distance <= self._tolerance
        return self.policy.pursue_goals(
            observations, self.policy_state, self._point, np.zeros(1, bool)
        )
