"""TD3 (Fujimoto et al., 2018) with hindsight experience replay (Andrychowicz et al., 2017).

A step costs 1 until its goal is reached. An agent cannot call `compute_reward`, so the distance
that counts as reached is estimated from the successes that the environment reports.
"""

import math

import numpy as np
import torch

from cairn.algorithms.base import Algorithm, Extras
from cairn.algorithms.goal_space.actor import TD3Actor
from cairn.algorithms.goal_space.config import TD3Settings
from cairn.algorithms.goal_space.td3 import GoalBatch, TD3Learner
from cairn.core.errors import InputError
from cairn.core.spaces import NO_FRAME, Spaces
from cairn.data.transition import Transition

HINDSIGHT_FRACTION = 0.8


class HindsightLearner(TD3Learner):
    def __init__(
        self, spaces: Spaces, settings: TD3Settings, rng: np.random.Generator, device: torch.device
    ) -> None:
        if not spaces.action_size or spaces.frame_shape != NO_FRAME:
            raise InputError(
                "The method td3-her needs continuous actions, and observations without images. "
                "Use the method cairn or ppo."
            )
        super().__init__(spaces, settings, rng, device)
        self.max_success_distance = -math.inf

    def _record_successes(
        self, transition: Transition, is_success: np.ndarray, extras: Extras
    ) -> None:
        if self._spaces.goal_size and is_success.any():
            inputs = self.network.inputs
            # The next observation may already hold a new goal.
            offsets = inputs.get_desired_goals(
                transition.observation["vector"]
            ) - inputs.get_achieved_goals(transition.next_observation["vector"])
            distance = float(np.linalg.norm(offsets[is_success], axis=1).max())
            self.max_success_distance = max(self.max_success_distance, distance)

    def _sample_batch(self) -> GoalBatch:
        indices = self._sample_uniform(self._settings.batch_size)
        goals = self._sample_hindsight_goals(indices)
        if self._spaces.goal_size:
            is_original = self.rng.random(len(indices)) >= HINDSIGHT_FRACTION
            vectors = self.buffer[indices[is_original]]["vector"]
            goals[is_original] = self.network.inputs.get_desired_goals(vectors)
        return GoalBatch(indices, goals, np.full(len(indices), not self._spaces.goal_size))

    def _compute_goal_rewards(self, before: np.ndarray, after: np.ndarray) -> np.ndarray:
        has_estimate = self.max_success_distance >= 0
        threshold = self.max_success_distance if has_estimate else self.network.inputs.step_length
        return (after <= float(threshold)) - 1.0


TD3_HER = Algorithm(
    "TD3 with hindsight experience replay, for continuous actions",
    TD3Settings,
    TD3Actor,
    HindsightLearner,
    fixed_settings=("width", "critics"),
)
