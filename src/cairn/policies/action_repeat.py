"""Repeats actions for heavy-tailed durations, as in εz-greedy exploration (Dabney et al., 2021)."""

import numpy as np

from cairn.core.arrays import Array, get_namespace

ZIPF_EXPONENT = 2.0


def make_repeat_state(batch_size: int) -> np.ndarray:
    """[batch, 2] the action being repeated and its remaining steps. Zeros end a repetition."""
    return np.zeros((batch_size, 2), np.int64)


def repeat_actions(
    proposed: Array, state: Array, max_steps: int, rng: np.random.Generator
) -> Array:
    """Accept each proposed action whose row has finished its repetition. Updates `state`."""
    xp, is_finished = get_namespace(state), state[:, 1] <= 0
    durations = xp.clip(rng.zipf(ZIPF_EXPONENT, state.shape[0]), None, max_steps)
    actions = xp.where(is_finished, proposed, state[:, 0])
    state[:] = xp.stack([actions, xp.where(is_finished, durations, state[:, 1]) - 1], 1)
    return actions
