"""The data that an agent receives from its environment."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Self

import numpy as np

from cairn.core.success import NO_FLAG


@dataclass(frozen=True)
class Transition:
    """A batch of environment steps, one per row."""

    copy: np.ndarray
    """The index of the environment that took the step."""
    episode: np.ndarray
    """The ID of the episode, unique within a run."""
    first: np.ndarray
    """Whether the step starts an episode. The previous episode ended or was interrupted."""
    observation: np.ndarray
    action: np.ndarray
    """An index below `spaces.actions`. For a continuous action, that of the nearest listed one."""
    reward: np.ndarray
    next_observation: np.ndarray
    """At the end of an episode, its final observation, never the first one after the reset."""
    terminated: np.ndarray
    truncated: np.ndarray
    success_flag: np.ndarray = None  # type: ignore[assignment]
    """1 or 0 as the environment reports success, and NO_FLAG where it reports nothing."""
    continuous_action: np.ndarray = None  # type: ignore[assignment]
    """[rows, spaces.action_size] from -1 to 1 between the bounds of each axis."""

    def __post_init__(self) -> None:
        if self.success_flag is None:
            object.__setattr__(self, "success_flag", np.full(len(self), NO_FLAG, np.int8))
        if self.continuous_action is None:
            object.__setattr__(self, "continuous_action", np.zeros((len(self), 0), np.float32))

    @property
    def exact_action(self) -> np.ndarray:
        """`continuous_action` in a continuous space, and else `action`."""
        return self.continuous_action if self.continuous_action.shape[1] else self.action

    @property
    def ended(self) -> np.ndarray:
        return self.terminated | self.truncated

    def __len__(self) -> int:
        return len(self.copy)

    def __getitem__(self, rows: np.ndarray | slice) -> Self:
        return type(self)(**{name: array[rows] for name, array in vars(self).items()})

    @classmethod
    def join(cls, batches: Sequence[Self]) -> Self:
        names = [field.name for field in fields(cls)]
        return cls(
            **{name: np.concatenate([vars(batch)[name] for batch in batches]) for name in names}
        )
