"""Samples the groups of steps that are each other's contrastive negatives, for a fixed camera.

The embedding learns what differs within a group, and ignores what its members share.

**Clock groups** share a time step. A patrolling enemy distinguishes two frames as well as the
agent's position does, so each position would get one landmark per enemy position. At the same time
step, the enemy carries no information.

**Scene groups** share a background. In a clock group, a frame from a new room is identified by its
background alone, so the whole room would get one embedding. Within that room, the background
carries no information.
"""

import math

import numpy as np

from cairn.data.dataset import TrajectoryDataset
from cairn.data.samplers import WeightedSampler

SCENE_STRIDE = 8  # frames
SCENE_SIDE = 16  # approximate height and width after subsampling, in pixels
PIXEL_CHANGE_THRESHOLD = 24  # of 255
SCENE_CHANGE_FRACTION = 0.15  # of a frame; more than sprites cover
MAX_SCENES = 64
SCENE_GROUP_FRACTION = 0.25  # of the number of clock groups


class ContrastGroups:
    """Samples `num_clock_groups` clock groups, and scene groups if there are several scenes."""

    def __init__(
        self,
        dataset: TrajectoryDataset,
        weights: np.ndarray,
        num_clock_groups: int,
        fixed_camera: bool,
        rng: np.random.Generator,
    ) -> None:
        clock_sampler = GroupSampler(dataset.elapsed_steps, weights, rng)
        self._samplers = [(WeightedSampler(weights, rng), clock_sampler, num_clock_groups)]
        scene_ids = find_scenes(dataset) if fixed_camera else np.zeros(len(dataset), int)
        scene_sizes = np.bincount(scene_ids)
        # The most frequent scene dominates the clock groups. The others get equal weight.
        if (
            scene_weights := (weights > 0)
            * (scene_ids != scene_sizes.argmax())
            / scene_sizes[scene_ids]
        ).any():
            num_scene_groups = math.ceil(SCENE_GROUP_FRACTION * num_clock_groups)
            self._samplers.append(
                (
                    WeightedSampler(scene_weights, rng),
                    GroupSampler(scene_ids, weights, rng),
                    num_scene_groups,
                )
            )

    def draw(self, group_size: int) -> np.ndarray:
        """Return [groups, group_size] step indices."""
        return np.vstack(
            [
                group_sampler.sample_from_groups(anchor_sampler.draw(num_groups), group_size)
                for anchor_sampler, group_sampler, num_groups in self._samplers
            ]
        )


class GroupSampler:
    """Weighted sampling within groups. `group_ids` holds the group of each step."""

    def __init__(
        self, group_ids: np.ndarray, weights: np.ndarray, rng: np.random.Generator
    ) -> None:
        self._group_ids = group_ids
        self._order = np.argsort(group_ids, kind="stable")
        self._cumulative_weights = np.cumsum(weights[self._order], dtype=np.float64)
        self._bounds = np.append(0, self._cumulative_weights[np.cumsum(np.bincount(group_ids)) - 1])
        self._rng = rng

    def sample_from_groups(self, step_indices: np.ndarray, num_samples: int) -> np.ndarray:
        """Return [steps, num_samples] step indices from the group of each of `step_indices`."""
        group_ids = self._group_ids[step_indices, None]
        cumulative_samples = self._rng.uniform(
            self._bounds[group_ids], self._bounds[group_ids + 1], (len(step_indices), num_samples)
        )
        return self._order[
            np.searchsorted(self._cumulative_weights, cumulative_samples, side="right")
        ]


def find_scenes(dataset: TrajectoryDataset) -> np.ndarray:
    """Return each step's scene ID. Frames that share most of their pixels share an ID."""
    frames = dataset.get_observations(np.arange(0, len(dataset), SCENE_STRIDE))["frame"]
    row_stride, column_stride = (max(side // SCENE_SIDE, 1) for side in frames.shape[1:3])
    pixels = frames[:, ::row_stride, ::column_stride].reshape(len(frames), -1).astype(np.int16)
    scene_ids, unassigned = np.zeros(len(pixels), int), np.arange(len(pixels))
    while len(unassigned) and scene_ids.max() < MAX_SCENES:
        is_changed = np.abs(pixels[unassigned] - pixels[unassigned[0]]) > PIXEL_CHANGE_THRESHOLD
        unassigned = unassigned[is_changed.mean(1) > SCENE_CHANGE_FRACTION]
        scene_ids[unassigned] += 1
    return scene_ids.repeat(SCENE_STRIDE)[: len(dataset)]
