"""Image corruptions. Each modifies [height, width, channels] floats in [0, 1] in place."""

import cv2
import numpy as np

NOISE_STD = 0.3
MAX_NOISE_RESOLUTION = 42  # per side at most; finer noise would average out when frames are shrunk
BOX_FRACTIONS = (0.2, 0.8)  # of the tiles, minimum and maximum
OBJECT_FRACTION = 12 / 28  # of each side
STATIC_BLOCKS = (6, 8)


def add_pixel_noise(image: np.ndarray, rng: np.random.Generator) -> None:
    image += _sample_noise(image, rng)
    image.clip(0, 1, out=image)


def add_boxes(image: np.ndarray, rng: np.random.Generator, tiles: int = 7) -> None:
    """Noise on some of the squares of a grid with `tiles` to a side."""
    tile_mask = rng.permutation(tiles**2) < round(rng.uniform(*BOX_FRACTIONS) * tiles**2)
    image += _sample_noise(image, rng) * resize_nearest(
        tile_mask.reshape(tiles, tiles, 1), image.shape
    )
    image.clip(0, 1, out=image)


def paste_sprite(image: np.ndarray, sprite: np.ndarray, rng: np.random.Generator) -> None:
    """Paste a resized `sprite` at a random position. Its black pixels are transparent."""
    height, width = (max(round(OBJECT_FRACTION * side), 1) for side in image.shape[:2])
    top, left = rng.integers(np.subtract(image.shape[:2], (height, width)) + 1)
    sprite = resize_nearest(sprite, (height, width))
    np.copyto(
        image[top : top + height, left : left + width], sprite, where=sprite.any(2, keepdims=True)
    )


def sample_static(channels: int, rng: np.random.Generator) -> np.ndarray:
    return rng.random((*STATIC_BLOCKS, channels), np.float32)


def draw_tv(image: np.ndarray, static: np.ndarray) -> None:
    """Draw `static` over the lower right quarter of `image`."""
    screen = image[len(image) // 2 :, image.shape[1] // 2 :]
    screen[:] = resize_nearest(static, screen.shape)


def resize_nearest(image: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    size, interpolation = (shape[1], shape[0]), cv2.INTER_NEAREST_EXACT
    return np.atleast_3d(cv2.resize(image.astype(np.float32), size, interpolation=interpolation))


def _sample_noise(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    samples = rng.standard_normal(
        (*np.minimum(image.shape[:2], MAX_NOISE_RESOLUTION), 1), np.float32
    )
    return NOISE_STD * resize_nearest(samples, image.shape)
