"""Builds an algorithm's actor and learner from a run's configuration, and loads their state."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from cairn.algorithms.base import Actor, Learner, Shards
from cairn.algorithms.registry import find_algorithm
from cairn.core.checkpointable import StateDict, explain_load_errors
from cairn.core.devices import choose_device, seed_torch
from cairn.core.settings import Settings
from cairn.core.spaces import Spaces
from cairn.training.config import RunConfig


@dataclass(frozen=True)
class AgentState:
    actor: StateDict
    learner: StateDict
    fixed_settings: dict[str, Any]
    """The values of `Algorithm.fixed_settings` that the run began with."""
    shards: Shards = field(default_factory=dict)


def parse_agent_settings(config: RunConfig, state: AgentState | None = None) -> Settings:
    values = config.agent | (state.fixed_settings if state else {})
    return find_algorithm(config.method).settings_type.parse(values)


def make_learner(
    config: RunConfig, spaces: Spaces, rng: np.random.Generator, state: AgentState | None = None
) -> Learner:
    """With `state`, it is loaded, apart from the shards."""
    algorithm, settings = find_algorithm(config.method), parse_agent_settings(config, state)
    with seed_torch(rng):
        learner = algorithm.make_learner(spaces, settings, rng, choose_device(config.device))
    if state:
        with explain_load_errors("The checkpoint"):
            learner.load_state_dict(state.learner)
    return learner


def make_actor(
    config: RunConfig, spaces: Spaces, rng: np.random.Generator, state: AgentState | None = None
) -> Actor:
    """It needs an update from the learner before it can act."""
    algorithm, settings = find_algorithm(config.method), parse_agent_settings(config, state)
    with seed_torch(rng):
        actor = algorithm.make_actor(spaces, settings, rng, choose_device(config.device))
    if state:
        with explain_load_errors("The checkpoint"):
            actor.load_state_dict(state.actor)
    return actor
