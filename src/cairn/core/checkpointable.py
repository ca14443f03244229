"""Strict conversion between objects and the plain data of a checkpoint."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import fields
from functools import cache
from typing import Any, ClassVar

import numpy as np
import torch
from pydantic import ConfigDict, TypeAdapter

from cairn.core.actions import ActionFactors
from cairn.core.errors import InputError
from cairn.core.settings import Settings
from cairn.core.spaces import Spaces

StateDict = dict[str, Any]
_CONSTRUCTOR_TYPES = (Settings, Spaces, ActionFactors, torch.device)


class Checkpointable:
    """Its state is its attributes, by name, so renaming one needs a migration.

    They may be networks, optimizers, random generators, other `Checkpointable` objects, and plain
    data: numbers, strings, arrays, tensors and their lists, sets and dicts.
    """

    transient_attributes: ClassVar[tuple[str, ...]] = ()
    """Left out, like the settings, spaces and device that the constructor receives again."""

    def state_dict(self) -> StateDict:
        return {name: _to_state(getattr(self, name)) for name in self._get_state_keys()}

    def load_state_dict(self, state: StateDict) -> None:
        """Call it on an object that was constructed like the saved one."""
        self._check_state_keys(state)
        for name, saved in state.items():
            setattr(self, name, _from_state(getattr(self, name, None), saved))

    def _check_state_keys(self, state: StateDict) -> None:
        require_keys(type(self).__name__, state, self._get_state_keys())

    def _get_state_keys(self) -> list[str]:
        return [
            name
            for name, value in vars(self).items()
            if name not in self.transient_attributes and not isinstance(value, _CONSTRUCTOR_TYPES)
        ]


def require_keys(owner: str, state: Mapping[str, Any], expected: Iterable[str]) -> None:
    missing, unexpected = set(expected) - set(state), set(state) - set(expected)
    if missing or unexpected:
        raise InputError(
            f"The saved state of {owner} does not match its attributes: "
            f"missing keys {sorted(missing)}, unexpected keys {sorted(unexpected)}."
        )


def load_dataclass[T](dataclass_type: type[T], state: Mapping[str, Any]) -> T:
    """The inverse of `dataclasses.asdict`."""
    require_keys(dataclass_type.__name__, state, [f.name for f in fields(dataclass_type)])  # type: ignore[arg-type]
    return _get_adapter(dataclass_type).validate_python((state,))[0]  # type: ignore[arg-type]


@contextmanager
def explain_load_errors(source: object) -> Iterator[None]:
    """Turn a state that does not fit, such as weights of another shape, into an InputError."""
    try:
        yield
    except InputError:
        raise
    except (LookupError, TypeError, ValueError, RuntimeError) as error:
        cause = " ".join(f"{type(error).__name__}: {error}".split())[:300]
        raise InputError(
            f"{source} does not match its settings, or is damaged ({cause})."
        ) from error


@cache
def _get_adapter(dataclass_type: Any) -> TypeAdapter:
    # Within a tuple, since pydantic takes no configuration for a dataclass itself.
    config = ConfigDict(arbitrary_types_allowed=True, extra="forbid")
    return TypeAdapter(tuple[dataclass_type], config=config)


def _to_state(value: Any) -> Any:
    if isinstance(value, Checkpointable | torch.nn.Module | torch.optim.Optimizer):
        return value.state_dict()
    if isinstance(value, np.random.Generator):
        return value.bit_generator.state
    if isinstance(value, list):
        return list(map(_to_state, value))
    if isinstance(value, dict):
        return dict(value)
    return value


def _from_state(value: Any, saved: Any) -> Any:
    """Objects are filled in place, since others may refer to them."""
    if isinstance(value, Checkpointable | torch.nn.Module | torch.optim.Optimizer):
        value.load_state_dict(saved)
    elif isinstance(value, np.random.Generator):
        value.bit_generator.state = saved
    elif isinstance(value, list) and len(value) == len(saved):
        return list(map(_from_state, value, saved, strict=True))
    elif isinstance(value, dict):  # a Counter or a defaultdict keeps its type
        value.clear()
        dict.update(value, saved)
    elif isinstance(value, torch.Tensor):
        value.data = saved.to(value.device)
    else:
        return saved
    return value
