"""Importing a user's code by name: from the working directory, and never from a run directory."""

import pkgutil
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

from cairn.core.errors import InputError

_RUN_MARKERS = ("checkpoint/state.pt", ".study")
IMPORT_REMEDY = "Install the module, or put it in the working directory or on PYTHONPATH."


class RunImportError(ImportError):
    """A module lies in a run directory, whose content may come from anyone."""


def import_named(name: str) -> Any:
    """The object that `module:name` refers to."""
    try:
        with allow_user_imports():
            return pkgutil.resolve_name(name)
    except RunImportError as error:
        raise InputError(f"Cannot load {name!r}: {error}") from None
    except (Exception, SystemExit) as error:
        raise InputError(
            f"Cannot load {name!r}: {type(error).__name__}: {error}. "
            f"Write it as module:name. {IMPORT_REMEDY}"
        ) from error


@contextmanager
def allow_user_imports() -> Iterator[None]:
    """Search the working directory last, so that its files hide no library."""
    finder: Any = _GuardedPathFinder()
    directory = str(Path.cwd())
    sys.path.append(directory)
    sys.meta_path.insert(sys.meta_path.index(PathFinder), finder)
    try:
        yield
    finally:
        sys.meta_path.remove(finder)
        del sys.path[-1 - sys.path[::-1].index(directory)]


def find_run_directory(directory: Path) -> Path | None:
    """The run or study directory that is or contains `directory`."""
    for parent in (resolved := directory.resolve(), *resolved.parents):
        if any((parent / marker).exists() for marker in _RUN_MARKERS):
            return parent
    return None


class _GuardedPathFinder:
    def __init__(self) -> None:
        self._find_run_directory = cache(find_run_directory)

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path, target)
        if spec and spec.origin and (run := self._find_run_directory(Path(spec.origin).parent)):
            raise RunImportError(
                f"{spec.origin} lies in the run directory {run}, from which no code is imported. "
                "If you trust it, move it out.",
                name=name,
            )
        return spec
