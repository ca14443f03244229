"""The episode that a report shows."""

from dataclasses import dataclass

import numpy as np

from cairn.algorithms.base import GoalSummary
from cairn.envs.episode_stats import EpisodeOutcome

REPLAY_EPISODE_ID = 2**62  # of a trajectory that was replayed after the run


@dataclass(frozen=True)
class EpisodeVideo:
    episode_id: int
    total_reward: float
    frames: np.ndarray
    """[frames, height, width, 3] before each action, and after the last."""
    goal_summaries: list[GoalSummary]
    """One per frame; empty for an actor without goals, and outside the first environment."""
    first_step: int = 0
    """The step of the episode that `frames[0]` shows. Only the end of a long episode is kept."""
    outcome: EpisodeOutcome | None = None
    is_success: bool | None = None
    """By the run's present rule. Both are None in a video that an earlier format stored."""


def to_rgb(image: np.ndarray) -> np.ndarray:
    """An image of any other number of channels becomes their mean, in grey."""
    if image.shape[-1] == 3:
        return image
    return image.mean(-1, keepdims=True).astype(np.uint8).repeat(3, -1)
