"""Feeds steps to a bonus, schedules its updates, and estimates the scale of its rewards."""

import numpy as np
import torch

from cairn.bonuses.base import Bonus
from cairn.core.checkpointable import Checkpointable
from cairn.core.errors import InputError
from cairn.core.statistics import ReturnScale
from cairn.data.transition import Transition

SCALE_DISCOUNT = 0.99


class IntrinsicRewardNormalizer(Checkpointable):
    def __init__(self, bonus: Bonus) -> None:
        self.bonus = bonus
        self.is_warmed_up = False
        """Whether the scale rests on nonzero rewards. Some bonuses are zero at first."""
        self.return_scale = ReturnScale(bonus.spaces.copies, SCALE_DISCOUNT)
        self.pending_transitions: list[dict[str, np.ndarray]] = []
        self.pending_rewards: list[float] = []
        self.metrics: dict[str, float] = {}

    @property
    def weight(self) -> float:
        """What a learner should multiply the bonus by."""
        return self.bonus.settings.weight / self.return_scale.scale

    def compute_intrinsic_reward(self, transition: Transition) -> np.ndarray:
        """For one step of each environment in `transition`, in the bonus's own units."""
        with torch.no_grad():
            rewards = np.array(self.bonus.reward(transition), np.float32)
        if rewards.shape != transition.reward.shape or not np.isfinite(rewards).all():
            raise InputError(
                f"{type(self.bonus).__name__}.reward must return one finite number for each of "
                f"the {len(transition)} rows, but returned {np.array2string(rewards, threshold=4)}."
            )
        self.return_scale.add(transition.copy, rewards)
        self.pending_transitions.append(vars(transition))
        self.pending_rewards += rewards.tolist()
        return rewards

    def compute_and_update(self, transition: Transition) -> np.ndarray:
        """`compute_intrinsic_reward`, followed by any update that is due."""
        rewards = self.compute_intrinsic_reward(transition)
        if self.is_update_due():
            self.run_update()
        return rewards

    def is_update_due(self) -> bool:
        return len(self.pending_rewards) >= self.bonus.settings.update_steps

    def run_update(self) -> None:
        transitions = Transition.join([Transition(**step) for step in self.pending_transitions])
        with torch.enable_grad():
            metrics = self.bonus.update(transitions) or {}
        self.metrics |= {"bonus": float(np.mean(self.pending_rewards))}
        self.metrics |= {f"bonus_{name}": float(value) for name, value in metrics.items()}
        self.is_warmed_up |= any(self.pending_rewards)
        self.pending_transitions, self.pending_rewards = [], []

    def get_metrics(self) -> dict[str, float]:
        """`bonus` is the mean, in its own units, between the last two updates."""
        initial = {"bonus": float(np.mean(self.pending_rewards))} if self.pending_rewards else {}
        return initial | self.metrics
