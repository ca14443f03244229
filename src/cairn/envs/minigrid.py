"""MiniGrid: its views are category codes, not pixels, and its layout can be held fixed."""

from typing import Any

import gymnasium as gym
import numpy as np
from scipy import ndimage

from cairn.envs.floor import FloorPlan, make_grid_floor, make_open_floor

CATEGORY_COUNTS = (11, 6, 4)  # objects, colors, and a door's states or the agent's headings


def make_minigrid(name: str, layout_seed: int | None = None, **arguments: Any) -> gym.Env:
    """With `layout_seed`, every episode has the layout and the start that this seed gives."""
    return MiniGrid(gym.make(name, disable_env_checker=True, **arguments), layout_seed)


class MiniGrid(gym.Wrapper):
    def __init__(self, env: gym.Env, layout_seed: int | None) -> None:
        super().__init__(env)
        self._base_env: Any = env.unwrapped
        self._layout_seed = layout_seed

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        if self._layout_seed is None:
            return self.env.reset(seed=seed, options=options)
        # The layout's generator must not go on to drive the dynamics, such as moving obstacles.
        dynamics_rng = self.np_random if seed is None else np.random.default_rng(seed)
        result = self.env.reset(seed=self._layout_seed, options=options)
        self.np_random = dynamics_rng
        return result

    def true_position(self) -> tuple[float, float]:
        x, y = self._base_env.agent_pos
        return x + 0.5, 0.5 - y  # rows count downwards

    def floor_plan(self) -> FloorPlan:
        if self._layout_seed is None:
            return make_open_floor(self.true_position(), cell_size=1.0)
        base_env = self._base_env
        object_types = [
            [getattr(base_env.grid.get(x, y), "type", "") for y in range(base_env.height)]
            for x in range(base_env.width)
        ]
        regions, _ = ndimage.label(np.array(object_types) != "wall")
        flip_y = (1, -1)
        cells = np.argwhere(regions == regions[tuple(base_env.agent_pos)]) * flip_y
        goal = next(iter(np.argwhere(np.array(object_types) == "goal") * flip_y), None)
        return make_grid_floor(cells, np.multiply(base_env.agent_pos, flip_y), goal)


def get_observation_space(env: gym.Env, is_basic: bool = False) -> gym.Space:
    """The observation space, with MiniGrid's codes declared as categories under any wrappers."""
    base_env: Any = env.unwrapped
    if not any(cls.__name__ == "MiniGridEnv" for cls in type(base_env).__mro__):
        return env.observation_space
    grids = {(base_env.agent_view_size,) * 2 + (3,), (base_env.width, base_env.height, 3)}
    if not is_basic and env.has_wrapper_attr("agent_view_size"):  # a wrapper may resize the view
        grids.add((env.get_wrapper_attr("agent_view_size"),) * 2 + (3,))

    def convert_space(space: gym.Space) -> gym.Space:
        if isinstance(space, gym.spaces.Dict):
            return gym.spaces.Dict({key: convert_space(part) for key, part in space.items()})
        if space.shape and space.shape[-3:] in grids and space.dtype == np.uint8:
            return gym.spaces.MultiDiscrete(np.broadcast_to(CATEGORY_COUNTS, space.shape))
        return space

    return convert_space(env.observation_space)
