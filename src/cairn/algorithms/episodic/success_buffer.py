"""Keeps the last steps of the latest successful episodes, for self-imitation (Oh et al., 2018)."""

import numpy as np

from cairn.core.checkpointable import Checkpointable

MAX_STEPS, MAX_BYTES = 4000, 32 * 10**6
MAX_STEPS_PER_EPISODE = 100

type Steps = dict[str, np.ndarray]


class SuccessBuffer(Checkpointable):
    """Circular buffers, of each environment's running episode and of the successes."""

    def __init__(self, num_envs: int) -> None:
        self.running: Steps = {}
        self.running_counts = np.zeros(num_envs, int)
        self.successes: Steps = {}
        self.success_step_count = 0

    def add_steps(self, steps: Steps, row_mask: np.ndarray) -> None:
        """`steps` has a row per environment, of which `row_mask` selects those to keep."""
        if not self.running:
            self._allocate(steps)
        env_indices = np.flatnonzero(row_mask)
        for name, buffer in self.running.items():
            slots = self.running_counts[env_indices] % buffer.shape[1]
            buffer[env_indices, slots] = steps[name][env_indices]
        self.running_counts[env_indices] += 1

    def end_episode(self, env_index: int, is_success: bool) -> None:
        count, self.running_counts[env_index] = self.running_counts[env_index], 0
        if not is_success:
            return
        length = self.running["action"].shape[1]
        remaining_steps = np.arange(min(count, length))
        slots = (self.success_step_count + remaining_steps) % len(self.successes["action"])
        for name, buffer in self.running.items():
            self.successes[name][slots] = buffer[env_index, (count - 1 - remaining_steps) % length]
        self.successes["remaining_steps"][slots] = remaining_steps
        self.success_step_count += len(slots)

    def sample(self, max_count: int, rng: np.random.Generator) -> Steps:
        """With `remaining_steps` to the success. There must have been one."""
        size = min(self.success_step_count, len(self.successes["action"]))
        slots = rng.integers(size, size=min(max_count, size))
        return {name: buffer[slots] for name, buffer in self.successes.items()}

    def _allocate(self, steps: Steps) -> None:
        num_envs = len(self.running_counts)
        max_rows = max(MAX_BYTES // sum(array[:1].nbytes for array in steps.values()), 1)
        length = min(max(max_rows // num_envs, 1), MAX_STEPS_PER_EPISODE)
        capacity = min(max_rows, MAX_STEPS)
        for name, array in steps.items():
            self.running[name] = np.zeros((num_envs, length, *array.shape[1:]), array.dtype)
            self.successes[name] = np.zeros((capacity, *array.shape[1:]), array.dtype)
        self.successes["remaining_steps"] = np.zeros(capacity, np.float32)
