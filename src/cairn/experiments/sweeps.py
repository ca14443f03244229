"""Expands a sweep into variants of a method's settings, and names each variant."""

import hashlib
import json
import math
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import reduce
from itertools import product
from pathlib import PurePath
from typing import Any

import numpy as np

from cairn.core.errors import InputError
from cairn.training.config import RunConfig

MAX_VARIANTS = 256  # per method
MAX_VALUE_CHARACTERS = 40  # in a label
MAX_NAME_CHARACTERS = 100  # of the settings in a directory's name
_RESERVED_KEYS = {"env": "one study per environment", "method": "--methods", "seed": "--seeds"}
ENV_TABLES = ("env_args", "reset_options")  # their keys are the environment's own

Sweep = Mapping[str, Iterable[Any]]
SettingPath = tuple[str, ...]


@dataclass(frozen=True)
class Variant:
    """One combination of the swept values, with the settings that result."""

    config: RunConfig
    paths: Mapping[str, SettingPath]
    """The swept settings that the method has, by the user's key."""

    @property
    def values(self) -> dict[str, Any]:
        """After validation, so that 1 and 1.0 are the same value of a float."""
        table = self.config.model_dump(mode="json")
        return {key: reduce(dict.__getitem__, path, table) for key, path in self.paths.items()}

    @property
    def label(self) -> str:
        return " ".join([self.config.method, *format_settings(self.values)])

    @property
    def directory_suffix(self) -> str:
        """It depends neither on the other variants, nor on the spelling or order of the keys."""
        text = ",".join(
            sorted(
                f"{'.'.join(self.paths[key]).removeprefix('agent.')}={format_value(value)}"
                for key, value in self.values.items()
            )
        )
        # Lower case, since a file system may not tell the cases apart.
        name = re.sub(r"[^a-z0-9_.,=+-]+", "_", text.lower())[:MAX_NAME_CHARACTERS]
        return text and (f"-{name}" if name == text else f"-{name}-{_compute_digest(text)}")


def read_sweep(sweep: Sweep | None) -> dict[str, list[Any]]:
    """Check its shape, and convert NumPy values and paths to those that TOML can hold."""
    if not isinstance(sweep, Mapping | None):
        raise InputError(f"sweep={sweep!r} is not a dict. Give a list of values for each setting.")
    value_lists = {}
    for key, values in (sweep or {}).items():
        if not isinstance(key, str) or not all(part.isidentifier() for part in key.split(".")):
            raise InputError(f"Cannot sweep {key!r}. Name a setting, such as agent.bonus.weight.")
        if key in _RESERVED_KEYS:
            raise InputError(f"Cannot sweep {key!r}. Use {_RESERVED_KEYS[key]}.")
        values = _to_plain_value(values)
        is_list = isinstance(values, Iterable) and not isinstance(values, str | Mapping)
        value_lists[key] = list(map(_to_plain_value, values)) if is_list else []
        if not value_lists[key] or any(value is None for value in value_lists[key]):
            raise InputError(f"The sweep of {key} needs a list of one or more values, none None.")
    if (count := math.prod(map(len, value_lists.values()))) > MAX_VARIANTS:
        raise InputError(f"The sweep has {count:,} combinations, and the limit is {MAX_VARIANTS}.")
    return value_lists


def find_setting_paths(config: RunConfig, keys: Iterable[str]) -> dict[str, SettingPath]:
    """Of the `keys` that the method has. A key may leave out leading tables, if it stays unique."""
    known = list(_list_paths(config.model_dump(exclude=set(ENV_TABLES))))
    paths: dict[str, SettingPath] = {}
    for key in keys:
        parts = tuple(key.split("."))
        if parts in known or (parts[0] in ENV_TABLES and len(parts) > 1):
            matches = [parts]
        else:
            matches = [path for path in known if path[-len(parts) :] == parts]
        if len(matches) > 1:
            raise InputError(
                f"The sweep's key {key!r} is ambiguous for {config.method}. "
                f"Write one of: {', '.join(map('.'.join, matches))}."
            )
        for path in matches:
            for other_key, other in paths.items():
                if path[: len(other)] == other[: len(path)]:
                    raise InputError(f"The sweep sets {key} twice, also as {other_key}.")
            paths[key] = path
    return paths


def list_overrides(
    sweep: Mapping[str, list[Any]], paths: Mapping[str, SettingPath]
) -> Iterator[tuple[dict[str, Any], dict[str, Any]]]:
    """Each combination of values: by key, and as the nested tables of a configuration."""
    for combination in product(*(sweep[key] for key in paths)):
        values, tables = dict(zip(paths, combination, strict=True)), dict[str, Any]()
        for key, (*parents, name) in paths.items():
            table = reduce(lambda table, parent: table.setdefault(parent, {}), parents, tables)
            table[name] = values[key]
        yield values, tables


def require_known_keys(sweep: Mapping[str, Any], variants: list[Variant]) -> None:
    for key in sweep:
        if not any(key in variant.paths for variant in variants):
            methods = dict.fromkeys(variant.config.method for variant in variants)
            paths = (p for v in variants for p in _list_paths(v.config.agent))
            known = ", ".join(dict.fromkeys(map(".".join, paths))) or "none"
            raise InputError(
                f"Cannot sweep {key!r}: it is not a setting of {' or '.join(methods)}. Write an "
                f"environment's argument as env_args.NAME. Known in `agent`: {known}."
            )


def format_settings(values: Mapping[str, Any]) -> list[str]:
    """KEY=VALUE for each. A long value is abbreviated, and stays unique."""
    texts = []
    for key, value in values.items():
        if len(text := format_value(value)) > MAX_VALUE_CHARACTERS:
            text = f"{text[: MAX_VALUE_CHARACTERS - 9]}…{_compute_digest(text)}"
        texts.append(f"{key}={text}")
    return texts


def format_value(value: Any) -> str:
    """A string is quoted unless it is one word that no other type is written as."""
    is_word = isinstance(value, str) and re.fullmatch(r"(?!true$|false$)[A-Za-z][\w.:-]*", value)
    if is_word:
        return value
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"), default=repr)


def _list_paths(table: Mapping[str, Any]) -> Iterator[SettingPath]:
    for key, value in table.items():
        if isinstance(value, Mapping):
            yield from ((key, *path) for path in _list_paths(value))
        else:
            yield (key,)


def _to_plain_value(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    return str(value) if isinstance(value, PurePath) else value


def _compute_digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:8]
