"""What the trainer needs from an algorithm: an actor and a learner.

    actions = actor.select_actions(observations)
    learner.add_transition(transition, actor.record_transition(transition))
    if learner.is_update_due():
        actor.apply_update(learner.run_update())

Each has its own random generator and its own copy of the weights.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol, runtime_checkable

import numpy as np
import torch
from torch import Tensor

from cairn.core.checkpointable import Checkpointable, StateDict, require_keys
from cairn.core.settings import Settings
from cairn.core.spaces import Spaces
from cairn.data.episodes import Episode, is_noop_transition
from cairn.data.graph_summary import GraphSummary
from cairn.data.transition import Transition
from cairn.policies.base import Policy

Extras = dict[str, Any]
"""What an actor tells its learner about a step beside the transition, such as value estimates."""
Shards = dict[str, StateDict]
"""Bulky state. A name always stands for the same content, so each shard is written only once."""


@dataclass(frozen=True)
class ActorUpdate:
    weights: Mapping[str, Tensor]
    """A copy, which later training does not change."""


class Component(Checkpointable):
    """What actors and learners share."""

    def get_metrics(self) -> dict[str, float]:
        return {}

    def truncate_episodes(self) -> None:
        """The running episodes were abandoned, and every environment begins a new one."""

    def get_shards(self) -> Shards:
        """The state that `state_dict` leaves out. An evaluation policy must not need it."""
        return {}

    def load_shards(self, shards: Shards) -> None:
        """Follows `load_state_dict`. `shards` holds those of both the actor and the learner."""


class Actor(Component):
    """Keeps per-environment state, and never trains."""

    def select_actions(self, observations: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def record_transition(self, transition: Transition) -> Extras:
        """`transition.action` can differ from the selected one, as where that was illegal."""
        raise NotImplementedError

    def apply_update(self, update: Any) -> None:
        """Takes what the learner's `run_update` or `get_actor_update` returned."""


class Learner(Component):
    """Keeps the buffer and the optimizers, and sees no environment."""

    stage = "learning"
    """For the progress line."""

    def add_transition(self, transition: Transition, extras: Extras) -> None:
        """Stores it, and never trains."""

    def is_update_due(self) -> bool:
        return False

    def is_long_update_due(self) -> bool:
        """Whether the due update is known to take seconds, however short the previous one was."""
        return False

    def run_update(self) -> ActorUpdate:
        """A signal may abort it at any point. The state must then be valid, and the update due."""
        raise NotImplementedError

    def get_actor_update(self) -> ActorUpdate:
        """Brings a newly constructed or loaded actor up to date."""
        return ActorUpdate({})

    def get_evaluation_policy(self, rng: np.random.Generator) -> Policy:
        """The best policy so far, with its own copy of the weights."""
        raise NotImplementedError

    def get_notes(self) -> list[str]:
        """What the user should know about the run."""
        return []

    def finish(self) -> str | None:
        """Called at the run's end. Returns a note if the run was too short to train properly.

        A resumed run must not depend on this call.
        """
        return None


@dataclass(frozen=True)
class Algorithm:
    summary: str
    settings_type: type[Settings]
    make_actor: Callable[[Spaces, Any, np.random.Generator, torch.device], Actor]
    make_learner: Callable[[Spaces, Any, np.random.Generator, torch.device], Learner]
    fixed_settings: tuple[str, ...] = ()
    """Those that a run keeps whatever its configuration says later, such as network sizes."""
    restores_simulator: bool = False
    """Whether its actor is `RestoresSimulator`."""
    accepts_demonstrations: bool = False
    """Whether its learner is `AcceptsDemonstrations`."""


class PolicyActor[PolicyT: Policy](Actor):
    """Runs a policy, whose weights come from the learner."""

    transient_attributes: ClassVar[tuple[str, ...]] = ("policy",)

    def __init__(self, policy: PolicyT) -> None:
        self.policy, self.rng = policy, policy.rng
        self.policy_state = policy.get_initial_state(policy.spaces.copies)

    def select_actions(self, observations: np.ndarray) -> np.ndarray:
        return self.policy.select_actions(observations, self.policy_state)

    def record_transition(self, transition: Transition) -> Extras:
        is_noop = is_noop_transition(
            transition.observation, transition.next_observation, transition.reward
        )
        self.policy.record_step(self.policy_state, transition.action, is_noop)
        self.policy.reset_state(self.policy_state, transition.ended)
        return {}

    def truncate_episodes(self) -> None:
        self.policy_state = self.policy.get_initial_state(self.policy.spaces.copies)

    def load_state_dict(self, state: StateDict) -> None:
        require_keys("PolicyState", state["policy_state"], self.policy_state)
        super().load_state_dict(state)


@dataclass(frozen=True)
class GoalSummary:
    """What one environment is pursuing, for the report's video."""

    activity: str
    route: np.ndarray
    """[landmarks, 2] the step ids of the planned route; empty when there is none."""
    previews: np.ndarray
    """Frames along the route: first the waypoint, a few landmarks ahead, and last the goal."""


@runtime_checkable
class HasGoals(Protocol):
    """An actor that pursues goals."""

    def get_goal_summary(self, env_index: int) -> GoalSummary: ...


@runtime_checkable
class HasGraph(Protocol):
    """A learner that may keep a landmark graph."""

    def get_graph_summary(self) -> GraphSummary | None: ...


@runtime_checkable
class AcceptsDemonstrations(Protocol):
    def add_demonstration(self, episode: Episode) -> None: ...


@runtime_checkable
class RestoresSimulator(Protocol):
    """An actor that keeps simulator states, which it never inspects."""

    def select_restores(
        self, observations: np.ndarray, save_state: Callable[[int], Any]
    ) -> dict[int, Any]:
        """Called before `select_actions`. Returns the state to restore, by environment index."""

    def get_best_trajectory(self) -> tuple[Any, np.ndarray]:
        """A simulator state, and the actions from it that gave the highest return."""
