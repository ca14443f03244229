"""Hard-exploration Atari games, under the protocol of Machado et al. (2018)."""

import zlib
from typing import Any

import gymnasium as gym
import numpy as np
from pydantic import Field

from cairn.core.settings import PositiveInt, Settings
from cairn.envs.floor import FloorPlan
from cairn.envs.introspection import PROTOCOL_KEY

FRAME_SKIP = 4
SCREEN_SHAPE = (210, 160, 3)
BUILT_IN = {
    "montezuma": "Montezuma's Revenge, with its rooms for the report; needs the extra atari",
    "gravitar": "Gravitar; needs the extra atari",
    "solaris": "Solaris; needs the extra atari",
}

ROOM_BYTE, X_BYTE, Y_BYTE = 3, 42, 43  # of Montezuma's RAM
ROOM_WIDTH, ROOM_HEIGHT, FLOOR_Y = 160, 128, 128
ROOM_CORNERS = [
    (column * ROOM_WIDTH, -row * ROOM_HEIGHT)
    for row in range(4)
    for column in range(-row - 1, row + 2)
]
"""The 24 rooms of a level form a pyramid, and are numbered row by row."""
CELL_PIXELS = 8


class AtariSettings(Settings):
    sticky: float = Field(0.25, ge=0, lt=1)
    """Sticky actions: the probability that a frame repeats the previous frame's action."""
    episode_steps: PositiveInt = 4500
    end_on_death: bool = False


def make_atari(name: str, **env_args: Any) -> gym.Env:
    settings = AtariSettings.parse(env_args)
    return (
        Montezuma("montezuma_revenge", settings) if name == "montezuma" else Atari(name, settings)
    )


class Atari(gym.Env):
    def __init__(self, game: str, settings: AtariSettings) -> None:
        import ale_py

        ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
        self._ale, self._state_type = ale_py.ALEInterface(), ale_py.ALEState
        # Stickiness is done here: the emulator's own does not survive a restore.
        self._ale.setFloat("repeat_action_probability", 0)
        self._ale.setInt("random_seed", 0)
        self._ale.loadROM(str(ale_py.roms.get_rom_path(game)))
        self._initial_state = self._ale.cloneState()
        self._action_set, self._settings = self._ale.getMinimalActionSet(), settings
        self._previous_action = self._steps = 0
        self.episode_steps = settings.episode_steps
        self.observation_space = gym.spaces.Box(0, 255, SCREEN_SHAPE, np.uint8)
        self.action_space = gym.spaces.Discrete(len(self._action_set))
        end_condition = "a life is lost" if settings.end_on_death else "the game is over"
        protocol = (
            f"Atari protocol: frame skip {FRAME_SKIP}, sticky actions {settings.sticky}, unclipped "
            f"scores. An episode ends when {end_condition}, "
            f"or after {settings.episode_steps:,} steps."
        )
        self.metadata = self.metadata | {PROTOCOL_KEY: protocol}
        self._first_screen = self._ale.getScreenRGB()

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        self._ale.restoreState(
            self._initial_state
        )  # as a reset leaves it, without replaying its frames
        self._previous_action = self._steps = 0
        return self._first_screen.copy(), {}

    def step(self, action: int) -> tuple[Any, float, bool, bool, dict]:
        ale, reward, screens = self._ale, 0, []
        lives = ale.lives()
        for frame, sample in enumerate(self.np_random.random(FRAME_SKIP)):
            if sample >= self._settings.sticky:
                self._previous_action = int(action)
            reward += ale.act(self._action_set[self._previous_action])
            if frame >= FRAME_SKIP - 2:  # some sprites are drawn only on every second frame
                screens.append(ale.getScreenRGB())
        self._steps += 1
        has_lost_life = self._settings.end_on_death and ale.lives() < lives
        terminated = ale.game_over(with_truncation=False) or has_lost_life
        truncated = not terminated and self._steps >= self._settings.episode_steps
        return np.maximum(*screens), float(reward), terminated, truncated, {}

    def save_state(self) -> tuple[bytes, int, int]:
        return (
            zlib.compress(self._ale.cloneState().serialize(), 1),
            self._previous_action,
            self._steps,
        )

    def load_state(self, state: tuple[bytes, int, int]) -> None:
        compressed, self._previous_action, self._steps = state
        self._ale.restoreState(self._state_type(zlib.decompress(compressed)))


class Montezuma(Atari):
    """Reads the position from RAM, for reports only."""

    def true_position(self) -> tuple[float, float]:
        room, x, y = self._ale.getRAM()[[ROOM_BYTE, X_BYTE, Y_BYTE]].tolist()
        left, bottom = ROOM_CORNERS[room % len(ROOM_CORNERS)]
        return left + min(x, ROOM_WIDTH - 1), bottom + max(y - FLOOR_Y, 0)

    def floor_plan(self) -> FloorPlan:
        rooms = np.array([(x, y, x + ROOM_WIDTH, y + ROOM_HEIGHT) for x, y in ROOM_CORNERS], float)
        no_cells = np.zeros((0, 2), int)
        return FloorPlan(np.zeros((0, 4)), self.true_position(), None, CELL_PIXELS, no_cells, rooms)
