"""The edges between landmarks."""

import numpy as np
from scipy.sparse import csr_array

from cairn.data.dataset import TrajectoryDataset


def count_edges(
    dataset: TrajectoryDataset, landmark_indices: np.ndarray, num_landmarks: int
) -> csr_array:
    """Return [source, target] the number of episodes that took each edge.

    Steps are not counted, so oscillating between two landmarks adds no weight.
    """
    next_landmarks = landmark_indices[dataset.shift(np.arange(len(dataset)), 1)]
    edge_ids, episode_counts = dataset.count_episodes(
        landmark_indices * num_landmarks + next_landmarks
    )
    source_nodes, target_nodes = np.divmod(edge_ids, num_landmarks)
    is_move = source_nodes != target_nodes
    return csr_array(
        (episode_counts[is_move], (source_nodes[is_move], target_nodes[is_move])),
        shape=(num_landmarks, num_landmarks),
    )
