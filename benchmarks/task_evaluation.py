"""Scores any policy with Stable-Baselines3's `predict` on a Gymnasium task, from outside."""

import gymnasium as gym
import gymnasium_robotics
import minigrid
import numpy as np

gym.register_envs(gymnasium_robotics)
gym.register_envs(minigrid)

FIRST_SEED = 10**9
TERMINATES_ONLY_AT_GOAL = ("MountainCar", "Acrobot")  # others must also pay a positive reward


def stack_observations(observations: list):
    if not isinstance(observations[0], dict):
        return np.stack(observations)
    keys = observations[0].keys() - {"mission"}
    return {key: np.stack([observation[key] for observation in observations]) for key in keys}


def evaluate_success(policy, envs: list[gym.Env], **predict_options) -> float:
    """The fraction of successes in one episode of each environment, all stepped as one batch."""
    observations, infos = zip(
        *(env.reset(seed=FIRST_SEED + index) for index, env in enumerate(envs)), strict=True
    )
    observations, infos, state = list(observations), list(infos), None
    is_goal_terminal = envs[0].spec.id.startswith(TERMINATES_ONLY_AT_GOAL)
    running, success_count = set(range(len(envs))), 0
    while running:
        if "action_mask" in infos[0]:
            predict_options["action_masks"] = [info["action_mask"] for info in infos]
        actions, state = policy.predict(stack_observations(observations), state, **predict_options)
        for index in sorted(running):
            observations[index], reward, terminated, truncated, info = envs[index].step(
                actions[index]
            )
            infos[index] = info
            is_success = info.get("success") or (terminated and (reward > 0 or is_goal_terminal))
            success_count += bool(is_success)
            if is_success or terminated or truncated:
                running.remove(index)
    return success_count / len(envs)
