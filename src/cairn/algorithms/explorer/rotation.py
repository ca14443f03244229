"""Detects rotation actions, such as turning in place.

Turning yields as many new frames as moving does, and a small graph cannot distinguish the two. A
rotation differs in that repeating it restores the initial frame embedding.
"""

import numpy as np
from torch import Tensor

from cairn.core.actions import ActionFactors
from cairn.data.dataset import TrajectoryDataset

ROTATION_STEPS = 30
MIN_SEQUENCES = 3
DEPARTURE_SIMILARITY = 0.3
RETURN_SIMILARITY = 0.7


def find_rotation_actions(
    dataset: TrajectoryDataset, frame_embeddings: Tensor, factors: ActionFactors
) -> np.ndarray:
    """Return [actions] whether most long repeats of each left their first frame and returned.

    The result is empty for a factored space, in which no action is repeated often enough.
    """
    if len(factors.sizes) > 1:
        return np.zeros(0, bool)
    num_actions = factors.action_count
    change_indices = np.flatnonzero(dataset.action != dataset.previous_action)
    is_long = np.diff(change_indices) >= ROTATION_STEPS
    sequence_counts, rotation_counts = np.zeros((2, num_actions))
    for start, end in zip(change_indices[:-1][is_long], change_indices[1:][is_long], strict=True):
        similarity = (frame_embeddings[start : end + 1] @ frame_embeddings[start]).cpu().numpy()
        has_departed = np.minimum.accumulate(similarity) < DEPARTURE_SIMILARITY
        sequence_counts[dataset.action[start]] += 1
        rotation_counts[dataset.action[start]] += (
            has_departed & (similarity > RETURN_SIMILARITY)
        ).any()
    is_rotation_action = (sequence_counts >= MIN_SEQUENCES) & (
        rotation_counts > sequence_counts / 2
    )
    # If most actions appear to rotate, the environment itself is periodic.
    return is_rotation_action if is_rotation_action.mean() <= 1 / 2 else np.zeros(num_actions, bool)
