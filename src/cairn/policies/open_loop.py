"""Policies that ignore their observations."""

import numpy as np

from cairn.core.arrays import Array, get_namespace
from cairn.core.spaces import Spaces
from cairn.policies.action_repeat import make_repeat_state, repeat_actions
from cairn.policies.base import Policy, PolicyState


class RandomPolicy(Policy):
    """Uniform actions, each repeated for up to `max_repeat_steps`."""

    def __init__(self, spaces: Spaces, max_repeat_steps: int, rng: np.random.Generator) -> None:
        super().__init__(spaces, rng)
        self._max_repeat_steps = max_repeat_steps

    def get_initial_state(self, batch_size: int) -> PolicyState:
        return super().get_initial_state(batch_size) | {"repeat": make_repeat_state(batch_size)}

    def select_actions(
        self, observations: Array, state: PolicyState, deterministic: bool = False
    ) -> Array:
        """A random policy has no best action, so `deterministic` has no effect."""
        proposed = self.rng.integers(self.spaces.actions, size=state["repeat"].shape[0])
        return repeat_actions(proposed, state["repeat"], self._max_repeat_steps, self.rng)


class TrajectoryPolicy(Policy):
    """Replays `actions` from the start of each episode. After them it acts randomly, or takes 0."""

    def __init__(self, spaces: Spaces, actions: np.ndarray, rng: np.random.Generator) -> None:
        super().__init__(spaces, rng)
        self._actions = np.concatenate([actions, [0]], dtype=np.int64)

    def get_initial_state(self, batch_size: int) -> PolicyState:
        return super().get_initial_state(batch_size) | {"step": np.zeros(batch_size, int)}

    def select_actions(
        self, observations: Array, state: PolicyState, deterministic: bool = False
    ) -> Array:
        step, step_count = state["step"], len(self._actions) - 1
        xp, state["step"] = get_namespace(step), step + 1
        replayed = xp.asarray(self._actions)[step.clip(max=step_count)]
        if deterministic:
            return replayed
        uniform = self.rng.integers(self.spaces.actions, size=step.shape[0])
        return xp.where(step < step_count, replayed, uniform)
