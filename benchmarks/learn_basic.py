"""Steps that `ppo` and the baseline of `speed.py` need to learn ViZDoom's basic scenario.

python benchmarks/learn_basic.py
"""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import baselines
import gymnasium as gym
import numpy as np
import tyro
import vizdoom
from stable_baselines3.common.monitor import Monitor

import cairn
from cairn.envs.registry import make_env_factory
from cairn.training.callbacks import LOG_INTERVAL_STEPS
from cairn.training.coverage import RECENT_EPISODES

SCENARIO = str(Path(vizdoom.scenarios_path, "basic.cfg"))
RETURN_THRESHOLD = 70  # rewards: -5 per miss, -1 per tic, about 100 for the kill
MAX_REWARD = 100


def train_cairn(steps: int, seed: int) -> Iterator[tuple[int, float]]:
    with tempfile.TemporaryDirectory() as temporary_directory:
        for row in cairn.explore(
            SCENARIO, "ppo", steps, seed=seed, out=temporary_directory
        ).metrics:
            yield row["steps"], row["recent_return"]


def train_sb3(steps: int, seed: int) -> Iterator[tuple[int, float]]:
    env_factory = make_env_factory(SCENARIO, {})

    def make_scaled_env() -> gym.Env:
        # Cairn divides rewards by the largest observed one, so the baseline's are scaled too.
        return gym.wrappers.TransformReward(Monitor(env_factory()), lambda r: r / MAX_REWARD)

    model = baselines.make_sb3_ppo(make_scaled_env, seed)
    try:
        while model.num_timesteps < steps:
            model.learn(LOG_INTERVAL_STEPS, reset_num_timesteps=False)
            returns = [episode["r"] for episode in model.ep_info_buffer]
            yield model.num_timesteps, np.mean(returns[-RECENT_EPISODES:])
    finally:
        model.env.close()


def main(steps: int = 50_000, seeds: tuple[int, ...] = (0, 1, 2)) -> None:
    """Print the first logged step at which the last 50 episodes average a return of 70."""
    for seed in seeds:
        for name, train in (("Cairn", train_cairn), ("Stable-Baselines3", train_sb3)):
            curve, learned = [], "not"
            for step, mean in train(steps, seed):
                curve.append(round(mean))
                if mean >= RETURN_THRESHOLD:
                    learned = f"at {step:,} steps"
                    break
            print(f"{name}, seed {seed}: learned {learned}. Returns: {curve}", flush=True)


if __name__ == "__main__":
    tyro.cli(main)
