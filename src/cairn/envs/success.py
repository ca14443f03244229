"""Reads a step's success flag, from the user's function or from `info`."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from cairn.core.errors import InputError
from cairn.core.objects import load_object

INFO_KEYS = ("is_success", "success")
PARAMETER_NAMES = ("env", "observation", "reward", "terminated", "truncated", "info")


def read_info_flag(info: Any) -> tuple[str, bool] | None:
    """The name of the flag and its value; None if `info` has none."""
    for key in INFO_KEYS if isinstance(info, Mapping) else ():
        if (
            key in info
            and (value := np.asarray(info[key])).size == 1
            and value.dtype.kind in "biuf"
        ):
            return f"info.{key}", bool(value.item() > 0)
    return None


def load_success_function(name: str) -> Callable[..., bool]:
    """Returns a function of PARAMETER_NAMES, in that order, that passes on what `name` asks for."""
    function = load_object("success", name)
    if not callable(function):
        raise InputError(f"success={name!r} is not a function. Give module:function.")
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:
        raise InputError(f"success={name!r} has no signature. Wrap it in a function.") from None
    names = [p.name for p in parameters if p.name in PARAMETER_NAMES]
    positional_names = [p.name for p in parameters if p.kind == p.POSITIONAL_ONLY]
    if any(p.kind == p.VAR_KEYWORD for p in parameters):
        names = list(PARAMETER_NAMES)
    variadic = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
    for parameter in parameters:
        if (
            parameter.name not in names
            and parameter.default is parameter.empty
            and parameter.kind not in variadic
        ):
            raise InputError(
                f"The success function {name} has the parameter {parameter.name!r}. "
                f"Name its parameters from: {', '.join(PARAMETER_NAMES)}."
            )

    def is_success(*values: Any) -> bool:
        arguments = dict(zip(PARAMETER_NAMES, values, strict=True))
        keywords = {key: arguments[key] for key in names}
        positionals = [keywords.pop(key) for key in positional_names if key in keywords]
        return bool(function(*positionals, **keywords))

    return is_success
