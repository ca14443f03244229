"""Clone a Stable-Baselines3 policy from the successes that Cairn found, and compare it with PPO.

python examples/clone_policy.py --seed 0

Random actions do not reach the corridor's only reward, so PPO alone has no gradient to follow.
Both get the same number of environment steps. It needs `cairn-rl[export]` and `stable-baselines3`.
"""

import minari
import numpy as np
import torch
import tyro
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecNormalize

import cairn
from cairn.envs.corridor import Corridor

ENV_ARGS = {"observation": "vector"}
BATCH_SIZE = 256


def make_model(seed):
    envs = make_vec_env(Corridor, n_envs=8, seed=seed, env_kwargs=ENV_ARGS)
    envs = VecNormalize(envs, norm_reward=False)
    return PPO("MlpPolicy", envs, n_steps=125, batch_size=250, seed=seed, device="cpu")


def clone_policy(model, dataset, gradient_steps):
    """Maximize the likelihood of the dataset's actions. It takes no environment step."""
    observations = np.concatenate([episode.observations[:-1] for episode in dataset])
    actions = torch.as_tensor(np.concatenate([episode.actions for episode in dataset]))
    model.env.obs_rms.update(observations)
    observations = torch.as_tensor(model.env.normalize_obs(observations))
    optimizer = torch.optim.Adam(model.policy.parameters(), lr=0.003)
    for rows in torch.randint(len(actions), (gradient_steps, BATCH_SIZE)):
        loss = -model.policy.get_distribution(observations[rows]).log_prob(actions[rows]).mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    return model


def measure_success(model, episode_count):
    """Actions are sampled, since one wrong most likely action would repeat until the timeout."""
    model.env.training = False
    mean_return, _ = evaluate_policy(model, model.env, episode_count, deterministic=False)
    return mean_return  # the goal pays 1


def main(seed: int = 0, steps: int = 40_000, gradient_steps: int = 1000, episodes: int = 100):
    run = cairn.explore("corridor", "count", steps, seed=seed, env_args=ENV_ARGS)
    dataset_id = f"corridor/seed-{seed}-v0"
    run.export_dataset(dataset_id, successful_only=True)
    dataset = minari.load_dataset(dataset_id)
    cloned = clone_policy(make_model(seed), dataset, gradient_steps)
    print(f"Cloned from {len(dataset)} episodes: {measure_success(cloned, episodes):.0%} success")
    print(f"PPO alone: {measure_success(make_model(seed).learn(steps), episodes):.0%} success")


if __name__ == "__main__":
    tyro.cli(main)
