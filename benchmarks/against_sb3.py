"""Compares PPO and DQN with Stable-Baselines3's on CartPole-v1, at equal steps and settings.

python benchmarks/against_sb3.py
"""

import tempfile
from pathlib import Path

import numpy as np
import stable_baselines3 as sb3
import torch
import tyro
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

from cairn.core.encoders import FEATURE_SIZE
from cairn.training.config import resolve
from cairn.training.evaluation import evaluate_run
from cairn.training.lifecycle import start_run
from cairn.training.run_directory import RunDirectory

ENV = "CartPole-v1"
EPISODES = 20
NETWORK = {"net_arch": [FEATURE_SIZE, FEATURE_SIZE], "activation_fn": torch.nn.ReLU}


def train_cairn(config):
    with tempfile.TemporaryDirectory() as temporary_directory:
        run_directory = RunDirectory(Path(temporary_directory))
        start_run(run_directory, config)
        training_return = run_directory.load().history.metrics[-1]["recent_return"]
        return training_return, evaluate_run(run_directory, None, EPISODES)["mean_return"]


def train_sb3(config):
    settings, envs = config.agent["learner"], make_vec_env(ENV, config.copies, config.seed)
    shared = {"seed": config.seed, "policy_kwargs": NETWORK, "stats_window_size": 50}
    shared |= {key: settings[key] for key in ("learning_rate", "batch_size")}
    shared |= {"gamma": settings["discount"], "max_grad_norm": settings["max_gradient_norm"]}
    if config.method == "ppo":
        model = sb3.PPO(
            "MlpPolicy",
            envs,
            n_steps=settings["rollout_steps"],
            n_epochs=settings["epochs"],
            gae_lambda=settings["gae_lambda"],
            clip_range=settings["clip"],
            ent_coef=settings["entropy_weight"],
            vf_coef=settings["value_weight"],
            **shared,
        )
    else:
        model = sb3.DQN(
            "MlpPolicy",
            envs,
            buffer_size=settings["replay_steps"],
            learning_starts=settings["warm_up_steps"],
            train_freq=1,
            gradient_steps=config.copies // settings["steps_per_update"],
            target_update_interval=settings["target_steps"],
            exploration_fraction=settings["epsilon_steps"] / config.steps,
            exploration_final_eps=settings["final_epsilon"],
            **shared,
        )
    model.learn(config.steps)
    training_return = np.mean([episode["r"] for episode in model.ep_info_buffer])
    # Not deterministic, since `cairn evaluate` is not: PPO samples, and DQN keeps its last epsilon.
    return training_return, evaluate_policy(
        model, make_vec_env(ENV), EPISODES, deterministic=False
    )[0]


def main(methods: tuple[str, ...] = ("ppo", "dqn"), steps: int = 100_000, seeds: int = 3) -> None:
    """Print the mean return of the last 50 training episodes, and of 20 after training."""
    for method in methods:
        configs = [
            resolve({"threads": 1}, env=ENV, method=method, steps=steps, seed=seed)
            for seed in range(seeds)
        ]
        for name, train in (("Cairn", train_cairn), ("Stable-Baselines3", train_sb3)):
            columns = np.transpose([train(config) for config in configs])
            cells = [f"{row.mean():.0f} ({', '.join(f'{x:.0f}' for x in row)})" for row in columns]
            print(f"| `{method}` | {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    tyro.cli(main)
