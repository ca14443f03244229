"""The environments of the runs in `fixtures/`.

Stored weights and expected outputs depend on every value here, so add classes instead of changing
these. No environment reads its seed: expected outputs do not depend on how Cairn derives seeds.
"""

import json
import os
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary

ACTION_LOG_VARIABLE = "FIXTURE_ACTION_LOG"
"""Names a file to which each step appends `[state, action]`, also from a worker process."""
STATE_COUNT = 12
CHAIN_LENGTH = 10
CHAIN_TIME_LIMIT = 50

_VECTOR_BOUNDS = np.array([100, 100, np.inf, np.finfo(np.float32).max], np.float32)
_VECTOR = Box(-_VECTOR_BOUNDS, _VECTOR_BOUNDS)
_STACK = Box(-1, 1, (4, 2))
OBSERVATION_SPACES = {
    # 0.8.1 scaled the two loose bounds linearly, and the two unbounded entries logarithmically.
    "vector": _VECTOR,
    # 0.8.1 read this as an image.
    "stack": _STACK,
    "dict": Dict(stack=_STACK, vector=_VECTOR),
    "image": Box(0, 255, (12, 12), np.uint8),
    # The spaces of the runs in `format-*.zip`.
    "rgb": Box(0, 255, (12, 12, 3), np.uint8),
    "coordinates": Box(0, np.array([4, 8], np.float32)),
}
# Each space has the actions that 0.8.1 enumerated for it. The tasks reward only those.
ACTION_SPACES = {
    "discrete": (Discrete(4), [0, 1, 2, 3]),
    "multi-binary": (MultiBinary(12), np.eye(13, 12, -1, int).tolist()),
    "integer-box": (Box(-3, 3, (2,), np.int64), [[a, b] for a in (0, -3, 3) for b in (0, -3, 3)]),
    "integer-scalar": (Box(-3, 3, (1,), np.int64), [[0], [-3], [3]]),
}


def make_observation(observation_type, index):
    """A pseudorandom observation that depends only on the arguments."""
    if observation_type == "dict":
        return {key: make_observation(key, index) for key in ("stack", "vector")}
    space = OBSERVATION_SPACES[observation_type]
    # NumPy keeps the stream of a bit generator stable, but not the methods of `Generator`.
    integers = np.random.PCG64(index).random_raw(space.low.size) % 256
    fractions = integers.reshape(space.shape) / 255
    if observation_type == "vector":
        return ((2 * fractions - 1) * (20, 20, 5, 300)).astype(np.float32)
    return (space.low + fractions * (space.high - space.low)).astype(space.dtype)


class CueTask(gym.Env):
    """Cycles through its states whatever the action, and rewards one action in each.

    An action that rounding flips therefore changes no later observation.

    Args:
        observation_type: A key of `OBSERVATION_SPACES`.
        action_type: A key of `ACTION_SPACES`.
        state_count: The length of the cycle.
        episode_steps: Steps until truncation.
        observation_offset: Added to the state to select its observation. At `state_count` or
            above, the observations are ones that a run trained with 0 has never seen.
        reward: The reward for a correct action.
    """

    def __init__(
        self,
        observation_type,
        action_type,
        state_count=STATE_COUNT,
        episode_steps=STATE_COUNT,
        observation_offset=0,
        reward=1.0,
    ):
        self.observation_space = OBSERVATION_SPACES[observation_type]
        self.action_space, self._actions = ACTION_SPACES[action_type]
        self._observation_type, self._observation_offset = observation_type, observation_offset
        self._state_count, self._episode_steps = state_count, episode_steps
        self._reward = reward
        self._state = self._step_count = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._step_count = 0
        return self._get_observation(), {}

    def step(self, action):
        action = np.asarray(action)
        assert self.action_space.contains(action), f"{action!r} is not in {self.action_space}"
        action = action.tolist()
        if log_path := os.environ.get(ACTION_LOG_VARIABLE):
            with Path(log_path).open("a") as log:
                log.write(json.dumps([self._state, action]) + "\n")
        reward, terminated = self._advance_state(action)
        self._step_count += 1
        truncated = not terminated and self._step_count >= self._episode_steps
        return self._get_observation(), reward, terminated, truncated, {}

    def save_state(self):
        return self._state, self._step_count

    def load_state(self, state):
        self._state, self._step_count = state

    def _get_action(self, offset=0):
        """The correct action in this state, or the one `offset` indices after it."""
        return self._actions[(5 * self._state + 1 + offset) % len(self._actions)]

    def _advance_state(self, action):
        reward = self._reward * (action == self._get_action())
        self._state = (self._state + 1) % self._state_count
        return reward, False

    def _get_observation(self):
        return make_observation(self._observation_type, self._state + self._observation_offset)


class ChainTask(CueTask):
    """In each state one action moves forward and one moves back. Only the last state rewards."""

    def __init__(self, observation_type, action_type):
        super().__init__(observation_type, action_type, CHAIN_LENGTH, CHAIN_TIME_LIMIT)

    def reset(self, *, seed=None, options=None):
        self._state = 0
        return super().reset(seed=seed)

    def _advance_state(self, action):
        displacement = (action == self._get_action()) - (action == self._get_action(offset=1))
        self._state = max(self._state + displacement, 0)
        terminated = self._state == self._state_count - 1
        return float(terminated), terminated


gym.register("CueTask-v0", entry_point=CueTask)
gym.register("ChainTask-v0", entry_point=ChainTask)
