"""Reading a map out of a WAD file, so that faults are found before the engine meets them."""

import functools
import itertools
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from omg import Lump
from omg.udmf import UMapEditor
from omg.wadio import WadIO

from cairn.core.errors import InputError
from cairn.core.files import check_file_size
from cairn.envs.mazes.goal import GOAL_TYPE
from cairn.envs.mazes.wad import MAX_SECTOR_LINES, PLAYER_TYPE

MAX_WAD_BYTES = 500_000_000
MAX_COORDINATE = 32_768  # map units; the engine's own limit
DEATHMATCH_START_TYPE = 11
OTHER_PLAYER_TYPES = (2, 3, 4, 4001, 4002, 4003, 4004)  # the starts of players 2 to 8
FIRST_MAP_LUMPS = ("THINGS", "TEXTMAP")
MAP_LUMPS = (
    *FIRST_MAP_LUMPS,
    *("LINEDEFS", "SIDEDEFS", "VERTEXES", "SEGS", "SSECTORS", "NODES", "SECTORS"),
    *("REJECT", "BLOCKMAP", "BEHAVIOR"),
)

Lumps = tuple[tuple[str, bytes], ...]


class _MultiplayerMapError(ValueError):
    """The map is intact, but has starts only for a network game."""


@dataclass(frozen=True)
class Level:
    """The parts of a map that a floor plan shows."""

    walls: np.ndarray
    """[walls, 4] blocking lines as x1, y1, x2, y2."""
    goal: tuple[float, float] | None
    """Where the green armor is, if there is exactly one and a script that could reward it."""


def list_map_names(path: Path) -> list[str]:
    """The maps in a WAD, in the file's order."""
    names = [entry.name for entry in _open_wad(path).entries]
    return [name for name, following in itertools.pairwise(names) if following in FIRST_MAP_LUMPS]


def read_level(path: Path, name: str) -> Level:
    """Read the map `name`, which must be playable."""
    names = list_map_names(path)
    if name not in names:
        raise InputError(f"{path} has no map {name}; set doom_map to one of {', '.join(names)}")
    lumps = _read_lumps(path, name)
    try:
        return _parse_level(lumps)
    except _MultiplayerMapError as error:
        playable_names = ", ".join(other for other in names if _is_playable(path, other))
        remedy = (
            f", or set doom_map to a map that has that start ({playable_names})"
            if playable_names
            else ""
        )
        raise InputError(
            f"map {name} in {path} is a multiplayer map: it has {error} but no start for "
            f"player 1, and Cairn runs single-player games only; choose another scenario{remedy}"
        ) from None
    except Exception as error:  # omgifol raises plain Exception for bad syntax
        raise InputError(
            f"map {name} in {path} cannot be played ({error}); repair it in a map editor"
        ) from error


def _read_lumps(path: Path, name: str) -> Lumps:
    wad = _open_wad(path)
    entries = [entry.name for entry in wad.entries]
    after_header = range(entries.index(name) + 1, len(entries))
    lump_indices = itertools.takewhile(lambda index: entries[index] in MAP_LUMPS, after_header)
    return tuple((entries[index], wad.read(index)) for index in lump_indices)


def _is_playable(path: Path, name: str) -> bool:
    try:
        _parse_level(_read_lumps(path, name))
    except Exception:
        return False
    return True


def _open_wad(path: Path) -> WadIO:
    if not path.is_file():  # WadIO would create it
        raise InputError(f"there is no file {path}; check the path")
    check_file_size(path, MAX_WAD_BYTES)
    remedy = "give a complete Doom WAD, such as one that `cairn maze` writes"
    try:
        wad = WadIO(str(path))
    except (OSError, ValueError) as error:
        raise InputError(f"{path} is unreadable, cut off or not a WAD; {remedy}") from error
    size = path.stat().st_size
    if any(entry.size and entry.ptr + entry.size > size for entry in wad.entries):
        raise InputError(f"{path} is cut off; {remedy}")
    return wad


@functools.lru_cache(maxsize=4)  # every environment instance reads the same map
def _parse_level(lumps: Lumps) -> Level:
    level = UMapEditor({"_HEADER_": Lump()} | {name: Lump(data) for name, data in lumps})
    thing_types = {thing.type for thing in level.things}
    if PLAYER_TYPE not in thing_types:
        if DEATHMATCH_START_TYPE in thing_types:
            raise _MultiplayerMapError("deathmatch starts")
        if not thing_types.isdisjoint(OTHER_PLAYER_TYPES):
            raise _MultiplayerMapError("starts for other players")
        raise ValueError("it has no start for player 1")
    if not (level.linedefs and level.sidedefs and level.sectors):
        raise ValueError("it has no rooms")
    if any(side.sector not in range(len(level.sectors)) for side in level.sidedefs):
        raise ValueError("a side belongs to no sector")
    # Published maps have lines with no front side, index 65,535, and the engine plays them.
    side_sectors = {index: side.sector for index, side in enumerate(level.sidedefs)}
    line_counts = Counter(
        sector
        for line in level.linedefs
        for sector in {side_sectors.get(line.sidefront), side_sectors.get(line.sideback)} - {None}
    )
    if (line_count := max(line_counts.values(), default=0)) > MAX_SECTOR_LINES:
        raise ValueError(
            f"a sector has {line_count:,} lines, and the engine's limit is {MAX_SECTOR_LINES:,}"
        )
    points = np.array([(vertex.x, vertex.y) for vertex in level.vertexes], float)
    if not (np.abs(points) <= MAX_COORDINATE).all():
        raise ValueError(f"it reaches beyond {MAX_COORDINATE:,} units")
    wall_vertices = [
        (line.v1, line.v2)
        for line in level.linedefs
        if line.sideback == -1 or line.blocking or line.blockplayers or line.blockeverything
    ]
    goals = [(float(thing.x), float(thing.y)) for thing in level.things if thing.type == GOAL_TYPE]
    goal = goals[0] if len(goals) == 1 and dict(lumps).get("BEHAVIOR") else None
    return Level(points[np.array(wall_vertices)].reshape(-1, 4), goal)
