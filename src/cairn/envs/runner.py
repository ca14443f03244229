"""Makes the calls on one environment instance, in whichever thread or process owns it."""

import math
import random
import sys
from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import dataclass
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from cairn.core.errors import EnvError, InputError, describe_exception
from cairn.envs.floor import FloorPlan, HasFloorPlan, HasPosition, make_open_floor
from cairn.envs.introspection import (
    EnvDescription,
    describe_env,
    find_restorable,
    get_env_name,
    list_layers,
)
from cairn.envs.specs import serialize_spec
from cairn.envs.success import load_success_function, read_info_flag
from cairn.envs.time_limit import find_step_counters

MAX_REWARD = 1e30  # sums over an episode stay within float32
MASK_KEYS = ("action_mask", "action_masks")
_API_ERRORS = {
    "step": "`step` must return five values: observation, reward, terminated, truncated and info. "
    "Gym's old API returned four; split `done` into `terminated` and `truncated`.",
    "reset": "`reset` must take the keywords `seed` and `options`, and return (observation, info), "
    "as Gymnasium's does.",
}
# What Gymnasium's wrappers raise when the environment within has Gym's old API.
_OLD_API_MESSAGES = ("(expected 5, got 4)", "reset() got an unexpected keyword argument")

EnvFactory = Callable[[], gym.Env]
Position = tuple[float, float]
ResetKey = int | dict[str, Any]
"""What a reset draws from: its seed, or else the state of `np_random` before it."""


class StepResult(NamedTuple):
    """The result of `step`, or of `reset` with the default field values."""

    observation: Any
    action_mask: Any
    position: Position | None
    image: np.ndarray | None
    """From `render`, if it was asked for."""
    reward: float = 0.0
    terminated: bool = False
    truncated: bool = False
    success_flag: tuple[str, bool] | None = None
    """Its name and its value."""
    reset_key: ResetKey | None = None


