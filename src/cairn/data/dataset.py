"""Episodes under one flat index, whose offsets stop at episode boundaries."""

from collections.abc import Sequence
from copy import copy
from typing import Self

import numpy as np

from cairn.core.actions import NO_ACTION
from cairn.data.episodes import Episode, get_first_step
from cairn.data.observations import view_as_bytes


class TrajectoryDataset:
    """Each array has one entry per observation, addressed by a step index.

    With `skip_noops`, steps that changed nothing are left out, as if they had not been taken.
    """

    def __init__(self, episodes: Sequence[Episode], skip_noops: bool = False) -> None:
        self.episodes = list(episodes)
        kept_steps = [
            e.find_effective_steps() if skip_noops else np.arange(len(e.observations))
            for e in episodes
        ]
        pairs = list(zip(episodes, kept_steps, strict=True))
        lengths = np.array([len(steps) for steps in kept_steps])
        first_steps = np.array([get_first_step(episode) for episode in episodes])
        self.observation_indices = np.concatenate(kept_steps)
        """In the step's entry of `episodes`."""
        self.elapsed_steps = self.observation_indices + first_steps.repeat(lengths)
        """Since the episode began, no-ops and evicted steps included."""
        self.start_indices = np.cumsum(lengths) - lengths
        self.episode = np.repeat(np.arange(len(episodes)), lengths)
        self.step = np.arange(lengths.sum()) - self.start_indices[self.episode]
        self.remaining_steps = lengths[self.episode] - 1 - self.step
        self.action = np.concatenate([np.append(e.actions, NO_ACTION)[k] for e, k in pairs])
        self.previous_action = np.roll(self.action, 1)
        rewards: list[np.ndarray] = [e.rewards[k[:-1]] for e, k in pairs]
        self.reward = np.concatenate([np.insert(values, 0, 0) for values in rewards])
        """Of the step that led to this observation."""
        self.illegal_actions = np.concatenate(
            [e.observations["illegal_actions"][k] for e, k in pairs]
        )
        terminated = np.array([episode.terminated for episode in episodes])
        self.is_terminal = terminated[self.episode] & (self.remaining_steps == 0)
        is_demonstration = np.array([episode.is_demonstration for episode in episodes])
        self.is_demonstration = is_demonstration[self.episode]
        self.agent_start_indices = self.start_indices[~is_demonstration & (first_steps == 0)]
        self._episode_ids = np.array([episode.episode_id for episode in episodes])
        self._observation_bytes = [view_as_bytes(episode.observations) for episode in episodes]

    def __len__(self) -> int:
        return len(self.step)

    def get_observations(self, indices: np.ndarray) -> np.ndarray:
        pairs = zip(
            self.episode[indices].tolist(), self.observation_indices[indices].tolist(), strict=True
        )
        rows = np.array([self._observation_bytes[episode][step] for episode, step in pairs])
        return rows.view(self.episodes[0].observations.dtype)[:, 0]

    def replace_actions(self, indices: np.ndarray, actions: np.ndarray) -> Self:
        """A dataset with `actions` at `indices`, which shares everything else with this one."""
        dataset = copy(self)
        dataset.action = self.action.copy()
        dataset.action[indices] = actions
        dataset.previous_action = np.roll(dataset.action, 1)
        return dataset

    def shift(self, indices: np.ndarray, offsets: np.ndarray | int) -> np.ndarray:
        """`indices + offsets`, clipped to each index's own episode."""
        return indices + np.clip(offsets, -self.step[indices], self.remaining_steps[indices])

    def sample_future_steps(
        self, indices: np.ndarray, max_offset: int, rng: np.random.Generator
    ) -> np.ndarray:
        """For each index, a random one 1 to `max_offset` steps later in its episode."""
        return self.shift(indices, rng.integers(1, max_offset + 1, len(indices)))

    def get_step_ids(self, indices: np.ndarray) -> np.ndarray:
        """[indices, 2] episode id and elapsed steps, which stay valid in a later dataset."""
        episode_ids = self._episode_ids[self.episode[indices]]
        return np.stack([episode_ids, self.elapsed_steps[indices]], axis=1)

    def find_steps(self, step_ids: np.ndarray) -> np.ndarray:
        """The indices of the `step_ids` that are still stored. A no-op maps to the next step."""
        indices = []
        for episode_id, step in step_ids.tolist():
            for start in self.start_indices[self._episode_ids == episode_id]:
                elapsed = self.elapsed_steps[start : start + self.remaining_steps[start] + 1]
                if elapsed[0] - self.observation_indices[start] <= step <= elapsed[-1]:
                    indices.append(start + np.searchsorted(elapsed, step))
                    break
        return np.array(indices, int)

    def get_pre_failure_mask(self, step_count: int) -> np.ndarray:
        """The last `step_count` steps of each episode that terminated without a positive reward."""
        last = np.arange(len(self)) + self.remaining_steps
        is_failure = self.is_terminal[last] & (self.reward[last] <= 0)
        return is_failure & (self.remaining_steps < step_count) & (self.step > 0)

    def count_episodes(self, groups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Given a group id per step: the distinct groups, and how many episodes entered each."""
        visits = np.unique(groups * len(self.episodes) + self.episode)
        return np.unique(visits // len(self.episodes), return_counts=True)
