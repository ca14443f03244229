"""Parses a maze layout from a text file."""

import re
from pathlib import Path

from cairn.core.errors import InputError
from cairn.core.files import check_file_size
from cairn.envs.mazes.layout import MazeLayout

LEGEND = "# for wall, . for floor, S for the start and G for the goal"
NOT_A_TILE = re.compile(r"[^#.SGsg]")
WORD_LETTER = re.compile(r"[^\WSGsg]")

Line = tuple[int, str]
"""A line's number, from 1, and its text."""


def read_plan(path: Path) -> MazeLayout:
    """Read a grid of `#.SG`. Case, blank lines, indentation and a title do not matter."""
    check_file_size(path)
    try:
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(
            f"cannot read the plan {path}: {error.strerror}; check the path"
        ) from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text; save the plan as UTF-8") from error
    try:
        return MazeLayout(_parse_rows(text))
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


def _parse_rows(text: str) -> tuple[str, ...]:
    lines = [(number, line) for number, line in enumerate(text.split("\n"), 1) if line.strip()]
    first = next((i for i, (_, line) in enumerate(lines) if not _is_title(line)), 0)
    lines = lines[first:]
    if not lines:
        raise InputError(f"the plan is empty; draw a grid with {LEGEND}")
    for number, line in lines:
        if invalid_match := NOT_A_TILE.search(line, _get_indent(line), len(line.rstrip())):
            raise InputError(
                f"line {number}, column {invalid_match.start() + 1}: "
                f"unknown character {invalid_match.group()!r}; use {LEGEND}"
            )
    _check_widths(lines)
    return tuple(line.strip().upper() for _, line in lines)


def _is_title(line: str) -> bool:
    """Whether a line is mostly words. A row with a typo is not, and gets reported."""
    return len(WORD_LETTER.findall(line)) > line.count("#") + line.count(".")


def _get_indent(line: str) -> int:
    return len(line) - len(line.lstrip())


def _check_widths(lines: list[Line]) -> None:
    """Reject ragged rows: nothing says where the missing tiles go, or what they are."""
    first_number, first = lines[0]
    for number, line in lines:
        if len(line.strip()) != len(first.strip()):
            raise InputError(
                f"line {number} has {len(line.strip())} tiles but line {first_number} has "
                f"{len(first.strip())}; pad the rows to one length with # or ."
            )
