"""The actors of `td3-her`, which always pursues the task, and of the explorer."""

import numpy as np
import torch

from cairn.algorithms.base import Extras, PolicyActor
from cairn.algorithms.goal_space.config import GoalSpaceSettings, TD3Settings
from cairn.algorithms.goal_space.controller import Activity, GoalSpaceController
from cairn.algorithms.goal_space.td3 import GoalSpaceUpdate
from cairn.core.actions import NO_ACTION
from cairn.core.arrays import select_rows
from cairn.core.spaces import Spaces
from cairn.data.transition import Transition
from cairn.networks.goal_actor_critic import make_goal_network
from cairn.policies.goal_space import GoalSpacePolicy

MAX_NOISE_STEPS = 40  # the longest correlation time of random actions
# The network stops at its goal. Where states include velocities, that would lose the route.
SUBGOAL_EXTENSION = 5.0
RANDOM_ACTION_SCALE = 3.0  # times the episode's noise


class TD3Actor(PolicyActor[GoalSpacePolicy]):
    """Each episode draws its noise level: large actions topple some bodies, others need them."""

    transient_attributes = ("policy", "_update")

    def __init__(
        self, spaces: Spaces, settings: TD3Settings, rng: np.random.Generator, device: torch.device
    ) -> None:
        network = make_goal_network(spaces, settings.width, settings.critics).to(device)
        super().__init__(GoalSpacePolicy(spaces, network, None, rng, noise=0.0))
        self._mean_noise = settings.noise * settings.get_noise_scale(spaces)
        self.noise_levels, self.noise_correlations = np.zeros((2, spaces.copies, 1))
        self.correlated_noise = np.zeros((spaces.copies, spaces.action_width))
        self._update: GoalSpaceUpdate

    def select_actions(self, observations: np.ndarray) -> np.ndarray:
        is_first = self.policy_state["previous_action"] == NO_ACTION
        random_outputs = self._advance_noise(is_first)
        if self._update.is_trained:
            outputs, is_random = self._compute_outputs(observations["vector"], is_first)
            outputs = outputs + self.noise_levels * self.rng.standard_normal(outputs.shape)
            outputs = np.where(is_random[:, None], random_outputs, outputs)
        else:
            outputs = random_outputs
        return self.policy.network.to_actions(outputs, observations["illegal_actions"])

    def apply_update(self, update: GoalSpaceUpdate) -> None:
        self._update, self.policy.graph = update, update.graph
        self.policy.network.load_state_dict(update.weights)

    def _compute_outputs(
        self, vectors: np.ndarray, is_first: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The policy's outputs, and the rows that take random actions instead."""
        outputs = self.policy.compute_outputs(vectors, *self.policy.get_task_goals(vectors))
        return outputs, np.full(len(vectors), not self._update.has_task)

    def _advance_noise(self, is_first: np.ndarray) -> np.ndarray:
        """Returns random outputs, from a first-order autoregressive process."""
        rng, shape = self.rng, (is_first.sum(), 1)
        self.noise_levels[is_first] = self._mean_noise * rng.uniform(0.25, 1.75, shape)
        self.noise_correlations[is_first] = 1 - MAX_NOISE_STEPS ** -rng.random(shape)
        correlations = np.where(is_first[:, None], 0, self.noise_correlations)
        innovations = rng.standard_normal(self.correlated_noise.shape)
        self.correlated_noise *= correlations
        self.correlated_noise += np.sqrt(1 - correlations**2) * innovations
        return RANDOM_ACTION_SCALE * self.noise_levels * self.correlated_noise


class GoalSpaceActor(TD3Actor):
    def __init__(
        self,
        spaces: Spaces,
        settings: GoalSpaceSettings,
        rng: np.random.Generator,
        device: torch.device,
    ) -> None:
        super().__init__(spaces, settings, rng, device)
        goal_size = self.policy.network.inputs.goal_size
        self.controller = GoalSpaceController(spaces, goal_size, settings.task_share, rng)

    def record_transition(self, transition: Transition) -> Extras:
        super().record_transition(transition)
        return {"is_task_episode": self.controller.record_transition(transition)}

    def truncate_episodes(self) -> None:
        super().truncate_episodes()
        self.controller.end_episodes(slice(None))

    def _compute_outputs(
        self, vectors: np.ndarray, is_first: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        controller, inputs, update = self.controller, self.policy.network.inputs, self._update
        assert update.graph
        achieved, desired = inputs.get_achieved_goals(vectors), inputs.get_desired_goals(vectors)
        controller.update_goals(update.graph, achieved, desired, is_first & update.has_task)
        activities = controller.activities
        is_task = (activities == Activity.TASK) & (not self.policy.spaces.goal_size)
        subgoals = self.policy.find_subgoals(vectors, controller.goals, self.policy_state)
        if not self.policy.spaces.goal_size:
            subgoals = achieved + SUBGOAL_EXTENSION * (subgoals - achieved)
        subgoals = select_rows(activities == Activity.DIRECTION, controller.goals, subgoals)
        outputs = self.policy.compute_outputs(vectors, subgoals, is_task)
        return outputs, activities == Activity.RANDOM
