"""A replay buffer that stores each observation once, and stacks frames when it is sampled."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from cairn.core.checkpointable import Checkpointable
from cairn.core.spaces import Spaces
from cairn.data.observations import stack_observations
from cairn.data.transition import Transition

STEP_BYTES = 21  # in addition to the observation
BLOCK_ROWS = 128  # per checkpoint file


@dataclass(frozen=True)
class ReplayBatch:
    stack: np.ndarray
    action: np.ndarray
    reward: np.ndarray
    bonus: np.ndarray
    next_stack: np.ndarray
    terminated: np.ndarray


class ReplayBuffer(Checkpointable):
    """A circular buffer with a row per step and a column per environment.

    A step's next observation is in the next row. Where a new episode has overwritten it, the final
    observation is stored separately.
    """

    transient_attributes = ("_observations",)  # they are the shards

    def __init__(self, spaces: Spaces, capacity: int, stack_size: int) -> None:
        self._spaces, self._depth = spaces, stack_size
        shape = (-(-capacity // spaces.copies) + stack_size, spaces.copies)
        self._observations = spaces.blank(*shape)
        self._action, self._age = np.zeros(shape, np.int64), np.zeros(shape, np.int32)
        self._reward, self._bonus = np.zeros((2, *shape), np.float32)
        self._terminated = np.zeros(shape, bool)
        self._finals: dict[int, dict[str, np.ndarray]] = {}
        """By row: the environments whose episodes ended there, and their final observations."""
        self._steps = 0

    def add(self, transition: Transition, bonus: np.ndarray) -> None:
        num_rows, episode_start_mask = len(self._observations), transition.first
        previous_row, row, next_row = ((self._steps + offset) % num_rows for offset in (-1, 0, 1))
        self._finals.pop(row, None)
        if self._steps and episode_start_mask.any():
            final_observations = self._observations[row, episode_start_mask]
            self._finals[previous_row] = {
                "copies": np.flatnonzero(episode_start_mask),
                "observations": final_observations,
            }
        self._observations[row] = transition.observation
        self._observations[next_row] = transition.next_observation
        self._age[row] = np.where(episode_start_mask, 0, self._age[previous_row] + 1)
        self._action[row], self._terminated[row] = transition.action, transition.terminated
        self._reward[row], self._bonus[row] = transition.reward, bonus
        self._steps += 1

    def sample(self, batch_size: int, rng: np.random.Generator) -> ReplayBatch:
        num_rows = len(self._observations)
        # Skip the oldest rows, whose observation or frame history has been overwritten.
        step_index = rng.integers(
            max(self._steps - num_rows + self._depth, 0), self._steps, batch_size
        )
        row, env_index = step_index % num_rows, rng.integers(self._spaces.copies, size=batch_size)
        steps_back = np.minimum(np.arange(self._depth - 1, -2, -1), self._age[row, env_index, None])
        window = self._observations[(row[:, None] - steps_back) % num_rows, env_index[:, None]]
        is_overwritten = (step_index + 1 < self._steps) & (
            self._age[(row + 1) % num_rows, env_index] == 0
        )
        for index in np.flatnonzero(is_overwritten):
            final_observations = self._finals[int(row[index])]
            is_same_env: np.ndarray = final_observations["copies"] == env_index[index]
            window[index, -1] = final_observations["observations"][is_same_env][0]
        return ReplayBatch(
            stack=stack_observations(window[:, :-1], self._spaces),
            action=self._action[row, env_index],
            reward=self._reward[row, env_index],
            bonus=self._bonus[row, env_index],
            next_stack=stack_observations(window[:, 1:], self._spaces),
            terminated=self._terminated[row, env_index],
        )

    def get_shards(self) -> dict[str, dict[str, Any]]:
        """Return the observations in blocks, each named after the last step that wrote to it."""
        num_rows, shards = len(self._observations), {}
        for start in range(0, min(num_rows, self._steps + 1), BLOCK_ROWS):
            block = self._observations[start : start + BLOCK_ROWS]
            steps_ago = (self._steps - np.arange(start, start + len(block))) % num_rows
            name = f"replay-{start}-{self._steps - steps_ago.min()}"
            if self._steps % num_rows - start not in range(len(block)):
                name += "-whole"  # since then, a reset may have overwritten its last row
            shards[name] = {"start": start, "observations": block}
        return shards

    def load_shards(self, shards: dict[str, dict[str, Any]]) -> None:
        for shard in shards.values():
            start, block = shard["start"], shard["observations"]
            self._observations[start : start + len(block)] = block
