"""Resolves a name or a file to a validated scenario, and loads it into an unstarted game."""

import functools
import hashlib
import math
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import vizdoom as vzd
from omg import WAD
from omg.udmf import UMapEditor

from cairn.core.errors import InputError
from cairn.core.files import check_file_size
from cairn.envs.doom.catalog import BUILT_IN, FILE_SUFFIXES, GENERATED_MAZES
from cairn.envs.doom.level import Level, list_map_names, read_level
from cairn.envs.mazes import build_wad, generate_plan, read_plan
from cairn.envs.mazes.goal import GOAL_TYPE, make_goal
from cairn.envs.mazes.wad import PLAYER_TYPE, pack_level

FRAME_SKIP = 4
"""Engine tics, of 35 a second, in one step."""
EPISODE_STEPS = 525
START_TICS = 10
MAZE_BUTTONS = (
    vzd.Button.MOVE_FORWARD,
    vzd.Button.MOVE_BACKWARD,
    vzd.Button.MOVE_LEFT,
    vzd.Button.MOVE_RIGHT,
    vzd.Button.TURN_LEFT,
    vzd.Button.TURN_RIGHT,
)
LAYOUT_TEXTURE_SEED = 0
FAR_ROOM_ID = 15
"""The spawn point of My Way Home that is the farthest from the goal."""
VIZDOOM_DIRECTORY = Path(vzd.__file__).parent
DEFAULT_GAME_DATA = VIZDOOM_DIRECTORY / "freedoom2.wad"
COMMERCIAL_GAME_DATA = ("doom.wad", "doom2.wad")

# Environments that are built in threads wait for the first one, then reuse its cached WAD.
_LOAD_LOCK = threading.Lock()
_build_wad = functools.lru_cache(maxsize=4)(build_wad)


@dataclass(frozen=True)
class Scenario:
    """A map and the rules to play it by."""

    level: Level
    buttons: tuple[vzd.Button, ...] = MAZE_BUTTONS
    episode_steps: int = EPISODE_STEPS
    is_maze: bool = True
    """Whether the only reward is 1, for the goal. Otherwise the engine's rewards count."""


def load_scenario(
    game: vzd.DoomGame, source: str, doom_map: str | None, working_directory: Path
) -> Scenario:
    """Point `game` at `source`. A WAD that has to be built goes into `working_directory`."""
    game.set_episode_start_time(START_TICS)
    with _LOAD_LOCK:
        if Path(source).suffix.lower() == ".cfg":
            return _load_cfg(game, Path(source), doom_map)
        wad = _get_wad_path(source, working_directory)
        game.set_doom_scenario_path(str(wad.resolve()))
        return Scenario(_select_map(game, wad, doom_map))


def compute_source_digest(source: str) -> str:
    """The SHA-256 hex digest of what `source` plays. It does not depend on the files' directory."""
    path = Path(source)
    match path.suffix.lower():
        case ".wad":
            _require_maps(path)
            return _hash_file(path)
        case ".cfg":
            game = vzd.DoomGame()
            wad = _read_cfg(game, path)
            _require_maps(wad)
            game_data = Path(game.get_doom_game_path())
            # The default game data belongs to the installation, not to the scenario.
            wads = [wad] if game_data == DEFAULT_GAME_DATA.resolve() else [wad, game_data]
            content = b"\n".join([*_normalize_cfg(path), *(_hash_file(w).encode() for w in wads)])
        case ".txt":
            content = str(read_plan(path)).encode()
        case _:
            content = _build_source(source)
    return hashlib.sha256(content).hexdigest()


def _hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _normalize_cfg(path: Path) -> Iterator[bytes]:
    """The file's tokens, without comments, whitespace, or case and underscores in keys."""
    for line in path.read_bytes().splitlines():
        if not line.lstrip().startswith(b"#"):
            key, separator, value = line.partition(b"=")
            if separator:
                yield b"".join(key.split()).replace(b"_", b"").lower() + separator
            yield from (value if separator else line).split()


