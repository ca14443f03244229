"""Deep Q-learning (Mnih et al., 2015), with epsilon-greedy exploration."""

from copy import deepcopy

import numpy as np
import torch
from torch.nn import functional as F

from cairn.algorithms.base import ActorUpdate, Extras, Shards
from cairn.algorithms.model_free import (
    FrameStackActor,
    LearnerSettings,
    ModelFreeAlgorithm,
    ModelFreeLearner,
)
from cairn.core.settings import PositiveFloat, PositiveInt, UnitFloat
from cairn.core.spaces import Spaces
from cairn.data.replay_buffer import STEP_BYTES, ReplayBuffer
from cairn.data.transition import Transition
from cairn.networks.heads import QNetwork, to_network_inputs
from cairn.networks.optimization import apply_gradient_step, compute_td_target
from cairn.policies.feedforward import EpsilonGreedyPolicy


class DQNSettings(LearnerSettings):
    batch_size: PositiveInt = 128
    replay_steps: PositiveInt = 100_000
    warm_up_steps: PositiveInt = 2000
    steps_per_update: PositiveInt = 16
    target_steps: PositiveInt = 1000
    """Steps between updates of the target network."""
    epsilon_steps: PositiveInt = 50_000
    """Steps over which epsilon decays from 1."""
    final_epsilon: UnitFloat = 0.01
    max_gradient_norm: PositiveFloat = 10.0

    def estimate_bytes(self, spaces: Spaces, steps: int) -> int:
        return self.replay_steps * (spaces.dtype.itemsize + STEP_BYTES)

    def compute_epsilon(self, step_count: int) -> float:
        return 1 + min(step_count / self.epsilon_steps, 1) * (self.final_epsilon - 1)


class DQNActor(FrameStackActor[EpsilonGreedyPolicy]):
    def __init__(
        self, spaces: Spaces, settings: DQNSettings, rng: np.random.Generator, device: torch.device
    ) -> None:
        network = settings.make_network(QNetwork, spaces, device)
        super().__init__(EpsilonGreedyPolicy(spaces, network, settings.frame_stack, rng))
        self._settings = settings
        self.step_count = 0

    def select_actions(self, observations: np.ndarray) -> np.ndarray:
        self.policy.epsilon = self._settings.compute_epsilon(self.step_count)
        return super().select_actions(observations)

    def record_transition(self, transition: Transition) -> Extras:
        self.step_count += len(transition)
        return super().record_transition(transition)


class DQNLearner(ModelFreeLearner):
    """One Q function of the summed rewards. A replayed step keeps the bonus that it had."""

    def __init__(
        self, spaces: Spaces, settings: DQNSettings, rng: np.random.Generator, device: torch.device
    ) -> None:
        super().__init__(settings.make_network(QNetwork, spaces, device), settings, rng)
        self._spaces, self._settings, self._device = spaces, settings, device
        self.target_network = deepcopy(self.network).requires_grad_(False)
        self.replay_buffer = ReplayBuffer(spaces, settings.replay_steps, settings.frame_stack)
        self.step_count = self.pending_gradient_steps = 0
        self.is_target_update_due = False

    def add_transition(self, transition: Transition, extras: Extras) -> None:
        self.replay_buffer.add(transition, extras["bonus"])
        settings, previous_count = self._settings, self.step_count
        self.step_count += len(transition)

        def count_periods(period: int) -> int:
            return self.step_count // period - previous_count // period

        self.is_target_update_due |= count_periods(settings.target_steps) > 0
        if self.step_count >= settings.warm_up_steps:
            self.pending_gradient_steps += count_periods(settings.steps_per_update)

    def is_update_due(self) -> bool:
        return self.is_target_update_due or self.pending_gradient_steps > 0

    def run_update(self) -> ActorUpdate:
        if self.is_target_update_due:
            self.target_network.load_state_dict(self.network.state_dict())
            self.is_target_update_due = False
        while self.pending_gradient_steps:
            self._run_gradient_step()
            self.pending_gradient_steps -= 1
        return self.get_actor_update()

    def get_evaluation_policy(self, rng: np.random.Generator) -> EpsilonGreedyPolicy:
        policy = EpsilonGreedyPolicy(
            self._spaces, deepcopy(self.network), self._settings.frame_stack, rng
        )
        policy.epsilon = self._settings.final_epsilon
        return policy

    def get_shards(self) -> Shards:
        return self.replay_buffer.get_shards()

    def load_shards(self, shards: Shards) -> None:
        self.replay_buffer.load_shards(shards)

    def _run_gradient_step(self) -> None:
        settings, factors, weights = (
            self._settings,
            self._spaces.action_factors,
            self.reward_weights,
        )
        batch = self.replay_buffer.sample(settings.batch_size, self.rng)
        weighted_reward = weights.task * batch.reward + weights.bonus * batch.bonus
        reward, terminated, actions = (
            torch.as_tensor(array, device=self._device)
            for array in (weighted_reward, batch.terminated, batch.action.astype(np.int64))
        )
        next_q = self.target_network(*to_network_inputs(batch.next_stack, self.network))
        td_target = compute_td_target(
            reward, factors.reduce(torch.amax, next_q), terminated, settings.discount
        )
        q_values = self.network(*to_network_inputs(batch.stack, self.network))
        loss = F.huber_loss(factors.gather(q_values, actions), td_target)
        apply_gradient_step(self.optimizer, loss, settings.max_gradient_norm)
        self.metrics = {
            "value_loss": loss.item(),
            "epsilon": settings.compute_epsilon(self.step_count),
        }


DQN = ModelFreeAlgorithm(
    "Deep Q-learning with epsilon-greedy, on the task's reward alone",
    DQNSettings,
    DQNActor,
    DQNLearner,
)
