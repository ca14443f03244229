"""Small environments with the properties of users' own, each a variation of one ladder."""

import os
import random
import signal
import sys
import threading
import time

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Discrete, MultiBinary

GLOBAL_STATE = {"rung": 0, "instance_count": 0}
GLOBAL_BUFFER = np.zeros(1, np.float32)

# Enough to learn a ladder.
LADDER_CONFIG = {
    "copies": 8,
    "frame_size": [12, 12],
    "agent": {
        "bootstrap_steps": 1200,
        "round_steps": 600,
        "view_updates": 20,
        "place_updates": 5,
        "locomotion_updates": 60,
        "targets": 4,
    },
}


class LadderEnv(gym.Env):
    """The climbing action changes every third rung, and the other one descends."""

    action_space = Discrete(2)

    def __init__(self, height=7, step_reward=0.0, goal_reward=1.0, flag=None, token="", limit=20):
        self.height, self.step_reward, self.goal_reward = height, step_reward, goal_reward
        self.flag, self.limit = flag, limit
        self.observation_space = Box(0, height, (1,))

    def get_observation(self):
        return np.array([self.rung], np.float32)

    def get_move(self, action):
        return 1 if action == self.rung // 3 % 2 else -1

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.rung = self.step_count = 0
        return self.get_observation(), {}

    def step(self, action):
        self.rung = max(self.rung + self.get_move(action), 0)
        self.step_count += 1
        is_goal = self.rung == self.height
        reward = self.goal_reward if is_goal else self.step_reward
        truncated = not is_goal and self.step_count >= self.limit
        info = {self.flag: is_goal} if self.flag else {}
        return self.get_observation(), reward, is_goal, truncated, info


class LooseBoundsEnv(LadderEnv):
    def __init__(self):
        super().__init__()
        self.observation_space = Box(-1e7, 1e7, (1,))

    def get_observation(self):
        return np.array([50 + self.rung / 100], np.float32)


class ChordEnv(LadderEnv):
    """Climbing needs buttons 2 and 9 of 14 together."""

    action_space = MultiBinary(14)

    def get_move(self, action):
        assert self.action_space.contains(action)
        return 1 if action[2] and action[9] else -1


class MaskedEnv(LadderEnv):
    """Of five actions, one climbs and one descends. Which ones depends on the rung."""

    action_space = Discrete(5, start=-2)

    def action_masks(self):
        return np.roll([True, True, False, False, False], self.rung)

    def get_move(self, action):
        assert self.action_masks()[action + 2], f"action {action} is masked"
        return 1 if (action + 2 - self.rung) % 5 else -1

    def save_state(self):
        return self.rung, self.step_count

    def load_state(self, state):
        self.rung, self.step_count = state


class GlobalStateEnv(LadderEnv):
    rung = property(lambda _: GLOBAL_STATE["rung"], lambda _, r: GLOBAL_STATE.update(rung=r))


class GlobalBufferEnv(LadderEnv):
    def get_observation(self):
        GLOBAL_BUFFER[0] = self.rung
        return GLOBAL_BUFFER


class ExclusiveEnv(LadderEnv):
    """Allows one instance per process, and only on the main thread."""

    def __init__(self):
        super().__init__()
        GLOBAL_STATE["instance_count"] += 1

    def get_move(self, action):
        assert GLOBAL_STATE["instance_count"] == 1
        assert threading.current_thread() is threading.main_thread()
        return super().get_move(action)


class GlobalRandomEnv(LadderEnv):
    def __init__(self):
        super().__init__()
        self.offset = np.random.random()  # noqa: NPY002

    def get_observation(self):
        noise = np.random.random() + random.random() + self.action_space.sample()  # noqa: NPY002
        return np.array([self.offset + noise], np.float32)

    def save_state(self):
        return self.rung, self.step_count

    def load_state(self, state):
        self.rung, self.step_count = state


class FaultEnv(LadderEnv):
    """Fails in its `fault_step`th step."""

    def __init__(self, fault, fault_step=100):
        super().__init__()
        self.fault, self.remaining_steps = fault, fault_step

    def step(self, action):
        observation, reward, *rest = super().step(action)
        self.remaining_steps -= 1
        match self.fault if self.remaining_steps <= 0 else None:
            case "exit":
                sys.exit(0)
            case "hard_exit":
                os._exit(0)
            case "crash":
                os.kill(os.getpid(), signal.SIGKILL)
            case "hang":
                time.sleep(30)
            case "huge_observation":
                observation = observation + 1e35
            case "huge_reward":
                reward = 1e300
            case "large_reward":
                reward = 1e29
            case "old_api":
                return observation, reward, False, {}
        return observation, reward, *rest


def is_high(env):
    return env.rung >= 3


def is_paid(reward, terminated):
    return terminated and reward > 0


def has_wrong_parameter(state):
    return True


gym.register("Ladder-v0", LadderEnv)
gym.register("Fault-v0", FaultEnv, max_episode_steps=20)
