"""Converts a maze layout to a playable Doom level."""

import itertools
import random
import struct
from collections.abc import Iterator

import numpy as np
from omg.udmf import ULinedef, UMapEditor, USector, USidedef, UThing, UVertex

from cairn.envs.mazes.goal import GOAL_TYPE, make_goal
from cairn.envs.mazes.layout import MazeLayout, Tile
from cairn.envs.mazes.textures import CEILING_TEXTURE, FLOOR_TEXTURE, WALL_TEXTURES

TILE_UNITS = 64
CEILING_UNITS = 128
LIGHT_LEVEL = 208  # of 255: far walls stay legible
PANEL_TILES = 4
"""The longest stretch of wall with one texture, so that long walls have landmarks too."""
MAX_SECTOR_LINES = 32_767
"""The engine counts a sector's lines in a signed 16-bit integer."""
SPLIT_SECTOR_ROWS = 32
"""Rows per sector in a layout with more walls than that. They hold under 17,000 tile edges."""
PLAYER_TYPE = 1
GOAL_SCALE = 1.5
ALWAYS_PRESENT = dict.fromkeys(["single", *(f"skill{n}" for n in range(1, 6))], True)
WAD_HEADER = struct.Struct("<4sii")  # magic, lump count, directory offset
WAD_ENTRY = struct.Struct("<ii8s")  # offset, size, name

Corner = tuple[int, int]
"""Tiles to the right of and above the layout's bottom left corner."""
Line = tuple[tuple[Corner, Corner], int]
"""A line's ends, and the index of the sector on its right."""


def build_wad(plan: MazeLayout, seed: int) -> bytes:
    """A WAD whose MAP01 is `plan`. `seed` picks the wall textures."""
    level = UMapEditor(namespace="zdoom")
    floor = np.pad(plan.get_reachable_mask()[::-1], 1).astype(int)  # [y, x]
    sector_rows = len(plan.rows)
    walls = list(_compute_walls(floor, sector_rows))
    if len(walls) > MAX_SECTOR_LINES:
        sector_rows = SPLIT_SECTOR_ROWS
        walls = list(_compute_walls(floor, sector_rows))
    level.sectors = [
        USector(FLOOR_TEXTURE, CEILING_TEXTURE, heightceiling=CEILING_UNITS, lightlevel=LIGHT_LEVEL)
        for _ in range(0, len(plan.rows), sector_rows)
    ]
    corners: dict[Corner, int] = {}
    for (ends, sector), texture in zip(walls, _sample_textures(seed), strict=False):
        first, second = (corners.setdefault(end, len(corners)) for end in ends)
        level.linedefs.append(ULinedef(first, second, len(level.sidedefs), blocking=True))
        level.sidedefs.append(USidedef(sector, texturemiddle=texture))
    for ends, sector in _compute_sector_borders(floor, sector_rows):
        first, second = (corners.setdefault(end, len(corners)) for end in ends)
        front = len(level.sidedefs)
        level.linedefs.append(ULinedef(first, second, front, sideback=front + 1, twosided=True))
        level.sidedefs += [USidedef(sector), USidedef(sector + 1)]
    level.vertexes = [UVertex(float(x * TILE_UNITS), float(y * TILE_UNITS)) for x, y in corners]

    goal = UThing(*_get_tile_center(plan, plan.goal), GOAL_TYPE, scale=GOAL_SCALE, **ALWAYS_PRESENT)
    make_goal(level, goal)
    level.things = [
        UThing(*_get_tile_center(plan, plan.start), PLAYER_TYPE, **ALWAYS_PRESENT),
        goal,
    ]
    return pack_level(level)


def pack_level(level: UMapEditor) -> bytes:
    """A WAD that holds `level` as MAP01."""
    # omgifol writes to named files only, which would need space in the temporary directory.
    lumps = level.to_lumps()
    body, directory = b"", b""
    for name, lump in lumps.items():
        offset = WAD_HEADER.size + len(body) if lump.data else 0
        stored_name = "MAP01" if name == "_HEADER_" else name
        directory += WAD_ENTRY.pack(offset, len(lump.data), stored_name.encode())
        body += lump.data
    return WAD_HEADER.pack(b"PWAD", len(lumps), WAD_HEADER.size + len(body)) + body + directory


def _get_tile_center(plan: MazeLayout, tile: Tile) -> tuple[float, float]:
    row, column = tile
    return (column + 0.5) * TILE_UNITS, (len(plan.rows) - row - 0.5) * TILE_UNITS


def _compute_walls(floor: np.ndarray, sector_rows: int) -> Iterator[Line]:
    """Stretches of wall, each with the floor on its right: Doom draws only that side.

    `floor` is the padded [y, x] mask. Each sector is a band of `sector_rows` rows.
    """
    for y, edges in enumerate(np.diff(floor, axis=0)[:, 1:-1]):
        for a, b in _find_segments(-edges):
            floor_row = y - 1 if a < b else y
            yield ((a, y), (b, y)), floor_row // sector_rows
    for x, edges in enumerate(np.diff(floor, axis=1)[1:-1].T):
        for sector, bottom in enumerate(range(0, len(edges), sector_rows)):
            for a, b in _find_segments(edges[bottom : bottom + sector_rows]):
                yield ((x, bottom + a), (x, bottom + b)), sector


def _compute_sector_borders(floor: np.ndarray, sector_rows: int) -> Iterator[Line]:
    """The invisible two-sided lines where the floor continues into the next sector up."""
    for sector, y in enumerate(range(sector_rows, len(floor) - 2, sector_rows)):
        for a, b in _find_segments((floor[y] & floor[y + 1])[1:-1]):
            yield ((a, y), (b, y)), sector


def _find_segments(edges: np.ndarray) -> Iterator[tuple[int, int]]:
    """The ends of runs of 1 (forwards) and -1 (backwards), cut to the panel length."""
    changes = np.flatnonzero(np.diff(edges, prepend=0, append=0)).tolist()
    for begin, end in itertools.pairwise(changes):
        if edges[begin]:
            for low in range(begin, end, PANEL_TILES):
                high = min(low + PANEL_TILES, end)
                yield (low, high) if edges[begin] > 0 else (high, low)


def _sample_textures(seed: int) -> Iterator[str]:
    """Sample without replacement, so that every texture is used before one repeats."""
    rng = random.Random(seed)
    while True:
        yield from rng.sample(WALL_TEXTURES, len(WALL_TEXTURES))
