"""The goal: an item whose pickup gives a reward of 1 and ends the level, in any ViZDoom program.

ViZDoom reads its reward from ACS global variable 0. These two scripts are short enough to
assemble here, which saves users a compiler:

    script 1 (void) { reward = 1.0; Exit_Normal(0); }
    script 2 ENTER  { reward = 0; }  // globals outlive an episode
"""

import struct

from omg import Lump
from omg.udmf import UMapEditor, UThing

GOAL_TYPE = 2018
"""Doom's green armor, the goal in ViZDoom's own mazes."""

# ACS opcodes.
TERMINATE = 1
PUSH_NUMBER = 3
CALL_SPECIAL = 9
ASSIGN_GLOBAL = 181

# Action specials.
EXECUTE_SCRIPT = 226
EXIT_LEVEL = 243

REWARD_GLOBAL = 0
FIXED_POINT_ONE = 1 << 16
REWARD_SCRIPT = 1
CLEAR_SCRIPT = 4002  # the thousands give the type: 4 runs when the player enters
HEADER_BYTES = 8


def make_goal(level: UMapEditor, item: UThing) -> None:
    """Make `item` the goal of `level`, replacing the level's scripts."""
    item.special, item.arg0 = EXECUTE_SCRIPT, REWARD_SCRIPT
    reward_code = [*_set_reward(FIXED_POINT_ONE), CALL_SPECIAL, EXIT_LEVEL, 0, TERMINATE]
    clear_code = [*_set_reward(0), TERMINATE]
    level.behavior = Lump(_assemble_scripts({REWARD_SCRIPT: reward_code, CLEAR_SCRIPT: clear_code}))
    level.scripts = None


def _set_reward(value: int) -> list[int]:
    return [PUSH_NUMBER, value, ASSIGN_GLOBAL, REWARD_GLOBAL]


def _assemble_scripts(scripts: dict[int, list[int]]) -> bytes:
    """Hexen's object format: header, code, script directory, empty string table."""
    code, directory = b"", _pack_words([len(scripts)])
    for number, instructions in scripts.items():
        directory += _pack_words([number, HEADER_BYTES + len(code), 0])
        code += _pack_words(instructions)
    return b"ACS\0" + _pack_words([HEADER_BYTES + len(code)]) + code + directory + _pack_words([0])


def _pack_words(values: list[int]) -> bytes:
    return struct.pack(f"<{len(values)}i", *values)
