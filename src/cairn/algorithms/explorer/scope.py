"""Selects the scope of the explorer's memory: one graph for the run, or a memory per episode.

A run begins with random actions and the scope "run". If they show that the layout changes, it
switches before any graph is built. The actor and the learner here delegate to those of the scope.
"""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch

from cairn.algorithms.base import (
    AcceptsDemonstrations,
    Actor,
    ActorUpdate,
    Component,
    Extras,
    GoalSummary,
    HasGoals,
    HasGraph,
    Learner,
    Shards,
)
from cairn.algorithms.episodic.agent import EpisodicActor, EpisodicLearner
from cairn.algorithms.explorer.actor import ExplorerActor
from cairn.algorithms.explorer.config import ExplorerSettings, has_coordinates
from cairn.algorithms.explorer.layout_statistics import LayoutStatistics
from cairn.algorithms.explorer.learner import ExplorerLearner
from cairn.algorithms.goal_space.actor import GoalSpaceActor
from cairn.algorithms.goal_space.learner import GoalSpaceLearner
from cairn.core.checkpointable import StateDict
from cairn.core.devices import seed_torch
from cairn.core.spaces import Spaces
from cairn.data.episodes import Episode
from cairn.data.graph_summary import GraphSummary
from cairn.data.transition import Transition
from cairn.policies.base import Policy

LAYOUT_TEST_STEPS = 4096  # between tests; the last is directly before the first graph
EPISODE_SCOPE_NOTE = (
    "The layout changes between episodes: {}. The run therefore keeps a memory per episode and "
    'no map, and uses no demonstration. `scope = "run"` under [agent] forces one map.'
)

type Scope = Literal["run", "episode"]


@dataclass(frozen=True)
class ScopedUpdate(ActorUpdate):
    scope: Scope
    update: ActorUpdate


class ScopedComponent[DelegateT: Component](Component):
    """Its state is that of `delegate`, and the scope."""

    delegate_types: tuple[Any, Any, Any]
    """For a graph of learned embeddings, for one of coordinates, and for the scope "episode"."""

    def __init__(
        self,
        spaces: Spaces,
        settings: ExplorerSettings,
        rng: np.random.Generator,
        device: torch.device,
    ) -> None:
        self._spaces, self._settings, self._rng, self._device = spaces, settings, rng, device
        self.scope: Scope = "episode" if settings.scope == "episode" else "run"
        self.delegate = self._make_delegate(self.scope)

    def get_metrics(self) -> dict[str, float]:
        return self.delegate.get_metrics()

    def truncate_episodes(self) -> None:
        self.delegate.truncate_episodes()

    def get_shards(self) -> Shards:
        return self.delegate.get_shards()

    def load_shards(self, shards: Shards) -> None:
        self.delegate.load_shards(shards)

    def state_dict(self) -> StateDict:
        return self.delegate.state_dict() | {"scope": self.scope}

    def load_state_dict(self, state: StateDict) -> None:
        state = dict(state)
        self._set_scope(state.pop("scope"))
        self.delegate.load_state_dict(state)

    def _set_scope(self, scope: Scope) -> None:
        if scope != self.scope:
            with seed_torch(self._rng):
                self.scope, self.delegate = scope, self._make_delegate(scope)

    def _make_delegate(self, scope: Scope) -> DelegateT:
        spaces, settings = self._spaces, self._settings
        embedding_type, goal_space_type, episodic_type = self.delegate_types
        if scope == "episode":
            return episodic_type(spaces, settings.episodic, self._rng, self._device)
        if has_coordinates(spaces):
            warm_up_steps = min(settings.goal_space.warm_up_steps, settings.bootstrap_steps)
            table = settings.goal_space.model_copy(update={"warm_up_steps": warm_up_steps})
            return goal_space_type(spaces, table, self._rng, self._device)
        return embedding_type(spaces, settings, self._rng, self._device)


class ScopedActor(ScopedComponent[Actor], Actor):
    delegate_types = ExplorerActor, GoalSpaceActor, EpisodicActor

    def select_actions(self, observations: np.ndarray) -> np.ndarray:
        return self.delegate.select_actions(observations)

    def record_transition(self, transition: Transition) -> Extras:
        return self.delegate.record_transition(transition)

    def apply_update(self, update: ScopedUpdate) -> None:
        self._set_scope(update.scope)
        self.delegate.apply_update(update.update)

    def get_goal_summary(self, env_index: int) -> GoalSummary:
        if isinstance(self.delegate, HasGoals):
            return self.delegate.get_goal_summary(env_index)
        return GoalSummary("exploring", np.zeros((0, 2), int), np.zeros(0, np.uint8))


class ScopedLearner(ScopedComponent[Learner], Learner):
    delegate_types = ExplorerLearner, GoalSpaceLearner, EpisodicLearner

    def __init__(
        self,
        spaces: Spaces,
        settings: ExplorerSettings,
        rng: np.random.Generator,
        device: torch.device,
    ) -> None:
        super().__init__(spaces, settings, rng, device)
        self._statistics = LayoutStatistics(spaces) if settings.scope == "auto" else None
        """None once the scope is final."""
        self._untested_steps, self._notes = 0, list[str]()

    @property
    def stage(self) -> str:  # type: ignore[override]
        return self.delegate.stage

    def add_demonstration(self, episode: Episode) -> None:
        if isinstance(self.delegate, AcceptsDemonstrations):
            self.delegate.add_demonstration(episode)

    def add_transition(self, transition: Transition, extras: Extras) -> None:
        self.delegate.add_transition(transition, extras)
        if self._statistics:
            self._statistics.add(transition)
            self._untested_steps += len(transition)

    def is_update_due(self) -> bool:
        return self._untested_steps >= LAYOUT_TEST_STEPS or self.delegate.is_update_due()

    def is_long_update_due(self) -> bool:
        return self.delegate.is_long_update_due()

    def run_update(self) -> ScopedUpdate:
        if self._statistics and (evidence := self._statistics.find_layout_change()):
            self._set_scope("episode")
            self._statistics, self._notes = None, [EPISODE_SCOPE_NOTE.format(evidence)]
        self._untested_steps = 0
        if not self.delegate.is_update_due():
            return self.get_actor_update()
        update, self._statistics = self.delegate.run_update(), None
        return ScopedUpdate({}, self.scope, update)

    def get_actor_update(self) -> ScopedUpdate:
        return ScopedUpdate({}, self.scope, self.delegate.get_actor_update())

    def get_evaluation_policy(self, rng: np.random.Generator) -> Policy:
        return self.delegate.get_evaluation_policy(rng)

    def get_notes(self) -> list[str]:
        return self._notes + self.delegate.get_notes()

    def get_graph_summary(self) -> GraphSummary | None:
        return self.delegate.get_graph_summary() if isinstance(self.delegate, HasGraph) else None

    def finish(self) -> str | None:
        if self._statistics and self._statistics.find_layout_change():
            return "The run stopped within its random phase, and is untrained. Resume it."
        return self.delegate.finish()

    def state_dict(self) -> StateDict:
        statistics = self._statistics and self._statistics.state_dict()
        return super().state_dict() | {"layout_test": (statistics, self._untested_steps)}

    def load_state_dict(self, state: StateDict) -> None:
        state = dict(state)
        statistics, self._untested_steps = state.pop("layout_test")
        super().load_state_dict(state)
        self._statistics = LayoutStatistics(self._spaces) if statistics else None
        if self._statistics:
            self._statistics.load_state_dict(statistics)
