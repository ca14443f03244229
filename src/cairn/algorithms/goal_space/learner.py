"""The explorer's learner in a goal space: a graph for long range, and a network for short range.

The network's reward is the progress toward a nearby point. Every stored step then teaches something
about every goal, and one skill serves the whole graph.
"""

import math

import numpy as np
import torch

from cairn.algorithms.base import Extras
from cairn.algorithms.goal_space.config import GoalSpaceSettings
from cairn.algorithms.goal_space.mapping import Steps, build_map, collect_steps, to_steps
from cairn.algorithms.goal_space.td3 import SUCCESS_REWARD, GoalBatch, TD3Learner
from cairn.core.checkpointable import StateDict, load_dataclass
from cairn.core.spaces import Spaces
from cairn.data.episodes import Episode
from cairn.data.graph_summary import GraphSummary
from cairn.data.transition import Transition
from cairn.graph.coordinate_graph import CoordinateGraph
from cairn.networks.goal_actor_critic import NEAR_GOAL_STEPS

MIN_GRAPH_INTERVAL_STEPS, GRAPH_INTERVAL_FRACTION = 3200, 0.1  # of the stored steps
HINDSIGHT_FRACTION = 0.1
# Of a random goal, in NEAR_GOAL_STEPS. Nearer ones teach a body to lean, and not to walk.
LOG_DISTANCE_RANGE = math.log(0.5), math.log(10.0)
ARRIVAL_REWARD, ARRIVAL_STEPS = 0.5, 2.0
PRIORITY_SAMPLE_SIZE = 50_000
TASK_BATCH_FRACTION = 0.5
MEAN_STEPS_BEFORE_SUCCESS = 50


