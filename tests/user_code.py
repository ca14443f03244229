"""Environments, bonuses and a position function, as a user would define them."""

import subprocess
from collections import Counter

import gymnasium as gym
import numpy as np

import cairn


class VisitCountBonus(cairn.Bonus):
    def setup(self):
        self.visit_counts = Counter()

    def reward(self, transition):
        keys = [row.tobytes() for row in transition.next_observation["vector"]]
        self.visit_counts.update(keys)
        return [self.visit_counts[key] ** -0.5 for key in keys]

    def update(self, transitions):
        return {"unique_states": len(self.visit_counts)}


class ScalarRewardBonus(VisitCountBonus):
    def reward(self, transition):
        return 1.0


class UnserializableBonus(VisitCountBonus):
    def update(self, transitions):
        self.unserializable = object()


class ChainEnv(gym.Env):
    """A chain of 20 states. Reaching the last one gives reward 1 and terminates the episode."""

    observation_space = gym.spaces.Discrete(20)
    action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = 0
        return self.state, {}

    def step(self, action):
        self.state = max(self.state + 2 * action - 1, 0)
        return self.state, float(self.state == 19), self.state == 19, False, {}

    def save_state(self):
        return self.state

    def load_state(self, state):
        self.state = state


class PointEnv(gym.Env):
    """A point in the unit square with continuous actions, rewarded in the corner at (1, 1)."""

    observation_space = gym.spaces.Box(0, 1, (2,))
    action_space = gym.spaces.Box(-1, 1, (2,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = np.zeros(2, np.float32)
        return self.state.copy(), {}

    def step(self, action):
        self.state = np.clip(self.state + action / 16, 0, 1)
        terminated = bool(self.state.min() > 0.9)
        return self.state.copy(), float(terminated), terminated, False, {}


class SubprocessEnv(ChainEnv):
    """Starts a subprocess in a new process group, which would outlive its parent."""

    def __init__(self):
        self.engine = subprocess.Popen(["sleep", "300"], start_new_session=True)

    def close(self):
        self.engine.kill()
        self.engine.wait()


def get_position(env):
    return env.state


gym.register("Chain-v0", entry_point=ChainEnv, max_episode_steps=25)
gym.register("Subprocess-v0", entry_point=SubprocessEnv)
gym.register("Point-v0", entry_point=PointEnv, max_episode_steps=40)
