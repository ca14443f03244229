"""The final approach to a goal observation: when to scan for it, and when to stop."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor

from cairn.algorithms.explorer.rotation import (
    DEPARTURE_SIMILARITY,
    RETURN_SIMILARITY,
    ROTATION_STEPS,
)

# In frame radii. A higher tolerance matches sooner, and more often at the wrong position.
EXACT_MISMATCH, MAX_MINIMUM_MISMATCH, MAX_MISMATCH = 0.15, 0.75, 1.5
SCAN_INTERVAL_STEPS = 20  # spent near the goal


@dataclass
class GoalDetector:
    """Detects the goal just after a local minimum of the mismatch with its observation.

    A threshold alone would stop early: in a corridor, frames match long before the goal.
    """

    is_tabular: bool = False
    """Observations then recur exactly, so a near match is another state."""
    previous_mismatch: float = np.inf

    def detect_goal(self, mismatch: float, is_near_goal: bool) -> bool:
        """Return whether to stop, given this step's `ObservationGoal.compute_mismatch`."""
        current = mismatch if is_near_goal else np.inf
        previous, self.previous_mismatch = self.previous_mismatch, current
        is_after_minimum = previous <= MAX_MINIMUM_MISMATCH and previous <= current <= MAX_MISMATCH
        return current <= EXACT_MISMATCH or (is_after_minimum and not self.is_tabular)


class RotationScan:
    """Rotates a full circle periodically, since the agent can pass the goal facing away from it."""

    def __init__(self, is_rotation_action: np.ndarray, rng: np.random.Generator) -> None:
        self._rotation_action = (
            int(rng.choice(np.flatnonzero(is_rotation_action)))
            if is_rotation_action.any()
            else None
        )
        self._steps_until_scan, self._remaining_scan_steps = SCAN_INTERVAL_STEPS, 0
        self._initial_embedding: Tensor
        self._has_departed = False

    def select_action(self, frame_embedding: Tensor, is_near_goal: bool) -> int | None:
        """Return the rotation action during a scan, and otherwise None."""
        if self._remaining_scan_steps:
            similarity = float(frame_embedding @ self._initial_embedding)
            self._has_departed |= similarity < DEPARTURE_SIMILARITY
            has_returned = self._has_departed and similarity > RETURN_SIMILARITY
            self._remaining_scan_steps = 0 if has_returned else self._remaining_scan_steps - 1
        elif is_near_goal:
            self._steps_until_scan -= 1
            if not self._steps_until_scan:
                self._steps_until_scan, self._remaining_scan_steps = (
                    SCAN_INTERVAL_STEPS,
                    ROTATION_STEPS,
                )
                self._initial_embedding, self._has_departed = frame_embedding, False
        return self._rotation_action if self._remaining_scan_steps else None
