"""A maze of four straight branches around a hub, whose image observations never repeat."""

import gymnasium as gym
import numpy as np
from grid_envs import MOVES

BRANCH_LENGTH = 8  # cells
HUB_CELL = (0, 0)
ACTION_NOISE_PROBABILITY = 0.05
PIXEL_NOISE_AMPLITUDE = 16
EPISODE_STEPS = 40

# The cells of each branch, from the hub outward.
BRANCHES = [
    [(depth * dx, depth * dy) for depth in range(1, BRANCH_LENGTH + 1)] for dx, dy in MOVES.tolist()
]
CELLS = [HUB_CELL, *(cell for branch in BRANCHES for cell in branch)]


class BranchingMazeEnv(gym.Env):
    """Starts at the hub and has no reward. Each cell has one image, with new noise at each step."""

    observation_space = gym.spaces.Box(0, 255, (12, 12, 3), np.uint8)
    action_space = gym.spaces.Discrete(len(MOVES))

    def __init__(self):
        patterns = np.random.default_rng(0).integers(256, size=(len(CELLS), 3, 3, 3))
        self.images = dict(zip(CELLS, patterns.repeat(4, 1).repeat(4, 2), strict=True))
        self.cell, self.step_count = HUB_CELL, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cell, self.step_count = HUB_CELL, 0
        return self.sample_observation(), {}

    def step(self, action):
        if self.np_random.random() < ACTION_NOISE_PROBABILITY:
            action = self.np_random.integers(len(MOVES))
        next_cell = tuple((self.cell + MOVES[action]).tolist())
        if next_cell in self.images:
            self.cell = next_cell
        self.step_count += 1
        return self.sample_observation(), 0.0, False, self.step_count >= EPISODE_STEPS, {}

    def sample_observation(self):
        image = self.images[self.cell]
        noise = self.np_random.integers(
            -PIXEL_NOISE_AMPLITUDE, PIXEL_NOISE_AMPLITUDE, image.shape, endpoint=True
        )
        return (image + noise).clip(0, 255).astype(np.uint8)

    def true_position(self):
        return self.cell
