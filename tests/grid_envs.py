"""Small image-based environments that an agent learns in seconds."""

from typing import ClassVar

import gymnasium as gym
import numpy as np

from cairn.core.spaces import Spaces
from cairn.data.dataset import TrajectoryDataset
from cairn.data.episodes import Episode
from cairn.envs.floor import FloorPlan

MOVES = np.array([(1, 0), (-1, 0), (0, 1), (0, -1)])

# Sufficient to learn environments of a few dozen cells.
SMALL_CONFIG = {
    "copies": 16,
    "env_backend": "thread",
    "threads": 1,
    "frame_size": [12, 12],
    "agent": {
        "bootstrap_steps": 2000,
        "round_steps": 2000,
        "view_updates": 30,
        "place_updates": 30,
        "locomotion_updates": 80,
        "targets": 8,
    },
}
# The minimum that executes every training phase.
TINY_CONFIG = SMALL_CONFIG | {
    "copies": 4,
    "agent": {
        "bootstrap_steps": 200,
        "round_steps": 200,
        "view_updates": 2,
        "place_updates": 2,
        "locomotion_updates": 2,
        "targets": 3,
    },
}


class GridCorridorEnv(gym.Env):
    """A serpentine corridor with a unique image per cell and a reward in the last cell."""

    def __init__(
        self,
        width=5,
        rows=5,
        episode_steps=60,
        has_reward=True,
        permutation_seed=0,
        fail_at_step=None,
    ):
        self.observation_space = gym.spaces.Box(0, 255, (12, 12, 3), np.uint8)
        self.action_space = gym.spaces.Discrete(4)
        self.cells = []
        for row in range(rows):
            columns = list(range(width))[:: -1 if row % 2 else 1]
            self.cells += [(column, 2 * row) for column in columns] + [(columns[-1], 2 * row + 1)]
        self.cells.pop()
        patterns = np.random.default_rng(0).integers(256, size=(len(self.cells), 3, 3, 3))
        self.images = patterns.astype(np.uint8).repeat(4, 1).repeat(4, 2)
        self.moves = MOVES[np.random.default_rng(permutation_seed).permutation(4)]
        self.episode_steps, self.has_reward = episode_steps, has_reward
        self.fail_at_step = fail_at_step
        self.actions = []

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cell_index = self.steps = 0
        return self.images[0], self.get_info()

    def step(self, action):
        if len(self.actions) == self.fail_at_step:
            raise RuntimeError("the engine crashed")
        self.actions.append(action)
        if self.np_random.random() < 0.05:  # so that an open-loop action sequence fails
            action = self.np_random.integers(4)
        cell = tuple(self.cells[self.cell_index] + self.moves[action])
        if cell in self.cells:
            self.cell_index = self.cells.index(cell)
        self.steps += 1
        terminated = self.has_reward and self.cell_index == len(self.cells) - 1
        return (
            self.images[self.cell_index],
            float(terminated),
            terminated,
            self.steps >= self.episode_steps,
            self.get_info(),
        )

    def get_info(self):
        return {}


class FloorPlanCorridorEnv(GridCorridorEnv):
    """Exposes `true_position`, `info["position"]` and a floor plan.

    With `randomize_position`, the reported position is random.
    """

    def __init__(self, randomize_position=False, **arguments):
        super().__init__(**arguments)
        self.position_rng = np.random.default_rng(1) if randomize_position else None

    def true_position(self):
        x, y = self.cells[
            self.position_rng.integers(len(self.cells)) if self.position_rng else self.cell_index
        ]
        return x + 0.5, y + 0.5

    def get_info(self):
        return {"position": self.true_position()}

    def floor_plan(self):
        cells = np.array(self.cells)
        x, y = cells.max(0) + 1
        walls = np.array([(0, 0, x, 0), (x, 0, x, y), (x, y, 0, y), (0, y, 0, 0)], float)
        return FloorPlan(walls, (0.5, 0.5), tuple(cells[-1] + 0.5), 1.0, cells)


class CounterEnv(gym.Env):
    """Observes 0, 1, ... `length`, then terminates. Every observation reuses one buffer."""

    observation_space = gym.spaces.Box(0, 255, (12, 12), np.uint8)
    action_space = gym.spaces.Discrete(2, start=5)
    closed: ClassVar[list] = []

    def __init__(self, length=2, reward=0.0):
        self.length, self.reward = length, reward
        self.buffer = np.zeros((12, 12), np.uint8)

    def reset(self, *, seed=None, options=None):
        self.buffer[:] = 0
        return self.buffer, {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.buffer += 1
        return self.buffer, self.reward, self.buffer[0, 0] == self.length, False, {}

    def close(self):
        self.closed.append(self)


def make_dataset(*trajectories, rewards=None, terminated=False):
    """Return one episode per trajectory, whose values fill the pixels of successive frames."""
    episodes = []
    for episode_id, trajectory in enumerate(trajectories):
        frames = Spaces(1, (12, 12, 1), 2).blank(len(trajectory))
        frames["frame"] = np.reshape(trajectory, (-1, 1, 1, 1))
        episode_rewards = np.array(
            rewards[episode_id] if rewards else [0] * (len(trajectory) - 1), np.float32
        )
        episodes.append(
            Episode(
                10 + episode_id,
                frames,
                np.ones(len(episode_rewards), int),
                episode_rewards,
                terminated,
            )
        )
    return TrajectoryDataset(episodes)


gym.register("GridCorridor-v0", entry_point=GridCorridorEnv)
gym.register("FloorPlanCorridor-v0", entry_point=FloorPlanCorridorEnv)
