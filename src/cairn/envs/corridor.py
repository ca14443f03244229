"""A small sparse task that needs no engine, for trying out a method in seconds."""

from typing import Any, Literal

import gymnasium as gym
import numpy as np
from pydantic import Field

from cairn.core.settings import PositiveInt, Settings, UnitFloat
from cairn.envs.floor import FloorPlan, make_grid_floor

SUMMARY = "A winding corridor of 29 cells, with a reward in the last; needs no engine"
MOVES = ((1, 0), (-1, 0), (0, 1), (0, -1))
PATTERN_SHAPE, PATTERN_PIXELS = (3, 3, 3), 4


class CorridorSettings(Settings):
    side: int = Field(5, ge=2, le=64)
    """The number of straight segments, and the number of cells in each."""
    episode_steps: PositiveInt = 80
    slip: UnitFloat = 0.05
    """The probability of a random action, so that replaying actions is not enough."""
    observation: Literal["image", "vector", "cell", "dict"] = "image"
    """An image unique to the cell, its coordinates, its index, or the first two as a dict."""


class Corridor(gym.Env):
    def __init__(self, **env_args: Any) -> None:
        self._settings = settings = CorridorSettings.parse(env_args)
        self.episode_steps = settings.episode_steps
        side, cells = settings.side, []
        for segment in range(side):
            columns = range(side)[:: -1 if segment % 2 else 1]
            cells += [(x, 2 * segment) for x in columns] + [(columns[-1], 2 * segment + 1)]
        self._cells = cells[:-1]
        self._index_by_cell = {cell: index for index, cell in enumerate(self._cells)}
        shape = (len(self._cells), *PATTERN_SHAPE)
        patterns = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
        self._images = patterns.repeat(PATTERN_PIXELS, 1).repeat(PATTERN_PIXELS, 2)
        self._cell_index = self._steps = 0

        image = gym.spaces.Box(0, 255, self._images.shape[1:], np.uint8)
        vector = gym.spaces.Box(0, np.array([side - 1, 2 * side - 2], np.float32))
        spaces: dict[str, gym.Space] = {
            "image": image,
            "vector": vector,
            "cell": gym.spaces.Discrete(len(self._cells)),
            "dict": gym.spaces.Dict(image=image, vector=vector),
        }
        self.observation_space = spaces[settings.observation]
        self.action_space = gym.spaces.Discrete(len(MOVES))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        self._cell_index = self._steps = 0
        return self._get_observation(), {}

    def step(self, action: int) -> tuple[Any, float, bool, bool, dict]:
        if self.np_random.random() < self._settings.slip:
            action = int(self.np_random.integers(len(MOVES)))
        (x, y), (dx, dy) = self._cells[self._cell_index], MOVES[action]
        self._cell_index = self._index_by_cell.get((x + dx, y + dy), self._cell_index)
        self._steps += 1
        terminated = self._cell_index == len(self._cells) - 1
        truncated = not terminated and self._steps >= self._settings.episode_steps
        return self._get_observation(), float(terminated), terminated, truncated, {}

    def true_position(self) -> tuple[float, float]:
        x, y = self._cells[self._cell_index]
        return x + 0.5, y + 0.5

    def floor_plan(self) -> FloorPlan:
        cells = np.array(self._cells)
        return make_grid_floor(cells, cells[0], cells[-1])

    def save_state(self) -> tuple[int, int]:
        return self._cell_index, self._steps

    def load_state(self, state: tuple[int, int]) -> None:
        self._cell_index, self._steps = state

    def _get_observation(self) -> Any:
        vector = np.array(self._cells[self._cell_index], np.float32)
        parts = {"image": self._images[self._cell_index].copy(), "vector": vector}
        return (parts | {"cell": self._cell_index, "dict": parts})[self._settings.observation]
