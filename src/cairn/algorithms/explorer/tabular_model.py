"""An exact model of a small world, whose task is solved by value iteration.

It matters most with random dynamics, where the safest action leads by less than a network's error.
"""

from collections import Counter

import numpy as np
from scipy.sparse import csr_array

from cairn.algorithms.explorer.predictability import measure_agreement
from cairn.core.checkpointable import Checkpointable
from cairn.core.spaces import Spaces
from cairn.core.success import SuccessRule
from cairn.data.episodes import Episode
from cairn.data.observations import hash_observations, to_hash_vectors
from cairn.data.transition import Transition
from cairn.policies.action_table import ActionTable

MAX_OUTCOMES = 100_000
MAX_TABLE_ENTRIES = 10**6
DISCOUNT = 0.99
ITERATION_COUNT = 1000
MAX_RANDOM_AGREEMENT = 0.9
MAX_HISTORY_GAIN = 0.02  # in agreement
SCORE_PER_RELATIVE_REGRET, MIN_SCORE = 100.0, -10.0


class TabularModel(Checkpointable):
    """It counts every step itself, since eviction would bias the buffer's frequencies."""

    def __init__(self, spaces: Spaces) -> None:
        self._spaces = spaces
        self.outcome_counts: Counter[tuple[int, int, int, float, bool, bool]] = Counter()
        """By observation hash, action, next hash, reward, termination and success flag."""
        self.is_enabled = not spaces.factor_sizes

    def add(self, transition: Transition) -> None:
        if not self.is_enabled:
            return
        before, after = map(
            hash_observations, (transition.observation, transition.next_observation)
        )
        columns = transition.reward, transition.terminated, transition.success_flag > 0
        rows = zip(
            before, transition.action.tolist(), after, *(c.tolist() for c in columns), strict=True
        )
        self.outcome_counts.update(rows)
        if len(self.outcome_counts) > MAX_OUTCOMES:
            self.disable()

    def disable(self) -> None:
        self.is_enabled = False
        self.outcome_counts.clear()

    def solve(self, rule: SuccessRule | None, episodes: list[Episode]) -> ActionTable | None:
        """None unless observations are states. `rule` is as for `relabel_episode`."""
        if not self.outcome_counts or not self._is_markov(episodes):
            return None
        before, actions, after, rewards, terminated, flags = map(
            np.array, zip(*self.outcome_counts, strict=True)
        )
        hashes, (sources, targets) = np.unique([before, after], return_inverse=True)
        shape = len(hashes), self._spaces.actions
        if np.prod(shape) > MAX_TABLE_ENTRIES:
            return None
        if rule:
            finals = [
                r if is_final else None for r, is_final in zip(rewards, terminated, strict=True)
            ]
            is_success = [rule.is_success(0, *pair) for pair in zip(finals, flags, strict=True)]
            rewards, terminated = np.array(is_success, float), terminated | is_success
        counts, pairs = np.array([*self.outcome_counts.values()]), sources * shape[1] + actions
        q_values = run_value_iteration(shape, pairs, targets, counts, rewards, terminated)
        best = q_values.max(1, keepdims=True)
        # Where no known route pays, the network may still generalize.
        is_known = np.isfinite(best[:, 0]) & (best[:, 0] != 0)
        if not is_known.any():
            return None
        scores = (
            SCORE_PER_RELATIVE_REGRET * (q_values[is_known] - best[is_known]) / abs(best[is_known])
        )
        return ActionTable(to_hash_vectors(hashes[is_known]), scores.clip(min=MIN_SCORE))

    def _is_markov(self, episodes: list[Episode]) -> bool:
        """The dynamics must be deterministic, or random in a way that no history explains.

        Outcomes that differ only seldom are those of a hidden state, such as a key in hand.
        """
        if len({key[:2] for key in self.outcome_counts}) == len(self.outcome_counts):
            return True
        rows = []
        for episode in episodes:
            hashes, actions = hash_observations(episode.observations), episode.actions.tolist()
            steps = zip(hashes, hashes[1:], actions[1:], hashes[2:], strict=False)
            rows += [((now, action), previous, after, 1) for previous, now, action, after in steps]
        agreement = measure_agreement(rows)
        is_random = (
            len(agreement.within_groups) and agreement.within_groups.mean() < MAX_RANDOM_AGREEMENT
        )
        return bool(is_random) and not agreement.depends_on_group(MAX_HISTORY_GAIN)


def run_value_iteration(
    shape: tuple[int, int],
    pairs: np.ndarray,
    targets: np.ndarray,
    counts: np.ndarray,
    rewards: np.ndarray,
    terminated: np.ndarray,
) -> np.ndarray:
    """[states, actions] Q values, -inf where untried. `pairs` are flat indices into them."""
    size = shape[0] * shape[1]
    totals = np.bincount(pairs, counts, size)
    probabilities = counts / totals[pairs]
    mean_rewards = np.where(totals, np.bincount(pairs, probabilities * rewards, size), -np.inf)
    weights = DISCOUNT * probabilities * ~terminated
    transitions = csr_array((weights, (pairs, targets)), shape=(size, shape[0]))
    # An unexplored state must not look better than the known ones where steps cost.
    default_value = min(rewards.min(), 0) / (1 - DISCOUNT)
    values = np.zeros(shape[0])
    for _ in range(ITERATION_COUNT):
        q_values = (mean_rewards + transitions @ values).reshape(shape)
        previous, values = values, np.nan_to_num(q_values.max(1), neginf=default_value)
        if np.array_equal(previous, values):
            break
    return q_values
