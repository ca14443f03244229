"""Ground truth about an environment's floor, for metrics and reports only."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

import gymnasium as gym
import numpy as np

from cairn.core.errors import InputError


@dataclass(frozen=True)
class FloorPlan:
    """A top view, in the same units as the true positions."""

    walls: np.ndarray
    """[walls, 4] line segments as x1, y1, x2, y2."""
    start: tuple[float, float]
    goal: tuple[float, float] | None
    cell_size: float
    """Side of the squares that coverage counts."""
    cells: np.ndarray
    """[cells, 2] integer (x, y) // cell_size of every square that can be reached; none if that
    is not known."""
    rooms: np.ndarray | None = None
    """[rooms, 4] left, bottom, right and top of each, in a world that is made of screens."""

    def get_room_mask(self, points: np.ndarray) -> np.ndarray:
        """[points, rooms] whether each point lies in each room."""
        assert self.rooms is not None
        within = (self.rooms[:, :2] <= points[:, None]) & (points[:, None] < self.rooms[:, 2:])
        return within[..., 0] & within[..., 1]


@runtime_checkable
class HasPosition(Protocol):
    """An environment that reports its agent's true position."""

    def true_position(self) -> tuple[float, float]: ...


@runtime_checkable
class HasFloorPlan(HasPosition, Protocol):
    """An environment that also provides its floor plan."""

    def floor_plan(self) -> FloorPlan: ...


class WithPosition(gym.Wrapper):
    """Exposes the agent's position to Cairn's reports, never to its agents.

    Args:
        position: Is given the unwrapped environment, and returns one or two numbers: a position,
            or the numbers of a cell.
        cell_size: Side of the squares that coverage counts.
    """

    def __init__(self, env: gym.Env, position: Callable[[Any], Any], cell_size: float = 1) -> None:
        if not 0 < cell_size < np.inf:
            raise InputError(f"The cell size cannot be {cell_size}. Give a positive number.")
        super().__init__(env)
        self._get_position, self._cell_size = position, cell_size

    def true_position(self) -> tuple[float, float]:
        coordinates = np.ravel(self._get_position(self.unwrapped)).tolist()
        if len(coordinates) not in (1, 2):
            raise ValueError(f"a position must be one or two numbers, not {coordinates}")
        return coordinates[0], coordinates[1] if len(coordinates) == 2 else 0

    def floor_plan(self) -> FloorPlan:
        return make_open_floor(self.true_position(), self._cell_size)


def make_open_floor(start: tuple[float, float], cell_size: float) -> FloorPlan:
    """A floor plan with unknown walls and cells."""
    return FloorPlan(np.zeros((0, 4)), start, None, cell_size, np.zeros((0, 2), int))


def make_grid_floor(cells: np.ndarray, start: np.ndarray, goal: np.ndarray | None) -> FloorPlan:
    """A floor of unit squares with walls all round. Positions are the squares' centers."""
    free_cells, walls = set(map(tuple, cells.tolist())), []
    for x, y in free_cells:
        walls += [
            (x + (d > 0), y, x + (d > 0), y + 1) for d in (-1, 1) if (x + d, y) not in free_cells
        ]
        walls += [
            (x, y + (d > 0), x + 1, y + (d > 0)) for d in (-1, 1) if (x, y + d) not in free_cells
        ]
    center = None if goal is None else (goal[0] + 0.5, goal[1] + 0.5)
    return FloorPlan(np.array(walls, float), (start[0] + 0.5, start[1] + 0.5), center, 1.0, cells)
