"""An augmentation that keeps the frame embedding from learning static noise, such as a paused TV.

Noise that changes at every step never helps to match two nearby frames. Noise that persists is the
best predictor of a match, so the embedding would encode it. Unlike the background, it appears in no
other episode. Where a patch is both unchanged and unique to its episode, one frame of the pair gets
another frame's pixels.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

PATCH_PIXELS = 4
NUM_REFERENCE_FRAMES = 64  # frames of the batch that represent all other episodes
MAX_STATIC_CHANGE_FRACTION = 0.01  # of the squared distance to the nearest reference frame
MAX_STATIC_PIXEL_CHANGE = 8  # of 255, for a pixel in or beside a static patch
MAX_STATIC_AREA_FRACTION = 0.5  # of a frame; more means that the agent has hardly moved


def swap_static_noise(
    first_frames: np.ndarray, second_frames: np.ndarray, episode_ids: np.ndarray
) -> np.ndarray:
    """Return `second_frames` with its static noise replaced by the next row's pixels.

    Frames are [pairs, height, width, channels].
    """
    _, height, width, channels = first_frames.shape
    first_tensor, second_tensor = (
        torch.from_numpy(frames.copy()) for frames in (first_frames, second_frames)
    )
    static_mask = _find_static_patches(first_tensor, second_tensor, episode_ids)
    pair_indices = static_mask.flatten(1).any(1).nonzero()[:, 0]  # usually few
    # Dilate the mask: border patches mix noise and background, and a few pixels would suffice to
    # match the pair.
    dilated_mask = F.max_pool2d(static_mask[pair_indices, None].float(), 3, 1, 1)
    pair, pixel = F.interpolate(dilated_mask, (height, width)).flatten(1).nonzero().T
    pixel_indices, rows = (
        pair_indices[pair] * height * width + pixel,
        second_tensor.view(-1, channels),
    )
    difference = first_tensor.view(-1, channels).index_select(
        0, pixel_indices
    ).short() - rows.index_select(0, pixel_indices)
    pixel_indices = pixel_indices[difference.abs_().amax(1) <= MAX_STATIC_PIXEL_CHANGE]
    rows.index_copy_(
        0, pixel_indices, rows.index_select(0, (pixel_indices + height * width) % len(rows))
    )
    return second_tensor.numpy()


def _find_static_patches(
    first_tensor: Tensor, second_tensor: Tensor, episode_ids: np.ndarray
) -> Tensor:
    """Return [pairs, rows, columns] whether a patch is in both frames and in no other episode."""
    first_patches, second_patches = _extract_patches(first_tensor), _extract_patches(second_tensor)
    change = (second_patches - first_patches).square_().sum(1)
    is_same_episode = torch.from_numpy(episode_ids[:NUM_REFERENCE_FRAMES, None] == episode_ids)
    squared_norms, exclusion_bias = (
        first_patches.square().sum(1, keepdim=True),
        torch.where(is_same_episode, torch.inf, 0),
    )
    # |w - x|² = (-2 w, |w|²) · (x, 1) + |x|²
    references = torch.cat(
        [-2 * first_patches[..., :NUM_REFERENCE_FRAMES], squared_norms[..., :NUM_REFERENCE_FRAMES]],
        1,
    ).mT
    queries = F.pad(first_patches, (0, 0, 0, 1), value=1)
    reference_distance = (
        torch.baddbmm(exclusion_bias, references, queries).amin(1) + squared_norms[:, 0]
    )
    # Without a reference frame from another episode, no patch counts as unique.
    static_mask = change < MAX_STATIC_CHANGE_FRACTION * reference_distance.nan_to_num(posinf=0)
    static_mask &= static_mask.float().mean(0) <= MAX_STATIC_AREA_FRACTION
    return static_mask.T.unflatten(1, (first_tensor.shape[1] // PATCH_PIXELS, -1))


def _extract_patches(frames: Tensor) -> Tensor:
    """Return [patches, values, frames], from every second row and column of pixels."""
    side = PATCH_PIXELS
    squares = frames.unfold(1, side, side).unfold(2, side, side)[..., ::2, ::2]
    return squares.permute(1, 2, 3, 4, 5, 0).flatten(2, 4).flatten(0, 1).float()
