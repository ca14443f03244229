"""The policy that follows a coordinate graph, with a short-range goal-conditioned network."""

import numpy as np
import torch

from cairn.core.arrays import Array, cast_array, convert_tensor, get_namespace, select_rows
from cairn.core.spaces import Spaces
from cairn.graph.coordinate_graph import CoordinateGraph
from cairn.networks.goal_actor_critic import GoalNetwork
from cairn.policies.base import Policy, PolicyState

MIN_SUBGOAL_STEPS = 45.0
MIN_LENGTH = 1e-9
STALL_DISTANCE = 1.5  # in step lengths
STALL_TIMEOUT_STEPS = 4
DETOUR_DECAY = 0.8  # per step


class GoalSpacePolicy(Policy):
    """Pursues `desired_goal`, or the task's reward where there is none."""

    def __init__(
        self,
        spaces: Spaces,
        network: GoalNetwork,
        graph: CoordinateGraph | None,
        rng: np.random.Generator,
        noise: float,
    ) -> None:
        super().__init__(spaces, rng)
        self.network, self.graph, self._noise = network, graph, noise

    def get_initial_state(self, batch_size: int) -> PolicyState:
        goal_size = self.network.inputs.goal_size
        anchor_size = self.spaces.vector_size if self.spaces.goal_size else goal_size
        return super().get_initial_state(batch_size) | {
            "anchor": np.zeros((batch_size, anchor_size), np.float32),
            "stalled_steps": np.zeros(batch_size, int),
            "detour": np.zeros((batch_size, goal_size), np.float32),
        }

    def select_actions(
        self, observations: Array, state: PolicyState, deterministic: bool = False
    ) -> Array:
        goals, is_task = self.get_task_goals(observations["vector"])
        return self.pursue_goals(observations, state, goals, is_task, deterministic)

    def get_task_goals(self, vectors: Array) -> tuple[Array, Array]:
        """The goals, and the mask of the rows that ignore theirs and pursue the reward."""
        has_goals = bool(self.spaces.goal_size)
        goals = self.network.inputs.get_desired_goals(vectors)
        return goals, get_namespace(vectors).full_like(vectors[:, 0], not has_goals) > 0

    def pursue_goals(
        self,
        observations: Array,
        state: PolicyState,
        goals: Array,
        is_task: Array,
        deterministic: bool = False,
    ) -> Array:
        vectors = observations["vector"]
        subgoals = self.find_subgoals(vectors, goals, None if deterministic else state)
        outputs = self.compute_outputs(vectors, subgoals, is_task)
        if not deterministic:
            outputs = outputs + self._noise * self._draw_normal(outputs)
        return self.network.to_actions(outputs, observations["illegal_actions"])

    def find_subgoals(self, vectors: Array, goals: Array, state: PolicyState | None) -> Array:
        """With `state`, they are displaced at random while the observation hardly changes.

        The straight line to a waypoint can touch a corner, and not every body slides along it.
        """
        if not self.graph:
            return goals
        points = self.network.inputs.get_achieved_goals(vectors)
        subgoals = self.graph.find_subgoals(points, goals)
        step_length = convert_tensor(self.network.inputs.step_length, vectors)
        if self.spaces.goal_size:  # the network would brake before a near waypoint
            min_lengths = get_namespace(vectors).minimum(
                _measure_lengths(goals - points), MIN_SUBGOAL_STEPS * step_length
            )
            lengths = _measure_lengths(subgoals - points).clip(MIN_LENGTH, None)
            subgoals = points + (subgoals - points) * (min_lengths / lengths).clip(1.0, None)
        if state is None:
            return subgoals
        # An object's position may be constant while the arm moves, so the whole vector counts.
        positions = vectors if self.spaces.goal_size else points
        has_moved = (
            _measure_lengths(positions - state["anchor"])[:, 0] > STALL_DISTANCE * step_length
        )
        state["anchor"] = select_rows(has_moved, positions, state["anchor"])
        state["stalled_steps"] = (state["stalled_steps"] + 1) * ~has_moved
        is_timeout = state["stalled_steps"] % STALL_TIMEOUT_STEPS == STALL_TIMEOUT_STEPS - 1
        draws = self._draw_normal(points)
        state["detour"] = select_rows(is_timeout, draws, DETOUR_DECAY * state["detour"])
        return subgoals + state["detour"] * _measure_lengths(subgoals - points)

    @torch.inference_mode()
    def compute_outputs(self, vectors: Array, subgoals: Array, is_task: Array) -> Array:
        """[batch, action width] continuous actions, or the scores of discrete ones."""
        inputs, arrays = self.network.inputs, (vectors, subgoals, is_task)
        tensors = (torch.as_tensor(array, device=inputs.mean.device) for array in arrays)
        return convert_tensor(self.network(inputs(*tensors)), vectors)

    def _draw_normal(self, reference: Array) -> Array:
        return cast_array(self.rng.standard_normal(reference.shape), "float32")


def _measure_lengths(rows: Array) -> Array:
    return (rows * rows).sum(1)[:, None] ** 0.5
