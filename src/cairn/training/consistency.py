"""Checks that a stored run meets the environment that it was trained on."""

import numpy as np

from cairn.core.errors import InputError
from cairn.envs import doom
from cairn.envs.registry import is_doom_file
from cairn.envs.vector_env import VectorEnv
from cairn.training.config import RunConfig
from cairn.training.history import RunHistory


def compute_env_digest(config: RunConfig) -> str | None:
    """Of the maze file; None for an environment that is no file."""
    return doom.compute_source_digest(config.env) if is_doom_file(config.env) else None


def require_same_file(config: RunConfig, history: RunHistory) -> None:
    if history.env_digest and history.env_digest != compute_env_digest(config):
        raise InputError(
            f"{config.env} has changed since the run began. Restore it, or start a new run."
        )


def require_same_spaces(history: RunHistory, envs: VectorEnv) -> None:
    then, now = (
        f"{spaces.actions} actions, frames of {spaces.frame_shape} and {spaces.vector_size} numbers"
        for spaces in (history.spaces, envs.spaces)
    )
    if then != now:
        raise InputError(
            f"The run learned on {then}, but this environment has {now}. "
            "Use the run's own settings."
        )


def require_same_floor(config: RunConfig, history: RunHistory, envs: VectorEnv) -> None:
    """Resets `batch` with the run's first seed, from which a random layout was drawn."""
    if not (history.floor and len(history.floor.cells)):
        return
    envs.reset(config.spawn_seeds(step_count=0).env)
    floor = envs.get_floor_plan()
    if not (
        floor
        and np.array_equal(floor.walls, history.floor.walls)
        and np.array_equal(floor.cells, history.floor.cells)
    ):
        raise InputError(
            f"The floor plan of {config.env} has changed since the run began. "
            "Restore it, or start a new run."
        )
