"""Maps an observation's values to the range that networks resolve.

Declared bounds decide where the observed values fill a fair part of them. Otherwise the observed
range does, with logarithmic tails, since exploration leads beyond whatever calibration saw.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from cairn.core.arrays import Array, cast_array, get_namespace

LARGEST_BOUND = 1e9
MIN_RANGE_FRACTION = 0.1  # of the declared range, for the bounds to be tight
MAX_UNIT_RANGE = 16.0  # declared; within it a change of 1 is resolved without calibration
MAX_LINEAR_VALUE = 4.0  # in declared radii
MIN_RELATIVE_RADIUS = 1e-6  # of the center; below it, float32 rounding would be the signal
MAX_PIXEL_TAIL = 1000.0  # in observed ranges

Range = tuple[np.ndarray, np.ndarray]


def is_bounded(low: Any, high: Any) -> np.ndarray:
    """Environments often declare the largest number of their type where they mean no bound."""
    low, high = np.asarray(low, float), np.asarray(high, float)
    return (low < high) & (low > -LARGEST_BOUND) & (high < LARGEST_BOUND)


def is_tight(declared: Range, observed: Range) -> np.ndarray:
    """Where the declared bounds give the observed values a usable scale."""
    bounded = is_bounded(*declared)
    (low, high), (minimum, maximum) = (np.where(bounded, bound, 0) for bound in declared), observed
    margin = MIN_RANGE_FRACTION * (high - low)
    is_inside = (minimum >= low - margin) & (maximum <= high + margin)
    is_filled = np.where(
        maximum > minimum, maximum - minimum >= margin, high - low <= MAX_UNIT_RANGE
    )
    return bounded & is_inside & is_filled


def find_enclosing_cube(ranges: Sequence[Range]) -> Range:
    """Its sides are equal, so that scaling by it preserves the ratios of distances."""
    bounds = np.concatenate(ranges)
    low, high = bounds.min(0), bounds.max(0)
    radius = (high - low).max() / 2 or 1.0
    return (low + high) / 2 - radius, (low + high) / 2 + radius


class VectorScale:
    """Without an `observed` range, an unbounded value x becomes sign(x) log(1 + |x|)."""

    def __init__(self, declared: Range, observed: Range | None) -> None:
        self._is_linear = is_tight(declared, observed) if observed else is_bounded(*declared)
        observed_low, observed_high = observed or (-1, 1)
        low = np.where(self._is_linear, declared[0], observed_low)
        high = np.where(self._is_linear, declared[1], observed_high)
        self._center = (low + high) / 2
        min_radius = MIN_RELATIVE_RADIUS * np.abs(self._center) * ~self._is_linear
        self._radius = np.where(high > low, np.maximum((high - low) / 2, min_radius), 1)

    def __call__(self, values: Array) -> Array:
        xp = get_namespace(values)
        values = (values - xp.asarray(self._center)) / xp.asarray(self._radius)
        clipped = values.clip(-MAX_LINEAR_VALUE, MAX_LINEAR_VALUE)
        linear = xp.where(xp.asarray(self._is_linear), clipped, 0)
        return linear + xp.sign(values) * xp.log1p(xp.abs(values - linear))


class PixelScale:
    """[..., channels] values to bytes. The `observed` range has an entry for each channel."""

    def __init__(self, low: float, high: float, observed: Range | None, is_integer: bool) -> None:
        self._low, self._high = (low, high) if is_bounded(low, high) else (-np.inf, np.inf)
        self._loose_channels: dict[int, tuple[float, float]] = {}
        """The observed minimum and range of each channel whose bounds are not tight."""
        if observed is None:
            return
        minimum, spread = observed[0], observed[1] - observed[0]
        is_loose = ~is_tight((np.array(low), np.array(high)), observed)
        if is_integer and is_bounded(low, high):
            is_loose &= spread > 0  # a black first frame says nothing about later ones
        for channel in np.flatnonzero(is_loose).tolist():
            self._loose_channels[channel] = minimum[channel], spread[channel] or 1.0

    def __call__(self, image: Array) -> Array:
        xp = get_namespace(image)
        if image.dtype == xp.uint8 and self._high == 255:
            pixels = xp.asarray(image, copy=True) if self._loose_channels else image
        elif np.isfinite(self._high):
            unit = (cast_array(image, "float32") - self._low) / (self._high - self._low)
            pixels = _to_bytes(unit)
        else:
            pixels = xp.zeros(image.shape, dtype=xp.uint8)
        for channel, (minimum, spread) in self._loose_channels.items():
            pixels[..., channel] = _to_bytes(self._stretch(image[..., channel], minimum, spread))
        return pixels

    def _stretch(self, values: Array, minimum: float, spread: float) -> Array:
        """The observed range gets as many levels as each tail that reaches to a declared bound."""
        xp = get_namespace(values)
        offsets = (cast_array(values, "float32") - float(minimum)) / float(spread)
        tail_extents = (minimum - self._low) / spread, (self._high - minimum) / spread - 1
        # A negative extent means that the environment exceeds its bound, which is then ignored.
        below, above = (
            min(extent, MAX_PIXEL_TAIL) if extent >= 0 else MAX_PIXEL_TAIL
            for extent in tail_extents
        )
        levels = offsets.clip(0, 1)
        # One bound per `clip`: an export makes a NumPy scalar a tensor, and cannot mix the two.
        if below:
            levels += 1 - xp.log1p((-offsets).clip(0, None).clip(None, below)) / np.float32(
                np.log1p(below)
            )
        if above:
            levels += xp.log1p((offsets - 1).clip(0, None).clip(None, above)) / np.float32(
                np.log1p(above)
            )
        return levels / (1 + bool(below) + bool(above))


def _to_bytes(unit: Array) -> Array:
    return cast_array((unit.clip(0, 1) * 255).round(), "uint8")
