"""Stable-Baselines3's PPO with one of Cairn's bonuses."""

from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env

import cairn

envs = make_vec_env("MountainCar-v0", n_envs=8)
envs = cairn.BonusWrapper(envs, "rnd", settings={"weight": 1.0})  # the only added line
PPO("MlpPolicy", envs, n_steps=128, batch_size=256).learn(4096)
print(envs.curiosity.metrics())
