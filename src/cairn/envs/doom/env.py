"""A Doom scenario as a Gymnasium environment that shows pixels and nothing else."""

from typing import Any

import gymnasium as gym
import numpy as np
import vizdoom as vzd

from cairn.core.errors import InputError
from cairn.envs.doom.engine import Engine, explain_full_directory
from cairn.envs.doom.floor_plan import compute_floor_plan
from cairn.envs.doom.settings import DoomSettings
from cairn.envs.doom.sources import FRAME_SKIP, load_scenario
from cairn.envs.floor import FloorPlan

FRAME_SHAPE = (120, 160, 3)
GOAL_THRESHOLD = 0.5
"""A maze's script gives a reward of about 1 at the goal; anything below this is a living cost."""
TURN_BUTTONS = {vzd.Button.TURN_LEFT, vzd.Button.TURN_RIGHT}


class DoomMaze(gym.Env):
    """One action per button, then idle. In mazes the reward is 1 at the goal and 0 elsewhere.

    `source` is a built-in name or a `.wad`, `.cfg` or `.txt` file; `env_args` are the fields of
    `DoomSettings`. Different instances may be built and stepped in different threads.
    """

    metadata = {  # noqa: RUF012 - Gymnasium declares it as an instance attribute
        "render_modes": ["rgb_array"],
        "render_fps": vzd.DEFAULT_TICRATE / FRAME_SKIP,
    }

    def __init__(self, source: str = "doom-maze", /, **env_args: Any) -> None:
        settings = DoomSettings.parse(env_args)
        self._engine = Engine()
        self._game = game = self._engine.game
        try:
            with explain_full_directory():
                working_directory = self._engine.working_directory
                self._scenario = load_scenario(game, source, settings.doom_map, working_directory)
                _configure_game(game, self._scenario.buttons)
                self._engine.start()
        except BaseException as error:
            self.close()
            if isinstance(error, (vzd.ViZDoomErrorException, vzd.ViZDoomUnexpectedExitException)):
                reason = " ".join(str(error).split())
                message = f"ViZDoom cannot play {source} ({reason}); check it in a map editor"
                raise InputError(message) from error
            raise

        buttons = self._scenario.buttons
        self._noop_action = self._previous_action = len(buttons)
        self._button_states = np.eye(len(buttons) + 1, len(buttons)).tolist()
        self._sticky_probability = settings.sticky
        self.episode_steps = settings.episode_steps or self._scenario.episode_steps
        self._random_heading = settings.random_heading
        if self._random_heading is None:  # a player who cannot turn would be left facing away
            self._random_heading = not TURN_BUTTONS.isdisjoint(buttons)
        self._steps = 0
        self._frame = np.zeros(FRAME_SHAPE, np.uint8)
        self._get_observation()
        self._start_position = self._position
        self._floor_plan: FloorPlan | None = None

        self.observation_space = gym.spaces.Box(0, 255, FRAME_SHAPE, np.uint8)
        self.action_space = gym.spaces.Discrete(len(self._button_states))
        self.render_mode = settings.render_mode

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self._game.set_seed(int(self.np_random.integers(2**31)))
        self._game.new_episode()
        degrees = self.np_random.uniform(-180, 180) if self._random_heading else 0.0
        self._game.make_action([*self._button_states[self._noop_action], degrees], 1)
        self._previous_action, self._steps = self._noop_action, 0
        return self._get_observation(), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        if self.np_random.random() >= self._sticky_probability:
            self._previous_action = int(action)
        reward = self._game.make_action(
            [*self._button_states[self._previous_action], 0.0], FRAME_SKIP
        )
        terminated = self._game.is_episode_finished()
        if self._scenario.is_maze:
            reward = float(reward > GOAL_THRESHOLD)
            terminated = terminated or reward > 0
        self._steps += 1
        truncated = not terminated and self._steps >= self.episode_steps
        return self._get_observation(), reward, terminated, truncated, {}

    def render(self) -> Any:
        return self._frame.copy()

    def close(self) -> None:
        self._engine.close()

    def true_position(self) -> tuple[float, float]:
        """The position of the latest frame, in map units."""
        return self._position

    def floor_plan(self) -> FloorPlan:
        """Computed on first use from the map file, without the engine."""
        if self._floor_plan is None:
            self._floor_plan = compute_floor_plan(self._scenario.level, self._start_position)
        return self._floor_plan

    def _get_observation(self) -> np.ndarray:
        """The current frame, or the one before if the level has ended and there is none."""
        if (state := self._game.get_state()) is not None:
            self._frame = state.screen_buffer
            x, y = np.asarray(state.game_variables).tolist()
            self._position: tuple[float, float] = (x, y)
        return self._frame.copy()


def _configure_game(game: vzd.DoomGame, buttons: tuple[vzd.Button, ...]) -> None:
    """Set what is the same in every scenario, whatever a .cfg file asked for."""
    game.set_mode(vzd.Mode.PLAYER)
    game.set_episode_timeout(0)  # the engine would withhold the last frame, so step() counts
    game.set_available_buttons([*buttons, vzd.Button.TURN_LEFT_RIGHT_DELTA])
    game.set_button_max_value(vzd.Button.TURN_LEFT_RIGHT_DELTA, 0)  # no limit
    game.set_available_game_variables([vzd.GameVariable.POSITION_X, vzd.GameVariable.POSITION_Y])
    game.set_screen_resolution(vzd.ScreenResolution.RES_160X120)
    game.set_screen_format(vzd.ScreenFormat.RGB24)
    for set_enabled in (
        game.set_window_visible,
        game.set_render_hud,
        game.set_render_weapon,
        game.set_sound_enabled,
        game.set_audio_buffer_enabled,
        game.set_automap_buffer_enabled,
        game.set_depth_buffer_enabled,
        game.set_labels_buffer_enabled,
        game.set_objects_info_enabled,
        game.set_sectors_info_enabled,
    ):
        set_enabled(False)
