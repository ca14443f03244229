"""Mazes as text plans, and the WAD files that make them playable."""

from cairn.envs.mazes.generator import generate_plan
from cairn.envs.mazes.layout import MazeLayout
from cairn.envs.mazes.text import read_plan
from cairn.envs.mazes.wad import build_wad

__all__ = ["MazeLayout", "build_wad", "generate_plan", "read_plan"]
