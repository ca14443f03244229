"""Hands a run's demonstrations to its learner, without their true positions."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from cairn.algorithms.base import AcceptsDemonstrations, Learner
from cairn.core.errors import InputError
from cairn.data.episodes import Episode
from cairn.envs.demonstrations import read_demonstration
from cairn.envs.episode_stats import EpisodeStats
from cairn.envs.vector_env import VectorEnv

MAX_DEMO_FRAMES = 20_000  # in all; sequence matching compares each with every other


def read_demonstrations(paths: Sequence[str], envs: VectorEnv) -> list[tuple[Episode, np.ndarray]]:
    """Each file's episode and true positions. Negative ids cannot collide with the run's own."""
    demonstrations = []
    for number, path in enumerate(paths, 1):
        episode, positions = read_demonstration(
            Path(path).expanduser(), envs, -number, MAX_DEMO_FRAMES
        )
        demonstrations.append((replace(episode, is_demonstration=True), positions))
        if sum(len(positions) for _, positions in demonstrations) > MAX_DEMO_FRAMES:
            raise InputError(f"The demos have over {MAX_DEMO_FRAMES:,} frames. Leave some out.")
    return demonstrations


def add_demonstrations(
    paths: Sequence[str], envs: VectorEnv, learner: Learner
) -> list[EpisodeStats]:
    stats = []
    for episode, positions in read_demonstrations(paths, envs):
        assert isinstance(learner, AcceptsDemonstrations)
        learner.add_demonstration(episode)
        total_reward = float(episode.rewards.sum())
        stats.append(
            EpisodeStats(episode.episode_id, len(episode.actions), total_reward, True, positions)
        )
    return stats
