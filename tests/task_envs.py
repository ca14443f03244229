"""Small tasks with continuous actions, changing goals or changing layouts."""

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete

MOVES = np.array([(1, 0), (-1, 0), (0, 1), (0, -1)])


class WallEnv(gym.Env):
    """A point in a square. A wall from x = 4 to 6 leaves a gap above y = 7."""

    def __init__(self, is_discrete=False):
        self.is_discrete = is_discrete
        self.action_space = Discrete(4) if is_discrete else Box(-2, 2, (2,))
        keys = "observation", "achieved_goal", "desired_goal"
        self.observation_space = Dict({key: Box(-np.inf, np.inf, (2,)) for key in keys})

    def get_observation(self):
        values = self.position, self.position, self.goal
        keys = "observation", "achieved_goal", "desired_goal"
        return {key: value.astype(np.float32) for key, value in zip(keys, values, strict=True)}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        # The straight line from the start to the goal always crosses the wall.
        points = self.np_random.uniform(0.5, 3.5, (2, 2)) + np.array([(0, 0), (6, 0)])
        self.position, self.goal = self.np_random.permutation(points)
        if options:
            self.position, self.goal = np.array([options["start"], options["goal"]], float)
        return self.get_observation(), {}

    def step(self, action):
        assert self.action_space.contains(action)
        move = 0.5 * MOVES[action] if self.is_discrete else 0.25 * action
        for axis_move in np.diag(move):
            x, y = position = (self.position + axis_move).clip(0, 10)
            self.position = self.position if 4 < x < 6 and y < 7 else position
        is_success = bool(np.linalg.norm(self.position - self.goal) < 0.7)
        return self.get_observation(), float(is_success), False, False, {"success": is_success}


class PrecisionEnv(gym.Env):
    """One step, which succeeds only if the action lies between the middle and the upper bound."""

    action_space = Box(0, 10, (1,))
    observation_space = Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.sign = self.np_random.choice([-1, 1], 1).astype(np.float32)
        return self.sign, {}

    def step(self, action):
        assert self.action_space.contains(action)
        is_success = bool(abs(action - 7.5 - 0.5 * self.sign) < 1.5)
        return self.sign, float(is_success), True, False, {"success": is_success}


class CueEnv(gym.Env):
    """The first observation shows which action the fourth step rewards."""

    action_space, observation_space = Discrete(2), Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.step_count = int(self.np_random.integers(2)), 0
        return self.cue, {}

    def step(self, action):
        self.step_count += 1
        is_last = self.step_count == 4
        is_success = is_last and action == self.cue
        return 2 + (self.step_count == 3), float(is_success), is_last, False, {}


class RandomMazeEnv(gym.Env):
    """A 5 by 5 grid. It shows the position, and the walls only if `shows_walls`."""

    action_space = Discrete(4)

    def __init__(self, has_fixed_layout=False, shows_walls=False, slip=0.0, has_random_start=False):
        self.has_fixed_layout, self.shows_walls = has_fixed_layout, shows_walls
        self.slip, self.has_random_start = slip, has_random_start
        self.observation_space = Box(0, 4, (2 + 25 * shows_walls,))

    def get_observation(self):
        return np.r_[self.position, self.walls.ravel()[: 25 * self.shows_walls]].astype(np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        rng = np.random.default_rng(1) if self.has_fixed_layout else self.np_random
        self.walls = rng.random((5, 5)) < 0.25
        self.position = self.np_random.integers(5, size=2) if self.has_random_start else (2, 2)
        return self.get_observation(), {}

    def step(self, action):
        action = self.np_random.integers(4) if self.np_random.random() < self.slip else action
        position = (self.position + MOVES[action]).clip(0, 4)
        self.position = self.position if self.walls[*position] else position
        return self.get_observation(), 0.0, False, False, {}


gym.register("Wall-v0", WallEnv, max_episode_steps=100)
gym.register("Precision-v0", PrecisionEnv)
gym.register("Cue-v0", CueEnv)
gym.register("RandomMaze-v0", RandomMazeEnv, max_episode_steps=100)
