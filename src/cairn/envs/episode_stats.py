"""Per-episode statistics, for metrics. Agents never receive them."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from cairn.core.success import SuccessRule
from cairn.envs.runner import Position


@dataclass(frozen=True)
class EpisodeOutcome:
    """All that a `SuccessRule` needs of an episode. The rule can change after the episode."""

    length: int
    final_reward: float | None
    is_flagged: bool

    def is_success(self, rule: SuccessRule) -> bool:
        return rule.is_success(self.length, self.final_reward, self.is_flagged)


@dataclass(frozen=True)
class EpisodeStats:
    episode_id: int
    steps: int
    total_reward: float
    complete: bool
    """False when the run stopped before the episode did."""
    path: np.ndarray
    """[steps + 1, 2] true positions; empty if the environment reports none."""
    final_reward: float | None = None
    """The reward of the step that terminated the episode; None if none did."""
    is_flagged: bool = False
    """Whether any step reported success."""
    earlier_steps: int = 0
    """The steps that the episode took before its simulator state was restored."""
    end_step: int = 0
    """The run's step count when it ended by itself."""

    @property
    def length(self) -> int:
        return self.earlier_steps + self.steps

    @property
    def outcome(self) -> EpisodeOutcome:
        return EpisodeOutcome(self.length, self.final_reward, self.is_flagged)


@dataclass
class RunningEpisode:
    episode_id: int
    steps: int = 0
    total_reward: float = 0.0
    path: list[Position] = field(default_factory=list)
    final_reward: float | None = None
    is_flagged: bool = False
    earlier_steps: int = 0

    def add_position(self, position: Position | None) -> None:
        if position:
            self.path.append(position)

    def to_stats(self, complete: bool) -> EpisodeStats:
        path = np.array(self.path, np.float32).reshape(-1, 2)
        values: dict[str, Any] = vars(self) | {"path": path, "complete": complete}
        return EpisodeStats(**values)
