"""The baselines of `speed.py`. Each prints the steps and seconds of its main loop."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Literal

import cv2
import gymnasium as gym
import numpy as np
import tyro

from cairn.cli.commands import parse_env_args
from cairn.envs.registry import make_env_factory

SIDE_PIXELS = 84
NUM_PROCESSES, ROLLOUT_STEPS, EPOCHS, BATCH_STEPS = 8, 128, 4, 256
NUM_ENGINES, NUM_THREADS = 32, 8  # as in a run of Cairn


def make_sb3_ppo(env_factory, seed: int):
    """Return Stable-Baselines3's PPO in its conventional configuration for image observations."""
    from stable_baselines3 import PPO
    from stable_baselines3.common.vec_env import SubprocVecEnv

    def make_resized_env() -> gym.Env:
        size = (SIDE_PIXELS, SIDE_PIXELS)
        return gym.wrappers.TransformObservation(
            env_factory(),
            lambda frame: cv2.resize(frame, size, interpolation=cv2.INTER_AREA),
            gym.spaces.Box(0, 255, (*size, 3), np.uint8),
        )

    envs = SubprocVecEnv([make_resized_env] * NUM_PROCESSES)
    sizes = {"n_steps": ROLLOUT_STEPS, "n_epochs": EPOCHS, "batch_size": BATCH_STEPS}
    return PPO("CnnPolicy", envs, seed=seed, device="cpu", **sizes)


def time_sb3(env_factory, steps: int, seed: int) -> dict:
    model = make_sb3_ppo(env_factory, seed)
    start_time = time.monotonic()
    model.learn(steps)
    seconds = time.monotonic() - start_time
    model.env.close()
    return {"steps": model.num_timesteps, "seconds": seconds}


def time_engines(env_factory, steps: int, seed: int) -> dict:
    """Step all engines synchronously with random actions, and discard the observations."""
    envs, rng = [env_factory() for _ in range(NUM_ENGINES)], np.random.default_rng(seed)
    for env in envs:
        env.reset(seed=int(rng.integers(2**31)))

    def step_envs(thread_index: int, actions: np.ndarray) -> None:
        for env, action in zip(
            envs[thread_index::NUM_THREADS], actions[thread_index::NUM_THREADS], strict=True
        ):
            if any(env.step(action)[2:4]):
                env.reset()

    start_time = time.monotonic()
    with ThreadPoolExecutor(NUM_THREADS) as pool:
        for actions in rng.integers(
            envs[0].action_space.n, size=(steps // NUM_ENGINES, NUM_ENGINES)
        ):
            list(pool.map(step_envs, range(NUM_THREADS), [actions] * NUM_THREADS))
    seconds = time.monotonic() - start_time
    for env in envs:
        env.close()
    return {"steps": steps // NUM_ENGINES * NUM_ENGINES, "seconds": seconds}


def main(
    baseline: Literal["sb3", "engines"],
    env: str,
    /,
    steps: int,
    seed: int = 0,
    env_arg: tyro.conf.UseAppendAction[tuple[str, ...]] = (),
) -> None:
    time_baseline = time_sb3 if baseline == "sb3" else time_engines
    print(json.dumps(time_baseline(make_env_factory(env, parse_env_args(env_arg)), steps, seed)))


if __name__ == "__main__":
    tyro.cli(main)
