"""Finds out how to build more environments like a given instance or vector environment."""

import tomllib
from collections.abc import Callable
from contextlib import closing
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import gymnasium as gym
import tomli_w
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv, VectorWrapper
from gymnasium.wrappers.vector import DictInfoToList, RecordEpisodeStatistics

from cairn.core.errors import InputError
from cairn.envs.introspection import get_env_name, list_layers
from cairn.envs.registry import (
    FACTORY_PREFIX,
    SUITES,
    EnvSource,
    is_built_in,
    make_env_factory,
    to_env_name,
)
from cairn.envs.time_limit import find_step_counters

_VECTOR_ONLY_ARGUMENTS = ("num_envs", "vectorization_mode")
_INFO_ONLY_WRAPPERS = (DictInfoToList, RecordEpisodeStatistics)

EnvLike = EnvSource | gym.Env | VectorEnv


@dataclass(frozen=True)
class EnvConstructor:
    name: str
    """What a run stores as `env`."""
    factory: Callable[..., gym.Env] | None = None
    """None if the name suffices in any process."""
    arguments: dict[str, Any] = field(default_factory=dict)
    num_envs: int | None = None


def find_env_constructor(env: EnvLike) -> EnvConstructor:
    """An instance that is passed in is never stepped, changed or closed."""
    if isinstance(env, VectorEnv):
        return replace(_find_vector_constructor(env), num_envs=env.num_envs)
    if isinstance(env, gym.Env):
        return _find_registered_constructor(env) or _make_copy_constructor(env)
    return EnvConstructor(to_env_name(env), env if callable(env) else None)


def _find_registered_constructor(env: gym.Env) -> EnvConstructor | None:
    """None unless an id and arguments that TOML can hold describe `env` with all its wrappers."""
    spec = env.spec
    registered = gym.registry.get(spec.id) if spec else None
    if not (
        spec
        and registered
        and not is_built_in(spec.id)
        and spec.entry_point == registered.entry_point
        and spec.additional_wrappers == registered.additional_wrappers
    ):
        return None
    arguments = {
        key: value
        for key, value in spec.kwargs.items()
        if key not in registered.kwargs
        or not data_equivalence(value, registered.kwargs[key], exact=True)
    }
    # `spec` has only the outermost of several time limits.
    limit = min((c.max_steps for c in find_step_counters(list_layers(env))), default=None)
    if limit != registered.max_episode_steps:
        arguments["max_episode_steps"] = limit or -1
    try:
        if tomllib.loads(tomli_w.dumps(arguments)) != arguments:  # a tuple would become a list
            return None
    except TypeError:
        return None
    module = type(env.unwrapped).__module__
    if module.startswith("gymnasium.") or spec.id.startswith(tuple(SUITES)):
        return EnvConstructor(spec.id, arguments=arguments)
    # The module of the class usually registers the id. The factory does not depend on that.
    name = spec.id if module == "__main__" else f"{module}:{spec.id}"
    return EnvConstructor(name, partial(gym.make, registered, disable_env_checker=True), arguments)


def _make_copy_constructor(env: gym.Env) -> EnvConstructor:
    name = get_env_name(env)
    try:
        snapshot = deepcopy(env)
    except Exception as error:
        raise InputError(
            f"A run needs several instances of {name}, and this one cannot be copied "
            f"({type(error).__name__}: {error}). Pass a function that builds it."
        ) from error
    return _make_fixed_constructor(name, partial(deepcopy, snapshot))


def _make_fixed_constructor(name: str, build: Callable[[], gym.Env]) -> EnvConstructor:
    def build_env(**arguments: Any) -> gym.Env:
        if arguments:
            raise InputError(
                f"env_args ({', '.join(arguments)}) cannot be applied to an instance of {name}. "
                "Pass its class, or a function that builds it."
            )
        return build()

    return EnvConstructor(FACTORY_PREFIX + name, build_env)


def _find_vector_constructor(envs: VectorEnv) -> EnvConstructor:
    while isinstance(envs, _INFO_ONLY_WRAPPERS):
        envs = envs.env
    if isinstance(envs, VectorWrapper):
        raise InputError(
            f"The vector wrapper {type(envs).__name__} cannot be applied, since Cairn steps each "
            "environment itself. Wrap the single environments, as with make_vec(wrappers=...)."
        )
    builders: list[Callable[[], gym.Env]]
    if isinstance(envs, SyncVectorEnv | AsyncVectorEnv):
        builders = list(envs.env_fns[:1] if envs.spec else envs.env_fns)  # `make_vec` sets `spec`
    elif envs.spec and envs.spec.entry_point:
        kwargs = {k: v for k, v in envs.spec.kwargs.items() if k not in _VECTOR_ONLY_ARGUMENTS}
        builders = [partial(gym.make, replace(envs.spec, kwargs={}), **kwargs)]
    else:
        raise InputError(
            f"{type(envs).__name__} does not say how to build one of its environments. Pass a "
            "SyncVectorEnv, an AsyncVectorEnv, or a function that builds a single environment."
        )
    constructors, descriptions = [], []
    for build in dict.fromkeys(builders):
        with closing(make_env_factory(build, {})()) as env:
            name, spec = get_env_name(env), env.unwrapped.spec
            descriptions.append((name, repr(spec.kwargs) if spec else ""))
            constructors.append(
                _find_registered_constructor(env) or _make_fixed_constructor(name, build)
            )
        if descriptions[-1] != descriptions[0]:
            raise InputError(
                "The environments of the vector environment differ in their ids, classes or "
                "arguments, and a run builds all of its own alike. Pass one of them."
            )
    return constructors[0]
