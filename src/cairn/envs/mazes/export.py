"""Writes a maze to a WAD file."""

from pathlib import Path

from cairn.core.errors import InputError
from cairn.envs.mazes import build_wad, generate_plan, read_plan

DEFAULT_SIZE = 6  # chambers per side


def write_maze(output_path: Path, layout_file: Path | None, size: int | None, seed: int) -> None:
    """Build the maze of `layout_file`, or generate one. Never replaces a different file."""
    if layout_file and size is not None:
        raise InputError("A plan has its own size. Give either a plan or --size.")
    if output_path.suffix.lower() != ".wad":
        raise InputError(
            f"{output_path} would not be recognized as a maze. End its name with .wad."
        )
    if layout_file:
        layout = read_plan(layout_file)
    else:
        layout = generate_plan(DEFAULT_SIZE if size is None else size, seed)
    wad = build_wad(layout, seed)
    try:
        if output_path.exists() and output_path.read_bytes() != wad:
            raise InputError(
                f"{output_path} already holds something else. Delete it, or change --out."
            )
        output_path.parent.mkdir(parents=True, exist_ok=True)
        output_path.write_bytes(wad)
    except OSError as error:
        raise InputError(f"Cannot write {output_path}: {error.strerror}. Change --out.") from None
