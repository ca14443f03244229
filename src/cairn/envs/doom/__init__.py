"""ViZDoom environments. The engine's library is imported only when one is asked for."""

from typing import TYPE_CHECKING, Any

import gymnasium as gym

from cairn.envs.doom.catalog import BUILT_IN, FILE_SUFFIXES

if TYPE_CHECKING:
    from cairn.envs.doom.env import DoomMaze

__all__ = ["BUILT_IN", "FILE_SUFFIXES", "DoomMaze", "compute_source_digest", "make_doom"]


def make_doom(source: str, /, **env_args: Any) -> gym.Env:
    """Open a name in `BUILT_IN`, or a `.wad`, `.cfg` or maze `.txt` file."""
    from cairn.envs.doom.env import DoomMaze

    return DoomMaze(source, **env_args)


def compute_source_digest(source: str) -> str:
    """A SHA-256 hex digest that changes when the playable content of `source` does.

    It starts no engine. A missing or malformed file raises `InputError`.
    """
    from cairn.envs.doom import sources

    return sources.compute_source_digest(source)


def __getattr__(name: str) -> Any:
    if name == "DoomMaze":
        from cairn.envs.doom.env import DoomMaze

        return DoomMaze
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
