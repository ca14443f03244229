"""Diffusion distance on the landmark graph.

A shortest path exploits the one false edge among thousands. Here a random walk with transition
matrix P takes each edge in proportion to its count, and stops with probability 1 - discount at
every hop. For a goal given as weights w over the landmarks:

    expected_visits = (I - discount P)^-1 w
    distance        = -ln(expected_visits / max(expected_visits))

For a single landmark this is -ln(probability of reaching it), in nats. Every path contributes by
its probability, so the distance is smooth and one false edge matters little.
"""

import math
from collections.abc import Iterable

import numpy as np
from scipy.sparse import csr_array, diags_array, eye_array
from scipy.sparse.linalg import splu

DIFFUSION_DISCOUNT = 0.97  # per hop
DIRECTED_DIFFUSION_DISCOUNT = 0.92  # lower, since a directed random walk gets twice as far
REVERSE_EDGE_WEIGHT = 0.02  # of an edge's count, for traversing it backward when directed
UNREACHABLE_NATS = 500.0  # near the smallest probability that float64 can represent


class DiffusionDistance:
    """Directed, the distance guides travel. Undirected, it measures how far apart landmarks are.

    `failure_counts` is the number of episodes that failed at each landmark. The random walk is
    absorbed there in the same proportion.
    """

    def __init__(
        self, edge_counts: csr_array, directed: bool = False, failure_counts: np.ndarray | int = 0
    ) -> None:
        reverse_weight, discount = (
            (REVERSE_EDGE_WEIGHT, DIRECTED_DIFFUSION_DISCOUNT)
            if directed
            else (1, DIFFUSION_DISCOUNT)
        )
        self._adjacency = (edge_counts + reverse_weight * edge_counts.T).tocsr()
        degree = self._adjacency.sum(axis=1) + failure_counts
        self.transition_matrix = (
            diags_array(1 / np.maximum(degree, reverse_weight)) @ self._adjacency
        )
        """[source, target] the probability of each hop."""
        system = (eye_array(len(degree)) - discount * self.transition_matrix).tocsc()
        # Without pivoting, solving only adds positive terms, so tiny probabilities stay accurate.
        # The sparsity pattern is symmetric, and declaring so makes the factors five times sparser.
        options = {"SymmetricMode": True}
        self._lu_factors = splu(system, "MMD_AT_PLUS_A", diag_pivot_thresh=0, options=options)

    def compute_distances(self, goals: Iterable[np.ndarray]) -> np.ndarray:
        """Return [landmarks, goals]. A goal is an array of landmarks; repeats add weight."""
        num_landmarks = self.transition_matrix.shape[0]
        goal_weights = np.stack(
            [np.bincount(goal, minlength=num_landmarks) for goal in goals], axis=1
        )
        return self.compute_weighted_distances(goal_weights.astype(float))

    def compute_weighted_distances(self, weights: np.ndarray) -> np.ndarray:
        """Return [landmarks, goals] distances to goals given as [landmarks, goals] `weights`."""
        # The hitting probability is the expected visits to the goal, divided by those of a random
        # walk that starts on it.
        expected_visits = self._lu_factors.solve(weights)
        probability = expected_visits / expected_visits.max(axis=0).clip(min=np.finfo(float).tiny)
        distance = -np.log(probability.clip(min=math.exp(-UNREACHABLE_NATS)))
        return distance.astype(np.float32)

    def find_route(self, landmark: int, distance: np.ndarray) -> list[int]:
        """Return the path from `landmark` that descends `distance` greedily."""
        route = [landmark]
        row_offsets, neighbors = self._adjacency.indptr, self._adjacency.indices
        while len(adjacent := neighbors[row_offsets[route[-1]] : row_offsets[route[-1] + 1]]):
            next_landmark = int(adjacent[distance[adjacent].argmin()])
            if distance[next_landmark] >= distance[route[-1]]:
                break
            route.append(next_landmark)
        return route
