"""Records and reads demonstrations: `.npz` files with one episode each."""

from collections.abc import Mapping
from contextlib import suppress
from copy import deepcopy
from functools import reduce
from itertools import count
from operator import getitem
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from cairn.core.actions import NO_ACTION
from cairn.core.errors import InputError
from cairn.core.files import load_arrays
from cairn.data.episodes import Episode
from cairn.data.preprocessing.observations import iterate_leaves, unflatten_leaves
from cairn.envs.floor import HasPosition
from cairn.envs.registry import make_env_factory
from cairn.envs.vector_env import VectorEnv

MAX_UNPACKED_BYTES = 8 * 10**9


class Recorder(gym.Wrapper):
    """Writes each episode that is played through it to `folder`, for `cairn explore --demo`.

    Args:
        env: An environment, or a name as for `explore`, followed by its arguments.
        folder: Gets `walk-0.npz`, `walk-1.npz` and so on. No file there is overwritten.
    """

    def __init__(self, env: gym.Env | str, folder: str | Path, **env_args: Any) -> None:
        super().__init__(env if isinstance(env, gym.Env) else make_env_factory(env, env_args)())
        self._output_directory = Path(folder).expanduser()
        self._output_directory.mkdir(parents=True, exist_ok=True)
        self._columns: dict[str, list[Any]] = {}

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        self._write_episode()
        observation, info = self.env.reset(seed=seed, options=options)
        self._record_step(observation)
        return observation, info

    def step(self, action: Any) -> Any:
        action_copy = deepcopy(action)
        observation, reward, terminated, truncated, _ = result = self.env.step(action)
        self._record_step(observation, actions=action_copy, rewards=reward)
        if terminated or truncated:
            self._write_episode()
        return result

    def close(self) -> None:
        self._write_episode()
        super().close()

    def _record_step(self, observation: Any, **values: Any) -> None:
        for path, _ in iterate_leaves(self.observation_space):
            values[_to_array_key(path)] = np.array(reduce(getitem, path, observation))
        if isinstance(self.env, HasPosition):
            values["positions"] = self.env.true_position()
        for name, value in values.items():
            self._columns.setdefault(name, []).append(value)

    def _write_episode(self) -> None:
        columns: dict[str, Any] = self._columns
        self._columns = {}
        if "actions" not in columns:
            return
        for index in count():
            path = self._output_directory / f"walk-{index}.npz"
            with suppress(FileExistsError), path.open("xb") as file:
                np.savez_compressed(file, **columns)
                return


def read_demonstration(
    path: Path, envs: VectorEnv, episode_id: int, max_frames: int
) -> tuple[Episode, np.ndarray]:
    """The episode as `envs` would preprocess it, and its true positions (NaN if absent)."""
    try:
        return _parse_episode(load_arrays(path, MAX_UNPACKED_BYTES), envs, episode_id, max_frames)
    except InputError as error:
        raise InputError(f"In the demonstration {path}: {error}") from None


def _parse_episode(
    arrays: Mapping[str, np.ndarray], envs: VectorEnv, episode_id: int, max_frames: int
) -> tuple[Episode, np.ndarray]:
    keys = {path: _to_array_key(path) for path in envs.reader.paths}
    if missing := [key for key in keys.values() if key not in arrays]:
        raise InputError(f"It has no {missing[0]!r}, only {', '.join(map(repr, arrays))}.")
    shapes = {arrays[key].shape[:1] for key in keys.values()}
    frame_count = sum(shapes.pop())
    if shapes or not 2 <= frame_count <= max_frames:
        raise InputError(f"Give 2 to {max_frames:,} observations, and as many of each part.")
    observations = envs.spaces.blank(frame_count)
    for frame in range(frame_count):
        parts = {path: arrays[key][frame] for path, key in keys.items()}
        envs.reader.read([unflatten_leaves(parts)], observations[frame, None])

    is_calibrated = envs.encoding.value_ranges is not None
    if is_calibrated and observations["frame"].size and observations["frame"].max() <= 1:
        raise InputError("Its frames are black. Pixels from 0 to 1 need the environment's range.")

    def read_column(name: str, row_count: int, width: int, fill_value: float) -> np.ndarray:
        if (values := arrays.get(name)) is None:
            return np.full((row_count, width), fill_value)
        has_valid_shape = (
            values.shape[:1] in ((row_count,), (frame_count,)) and values[0].size == width
        )
        if not (has_valid_shape and values.dtype.kind in "biuf" and np.isfinite(values).all()):
            raise InputError(f"{name!r} must hold {row_count} rows of {width} finite numbers.")
        return values[:row_count].reshape(row_count, width)

    actions = np.full(frame_count - 1, NO_ACTION)
    if "actions" in arrays:
        codec = envs.action_codec
        recorded = read_column("actions", frame_count - 1, np.size(codec.decode(0)), 0)
        actions = codec.encode(recorded)
        nearest = np.reshape([codec.decode(action) for action in actions], recorded.shape)
        if nearest.dtype.kind != "f" and (nearest != recorded).any():
            raise InputError("It has actions that an agent cannot take here. Leave them out.")
    rewards = read_column("rewards", frame_count - 1, 1, 0)[:, 0].astype(np.float32)
    positions = read_column("positions", frame_count, 2, np.nan).astype(np.float32)
    return Episode(episode_id, observations, actions, rewards, terminated=False), positions


def _to_array_key(path: tuple[str | int, ...]) -> str:
    return ".".join(map(str, ("observations", *path)))
