"""A maze as a grid of tiles, valid by construction."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from cairn.core.errors import InputError

WALL, FLOOR, START, GOAL = "#.SG"
MAX_SIDE_TILES = 257
"""Keeps a map within about 16,000 units, half of the engine's fixed-point range."""

Tile = tuple[int, int]
"""Row from the top and column from the left, both counted from 0."""


@dataclass(frozen=True)
class MazeLayout:
    """Rows of `#.SG`, top row first. Everything outside them is wall."""

    rows: tuple[str, ...]

    def __post_init__(self) -> None:
        height, width = len(self.rows), max(map(len, self.rows), default=0)
        if max(height, width) > MAX_SIDE_TILES:
            raise InputError(
                f"the plan is {width} tiles wide and {height} high; "
                f"shrink it to at most {MAX_SIDE_TILES} each way"
            )
        tiles = "".join(self.rows)
        if len(tiles) != height * width or set(tiles) - {WALL, FLOOR, START, GOAL}:
            raise InputError("the plan is not a grid; give rows of one length, made of # . S G")
        for symbol, meaning in (START, "start"), (GOAL, "goal"):
            if (count := tiles.count(symbol)) != 1:
                raise InputError(
                    f"the plan has {count or 'no'} {meaning}{'s' if count else ''}; "
                    f"mark exactly one tile with {symbol}"
                )
        if not self.get_reachable_mask()[self.goal]:
            raise InputError(
                "the goal G is unreachable from the start S; "
                "open a path of . tiles between them (diagonal gaps are closed)"
            )

    def __str__(self) -> str:
        return "\n".join(self.rows)

    @property
    def start(self) -> Tile:
        return self._find_tile(START)

    @property
    def goal(self) -> Tile:
        return self._find_tile(GOAL)

    def get_reachable_mask(self) -> np.ndarray:
        """[rows, columns] mask of the tiles that are reachable from the start."""
        regions, _ = ndimage.label(np.array([list(row) for row in self.rows]) != WALL)
        return regions == regions[self.start]

    def _find_tile(self, symbol: str) -> Tile:
        return divmod("".join(self.rows).index(symbol), len(self.rows[0]))
