"""Parsing, generating and building maze layouts."""

import hashlib
from collections import Counter
from pathlib import Path

import numpy as np
import omg
import omg.txdef
import pytest
import vizdoom
from hypothesis import given, settings
from hypothesis import strategies as st
from omg.udmf import UMapEditor

from cairn.core.errors import InputError
from cairn.envs.mazes import MazeLayout, build_wad, generate_plan, read_plan, wad
from cairn.envs.mazes.textures import CEILING_TEXTURE, FLOOR_TEXTURE, WALL_TEXTURES

ROWS = ("#####", "#..G#", "#.###", "#S..#", "#####")
CANONICAL_TEXT = "\n".join(ROWS) + "\n"


def parse_layout(tmp_path, content):
    path = tmp_path / "plan.txt"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return read_plan(path)


@pytest.mark.parametrize(
    "text",
    [
        CANONICAL_TEXT,
        CANONICAL_TEXT.rstrip(),
        CANONICAL_TEXT.replace("\n", "\r\n"),
        CANONICAL_TEXT.replace("\n", "\r"),
        "\ufeff" + CANONICAL_TEXT,
        CANONICAL_TEXT.lower(),
        CANONICAL_TEXT.replace("\n", " \t\n"),
        "    " + CANONICAL_TEXT.replace("\n", "\n    "),
        "\n" + CANONICAL_TEXT.replace("\n", "\n\n"),
        "Sam's maze, no. 2\n\n" + CANONICAL_TEXT,
        "# Small maze\n" + CANONICAL_TEXT,
    ],
)
def test_formatting_variants_parse_to_same_layout(tmp_path, text):
    layout = parse_layout(tmp_path, text)
    assert (layout.rows, layout.start, layout.goal) == (ROWS, (3, 1), (1, 3))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        ("S#G", "unreachable"),
        ("S#\n#G", "unreachable"),
        ("..G", "no start"),
        ("S..", "no goal"),
        ("SSG", "2 starts"),
        ("SGG", "2 goals"),
        ("Title\n\n  S..\n  .xG", "line 4, column 4: unknown character 'x'"),
        ("##x##\n#S.G#", "line 1, column 3"),
        ("S G", "line 1, column 2: unknown character ' '"),
        ("S..\n.G", "line 2 has 2 tiles but line 1 has 3"),
        ("S" + "." * 256 + "G", "at most 257"),
        (CANONICAL_TEXT.encode("utf-16"), "UTF-8"),
    ],
    ids=lambda value: repr(value)[:24],
)
def test_invalid_layout_error_states_cause(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        parse_layout(tmp_path, content)


def test_missing_layout_file_is_rejected(tmp_path):
    with pytest.raises(InputError, match="cannot read"):
        read_plan(tmp_path / "absent.txt")


@pytest.mark.parametrize("size", [-1, 1, 65])
def test_size_out_of_range_is_rejected(size):
    with pytest.raises(InputError, match="2 to 64"):
        generate_plan(size, 0)


@settings(derandomize=True, deadline=None, database=None, max_examples=40)
@given(size=st.integers(2, 12), seed=st.integers(0, 2**64))
def test_generated_maze_is_connected_from_bottom_left_to_top_right(size, seed):
    layout = generate_plan(size, seed)
    last_coordinate = 4 * size - 2
    assert (layout.start, layout.goal) == ((last_coordinate, 2), (2, last_coordinate))
    assert layout.get_reachable_mask().sum() == sum(tile != "#" for tile in "".join(layout.rows))
    assert layout == generate_plan(size, seed)


@settings(derandomize=True, deadline=None, database=None, max_examples=30)
@given(rows=st.lists(st.text("#..", min_size=6, max_size=6), max_size=6))
def test_walls_enclose_exactly_the_reachable_floor(tmp_path_factory, rows):
    layout = MazeLayout(("S....G", *rows))
    path = tmp_path_factory.mktemp("wad") / "maze.wad"
    path.write_bytes(build_wad(layout, 0))
    level = UMapEditor(omg.WAD(str(path)).udmfmaps["MAP01"])
    ends = [(level.vertexes[line.v1], level.vertexes[line.v2]) for line in level.linedefs]
    clockwise_area = sum(a.y * b.x - a.x * b.y for a, b in ends) / 2
    assert clockwise_area == layout.get_reachable_mask().sum() * 64**2


def test_largest_pillar_layout_respects_sector_line_limit():
    floor = np.ones((257, 257), int)
    floor[1::2, 1::2] = 0
    arguments = np.pad(floor, 1), wad.SPLIT_SECTOR_ROWS
    line_counts = Counter(sector for _, sector in wad._compute_walls(*arguments))
    for _, sector in wad._compute_sector_borders(*arguments):
        line_counts.update([sector, sector + 1])
    assert max(line_counts.values()) <= wad.MAX_SECTOR_LINES < line_counts.total()


def test_every_sector_of_split_layout_is_closed(tmp_path, monkeypatch):
    monkeypatch.setattr(wad, "MAX_SECTOR_LINES", 0)
    monkeypatch.setattr(wad, "SPLIT_SECTOR_ROWS", 4)
    layout, path = generate_plan(4, 0), tmp_path / "maze.wad"
    path.write_bytes(build_wad(layout, 0))
    level = UMapEditor(omg.WAD(str(path)).udmfmaps["MAP01"])
    areas = np.zeros(len(level.sectors))
    for line in level.linedefs:
        a, b = level.vertexes[line.v1], level.vertexes[line.v2]
        for side, sign in (line.sidefront, 1), (line.sideback, -1):
            if side != -1:
                areas[level.sidedefs[side].sector] += sign * (a.y * b.x - a.x * b.y) / 2
    row_areas = layout.get_reachable_mask()[::-1].sum(1) * 64**2
    assert areas.tolist() == np.add.reduceat(row_areas, range(0, len(row_areas), 4)).tolist()


def test_wad_bytes_depend_on_seed_only():
    layout = MazeLayout(ROWS)
    assert build_wad(layout, 1) == build_wad(layout, 1) != build_wad(layout, 2)


def test_generated_mazes_are_stable_across_releases():
    """Published results depend on these exact bytes."""
    assert hashlib.sha256(build_wad(generate_plan(6, 4), 4)).hexdigest()[:12] == "ae2efc2d5ba4"


def test_every_texture_exists():
    """The engine renders an unknown texture as a checkerboard and raises no error."""
    game_data = omg.WAD(str(Path(vizdoom.__file__).with_name("freedoom2.wad")))
    assert set(WALL_TEXTURES) <= set(omg.txdef.Textures(game_data.txdefs))
    assert {FLOOR_TEXTURE, CEILING_TEXTURE} <= set(game_data.flats)