class GoalSpaceLearner(TD3Learner):
    goal_action_cost = 0.02
    _settings: GoalSpaceSettings

    def __init__(
        self,
        spaces: Spaces,
        settings: GoalSpaceSettings,
        rng: np.random.Generator,
        device: torch.device,
    ) -> None:
        super().__init__(spaces, settings, rng, device)
        self.demonstrations: list[Steps] = []
        self.graph_summary: GraphSummary | None = None
        self.next_graph_step = 0
        self.task_potentials = np.zeros(0, np.float32)
        """Each landmark's value for the task, if its route to a success were followed."""
        self.pre_success_indices = np.zeros(0, int)
        """A sample of the buffer's indices, from which half of the task's rows are drawn."""
        self.has_succeeded = np.zeros(spaces.copies, bool)
        """In each environment's running episode."""

    @property
    def stage(self) -> str:  # type: ignore[override]
        return "return and explore" if self.update_count else "bootstrap"

    def add_demonstration(self, episode: Episode) -> None:
        self.demonstrations.append(to_steps(episode))

    def get_graph_summary(self) -> GraphSummary | None:
        return self.graph_summary

    def finish(self) -> str | None:
        if self.buffer.stop and not self.graph:  # the first update fits the inputs again
            self._fit_inputs()
            _, self.graph_summary = self._build_map(np.random.default_rng(0))
        return super().finish()

    def truncate_episodes(self) -> None:
        self.has_succeeded[:] = False

    def state_dict(self) -> StateDict:
        graph, summary = self.graph, self.graph_summary
        return super().state_dict() | {
            "graph": graph and vars(graph),
            "graph_summary": summary and vars(summary),
        }

    def load_state_dict(self, state: StateDict) -> None:
        graph, summary = state["graph"], state["graph_summary"]
        loaded = {
            "graph": graph and load_dataclass(CoordinateGraph, graph),
            "graph_summary": summary and load_dataclass(GraphSummary, summary),
        }
        super().load_state_dict(state | loaded)

    def _record_successes(
        self, transition: Transition, is_success: np.ndarray, extras: Extras
    ) -> None:
        is_task, ended = extras["is_task_episode"], transition.ended
        self.has_succeeded |= is_success
        if is_task.any() or "task_episodes" in self.metrics:
            self.metrics["running_task_episodes"] = int((is_task & ~ended).sum())
            for name, mask in (
                ("task_episodes", ended),
                ("task_successes", ended & self.has_succeeded),
            ):
                self.metrics[name] = self.metrics.get(name, 0) + int((mask & is_task).sum())
        self.has_succeeded &= ~ended

    def _prepare_update(self) -> None:
        super()._prepare_update()
        buffer, rng = self.buffer, self.rng
        if buffer.stop < self.next_graph_step:
            return
        graph, summary = self._build_map(rng)
        if len(successes := buffer.start + np.flatnonzero(buffer.get_field("is_success"))):
            successes = rng.choice(successes, PRIORITY_SAMPLE_SIZE)
            offsets = rng.geometric(1 / MEAN_STEPS_BEFORE_SUCCESS, len(successes)) - 1
            self.pre_success_indices = successes - self._spaces.copies * offsets
        goal_landmarks = summary.reward_landmarks[: None if self.detector.has_success else 0]
        distances = graph.distances[goal_landmarks].min(0, initial=np.inf)
        step_counts = distances / float(self.network.inputs.step_length)
        self.task_potentials = SUCCESS_REWARD * self._settings.task_discount**step_counts
        self.graph, self.graph_summary = graph, summary
        self.metrics["landmarks"] = len(graph.centers)
        interval = max(
            MIN_GRAPH_INTERVAL_STEPS, GRAPH_INTERVAL_FRACTION * (buffer.stop - buffer.start)
        )
        self.next_graph_step = buffer.stop + int(interval)

    def _build_map(self, rng: np.random.Generator) -> tuple[CoordinateGraph, GraphSummary]:
        steps = collect_steps(self.buffer, self.demonstrations)
        to_points, max_landmarks = (
            self.network.inputs.get_achieved_goals,
            self._settings.max_landmarks,
        )
        return build_map(self._spaces, steps, to_points, self.graph, max_landmarks, rng)

    def _sample_batch(self) -> GoalBatch:
        rng, size, inputs = self.rng, self._settings.batch_size, self.network.inputs
        is_task = rng.random(size) < TASK_BATCH_FRACTION * (
            self._has_task() and not self._spaces.goal_size
        )
        indices = self._sample_uniform(size)
        if len(self.pre_success_indices):
            prioritized = rng.choice(self.pre_success_indices, size)
            is_prioritized = is_task & (rng.random(size) < 0.5) & (prioritized >= self.buffer.start)
            indices = np.where(is_prioritized, prioritized, indices)

        points = inputs.get_achieved_goals(self.buffer[indices]["vector"])
        directions = rng.standard_normal(points.shape)
        directions /= np.linalg.norm(directions, axis=1, keepdims=True)
        step_counts = NEAR_GOAL_STEPS * np.exp(rng.uniform(*LOG_DISTANCE_RANGE, (size, 1)))
        goals = (points + float(inputs.step_length) * step_counts * directions).astype(np.float32)
        is_hindsight = rng.random(size) < HINDSIGHT_FRACTION
        goals[is_hindsight] = self._sample_hindsight_goals(indices[is_hindsight])
        return GoalBatch(indices, goals, is_task)

    def _compute_rewards(self, batch: GoalBatch, steps: np.ndarray) -> np.ndarray:
        """Adds potential-based shaping (Ng et al., 1999), which leaves the best policy as it is."""
        rewards, inputs = super()._compute_rewards(batch, steps), self.network.inputs
        if self.graph and len(steps := steps[batch.is_task]):
            before, after = (
                self.task_potentials[self.graph.localize(inputs.get_achieved_goals(steps[name]))]
                for name in ("vector", "next_vector")
            )
            discounts = self._settings.task_discount * ~steps["terminated"]
            rewards[batch.is_task] += discounts * after - before
        return rewards

    def _compute_goal_rewards(self, before: np.ndarray, after: np.ndarray) -> np.ndarray:
        """Progress alone would hardly prefer arriving now to arriving a step later."""
        before, after = np.array([before, after]) / float(self.network.inputs.step_length)
        return before - after + ARRIVAL_REWARD * np.exp(-after / ARRIVAL_STEPS)
