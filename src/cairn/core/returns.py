"""Returns and advantages. Time runs along the first axis."""

import numpy as np


def compute_gae(
    rewards: np.ndarray,
    values: np.ndarray,
    next_values: np.ndarray,
    terminated: np.ndarray,
    ended: np.ndarray,
    discount: float | np.ndarray,
    gae_lambda: float,
) -> np.ndarray:
    """Return generalized advantage estimates (Schulman et al., 2016).

        delta[t] = rewards[t] + discount (1 - terminated[t]) next_values[t] - values[t]
        A[t]     = delta[t] + discount gae_lambda (1 - ended[t]) A[t + 1]

    `next_values[t]` is the value of the true next observation, so truncation stops the sum but
    still bootstraps. Adding `values` to the result gives the lambda-returns.
    """
    advantages = rewards + discount * ~terminated * next_values - values
    for step in reversed(range(len(advantages) - 1)):
        advantages[step] += discount * gae_lambda * ~ended[step] * advantages[step + 1]
    return advantages
