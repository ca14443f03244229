"""Task-irrelevant visual noise, overlaid on any environment's images."""

from copy import deepcopy
from functools import reduce
from operator import getitem
from typing import Any, Literal

import gymnasium as gym
import numpy as np
from pydantic import Field

from cairn.core.errors import InputError
from cairn.core.settings import Settings, UnitFloat
from cairn.data.preprocessing.actions import ActionCodec
from cairn.data.preprocessing.encoding import Encoding
from cairn.data.preprocessing.images import FrameReader, find_image_layout
from cairn.data.preprocessing.observations import iterate_leaves
from cairn.data.preprocessing.scaling import is_bounded
from cairn.envs import noise
from cairn.envs.introspection import find_restorable, is_stacked
from cairn.envs.minigrid import get_observation_space

SPRITE_COUNT, SPRITE_BLOCKS = 16, 5


class DistractionSettings(Settings):
    kind: Literal["boxes", "pixels", "objects", "tv"]
    chance: UnitFloat = 1.0
    """Probability per step. The TV is always shown, and this is the probability that it changes."""
    action: int | None = Field(None, ge=0)
    """If given, only the action with this index triggers the noise."""


def parse_distraction(text: str) -> DistractionSettings:
    """Parse `KIND[,chance=P][,action=N]`."""
    kind, *options = ("".join(text.lower().split())).split(",")
    pairs = dict(option.partition("=")[::2] for option in options if option)
    return DistractionSettings.parse(pairs | {"kind": kind})


def distract(env: gym.Env, distraction: str, is_basic: bool = False) -> gym.Env:
    """Wrap an environment as `--distraction` does, as in "tv,action=6" or "boxes,chance=0.1"."""
    wrapper_type = RestorableDistraction if find_restorable(env) else Distraction
    try:
        return wrapper_type(env, parse_distraction(distraction), is_basic)
    except InputError:
        env.close()
        raise


class Distraction(gym.Wrapper):
    def __init__(self, env: gym.Env, settings: DistractionSettings, is_basic: bool) -> None:
        super().__init__(env)
        self._settings = settings
        self._readers = {
            path: FrameReader(space, layout, (1, 1))
            for path, space in iterate_leaves(get_observation_space(env, is_basic))
            if isinstance(space, gym.spaces.Box)
            and is_bounded(space.low.min(), space.high.max())
            and (layout := find_image_layout(space, is_stacked(env), is_basic))
        }
        if not self._readers:
            raise InputError(
                "This environment shows no image with finite bounds. Leave out `distraction`."
            )
        self._codec = None
        if settings.action is not None:
            self._codec = codec = ActionCodec(env.action_space, Encoding(is_basic))
            if settings.action >= (count := codec.factors.action_count):
                raise InputError(f"The distraction's action must be from 0 to {count - 1}.")
        # A separate generator leaves the environment's random draws unchanged.
        self._rng = np.random.default_rng()
        self._tv_seed = 0

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        observation, info = self.env.reset(seed=seed, options=options)
        if seed is not None:
            self._rng = np.random.default_rng([seed, 1])
        self._tv_seed = int(self._rng.integers(2**63))
        return self._add_noise(observation, self._codec is None), info

    def step(self, action: Any) -> Any:
        is_triggered = not self._codec or self._codec.encode(action)[0] == self._settings.action
        observation, *rest = self.env.step(action)
        return self._add_noise(observation, is_triggered), *rest

    def _add_noise(self, observation: Any, is_triggered: bool) -> Any:
        kind, rng = self._settings.kind, self._rng
        if is_triggered and rng.random() < self._settings.chance:
            self._tv_seed = int(rng.integers(2**63))
        elif kind != "tv":
            return observation
        observation = deepcopy(observation)
        for path, reader in self._readers.items():
            with reader.edit_frame(reduce(getitem, path, observation)) as image:
                if kind == "boxes":
                    noise.add_boxes(image, rng)
                elif kind == "pixels":
                    noise.add_pixel_noise(image, rng)
                elif kind == "objects":
                    noise.paste_sprite(
                        image, _make_sprite(int(rng.integers(SPRITE_COUNT)), image.shape[2]), rng
                    )
                else:
                    tv_rng = np.random.default_rng(self._tv_seed)
                    noise.draw_tv(image, noise.sample_static(image.shape[2], tv_rng))
        return observation


class RestorableDistraction(Distraction):
    def save_state(self) -> Any:
        inner: Any = find_restorable(self.env)
        return inner.save_state(), self._rng.bit_generator.state, self._tv_seed

    def load_state(self, state: Any) -> None:
        inner: Any = find_restorable(self.env)
        inner_state, self._rng.bit_generator.state, self._tv_seed = state
        inner.load_state(inner_state)


def _make_sprite(index: int, channels: int) -> np.ndarray:
    """A blocky shape in one color."""
    rng = np.random.default_rng(index)
    return (rng.random((SPRITE_BLOCKS, SPRITE_BLOCKS, 1)) < 2 / 3) * rng.uniform(0.3, 1, channels)
