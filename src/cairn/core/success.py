"""Decides which episodes are successes.

An environment's own success flag decides where there is one. Otherwise the rewards must tell a
goal from a death and from a timeout, and where they do not, success is undefined.
"""

import math
from dataclasses import dataclass, field

import numpy as np

NO_FLAG = -1  # in `Transition.success_flag`: the step reported neither success nor failure
REWARDED_TERMINATION = "rewarded_termination"
COST_ENDING_TERMINATION = "cost_ending_termination"

MIN_COST_FRACTION = 0.9  # of the steps, for a task whose goal ends a cost
MAX_DISTINCT_COSTS = 16  # more means a dense cost, which need not have a goal
MIN_TIMEOUT_EPISODES = 4
MAX_SPARSE_FRACTION = 0.01  # of the steps


@dataclass
class SuccessRule:
    """Statistics of the rewards seen so far, and the criterion that follows from them.

    A step reward is that of a step which did not terminate its episode, and a final reward is
    that of one which did.
    """

    flag_name: str | None = None
    """The source of the success flag, once a step has reported one."""
    step_count: int = 0
    cost_count: int = 0
    positive_sum: float = 0.0
    max_step_reward: float = 0.0
    max_final_reward: float = -math.inf
    min_cost: float = math.inf
    distinct_costs: set[float] = field(default_factory=set)
    has_truncation: bool = False
    max_length: int = 0
    max_length_count: int = 0
    """How many episodes terminated after exactly `max_length` steps."""

    def add_steps(self, step_rewards: np.ndarray) -> None:
        self.step_count += len(step_rewards)
        if not step_rewards.any():
            return
        self.positive_sum += float(step_rewards.clip(min=0).sum())
        self.max_step_reward = max(self.max_step_reward, float(step_rewards.max()))
        if costs := (-step_rewards[step_rewards < 0]).tolist():
            self.cost_count += len(costs)
            self.min_cost = min(self.min_cost, *costs)
            if len(self.distinct_costs) <= MAX_DISTINCT_COSTS:
                self.distinct_costs.update(costs)

    def add_episode(self, length: int, final_reward: float | None) -> None:
        """`final_reward` is None for a truncated episode."""
        if final_reward is None:
            self.has_truncation = True
            return
        self.max_final_reward = max(self.max_final_reward, final_reward)
        if length > self.max_length:
            self.max_length, self.max_length_count = length, 0
        self.max_length_count += length == self.max_length

    @property
    def criterion(self) -> str | None:
        """The name of the rule that applies; None if none does."""
        if self.flag_name:
            return self.flag_name
        if self._is_goal_reward(self.max_final_reward):
            return REWARDED_TERMINATION
        if self.cost_count > MIN_COST_FRACTION * self.step_count:
            is_dense = len(self.distinct_costs) > MAX_DISTINCT_COSTS
            return None if is_dense and not self.max_length else COST_ENDING_TERMINATION
        return None if self.max_step_reward > 0 else REWARDED_TERMINATION

    def is_success(self, length: int, final_reward: float | None, is_flagged: bool) -> bool:
        """`is_flagged` says whether any step of the episode reported success."""
        if self.flag_name:
            return is_flagged
        if final_reward is None:
            return False
        if self.criterion != COST_ENDING_TERMINATION:
            return self._is_goal_reward(final_reward)
        if self.max_final_reward >= 0:
            return final_reward >= 0
        # An environment that never truncates reports its time limit as a termination.
        has_time_limit = not self.has_truncation and self.max_length_count >= MIN_TIMEOUT_EPISODES
        is_timeout = has_time_limit and length == self.max_length
        return -final_reward < 2 * self.min_cost and not is_timeout

    @property
    def has_sparse_reward(self) -> bool:
        """Whether steps have paid, and only seldom."""
        return 0 < self.positive_sum < MAX_SPARSE_FRACTION * self.step_count * self.max_step_reward

    def _is_goal_reward(self, final_reward: float) -> bool:
        """Whether it stands out from the step rewards, as the last one before a death does not."""
        mean_step_reward = self.positive_sum / max(self.step_count, 1)
        threshold = min(2 * self.max_step_reward, 4 * mean_step_reward)
        return final_reward > self.max_step_reward and final_reward >= threshold
