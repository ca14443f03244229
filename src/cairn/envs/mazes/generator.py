"""Random mazes: a lattice of chambers, joined into corridors, halls and a few loops."""

import itertools
import random

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from cairn.core.errors import InputError
from cairn.envs.mazes.layout import FLOOR, GOAL, MAX_SIDE_TILES, START, WALL, MazeLayout

CHAMBER_TILES = 3
PITCH_TILES = CHAMBER_TILES + 1  # a chamber and the wall after it
MIN_SIZE = 2
MAX_SIZE = (MAX_SIDE_TILES - 1) // PITCH_TILES
CHAMBERS_PER_HALL = 20
LOOP_PROBABILITY = 0.12
"""The probability of opening a wall between chambers that are already connected."""

Chamber = tuple[int, int]


def generate_plan(size: int, seed: int) -> MazeLayout:
    """A maze of `size` by `size` chambers, from the bottom left to the top right."""
    if not MIN_SIZE <= size <= MAX_SIZE:
        raise InputError(
            f"maze size {size} is out of range; choose {MIN_SIZE} to {MAX_SIZE} chambers a side"
        )
    rng = random.Random(seed)
    chambers = [(row, column) for row in range(size) for column in range(size)]
    tiles = np.full((size * PITCH_TILES + 1,) * 2, WALL)
    components = DisjointSet(chambers)

    def connect_chambers(top_left: Chamber, bottom_right: Chamber) -> None:
        spans = list(zip(top_left, bottom_right, strict=True))
        tiles[tuple(slice(a * PITCH_TILES + 1, (b + 1) * PITCH_TILES) for a, b in spans)] = FLOOR
        for chamber in itertools.product(*(range(a, b + 1) for a, b in spans)):
            components.merge(top_left, chamber)

    for _ in range(len(chambers) // CHAMBERS_PER_HALL):
        row, column = rng.randrange(size - 1), rng.randrange(size - 1)
        connect_chambers((row, column), (row + 1, column + 1))

    # Kruskal's algorithm, letting some cycles through.
    neighbors = [
        ((row, column), other)
        for row, column in chambers
        for other in ((row + 1, column), (row, column + 1))
        if max(other) < size
    ]
    rng.shuffle(neighbors)
    for first, second in neighbors:
        if not components.connected(first, second) or rng.random() < LOOP_PROBABILITY:
            connect_chambers(first, second)

    middle = 1 + CHAMBER_TILES // 2
    tiles[-1 - middle, middle] = START
    tiles[middle, -1 - middle] = GOAL
    return MazeLayout(tuple("".join(row) for row in tiles))
