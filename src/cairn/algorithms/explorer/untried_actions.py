"""Tracks which actions were tried on which observation, so that none stays untried.

An offline learner avoids actions that its data lacks. Without this, an agent may face a closed
door a thousand times and never take the one action that opens it.
"""

from collections import OrderedDict
from zlib import crc32

import numpy as np

from cairn.core.actions import ActionFactors
from cairn.core.checkpointable import Checkpointable, StateDict

MAX_OBSERVATIONS = 30_000


class UntriedActions(Checkpointable):
    transient_attributes = ("_rng",)  # the actor's

    def __init__(self, action_factors: ActionFactors, rng: np.random.Generator) -> None:
        self._action_factors, self._rng = action_factors, rng
        self.tried_columns: OrderedDict[int, set[int]] = OrderedDict()
        """By observation hash, least recently seen first."""

    def replace_tried(
        self, observations: np.ndarray, actions: np.ndarray, is_exploring: np.ndarray
    ) -> np.ndarray:
        """Record `actions`. Where `is_exploring`, an untried action replaces a tried one."""
        factors, table = self._action_factors, self.tried_columns
        columns = factors.to_columns(actions)
        rows = zip(observations["frame"], observations["vector"], columns.tolist(), strict=True)
        for row, (frame, vector, chosen) in enumerate(rows):
            key = crc32(vector, crc32(frame))  # a rare collision costs only one action
            tried = table[key] = table.pop(key, set())
            if tried.issuperset(chosen) and is_exploring[row] and len(tried) < factors.column_count:
                legal = np.flatnonzero(~observations["illegal_actions"][row]).tolist()
                if untried := [column for column in legal if column not in tried]:
                    column = self._rng.choice(untried)
                    columns[row, np.searchsorted(factors.offsets, column, "right") - 1] = column
            tried.update(columns[row].tolist())
        while len(table) > MAX_OBSERVATIONS:
            table.popitem(last=False)
        return factors.from_digits(columns - factors.offsets)

    def state_dict(self) -> StateDict:
        return {"tried_columns": pack_tried_columns(self.tried_columns)}

    def load_state_dict(self, state: StateDict) -> None:
        self._check_state_keys(state)
        self.tried_columns = OrderedDict()
        for key, column in state["tried_columns"].tolist():
            self.tried_columns.setdefault(key, set()).add(column)


def pack_tried_columns(table: dict[int, set[int]]) -> np.ndarray:
    """Return [pairs, 2] hash and column. So many small sets would dominate a checkpoint's time."""
    pairs = [(key, column) for key, columns in table.items() for column in columns]
    return np.array(pairs, np.int64).reshape(-1, 2)
