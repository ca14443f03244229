"""Treasure Hunt, after Kim et al. (2019). Their code lacks it, so every size here is ours."""

from typing import Any, Literal

import cv2
import gymnasium as gym
import numpy as np
from pydantic import Field

from cairn.core.settings import PositiveInt, Settings
from cairn.envs.noise import add_boxes

SUMMARY = "Collect treasure that shows only from nearby, while noise rewards idling or corners"
SIDE = 42  # pixels, as are all lengths here
MOVES = np.array([(0, 0), (1, 0), (-1, 0), (0, 1), (0, -1)])
PLAYER_RADIUS, TREASURE_RADIUS = 2, 2
CORNER_SIZE = 8
STATIONARY_STEPS = 4  # within one move of each other
PLAYER_GRAY, TREASURE_GRAY = 1.0, 0.6


class TreasureSettings(Settings):
    condition: Literal["movement", "location", "none"] = "movement"
    """Noise comes while the player barely moves, or while it is near a corner."""
    episode_steps: PositiveInt = 3000
    speed: PositiveInt = Field(2, le=SIDE // 4)
    reach: PositiveInt = Field(3, le=SIDE // 4)
    sight: PositiveInt = Field(10, le=SIDE // 2)


class TreasureHunt(gym.Env):
    def __init__(self, **env_args: Any) -> None:
        self._settings = TreasureSettings.parse(env_args)
        self.episode_steps = self._settings.episode_steps
        self.observation_space = gym.spaces.Box(0, 255, (SIDE, SIDE, 1), np.uint8)
        self.action_space = gym.spaces.Discrete(len(MOVES))
        self._recent_positions = np.zeros((1, 2), int)  # the latest positions, newest last
        self._treasure = np.zeros(2, int)
        self._steps = 0

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        self._recent_positions, self._steps = np.full((1, 2), SIDE // 2), 0
        self._place_treasure()
        return self._get_observation(), {}

    def step(self, action: int) -> tuple[Any, float, bool, bool, dict]:
        move = self._settings.speed * MOVES[action]
        position = (self._recent_positions[-1] + move).clip(PLAYER_RADIUS, SIDE - 1 - PLAYER_RADIUS)
        self._recent_positions = np.vstack([self._recent_positions[-STATIONARY_STEPS:], position])
        self._steps += 1
        if is_collected := bool(np.linalg.norm(position - self._treasure) <= self._settings.reach):
            self._place_treasure()
        return (
            self._get_observation(),
            float(is_collected),
            False,
            self._steps >= self._settings.episode_steps,
            {},
        )

    def true_position(self) -> tuple[float, float]:
        x, y = self._recent_positions[-1] // self._settings.speed
        return x + 0.5, -y - 0.5  # in moves; rows count downwards

    def save_state(self) -> Any:
        return self._recent_positions, self._treasure, self._steps

    def load_state(self, state: Any) -> None:
        self._recent_positions, self._treasure, self._steps = state

    def _place_treasure(self) -> None:
        self._treasure = self._recent_positions[-1]
        while np.linalg.norm(self._treasure - self._recent_positions[-1]) <= self._settings.sight:
            self._treasure = self.np_random.integers(TREASURE_RADIUS, SIDE - TREASURE_RADIUS, 2)

    def _get_observation(self) -> np.ndarray:
        position, condition = self._recent_positions[-1], self._settings.condition
        displacement = np.linalg.norm(self._recent_positions - position, axis=1).max()
        is_stationary = (
            len(self._recent_positions) > STATIONARY_STEPS and displacement <= self._settings.speed
        )
        is_in_corner = (np.minimum(position, SIDE - 1 - position) < CORNER_SIZE).all()
        is_noisy = {"movement": is_stationary, "location": is_in_corner, "none": False}[condition]
        is_visible = np.linalg.norm(position - self._treasure) <= self._settings.sight
        return render_frame(
            position, self._treasure if is_visible else None, self.np_random if is_noisy else None
        )


def render_frame(
    player: np.ndarray, treasure: np.ndarray | None, noise_rng: np.random.Generator | None
) -> np.ndarray:
    image = np.zeros((SIDE, SIDE, 1), np.float32)
    if treasure is not None:
        corners = (treasure + side * TREASURE_RADIUS for side in (-1, 1))
        cv2.rectangle(image, *(corner.tolist() for corner in corners), (TREASURE_GRAY,), -1)  # type: ignore[call-overload]
    cv2.circle(image, player.tolist(), PLAYER_RADIUS, (PLAYER_GRAY,), -1)
    if noise_rng:
        add_boxes(image, noise_rng)
    return np.rint(255 * image).astype(np.uint8)
