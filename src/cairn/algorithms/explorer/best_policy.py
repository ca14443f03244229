"""Keeps the weights with the highest return, so that a bad update cannot lose a solved task."""

from typing import Any

import numpy as np
from torch import nn

from cairn.core.checkpointable import Checkpointable
from cairn.networks.optimization import copy_weights

MIN_EPISODES = 6
MIN_PARTIAL_EPISODES = 30  # more, since the first episodes of an iteration to end are its successes
MAX_ENSEMBLE_SHORTFALL = 0.2  # as a fraction of the best return


class BestPolicyTracker(Checkpointable):
    def __init__(self, weights: Any = None, mean_return: float = 0.0) -> None:
        self.weights, self.mean_return = weights, mean_return

    def update_best_weights(self, network: nn.Module, returns: list[float]) -> None:
        """Keep `network` unless its `returns` are worse, since newer weights saw more data."""
        if len(returns) < MIN_EPISODES or max(returns) <= 0:
            return
        if self.weights is None or np.mean(returns) >= self.mean_return:
            self.weights, self.mean_return = copy_weights(network), float(np.mean(returns))

    def select_ensemble(self, latest_weights: Any, returns: list[float]) -> list[Any]:
        """The weights to evaluate, given the `returns` of the unfinished iteration."""
        if self.weights is None:
            return [latest_weights]
        margin = np.mean(returns) - self.mean_return if len(returns) >= MIN_EPISODES else -np.inf
        if margin >= 0 and len(returns) >= MIN_PARTIAL_EPISODES:
            return [latest_weights]
        is_close = margin >= -MAX_ENSEMBLE_SHORTFALL * abs(self.mean_return)
        return [self.weights, latest_weights] if is_close else [self.weights]
