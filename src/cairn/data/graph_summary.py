"""The parts of a landmark graph that reports and exports show."""

from dataclasses import dataclass, field

import numpy as np


@dataclass(frozen=True)
class GraphSummary:
    step_ids: np.ndarray
    """[landmarks, 2] the episode ID and the step of each landmark."""
    thumbnails: np.ndarray
    visit_counts: np.ndarray
    edges: np.ndarray
    """[edges, 2] the source and target landmark indices."""
    edge_counts: np.ndarray
    """[edges] how many stored episodes took each edge."""
    vectors: np.ndarray | None = None
    """[landmarks, vector size] the preprocessed vector observations; None if not recorded."""
    start_landmarks: np.ndarray = field(default_factory=lambda: np.zeros(0, int))
    """The indices of the landmarks at which stored episodes began."""
    reward_step_ids: np.ndarray = field(default_factory=lambda: np.zeros((0, 2), int))
    """[rewards, 2] the steps at which the best stored episodes reached the task's goal."""
    reward_landmarks: np.ndarray = field(default_factory=lambda: np.zeros(0, int))
    """[rewards] the index of the landmark of each of those steps."""
    reward_vectors: np.ndarray | None = None
    """[rewards, vector size] their own vector observations, if there are `vectors`."""

    def find_start_landmarks(self) -> np.ndarray:
        """`start_landmarks` or, if none were recorded, those of the earliest step."""
        if len(self.start_landmarks):
            return self.start_landmarks
        return np.flatnonzero(self.step_ids[:, 1] == self.step_ids[:, 1].min())
