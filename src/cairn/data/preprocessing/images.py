"""Converts any image observation to the small channels-last uint8 frames that agents receive."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import cv2
import numpy as np
import torch
from gymnasium.spaces import Box
from torch import Tensor

from cairn.core.errors import InputError
from cairn.data.preprocessing.scaling import PixelScale, Range, is_bounded

MAX_CHANNELS = 64
MAX_SMALL_IMAGE_CHANNELS = 16  # with more, an array that fits into a vector is read as one
MAX_VECTOR_SIZE = 16_384
MAX_TABLE_SIZE = 1024  # a float matrix up to this size is more often features than pixels
MIN_IMAGE_SIDE = 12
SMALL_RGB_SIDES = range(4, 24)
AREA_CHANNELS = 4  # the most that OpenCV's area filter takes at a time


class ImageLayout(NamedTuple):
    stack_depth: int
    frame_shape: tuple[int, ...]
    """The three-axis shape of one frame of the stack."""
    is_channels_first: bool

    @property
    def sides(self) -> tuple[int, ...]:
        return self.frame_shape[1:] if self.is_channels_first else self.frame_shape[:2]

    @property
    def channel_count(self) -> int:
        return self.stack_depth * self.frame_shape[0 if self.is_channels_first else 2]


def find_image_layout(space: Box, is_stacked: bool, is_basic: bool) -> ImageLayout | None:
    """None for an array that is better read as a vector, which loses nothing.

    `is_stacked` says that the first axis is known to be time.
    """
    axis_count, size = len(space.shape), space.low.size
    bounded = is_bounded(space.low.min(), space.high.max())
    if not 2 <= axis_count <= 4 or (not bounded and size <= MAX_TABLE_SIZE):
        return None
    depth = space.shape[0] if axis_count == 4 else 1
    shape = space.shape[-3:] if axis_count > 2 else (*space.shape, 1)
    first, middle, last = shape
    if is_basic:
        return ImageLayout(depth, shape, first < min(middle, last) and last not in (1, 3, 4))

    is_channels_first = middle == last != first or middle != first < last
    layout = ImageLayout(depth, shape, is_channels_first or (is_stacked and axis_count == 3))
    is_rgb = (
        space.dtype == np.uint8 and space.high.max() == 255 and layout.channel_count == 3 * depth
    )
    if size > MAX_VECTOR_SIZE or (is_rgb and all(side in SMALL_RGB_SIDES for side in layout.sides)):
        return layout
    is_table = axis_count == 2 and (
        is_stacked
        or (space.dtype.kind == "f" and size <= MAX_TABLE_SIZE)
        or any(len(np.unique(bound)) > 1 for bound in (space.low, space.high))
    )
    is_thin = min(layout.sides) < MIN_IMAGE_SIDE
    return (
        None if is_table or is_thin or layout.channel_count > MAX_SMALL_IMAGE_CHANNELS else layout
    )


class FrameReader:
    """Reads gray or color images of any size, channels first or last, bytes or floats."""

    def __init__(self, space: Box, layout: ImageLayout, size: tuple[int, int]) -> None:
        self._layout, self._dtype = layout, space.dtype
        self._low, self._high = float(space.low.min()), float(space.high.max())
        self.declared_range = np.array(self._low), np.array(self._high)
        self.shape = (*size, layout.channel_count)
        self.set_observed_range(None)
        sides = layout.sides
        if sides == (4 * size[0], 4 * size[1]):
            # OpenCV has a fast path for halving: twice that takes under half as long as quartering.
            self._stages = [(2 * size[0], 2 * size[1]), size]
        else:
            # OpenCV averages only if neither side grows; otherwise it skips pixels.
            intermediate_size = min(sides[0], size[0]), min(sides[1], size[1])
            self._stages = (
                [size] if intermediate_size in (sides, size) else [intermediate_size, size]
            )
        self._is_integer_ratio = sides[0] % size[0] == sides[1] % size[1] == 0

    def measure_range(self, observations: Sequence[np.ndarray]) -> Range:
        """The range of each channel. RGB channels share one range, which preserves hues."""
        images = [self._to_image(observation) for observation in observations]
        # Axis by axis, which is many times as fast as both at once.
        extremes = [[image.min(0).min(0), image.max(0).max(0)] for image in images]
        values = np.concatenate(extremes, dtype=float)
        minimum, maximum = values.min(0), values.max(0)
        if self._dtype == np.uint8 and self._layout.channel_count == 3 * self._layout.stack_depth:
            minimum[:], maximum[:] = minimum.min(), maximum.max()
        return minimum, maximum

    def set_observed_range(self, observed: Range | None) -> None:
        self._scale = PixelScale(self._low, self._high, observed, self._dtype.kind != "f")
        self._is_unit_range = observed is not None and observed[1].max() <= 1

    def to_pixels(self, observation: np.ndarray) -> np.ndarray:
        """The observation at its own size, as [height, width, channels] bytes."""
        return self._scale(self._to_image(observation))

    def read_tensor(self, observations: Tensor) -> Tensor:
        """`to_pixels` and `resize` of a batch, for export. A rounding tie may differ by 1."""
        layout = self._layout
        frames = observations.reshape(-1, layout.stack_depth, *layout.frame_shape)
        frames = frames.permute((0, 3, 4, 1, 2) if layout.is_channels_first else (0, 2, 3, 1, 4))
        image = self._scale(frames.flatten(3)).permute(0, 3, 1, 2).float()
        for size in self._stages:
            if (sides := image.shape[2:]) != size:
                rows, columns = map(_compute_resize_weights, sides, size, strict=True)
                image = rows @ (image @ columns.T)
                is_halving = sides == (2 * size[0], 2 * size[1])
                image = (image + 0.5).floor() if is_halving else image.round()  # as OpenCV does
        return image.permute(0, 2, 3, 1).to(torch.uint8)

    def rescale_file_pixels(self, pixels: np.ndarray) -> np.ndarray:
        """Scale an image file's `pixels` the way that the matching observation is scaled."""
        if self._dtype == np.uint8 and self._high == 255:
            return self._scale(pixels)
        return self._scale(pixels / 255) if self._is_unit_range and self._high > 1 else pixels

    @contextmanager
    def edit_frame(self, observation: np.ndarray) -> Iterator[np.ndarray]:
        """Yield the newest frame as channels-last floats in [0, 1]; changes are written back."""
        frame, span = self._get_frames(observation)[-1], self._high - self._low
        image = np.ascontiguousarray((frame.astype(np.float32) - self._low) / span)
        yield image
        values = image * span + self._low
        frame[:] = values if frame.dtype.kind == "f" else np.rint(values)

    def _to_image(self, observation: np.ndarray) -> np.ndarray:
        if observation.dtype.kind == "f" and not np.isfinite(observation).all():
            raise InputError("The environment returned NaN or infinite pixels. Fix its frames.")
        frames = self._get_frames(observation)
        return np.dstack(list(frames)) if len(frames) > 1 else frames[0]

    def _get_frames(self, observation: np.ndarray) -> np.ndarray:
        """[stack, height, width, channels], sharing the observation's memory."""
        frames = observation.reshape(self._layout.stack_depth, *self._layout.frame_shape)
        return frames.transpose(0, 2, 3, 1) if self._layout.is_channels_first else frames

    def resize(self, images: Sequence[np.ndarray], out: np.ndarray) -> None:
        """Resize `images` into `out`. At an integer ratio they are concatenated to save calls."""
        group_size = len(images) if self._is_integer_ratio else 1
        for start in range(0, len(images), group_size):
            rows = np.s_[start : start + group_size]
            concatenated = np.concatenate(images[rows])
            for first in range(0, concatenated.shape[2], AREA_CHANNELS):
                group = np.s_[..., first : first + AREA_CHANNELS]
                resized = concatenated[group]
                for height, width in self._stages:
                    size = (width, group_size * height)
                    resized = cv2.resize(resized, size, interpolation=cv2.INTER_AREA)
                out[rows][group] = resized.reshape(group_size, *self.shape[:2], -1)


def _compute_resize_weights(source_size: int, target_size: int) -> Tensor:
    """[target_size, source_size] OpenCV's area filter along one axis, which is linear."""
    identity = np.eye(source_size, dtype=np.float32)
    size = (source_size, target_size)
    return torch.asarray(cv2.resize(identity, size, interpolation=cv2.INTER_AREA))
