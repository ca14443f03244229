"""What can be learned about an environment from its wrappers and attributes."""

from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

import gymnasium as gym
import numpy as np
from gymnasium.wrappers import FrameStackObservation, OrderEnforcing, PassiveEnvChecker, TimeLimit

from cairn.envs.floor import WithPosition
from cairn.envs.minigrid import get_observation_space
from cairn.envs.time_limit import find_step_counters

PROTOCOL_KEY = "cairn.protocol"  # of `metadata`: the evaluation protocol, for the run's notes
TIME_LIMIT_NAMES = (
    "max_episode_steps",
    "episode_steps",
    "max_steps",
    "horizon",
    "max_num_frames_per_episode",
)
_TRANSPARENT_WRAPPERS = (OrderEnforcing, PassiveEnvChecker, TimeLimit, WithPosition)


@runtime_checkable
class Restorable(Protocol):
    """An environment whose simulator state can be restored, so that a resumed run is exact."""

    def save_state(self) -> Any:
        """The full simulator state, apart from `np_random`, as plain data."""

    def load_state(self, state: Any) -> None: ...


@dataclass(frozen=True)
class EnvDescription:
    name: str
    observation_space: gym.Space
    action_space: gym.Space
    is_stacked: bool
    is_restorable: bool
    time_limit: int | None
    """An upper bound on an episode's steps, if the environment declares one."""
    protocol: str | None


def describe_env(env: gym.Env, is_basic: bool) -> EnvDescription:
    return EnvDescription(
        name=get_env_name(env),
        observation_space=get_observation_space(env, is_basic),
        action_space=env.action_space,
        is_stacked=is_stacked(env),
        is_restorable=find_restorable(env) is not None,
        time_limit=find_time_limit(env),
        protocol=env.metadata.get(PROTOCOL_KEY),
    )


def get_env_name(env: gym.Env) -> str:
    return env.spec.id if env.spec else type(env.unwrapped).__name__


def list_layers(env: gym.Env) -> list[gym.Env]:
    """From the outermost wrapper to the environment itself."""
    return [env, *list_layers(env.env)] if isinstance(env, gym.Wrapper) else [env]


def find_restorable(env: gym.Env) -> Restorable | None:
    # Any other wrapper may have its own state, which the inner environment cannot save.
    outermost = next(
        layer for layer in list_layers(env) if type(layer) not in _TRANSPARENT_WRAPPERS
    )
    return outermost if isinstance(outermost, Restorable) else None


def is_stacked(env: gym.Env) -> bool:
    """Whether the observation's first axis is known to be time."""
    return any(
        isinstance(layer, FrameStackObservation)
        and layer.observation_space == env.observation_space
        for layer in list_layers(env)
    )


def find_time_limit(env: gym.Env) -> int | None:
    layers = list_layers(env)
    if limits := [counter.max_steps for counter in find_step_counters(layers)]:
        return min(limits)
    namespaces = [*map(vars, layers), env.unwrapped.spec.kwargs if env.unwrapped.spec else {}]
    namespaces += [vars(cls) for cls in type(env.unwrapped).__mro__]  # type: ignore[misc]
    values = [
        namespace.get(prefix + name)
        for namespace in namespaces
        for name in TIME_LIMIT_NAMES
        for prefix in ("", "_")
    ]
    return max(
        (int(value) for value in values if isinstance(value, int | np.integer) and value > 0),
        default=None,
    )
