"""Finds the steps at which the task is achieved, as they arrive."""

import numpy as np

from cairn.core.checkpointable import Checkpointable, StateDict, load_dataclass
from cairn.core.success import NO_FLAG, SuccessRule
from cairn.data.transition import Transition


class SuccessDetector(Checkpointable):
    def __init__(self, num_envs: int) -> None:
        self.rule = SuccessRule()
        self.episode_lengths = np.zeros(num_envs, int)
        self.success_criterion: str | None = None
        """The criterion that the latest success met."""
        self.max_reward = 0.0

    @property
    def has_success(self) -> bool:
        """Whether there has been one by the present criterion."""
        return self.success_criterion is not None and self.success_criterion == self.rule.criterion

    def detect_successes(self, transition: Transition) -> np.ndarray:
        """[environments] Booleans. It must see every step once, in order."""
        rule = self.rule
        self.episode_lengths = np.where(transition.first, 0, self.episode_lengths) + 1
        self.max_reward = max(self.max_reward, float(np.abs(transition.reward).max()))
        if (transition.success_flag != NO_FLAG).any():
            rule.flag_name = "flag"
        rule.add_steps(transition.reward[~transition.terminated])
        is_success = transition.success_flag > 0
        for row in np.flatnonzero(transition.ended):
            length = int(self.episode_lengths[row])
            final_reward = float(transition.reward[row]) if transition.terminated[row] else None
            rule.add_episode(length, final_reward)
            is_success[row] = rule.criterion and rule.is_success(
                length, final_reward, is_success[row]
            )
        if is_success.any():
            self.success_criterion = rule.criterion
        return is_success

    def compute_task_rewards(self, rewards: np.ndarray, is_success: np.ndarray) -> np.ndarray:
        """The success indicator once there is one, and else `rewards`, scaled to at most 1.

        While a success is yet to be found, costs are ignored, since they would teach inaction.
        """
        if self.has_success:
            return is_success.astype(np.float32)
        return rewards.clip(min=0 if self.rule.criterion else None) / (self.max_reward or 1)

    def state_dict(self) -> StateDict:
        return super().state_dict() | {"rule": vars(self.rule)}

    def load_state_dict(self, state: StateDict) -> None:
        super().load_state_dict(state | {"rule": load_dataclass(SuccessRule, state["rule"])})
