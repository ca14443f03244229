"""What `BonusWrapper` returns for a single Gymnasium environment."""

from typing import Any

import gymnasium as gym

from cairn.bonuses.base import Bonus
from cairn.wrappers.curiosity import Curiosity


class SingleBonusWrapper(gym.Wrapper, gym.utils.RecordConstructorArgs):
    def __init__(self, env: gym.Env, bonus: str | type[Bonus], **options: Any) -> None:
        gym.utils.RecordConstructorArgs.__init__(self, bonus=bonus, **options)
        gym.Wrapper.__init__(self, env)
        self.curiosity = Curiosity(bonus, env.observation_space, env.action_space, 1, **options)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        observation, info = self.env.reset(seed=seed, options=options)
        self.curiosity.reset(0, observation)
        return observation, info

    def step(self, action: Any) -> Any:
        observation, reward, terminated, truncated, info = self.env.step(action)
        bonus = self.curiosity.step([action], [reward], [observation], [terminated], [truncated])
        info = info | {"task_reward": reward, "bonus": bonus.item()}
        return observation, float(reward) + bonus.item(), terminated, truncated, info
