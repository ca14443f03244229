"""Running statistics."""

import numpy as np

from cairn.core.checkpointable import Checkpointable


class RunningMoments(Checkpointable):
    """Mean and variance of all the rows seen so far (Chan's parallel update)."""

    def __init__(self, *shape: int) -> None:
        self.count = 0
        self.mean, self.variance = np.zeros(shape), np.zeros(shape)

    def add(self, rows: np.ndarray) -> None:
        self.count += len(rows)
        batch_fraction, delta = len(rows) / self.count, rows.mean(0) - self.mean
        self.mean = self.mean + batch_fraction * delta
        self.variance = (1 - batch_fraction) * (
            self.variance + batch_fraction * delta**2
        ) + batch_fraction * rows.var(0)


class ReturnScale(Checkpointable):
    """The running standard deviation of the discounted return, which ignores episode ends.

        sums[t] = discount sums[t - 1] + rewards[t]

    Dividing rewards by it gives value targets of about unit scale, whatever the reward's units.
    """

    def __init__(self, num_envs: int, discount: float) -> None:
        self.sums = np.zeros(num_envs)
        self._discount = discount
        self._moments = RunningMoments()

    def add(self, env_indices: np.ndarray, rewards: np.ndarray) -> None:
        self.sums[env_indices] = self._discount * self.sums[env_indices] + rewards
        self._moments.add(self.sums[env_indices])

    @property
    def scale(self) -> float:
        return float(np.sqrt(self._moments.variance)) or 1.0
