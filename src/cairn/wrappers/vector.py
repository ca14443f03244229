"""`BonusWrapper`: for a Gymnasium vector environment, and the entry point for the other kinds."""

import sys
from copy import deepcopy
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv, VectorWrapper
from gymnasium.vector.utils import iterate

from cairn.bonuses.base import Bonus
from cairn.core.errors import InputError
from cairn.wrappers.curiosity import Curiosity
from cairn.wrappers.single import SingleBonusWrapper


class _CopyFinalObservation(gym.Wrapper):
    """Gymnasium keeps `final_obs` by reference, and `reset` may write to the same array."""

    def step(self, action: Any) -> Any:
        observation, reward, terminated, truncated, info = self.env.step(action)
        if terminated or truncated:
            observation = deepcopy(observation)
        return observation, reward, terminated, truncated, info


class BonusWrapper(VectorWrapper):
    """Adds a bonus to the rewards of `env`, and returns a wrapper of the same kind.

    `env` is a Gymnasium environment, a Gymnasium vector environment in any autoreset mode, or
    Stable-Baselines3's `VecEnv`. `info["task_reward"]` and `info["bonus"]` hold the two parts.
    `options` go to the `Curiosity` in the attribute `curiosity`.
    """

    def __new__(cls, env: Any = None, *arguments: Any, **options: Any) -> Any:
        if cls is BonusWrapper and isinstance(env, gym.Env):
            return SingleBonusWrapper(env, *arguments, **options)
        # Stable-Baselines3 is optional, and whoever has a VecEnv has imported it.
        vec_env_module = sys.modules.get("stable_baselines3.common.vec_env")
        if cls is BonusWrapper and vec_env_module and isinstance(env, vec_env_module.VecEnv):
            from cairn.wrappers.sb3 import VecBonusWrapper

            return VecBonusWrapper(env, *arguments, **options)
        return super().__new__(cls)

    def __init__(self, env: Any, bonus: str | type[Bonus], **options: Any) -> None:
        if not isinstance(env, VectorEnv):
            raise InputError(
                f"Cannot add a bonus to {env!r}. Give a Gymnasium environment, a Gymnasium vector "
                "environment or a Stable-Baselines3 VecEnv."
            )
        super().__init__(env)
        spaces = env.single_observation_space, env.single_action_space
        self.curiosity = Curiosity(bonus, *spaces, env.num_envs, **options)
        # The attribute comes first: some vector environments share their metadata.
        mode = getattr(env.unwrapped, "autoreset_mode", None) or env.metadata["autoreset_mode"]
        self._mode = AutoresetMode(mode)
        self._resetting = np.zeros(env.num_envs, bool)
        if self._mode == AutoresetMode.SAME_STEP and isinstance(
            vector := env.unwrapped, SyncVectorEnv
        ):
            vector.envs[:] = map(_CopyFinalObservation, vector.envs)

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> Any:
        env_indices = np.array((options or {}).get("reset_mask", np.ones(self.num_envs, bool)))
        observations, info = self.env.reset(seed=seed, options=options)
        self._begin_episodes(env_indices, self._split_batch(observations))
        self._resetting &= ~env_indices
        return observations, info

    def step(self, actions: Any) -> Any:
        observations, rewards, terminated, truncated, info = self.env.step(actions)
        env_observations, ended = self._split_batch(observations), terminated | truncated
        final_observations, same_step = (
            list(env_observations),
            self._mode == AutoresetMode.SAME_STEP,
        )
        # In NEXT_STEP mode, the step after an end ignores its action and only resets.
        stepped = ~self._resetting
        for env_index in np.flatnonzero(ended & same_step):
            final_observations[env_index] = info["final_obs"][env_index]
            if isinstance(self.env.unwrapped, AsyncVectorEnv):
                # Its workers cannot be wrapped, so a final observation that `reset` may have
                # overwritten is left out.
                stepped[env_index] = not data_equivalence(
                    final_observations[env_index], env_observations[env_index], exact=True
                )
        bonus = self.curiosity.step(
            actions, rewards, final_observations, terminated, truncated, stepped
        )
        self._begin_episodes(ended if same_step else self._resetting, env_observations)
        self._resetting = ended & (self._mode == AutoresetMode.NEXT_STEP)
        all_mask = np.ones(self.num_envs, bool)
        info |= {
            "task_reward": rewards,
            "_task_reward": all_mask,
            "bonus": bonus,
            "_bonus": all_mask,
        }
        return observations, rewards + bonus, terminated, truncated, info

    def _split_batch(self, observations: Any) -> list[Any]:
        return list(iterate(self.observation_space, observations))

    def _begin_episodes(self, env_indices: np.ndarray, observations: list[Any]) -> None:
        for env_index in np.flatnonzero(env_indices).tolist():
            self.curiosity.reset(env_index, observations[env_index])
