"""Reads a user's goal: an image, or one observation of the environment."""

from pathlib import Path
from typing import Any

import cv2
import gymnasium as gym
import numpy as np

from cairn.core.errors import InputError
from cairn.core.files import check_file_size, load_arrays
from cairn.core.spaces import Spaces
from cairn.data.preprocessing.observations import iterate_leaves, unflatten_leaves
from cairn.data.space_codec import EnvSpaces, SpaceCodec
from cairn.envs.vector_env import VectorEnv

MAX_GOAL_BYTES = 100_000_000
ARRAY_SUFFIXES = (".npy", ".npz")

GoalSource = str | Path | Any
"""The path of a file, an image as an array, or an observation."""


def read_goal(source: GoalSource, envs: VectorEnv) -> np.ndarray:
    """An array of one observation, as `envs` would preprocess it."""
    codec = SpaceCodec(EnvSpaces.from_description(envs.description), envs.spaces, envs.encoding)
    space = codec.observation_space
    if isinstance(source, str | Path) and Path(source).suffix.lower() in ARRAY_SUFFIXES:
        source = _read_observation_file(Path(source).expanduser(), space)
    is_image_array = (
        isinstance(source, np.ndarray)
        and _has_one_image(envs.spaces)
        and (source.shape != space.shape or (source.dtype == np.uint8) != (space.dtype == np.uint8))
    )
    if isinstance(source, str | Path) or is_image_array:
        observations = read_goal_image(source, envs.spaces)
        if len(readers := list(envs.reader.frame_readers.values())) == 1:
            observations["frame"] = readers[0].rescale_file_pixels(observations["frame"])
        return observations
    try:
        observations, _ = codec.encode_observations(source, None)
    except (TypeError, ValueError, IndexError) as error:
        raise InputError(f"The goal is not an observation of this run: {error}") from None
    if len(observations) != 1:
        raise InputError(f"The goal holds {len(observations)} observations. Give one.")
    return observations


def read_goal_image(source: str | Path | np.ndarray, spaces: Spaces) -> np.ndarray:
    """An array of one observation, from an image file or from bytes in RGB order."""
    height, width, channels = spaces.frame_shape
    if not _has_one_image(spaces):
        raise InputError(
            "An image cannot be a goal in this run, whose observations are not one grey or "
            "colour image. Give an observation, as .npy or .npz."
        )
    image = source if isinstance(source, np.ndarray) else _decode(Path(source).expanduser())
    if image.dtype != np.uint8 or image.ndim < 2 or image.shape[2:] not in ((), (1,), (3,)):
        raise InputError(
            f"The goal is {image.dtype} of shape {image.shape}. "
            "Give bytes of shape [height, width] or [height, width, 3]."
        )
    image = np.atleast_3d(cv2.resize(image, (width, height), interpolation=cv2.INTER_AREA))
    if image.shape[2] > channels:
        image = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)[..., None]
    observation = spaces.blank(1)
    observation["frame"] = image
    return observation


def _has_one_image(spaces: Spaces) -> bool:
    return not spaces.vector_size and spaces.frame_shape[2] in (1, 3)


def _read_observation_file(path: Path, space: gym.Space) -> Any:
    """The parts of a `Dict` or a `Tuple` are named by their keys, joined with dots."""
    try:
        arrays = load_arrays(path, MAX_GOAL_BYTES)
    except InputError as error:
        raise InputError(f"In the goal {path}: {error}") from None
    keys = {".".join(map(str, leaf)): leaf for leaf, _ in iterate_leaves(space)}
    if len(arrays) == len(keys) == 1:
        arrays = dict(zip(keys, arrays.values(), strict=True))
    if unexpected := arrays.keys() - keys.keys():
        expected = ", ".join(map(repr, keys)) if len(keys) > 1 else "one array"
        raise InputError(f"The goal {path} has the array {min(unexpected)!r}. Give {expected}.")
    return unflatten_leaves({keys[name]: array for name, array in arrays.items()})


def _decode(path: Path) -> np.ndarray:
    check_file_size(path, MAX_GOAL_BYTES)
    try:
        image = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_COLOR)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    except cv2.error:
        image = None
    if image is None:
        raise InputError(f"{path} is cut off or not an image. Give a PNG or JPEG file.")
    return cv2.cvtColor(image, cv2.COLOR_BGR2RGB)