class EnvRunner:
    """`owns_process` says that no other instance uses this process's global random generators."""

    def __init__(
        self,
        factory: EnvFactory,
        success: str,
        owns_process: bool,
        reset_options: Mapping[str, Any] | None = None,
    ) -> None:
        self._reset_arguments: dict[str, Any] = {"options": reset_options} if reset_options else {}
        self._factory, self._success_name, self._owns_process = factory, success, owns_process
        self.env: gym.Env
        self._is_open = self._is_rendering = self._has_reset_keys = False

    def build(self, seed: int) -> int:
        """Returns the instance's id within its process."""
        self._seed_process(seed)
        self.env = env = self._factory()
        if not isinstance(env, gym.Env):
            raise InputError(f"The factory returned {env!r}. Return a gymnasium.Env.")
        self._is_open = True
        layers = list_layers(env)
        self._position_source = next(
            (layer for layer in layers if isinstance(layer, HasPosition)), None
        )
        self._step_counters = find_step_counters(layers)
        self._restorable = find_restorable(env)
        self._is_success = load_success_function(self._success_name) if self._success_name else None
        # A mask from beneath a wrapper that changes the actions would refer to other actions.
        self._has_own_actions = env.action_space == env.unwrapped.action_space
        self._mask_source = next(
            (
                layer
                for layer in layers
                if layer.action_space == env.action_space and hasattr(layer, "action_masks")
            ),
            None,
        )
        return id(env.unwrapped)

    def describe(self, is_basic: bool) -> EnvDescription:
        return describe_env(self.env, is_basic)

    def enable_rendering(self) -> None:
        self._is_rendering = self.env.render_mode == "rgb_array"

    def enable_reset_keys(self) -> None:
        self._has_reset_keys = True

    def get_own_definition(self) -> tuple[gym.Space, str | None]:
        """The observation space as declared, and a spec in JSON that rebuilds the environment."""
        return self.env.observation_space, serialize_spec(self.env)

    def reset(self, key: ResetKey | None) -> StepResult:
        seed = key if isinstance(key, int) else None
        if isinstance(key, dict):
            self.env.np_random.bit_generator.state = key
        elif key is None and self._has_reset_keys:
            key = dict(self.env.np_random.bit_generator.state)
        if seed is not None:
            self._seed_process(seed)
            if self._owns_process:
                self.env.unwrapped.action_space.seed(seed)
                self.env.unwrapped.observation_space.seed(seed)
        with _EnvErrorContext(self.env, "reset"):
            result = self.env.reset(seed=seed, **deepcopy(self._reset_arguments))
        if not (
            isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], Mapping | None)
        ):
            raise InputError(_API_ERRORS["reset"])
        return StepResult(*self._collect_outputs(*result), reset_key=key)

    def step(self, action: Any) -> StepResult:
        with _EnvErrorContext(self.env, "step"):
            observation, reward, terminated, truncated, info = self.env.step(action)
            reward = reward if type(reward) is float else np.asarray(reward, float).item()
            terminated, truncated = bool(terminated), bool(truncated)
        if not abs(reward) <= MAX_REWARD:
            raise InputError(
                f"The environment returned a reward of {reward}. "
                f"Rewards must be finite, and at most {MAX_REWARD:g} in size."
            )
        if terminated and truncated and reward <= 0 and not self._is_at_wrapper_limit():
            terminated = False  # some environments, such as ViZDoom's, set both at a timeout
        flag = read_info_flag(info)
        if self._is_success:
            with _EnvErrorContext(self.env, self._success_name):
                values = self.env.unwrapped, observation, reward, terminated, truncated, info
                flag = self._success_name, self._is_success(*values)
        return StepResult(
            *self._collect_outputs(observation, info), reward, terminated, truncated, flag
        )

    def get_floor_plan(self) -> FloorPlan | None:
        with _EnvErrorContext(self.env, "floor_plan"):
            if isinstance(self._position_source, HasFloorPlan):
                return self._position_source.floor_plan()
        position = self._get_position()
        return position and make_open_floor(position, cell_size=1.0)

    def save_state(self, with_process: bool) -> dict[str, Any]:
        assert self._restorable
        with _EnvErrorContext(self.env, "save_state"):
            state = deepcopy(self._restorable.save_state())
        saved = {"state": state, "rng": self.env.np_random.bit_generator.state}
        if with_process and self._owns_process:
            saved["global_rngs"] = np.random.get_state(legacy=False), random.getstate()  # noqa: NPY002
        return saved

    def load_state(self, saved: dict[str, Any]) -> Position | None:
        """`saved["steps"]` is the episode's length so far. `reset` must have been called."""
        assert self._restorable
        with _EnvErrorContext(self.env, "load_state"):
            self._restorable.load_state(deepcopy(saved["state"]))
        self.env.np_random.bit_generator.state = saved["rng"]
        if self._owns_process and "global_rngs" in saved:
            np.random.set_state(saved["global_rngs"][0])  # noqa: NPY002
            random.setstate(saved["global_rngs"][1])
        for counter in self._step_counters:
            counter.elapsed_steps = saved["steps"]
        return self._get_position()

    def close(self) -> None:
        if self._is_open:
            self._is_open = False
            with _EnvErrorContext(self.env, "close"):
                self.env.close()

    def _collect_outputs(
        self, observation: Any, info: Any
    ) -> tuple[Any, Any, Position | None, Any]:
        image = None
        if self._is_rendering:
            with _EnvErrorContext(self.env, "render"):
                image = np.asarray(self.env.render())
        return observation, self._get_action_mask(observation, info), self._get_position(), image

    def _get_action_mask(self, observation: Any, info: Any) -> Any:
        if self._mask_source:
            with _EnvErrorContext(self.env, "action_masks"):
                masks = self._mask_source.action_masks
                return masks() if callable(masks) else masks
        for container in (info, observation) if self._has_own_actions else ():
            for key in MASK_KEYS if isinstance(container, dict) else ():
                if key in container:
                    return container[key]
        return None

    def _get_position(self) -> Position | None:
        if not self._position_source:
            return None
        with _EnvErrorContext(self.env, "true_position"):
            x, y = map(float, self._position_source.true_position())
        if not math.isfinite(x + y):
            raise InputError(f"The true position was ({x}, {y}). Give two finite numbers.")
        return x, y

    def _is_at_wrapper_limit(self) -> bool:
        return any(counter.elapsed_steps == counter.max_steps for counter in self._step_counters)

    def _seed_process(self, seed: int) -> None:
        if self._owns_process:
            random.seed(seed)
            np.random.seed(seed)  # noqa: NPY002 - the environment may draw from it
            if torch := sys.modules.get("torch"):
                torch.default_generator.manual_seed(seed)


@dataclass(slots=True)
class _EnvErrorContext:
    """Names the environment and its call in whatever is raised within. It runs at every step."""

    env: gym.Env
    call: str

    def __enter__(self) -> None:
        pass

    def __exit__(self, error_type: object, error: BaseException | None, trace: Any) -> None:
        if not isinstance(error, Exception | SystemExit):
            return
        name = get_env_name(self.env)
        if self.call in _API_ERRORS and any(message in str(error) for message in _OLD_API_MESSAGES):
            raise InputError(f"In {name}, {_API_ERRORS[self.call]}") from error
        raise EnvError(
            f"The environment {name} failed in `{self.call}` with {describe_exception(error)}."
        ) from error
