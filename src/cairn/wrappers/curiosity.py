"""A bonus that is fed an environment's own values."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from cairn.bonuses.base import Bonus
from cairn.bonuses.normalizer import IntrinsicRewardNormalizer
from cairn.bonuses.registry import find_bonus
from cairn.core.checkpointable import explain_load_errors
from cairn.core.devices import choose_device, seed_torch
from cairn.core.errors import InputError
from cairn.core.objects import to_object_name
from cairn.data.preprocessing.actions import ActionCodec
from cairn.data.preprocessing.calibration import Calibration
from cairn.data.preprocessing.encoding import Encoding
from cairn.data.preprocessing.observations import ObservationReader
from cairn.data.transition import Transition
from cairn.envs.vector_env import make_spaces
from cairn.training.config import FRAME_SIZE
from cairn.training.migrations import FORMAT_VERSION, upgrade_curiosity
from cairn.training.storage import read_data, write_data


class Curiosity:
    """A bonus that reads an environment's own observations and actions, and trains itself.

    Args:
        bonus: A bonus from `cairn list`, a subclass of `Bonus`, or "module:Class".
        observation_space: Of a single environment.
        action_space: The same.
        copies: The number of environments.
        settings: The bonus's own, as in the `[agent.bonus]` table.
    """

    def __init__(
        self,
        bonus: str | type[Bonus],
        observation_space: gym.Space,
        action_space: gym.Space,
        copies: int,
        *,
        settings: Mapping[str, Any] | None = None,
        frame_size: tuple[int, int] = FRAME_SIZE,
        seed: int = 0,
        device: str = "auto",
    ) -> None:
        self._env_spaces, self._frame_size = (observation_space, action_space), frame_size
        self._bonus_type, self._num_envs = find_bonus(bonus), copies
        self._settings = self._bonus_type.get_settings_type().parse(settings or {})
        self._bonus_name = bonus if isinstance(bonus, str) else to_object_name(bonus)
        self._seed, self._device = seed, choose_device(device)
        self._build(Encoding())
        self._episode_ids, self._is_first = np.full(copies, -1), np.zeros(copies, bool)

    def reset(self, copy: int, observation: Any) -> None:
        """Environment number `copy` has begun an episode, with this observation."""
        self._reader.read([observation], self._observation[copy, None])
        self._episode_ids[copy], self._is_first[copy] = self._episode_ids.max() + 1, True
        if self._encoding.value_ranges is None:
            self._raw_observations[copy] = deepcopy(observation)

    def step(
        self,
        action: Any,
        reward: Any,
        next_observation: Sequence[Any],
        terminated: Any,
        truncated: Any,
        stepped: np.ndarray | None = None,
    ) -> np.ndarray:
        """The scaled bonus of each environment, to be added to its reward.

        Each argument has an entry per environment. Where an episode ended, `next_observation`
        is its last, and `reset` must follow. Rows that are False in `stepped` get 0.
        """
        num_envs = self._spaces.copies
        env_indices = np.flatnonzero(np.ones(num_envs) if stepped is None else stepped)
        bonus = np.zeros(num_envs, np.float32)
        if (self._episode_ids[env_indices] < 0).any():
            raise InputError("`step` came before `reset`. Call `reset` for each environment.")
        if not len(env_indices):
            return bonus
        final_observations = [next_observation[env_index] for env_index in env_indices.tolist()]
        after = self._spaces.blank(len(env_indices))
        self._reader.read(final_observations, after)
        terminal = np.asarray(terminated, bool)[env_indices]
        transition = Transition(
            copy=env_indices,
            episode=self._episode_ids[env_indices],
            first=self._is_first[env_indices],
            observation=self._observation[env_indices],
            action=self._action_codec.encode(action)[env_indices],
            reward=np.asarray(reward, np.float32)[env_indices],
            next_observation=after,
            terminated=terminal,
            truncated=np.asarray(truncated, bool)[env_indices] & ~terminal,
            continuous_action=self._action_codec.encode_continuous(action)[env_indices],
        )
        self._observation[env_indices], self._is_first[env_indices] = after, False
        if self._encoding.value_ranges is None and self._calibrate(transition, final_observations):
            return bonus
        raw_bonus = self._normalizer.compute_and_update(transition)
        # Over its first few steps a bonus has almost no variance, and would be scaled to thousands.
        bonus[env_indices] = raw_bonus * self._normalizer.weight * self._normalizer.is_warmed_up
        return bonus

    def metrics(self) -> dict[str, float]:
        return self._normalizer.get_metrics()

    def save(self, path: str | Path) -> None:
        state = {"normalizer": self._normalizer.state_dict(), "encoding": vars(self._encoding)}
        write_data(
            Path(path), {"format": FORMAT_VERSION, "episode_ids": self._episode_ids, **state}
        )

    def load(self, path: str | Path) -> None:
        """Into a `Curiosity` with the same arguments. `reset` must follow for every environment."""
        state = read_data(Path(path))
        with explain_load_errors(path):
            state = upgrade_curiosity(state, self._bonus_name, self._env_spaces[1])
            self._build(Encoding(**state["encoding"]))
            self._normalizer.load_state_dict(state["normalizer"])
            self._episode_ids = state["episode_ids"]

    def _build(self, encoding: Encoding) -> None:
        observation_space, action_space = self._env_spaces
        self._encoding = encoding
        self._reader = ObservationReader(observation_space, self._frame_size, encoding)
        self._action_codec = ActionCodec(action_space, encoding)
        self._spaces = make_spaces(self._num_envs, self._reader, self._action_codec)
        rng = np.random.default_rng(self._seed)
        with seed_torch(rng):
            bonus = self._bonus_type(self._spaces, self._settings, rng, self._device)
        self._normalizer = IntrinsicRewardNormalizer(bonus)
        self._observation = self._spaces.blank(self._num_envs)
        self._calibration: Calibration | None = None
        self._raw_observations: dict[int, Any] = {}  # kept only during calibration

    def _calibrate(self, transition: Transition, final_observations: list[Any]) -> bool:
        """Returns whether calibration took the step, which it hands to the bonus when it ends."""
        env_indices = transition.copy.tolist()
        before = [self._raw_observations[env_index] for env_index in env_indices]
        if not self._calibration:
            if not self._reader.needs_calibration(before):
                self._encoding = replace(self._encoding, value_ranges={})
                return False
            self._calibration = Calibration(self._reader, self._num_envs)
        self._calibration.add(
            transition, before, final_observations := deepcopy(final_observations)
        )
        self._raw_observations.update(zip(env_indices, final_observations, strict=True))
        if self._calibration.is_complete:
            ranges, transitions = self._calibration.finish()
            self._encoding, self._calibration = replace(self._encoding, value_ranges=ranges), None
            for env_index, observation in self._raw_observations.items():
                self._reader.read([observation], self._observation[env_index, None])
            for deferred in transitions:
                self._normalizer.compute_and_update(deferred)
        return True
