"""Returns and coverage, from the true positions of episodes. No agent sees this."""

from collections.abc import Collection, Sequence
from itertools import islice

import numpy as np

from cairn.envs.episode_stats import EpisodeStats
from cairn.envs.floor import FloorPlan

RECENT_EPISODES = 50
LATE_FRACTION = 0.1  # of the steps


class CoverageTracker:
    """The episodes of a run in the order that they ended, and the floor that they covered."""

    def __init__(self, floor: FloorPlan | None, episodes: Sequence[EpisodeStats] = ()) -> None:
        self.floor = floor
        self.episodes: list[EpisodeStats] = []
        self._reachable_cells = set(map(tuple, floor.cells.tolist())) if floor else set()
        self._last_episode_index: dict[tuple[int, int], int] = {}
        self.add(episodes)

    def add(self, episodes: Sequence[EpisodeStats]) -> None:
        for episode in episodes:
            if self.floor:
                visited = self.get_visited_cells(episode)
                self._last_episode_index.update(dict.fromkeys(visited, len(self.episodes)))
            self.episodes.append(episode)

    @property
    def visited_cells(self) -> Collection[tuple[int, int]]:
        return self._last_episode_index.keys()

    def get_visited_cells(self, episode: EpisodeStats) -> set[tuple[int, int]]:
        assert self.floor
        cells = set(
            zip(*(episode.path // self.floor.cell_size).astype(int).T.tolist(), strict=True)
        )
        return cells & self._reachable_cells if self._reachable_cells else cells

    def get_metrics(self) -> dict[str, float]:
        """For the run so far. Those that are undefined are left out."""
        metrics: dict[str, float] = {"episodes": len(self.episodes)}
        complete = (episode for episode in reversed(self.episodes) if episode.complete)
        if returns := [episode.total_reward for episode in islice(complete, RECENT_EPISODES)]:
            metrics["recent_return"] = float(np.mean(returns))
        if self.floor and self.episodes:
            total, recent = (
                self._count_visited_cells(0),
                self._count_visited_cells(len(self.episodes) - RECENT_EPISODES),
            )
            if cell_count := len(self._reachable_cells):
                metrics |= {"coverage": total / cell_count, "recent_coverage": recent / cell_count}
            else:
                metrics |= {"cells": total, "recent_cells": recent}
            if self.floor.rooms is not None:
                centers = (np.array(list(self._last_episode_index)) + 0.5) * self.floor.cell_size
                metrics["rooms"] = int(self.floor.get_room_mask(centers).any(0).sum())
        return metrics

    def compute_late_coverage(self) -> float | None:
        """Coverage over the last tenth of the steps. It falls when an agent detaches."""
        if not self._reachable_cells or not self.episodes:
            return None
        steps = np.cumsum([episode.steps for episode in self.episodes])
        first_late = int(np.argmax(steps > (1 - LATE_FRACTION) * steps[-1]))
        return self._count_visited_cells(first_late) / len(self._reachable_cells)

    def _count_visited_cells(self, first_episode_index: int) -> int:
        return sum(last >= first_episode_index for last in self._last_episode_index.values())


def split_into_phases(episodes: Sequence[EpisodeStats], count: int) -> list[list[EpisodeStats]]:
    """Split episodes, in the order that they ended, into groups of about equally many steps."""
    steps = np.cumsum([episode.steps for episode in episodes])
    groups: list[list[EpisodeStats]] = [[] for _ in range(count)]
    for episode, cumulative_steps in zip(episodes, steps.tolist(), strict=True):
        groups[(cumulative_steps - 1) * count // steps[-1]].append(episode)
    return groups
