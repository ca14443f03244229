"""Cairn and Stable-Baselines3 on one task: the steps and the CPU time to a success rate of 0.9."""

import sys
import tempfile
import time
from collections.abc import Callable
from unittest.mock import patch

import gymnasium as gym
import numpy as np
import stable_baselines3 as sb3
from minigrid.wrappers import ImgObsWrapper, OneHotPartialObsWrapper
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from task_evaluation import evaluate_success

import cairn
from cairn.data.space_codec import SpaceCodec

TARGET_SUCCESS = 0.9
EPISODES = 30


class LearningCurve:
    """Its times leave out the evaluations."""

    def __init__(self, make_env: Callable[[], gym.Env]) -> None:
        self._envs = [make_env() for _ in range(EPISODES)]
        self._start_time = time.process_time()
        self.rows: list[dict] = []

    @property
    def is_solved(self) -> bool:
        return bool(self.rows) and self.rows[-1]["success"] >= TARGET_SUCCESS

    def add_row(self, policy, steps: int) -> None:
        now = time.process_time()
        success = evaluate_success(policy, self._envs)
        seconds = round(now - self._start_time)
        self.rows.append({"steps": steps, "cpu_seconds": seconds, "success": round(success, 2)})
        print(self.rows[-1], file=sys.stderr)
        self._start_time += time.process_time() - now


def measure_cairn(task: str, seed: int, steps: int, interval: int) -> list[dict]:
    curve = LearningCurve(lambda: gym.make(task))

    def evaluate_periodically(self, trainer, transition, ended) -> None:
        history = trainer.history
        if history.steps // interval > len(curve.rows):
            policy = trainer.learner.get_evaluation_policy(np.random.default_rng(seed))
            policy.codec = SpaceCodec(history.env_spaces, history.spaces, history.encoding)
            curve.add_row(policy, history.steps)
            trainer.should_stop = curve.is_solved

    hook = patch("cairn.training.user_callbacks.UserCallbacks.after_step", evaluate_periodically)
    with hook, tempfile.TemporaryDirectory() as directory:
        cairn.explore(task, steps=steps, seed=seed, out=directory)
    return curve.rows


def measure_peer(task: str, seed: int, steps: int, interval: int) -> list[dict]:
    """PPO with the settings that the RL Baselines3 Zoo has for MiniGrid, or else SAC with HER."""

    def make_env() -> gym.Env:
        env = gym.make(task)
        if not task.startswith("MiniGrid"):
            return env
        return gym.wrappers.FlattenObservation(ImgObsWrapper(OneHotPartialObsWrapper(env)))

    class Evaluation(BaseCallback):
        def _on_step(self) -> bool:
            if self.num_timesteps // interval > len(curve.rows):
                curve.add_row(self.model, self.num_timesteps)
            return not curve.is_solved

    curve = LearningCurve(make_env)
    if task.startswith("MiniGrid"):
        settings = {"n_steps": 128, "batch_size": 64, "n_epochs": 10, "learning_rate": 2.5e-4}
        model = sb3.PPO("MlpPolicy", make_vec_env(make_env, 8), seed=seed, device="cpu", **settings)
    else:
        env = make_env()
        model = sb3.SAC(
            "MultiInputPolicy",
            env,
            replay_buffer_class=sb3.HerReplayBuffer,
            learning_starts=env.spec.max_episode_steps + 1,
            seed=seed,
            device="cpu",
        )
    model.learn(steps, Evaluation())
    return curve.rows
