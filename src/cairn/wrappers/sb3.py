"""What `BonusWrapper` returns for Stable-Baselines3's `VecEnv`. Only this module imports it."""

from typing import Any

import numpy as np
from gymnasium.vector.utils import batch_space, iterate
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper

from cairn.bonuses.base import Bonus
from cairn.wrappers.curiosity import Curiosity


class VecBonusWrapper(VecEnvWrapper):
    def __init__(self, env: VecEnv, bonus: str | type[Bonus], **options: Any) -> None:
        super().__init__(env)
        spaces = env.observation_space, env.action_space
        self.curiosity = Curiosity(bonus, *spaces, env.num_envs, **options)
        self._batch_space = batch_space(env.observation_space, env.num_envs)

    def reset(self) -> Any:
        observations = self.venv.reset()
        for env_index, observation in enumerate(iterate(self._batch_space, observations)):
            self.curiosity.reset(env_index, observation)
        return observations

    def step_async(self, actions: np.ndarray) -> None:
        self._pending_actions = actions
        self.venv.step_async(actions)

    def step_wait(self) -> Any:
        observations, rewards, dones, infos = self.venv.step_wait()
        env_observations = list(iterate(self._batch_space, observations))
        # A finished environment has already been reset, so its last observation is in `info`.
        final_observations = [
            info.get("terminal_observation", observation) if done else observation
            for observation, done, info in zip(env_observations, dones, infos, strict=True)
        ]
        truncated = dones & [bool(info.get("TimeLimit.truncated")) for info in infos]
        bonuses = self.curiosity.step(
            self._pending_actions, rewards, final_observations, dones & ~truncated, truncated
        )
        for env_index in np.flatnonzero(dones).tolist():
            self.curiosity.reset(env_index, env_observations[env_index])
        infos = [
            info | {"task_reward": reward, "bonus": bonus}
            for info, reward, bonus in zip(infos, rewards.tolist(), bonuses.tolist(), strict=True)
        ]
        return observations, rewards + bonuses, dones, infos
