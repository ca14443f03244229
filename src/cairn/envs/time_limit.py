"""The only access to the private attributes of Gymnasium's `TimeLimit`.

There is no public alternative: an unregistered environment has no `spec.max_episode_steps`, and
restoring a simulator state must also set the wrapper's step count, or it would truncate early.
"""

from collections.abc import Iterable

import gymnasium as gym
from gymnasium.wrappers import TimeLimit


class StepCounter:
    """The step count and the limit of one `TimeLimit` wrapper."""

    def __init__(self, wrapper: TimeLimit) -> None:
        self._wrapper = wrapper
        self.max_steps: int = wrapper._max_episode_steps

    @property
    def elapsed_steps(self) -> int | None:
        return self._wrapper._elapsed_steps

    @elapsed_steps.setter
    def elapsed_steps(self, steps: int) -> None:
        self._wrapper._elapsed_steps = steps  # type: ignore[assignment]


def find_step_counters(layers: Iterable[gym.Env]) -> list[StepCounter]:
    return [StepCounter(layer) for layer in layers if isinstance(layer, TimeLimit)]
