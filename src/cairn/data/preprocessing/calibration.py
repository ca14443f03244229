"""Finds the scale of observations from a run's first steps, since declared bounds are often loose.

Those steps take random actions. They count toward the budget, and the agent receives them once
their scale is known.
"""

from collections.abc import Sequence
from typing import Any

from cairn.data.preprocessing.encoding import ValueRanges
from cairn.data.preprocessing.observations import ObservationReader
from cairn.data.transition import Transition

MIN_STEPS_PER_ENV = 32
MIN_STEPS = 128
MAX_BYTES = 256 * 10**6


class Calibration:
    """Buffers transitions with their raw observations, which the caller must not change later."""

    def __init__(self, reader: ObservationReader, num_envs: int) -> None:
        self._reader = reader
        self._steps: list[tuple[Transition, Sequence[Any], Sequence[Any]]] = []
        self._remaining_steps = min(
            max(MIN_STEPS_PER_ENV * num_envs, MIN_STEPS), MAX_BYTES // reader.raw_bytes
        )

    @property
    def is_complete(self) -> bool:
        return bool(self._steps) and self._remaining_steps <= 0

    def add(
        self,
        transition: Transition,
        raw_observations: Sequence[Any],
        raw_next_observations: Sequence[Any],
    ) -> None:
        self._steps.append((transition, raw_observations, raw_next_observations))
        self._remaining_steps -= len(transition)

    def finish(self) -> tuple[ValueRanges | None, list[Transition]]:
        """Set the reader's ranges, and return them with the transitions, rescaled."""
        if not self._steps:
            return None, []
        observations = [
            raw
            for _, raw_observations, raw_next_observations in self._steps
            for raw in (*raw_observations, *raw_next_observations)
        ]
        self._reader.set_ranges(ranges := self._reader.measure_ranges(observations))
        for transition, raw_observations, raw_next_observations in self._steps:
            self._reader.read(raw_observations, transition.observation)
            self._reader.read(raw_next_observations, transition.next_observation)
        return ranges, [transition for transition, _, _ in self._steps]
