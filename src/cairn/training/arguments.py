"""Splits the arguments of the Python API into settings to store and objects to bind."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from numbers import Integral
from pathlib import Path
from typing import Any

from cairn.algorithms.registry import normalize_method_name
from cairn.bonuses.base import Bonus
from cairn.bonuses.registry import find_bonus
from cairn.core.errors import InputError
from cairn.core.objects import Parameter, to_object_name
from cairn.core.settings import merge_tables
from cairn.envs.instances import EnvLike, find_env_constructor
from cairn.envs.registry import EnvSource, remove_module
from cairn.training.config import ConfigSource, RunConfig, read_settings

MethodSource = str | type[Bonus] | tuple[type[Bonus], str]
"""A name, a bonus, or a bonus with the name of its learner."""
FunctionSource = str | Callable[..., Any]


@dataclass
class RunArguments:
    base: Mapping[str, Any] = field(default_factory=dict)
    """The content of `config`."""
    choices: dict[str, Any] = field(default_factory=dict)
    """The settings that override it."""
    objects: dict[tuple[Parameter, str], Any] = field(default_factory=dict)

    def add_method(self, method: MethodSource) -> str:
        """Returns its name."""
        match method:
            case str():
                return normalize_method_name(method)
            case type() as bonus:
                suffix = ""
            case (type() as bonus, str() as learner):
                suffix = f"+{normalize_method_name(learner)}"
            case _:
                raise InputError(
                    f"method={method!r} is not a method. Give a name from `cairn list`, "
                    "a subclass of cairn.Bonus (not an instance), or (subclass, 'dqn')."
                )
        name = to_object_name(find_bonus(bonus))
        self.objects["method", name] = bonus
        return name + suffix

    def add_function(self, parameter: Parameter, function: FunctionSource | None) -> None:
        if callable(function):
            self.choices[parameter] = name = to_object_name(function)
            self.objects[parameter, name] = function
        elif isinstance(function, str):
            self.choices[parameter] = function
        elif function is not None:
            raise InputError(
                f"{parameter}={function!r} is not a function. Give one, or 'module:function'."
            )


def read_arguments(
    env: EnvLike,
    config: ConfigSource,
    env_args: Mapping[str, Any] | None,
    method: MethodSource | None,
    position: FunctionSource | None,
    success: FunctionSource | None,
    **choices: Any,
) -> RunArguments:
    """For a new run. `choices` are settings that hold no object."""
    constructor = find_env_constructor(env)
    defaults = {"copies": constructor.num_envs} if constructor.num_envs else {}
    choices["env"] = constructor.name
    choices["env_args"] = merge_tables(constructor.arguments, {} if env_args is None else env_args)
    arguments = RunArguments({**defaults, **read_settings(config)}, choices)
    if constructor.factory:
        # A study may have stored the name of a class without its module.
        for name in (constructor.name, remove_module(constructor.name)):
            arguments.objects["env", name] = constructor.factory
    if method is not None:
        choices["method"] = arguments.add_method(method)
    arguments.add_function("position", position)
    arguments.add_function("success", success)
    return arguments


def read_stored_env(stored: RunConfig, env: EnvLike) -> EnvSource:
    """The source of a stored run's environments, to which the stored `env_args` apply."""
    constructor = find_env_constructor(env)
    if changed := [k for k, v in constructor.arguments.items() if stored.env_args.get(k) != v]:
        raise InputError(
            f"The environment differs from the run's in {', '.join(changed)}. Build it with the "
            "run's arguments; `evaluate` and `navigate` take others as env_args."
        )
    return constructor.factory or constructor.name


def match_stored_objects(
    stored: RunConfig,
    method: MethodSource | None,
    position: FunctionSource | None,
    success: FunctionSource | None,
) -> dict[tuple[Parameter, str], Any]:
    """Bind objects that are passed again to the names that the run stores."""
    objects: dict[tuple[Parameter, str], Any] = {}
    if method is not None:
        arguments, stored_name = RunArguments(), stored.method.partition("+")[0]
        name = arguments.add_method(method).partition("+")[0]
        if name.rpartition(":")[2] != stored_name.rpartition(":")[2]:
            raise InputError(f"The run's method is {stored.method}, not {name}. Pass that one.")
        if bonus := arguments.objects.get(("method", name)):
            objects["method", stored_name] = bonus
    functions: dict[Parameter, Any] = {"position": position, "success": success}
    for parameter, function in functions.items():
        stored_name = getattr(stored, parameter)
        if function is None or function == stored_name:
            continue
        if not stored_name:
            raise InputError(f"The run began without `{parameter}`. Leave it out.")
        if not callable(function):
            raise InputError(f"{parameter}={function!r} is not a function. Pass {stored_name}.")
        objects[parameter, stored_name] = function
    return objects


def to_path(parameter: str, value: Any) -> Path:
    if not isinstance(value, str | os.PathLike):
        raise InputError(f"{parameter}={value!r} is not a path. Give a string or a Path.")
    return Path(value).expanduser()


def require_integers(**values: Any) -> None:
    for parameter, value in values.items():
        if not isinstance(value, Integral):
            raise InputError(f"{parameter}={value!r} is not an integer.")