def _get_wad_path(source: str, working_directory: Path) -> Path:
    if Path(source).suffix.lower() == ".wad":
        return Path(source)
    path = working_directory / "maze.wad"
    path.write_bytes(_build_source(source))
    return path


def _build_source(source: str) -> bytes:
    """The WAD of a built-in name or a text plan."""
    if source in GENERATED_MAZES:
        size, seed = GENERATED_MAZES[source]
        return _build_wad(generate_plan(size, seed), seed)
    if source == "my-way-home":
        return _build_my_way_home()
    if Path(source).suffix.lower() == ".txt":
        return _build_wad(read_plan(Path(source)), LAYOUT_TEXTURE_SEED)
    raise InputError(
        f"{source!r} is not a Doom environment; choose from {', '.join(BUILT_IN)}, "
        f"or give a file ending in {', '.join(FILE_SUFFIXES)}"
    )


@functools.cache
def _build_my_way_home() -> bytes:
    """ViZDoom's map with its script, which spawns the player anywhere, replaced."""
    level = UMapEditor(WAD(str(Path(vzd.scenarios_path, "my_way_home.wad"))).udmfmaps["MAP01"])
    by_type = {thing.type: thing for thing in level.things}
    far_room = next(thing for thing in level.things if thing.id == FAR_ROOM_ID)
    by_type[PLAYER_TYPE].x, by_type[PLAYER_TYPE].y = far_room.x, far_room.y
    make_goal(level, by_type[GOAL_TYPE])
    return pack_level(level)


def _require_maps(wad: Path) -> list[str]:
    names = list_map_names(wad)
    if not names:
        raise InputError(f"{wad} holds no map; give a WAD with at least one")
    return names


def _select_map(game: vzd.DoomGame, wad: Path, doom_map: str | None) -> Level:
    names = _require_maps(wad)
    name = names[0] if doom_map is None else doom_map.upper()
    level = read_level(wad, name)
    game.set_doom_map(name)
    return level


def _read_cfg(game: vzd.DoomGame, path: Path) -> Path:
    """Apply the file's settings to `game`, and return the WAD that holds its maps."""
    if not path.is_file():
        raise InputError(f"there is no file {path}; check the path")
    check_file_size(path)
    game.set_doom_map("")  # to see whether the file names one
    if not game.load_config(str(path.resolve())):
        raise InputError(
            f"ViZDoom dropped lines of {path}, named in its warnings above; correct their keys, "
            "values or buttons, and put comments on lines of their own"
        )
    if {"-host", "-join"} & set(game.get_game_args().split()):
        raise InputError(
            f"{path} is a multiplayer scenario: it hosts or joins a game with other players, and "
            "Cairn runs single-player games only; remove -host and -join from its game_args"
        )

    game_data = Path(game.get_doom_game_path() or DEFAULT_GAME_DATA)
    if not game_data.exists() and (VIZDOOM_DIRECTORY / game_data.name).exists():
        game_data = VIZDOOM_DIRECTORY / game_data.name  # ViZDoom's own files name it this way
    if not game_data.exists() and game_data.name.lower() in COMMERCIAL_GAME_DATA:
        raise InputError(
            f"{path} needs the commercial game data {game_data.name}, which ViZDoom does not "
            f"ship; copy yours to {game_data}, or use freedoom1.cfg or freedoom2.cfg"
        )
    list_map_names(game_data)
    game.set_doom_game_path(str(game_data.resolve()))
    return Path(game.get_doom_scenario_path() or game_data)


def _load_cfg(game: vzd.DoomGame, path: Path, doom_map: str | None) -> Scenario:
    wad = _read_cfg(game, path)
    level = _select_map(game, wad, doom_map or game.get_doom_map() or None)

    listed = game.get_available_buttons() or MAZE_BUTTONS
    buttons = tuple(button for button in listed if vzd.is_binary_button(button))
    if not buttons:
        raise InputError(f"{path} lists only _DELTA buttons; add on/off ones, such as TURN_LEFT")
    steps = math.ceil(game.get_episode_timeout() / FRAME_SKIP) or EPISODE_STEPS
    return Scenario(level, buttons, steps, is_maze=False)
