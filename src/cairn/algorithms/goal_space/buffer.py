"""A replay buffer of vector observations that also finds the later steps of an episode."""

import numpy as np

from cairn.algorithms.base import Shards
from cairn.core.checkpointable import Checkpointable
from cairn.core.spaces import Spaces
from cairn.data.transition import Transition

BLOCK_STEPS = 8192  # per checkpoint file, about


def make_step_dtype(spaces: Spaces) -> np.dtype:
    vector = np.float32, (spaces.vector_size,)
    action = (np.float32, (spaces.action_size,)) if spaces.action_size else (np.int64, ())
    mask_size = 0 if spaces.action_size else spaces.action_factors.column_count
    fields = [("episode", np.int64), ("step", np.int32), ("reward", np.float32)]
    return np.dtype(
        [
            *fields,
            ("vector", *vector),
            ("next_vector", *vector),
            ("action", *action),
            ("next_illegal_actions", bool, (mask_size,)),
            ("is_success", bool),
            ("terminated", bool),
        ],
        align=True,
    )


class HindsightBuffer(Checkpointable):
    """Circular. Indices count all steps ever added, so a step's successor is `copies` later."""

    transient_attributes = ("_steps", "_episodes", "_block_size")

    def __init__(self, spaces: Spaces, capacity: int) -> None:
        self._spaces = spaces
        self._block_size = -(-BLOCK_STEPS // spaces.copies) * spaces.copies
        # One more block, since the one that is being overwritten is dropped whole.
        size = (-(-capacity // self._block_size) + 1) * self._block_size
        self._steps = np.zeros(size, make_step_dtype(spaces))
        self._episodes = np.zeros(size, np.int64)  # contiguous, for `count_later_steps`
        self.start = self.stop = 0
        """The range of the stored indices."""

    def __getitem__(self, indices: np.ndarray) -> np.ndarray:
        return self._steps[indices % len(self._steps)]

    def add(self, transition: Transition, is_success: np.ndarray) -> None:
        indices = self.stop + transition.copy
        steps = self._steps[self.stop % len(self._steps) :][: len(transition)]
        steps["step"] = np.where(transition.first, 0, self[indices - len(transition)]["step"] + 1)
        steps["episode"], steps["reward"] = transition.episode, transition.reward
        steps["vector"] = transition.observation["vector"]
        steps["next_vector"] = transition.next_observation["vector"]
        steps["action"], steps["terminated"] = transition.exact_action, transition.terminated
        steps["is_success"] = is_success
        if not self._spaces.action_size:
            steps["next_illegal_actions"] = transition.next_observation["illegal_actions"]
        self._episodes[indices % len(self._steps)] = transition.episode
        self.stop += len(transition)
        self._drop_overwritten_block()

    def get_field(self, name: str) -> np.ndarray:
        """Of every stored step, oldest first."""
        return self._steps[name][np.arange(self.start, self.stop) % len(self._steps)]

    def count_later_steps(self, indices: np.ndarray, max_count: int) -> np.ndarray:
        """How many stored steps of the same episode follow each of `indices`."""
        later = indices[:, None] + self._spaces.copies * np.arange(max_count + 1)
        episodes = self._episodes[later % len(self._episodes)]
        return ((episodes == episodes[:, :1]) & (later < self.stop)).sum(1) - 1

    def get_shards(self) -> Shards:
        shards = {}
        for start in range(self.start, self.stop, self._block_size):
            block = self._steps[start % len(self._steps) :][: self._block_size][: self.stop - start]
            fields = {name: block[name] for name in block.dtype.names or ()}
            shards[f"hindsight-{start}-{len(block)}"] = {"start": start, "fields": fields}
        return shards

    def load_shards(self, shards: Shards) -> None:
        """The capacity may have changed since they were written."""
        self._drop_overwritten_block()
        for shard in shards.values():
            indices = shard["start"] + np.arange(len(shard["fields"]["episode"]))
            is_kept = indices >= self.start
            for name, values in shard["fields"].items():
                self._steps[name][indices[is_kept] % len(self._steps)] = values[is_kept]
        self._episodes[:] = self._steps["episode"]

    def _drop_overwritten_block(self) -> None:
        block_stop = -(-self.stop // self._block_size) * self._block_size
        self.start = max(self.start, block_stop - len(self._steps))
