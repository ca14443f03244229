"""Names for a user's classes and functions, and the objects that such names stand for.

A run stores only names. The object that the caller passed is bound to its name for the duration
of a call, and a name with no bound object is imported.
"""

import inspect
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any, Literal

from cairn.core.errors import InputError
from cairn.core.imports import import_named

LOCAL_MODULE = "<local>"  # in the name of an object that cannot be imported

Parameter = Literal["env", "method", "position", "success"]
BoundObjects = Mapping[tuple[Parameter, str], Any]
"""By parameter and name. The name alone is ambiguous: every lambda has the same."""

bound_objects: ContextVar[BoundObjects] = ContextVar("bound_objects")
_objects_by_run: dict[Path, BoundObjects] = {}


def to_object_name(value: Any) -> str:
    """`module:name`, with LOCAL_MODULE unless that name refers to `value`."""
    module = getattr(value, "__module__", "")
    name = getattr(value, "__name__", type(value).__name__)
    if getattr(sys.modules.get(module), name, None) is value:
        return f"{module}:{name}"
    return f"{LOCAL_MODULE}:{name.strip('<>')}"


@contextmanager
def bind_objects(objects: BoundObjects) -> Iterator[None]:
    with bound_objects.set(objects):
        yield


def get_bound_object(parameter: Parameter, name: str) -> Any:
    """None if there is none."""
    return bound_objects.get({}).get((parameter, name))


def is_object_missing(parameter: Parameter, name: str) -> bool:
    """Whether only the process that began the run had the object, and it was not passed again."""
    module, _, attribute = name.partition(":")
    is_local = module == LOCAL_MODULE or (
        module == "__main__" and not hasattr(sys.modules[module], attribute.partition(".")[0])
    )
    return is_local and get_bound_object(parameter, name) is None


def load_object(parameter: Parameter, name: str) -> Any:
    if is_object_missing(parameter, name):
        raise InputError(
            f"{parameter}={name!r} is a Python object that this process cannot import. "
            f"Pass it again, as in cairn.load(directory, {parameter}=...)."
        )
    value = get_bound_object(parameter, name)
    return import_named(name) if value is None else value


def set_run_objects(run_directory: Path, objects: BoundObjects) -> None:
    """Keep them until the process ends, so that reopening the run does not need them again."""
    _objects_by_run[run_directory.resolve()] = objects


def get_run_objects(run_directory: Path) -> BoundObjects:
    return _objects_by_run.get(run_directory.resolve(), {})


def require_unary_function(parameter: str, function: Callable[..., Any], argument: str) -> None:
    """`argument` describes what the function will be called with."""
    try:
        inspect.signature(function).bind(None)
    except ValueError:  # some built-in functions have no signature
        pass
    except TypeError as error:
        raise InputError(
            f"`{parameter}` needs a function of one argument, {argument}: {error}."
        ) from None
