"""PPO on the task's success and episodic novelty, with an action prior and self-imitation."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from cairn.algorithms.base import ActorUpdate, Extras
from cairn.algorithms.episodic.config import EpisodicSettings
from cairn.algorithms.episodic.novelty import EpisodicNovelty
from cairn.algorithms.episodic.success_buffer import SuccessBuffer
from cairn.algorithms.model_free import RewardWeights
from cairn.algorithms.ppo import BONUS_HEAD, PPOActor, PPOLearner, PPOOutputs, Rollout
from cairn.algorithms.success_detector import SuccessDetector
from cairn.core.spaces import Spaces
from cairn.data.episodes import is_noop_transition
from cairn.data.transition import Transition
from cairn.networks.distributions import make_distribution
from cairn.networks.effect_actor_critic import EffectActorCritic
from cairn.policies.feedforward import EffectActorCriticPolicy

# Of exponential moving averages: per update, and for the success rate per episode.
BONUS_MOMENT_RATE, VECTOR_MOMENT_RATE, SUCCESS_RATE_STEP = 0.1, 0.002, 0.03
MAX_BONUS_REDUCTION = 0.9
IMITATION_BATCH_SIZE = 64
IMITATION_VALUE_WEIGHT = 0.01


class EpisodicActor(PPOActor):
    network_type = EffectActorCritic
    policy_type = EffectActorCriticPolicy


class EpisodicLearner(PPOLearner):
    actor_type, stage = EpisodicActor, "exploring each layout"
    network: EffectActorCritic
    _settings: EpisodicSettings

    def __init__(
        self,
        spaces: Spaces,
        settings: EpisodicSettings,
        rng: np.random.Generator,
        device: torch.device,
    ) -> None:
        super().__init__(spaces, settings, rng, device)
        self.novelty, self.detector = EpisodicNovelty(spaces), SuccessDetector(spaces.copies)
        self.success_buffer = SuccessBuffer(spaces.copies)
        self.has_succeeded = np.zeros(spaces.copies, bool)
        """In each environment's running episode."""
        self.success_rate = self.bonus_mean = self.bonus_std = 0.0
        self.update_count = 0

    def add_transition(self, transition: Transition, extras: Extras) -> None:
        is_success = self.detector.detect_successes(transition)
        rewards = self.detector.compute_task_rewards(transition.reward, is_success)
        is_noop = is_noop_transition(transition.observation, transition.next_observation, rewards)
        has_effect = ~is_noop | transition.terminated
        extras = extras | {"bonus": self.novelty.compute_bonus(transition), "effect": has_effect}
        super().add_transition(replace(transition, reward=rewards), extras)

        steps = {name: extras[name] for name in ("stack", "previous_action", "action")}
        self.success_buffer.add_steps(steps, has_effect)
        is_decided = (is_success | transition.ended) & ~self.has_succeeded
        for env_index in np.flatnonzero(is_decided).tolist():
            self.success_buffer.end_episode(env_index, is_success[env_index])
            self.success_rate += SUCCESS_RATE_STEP * (
                int(is_success[env_index]) - self.success_rate
            )
        self.has_succeeded = (self.has_succeeded | is_success) & ~transition.ended
        self.success_buffer.running_counts[transition.ended] = 0

    def run_update(self) -> ActorUpdate:
        self.update_count += 1
        vectors = np.concatenate([step["stack"]["vector"] for step in self.rollout])
        super().run_update()
        # Afterwards, since the rollout's probabilities are those under the earlier moments.
        rate = max(1 / self.update_count, VECTOR_MOMENT_RATE)
        self.network.update_moments(self._to_tensor(vectors), rate)
        self.metrics["bonus"] = self.bonus_mean
        return self.get_actor_update()

    def compute_advantages(self, rollout: Rollout) -> np.ndarray:
        """The bonus is centered, so that ending an episode at the goal forfeits nothing."""
        settings, bonus = self._settings, rollout["rewards"][..., BONUS_HEAD]
        rate = max(1 / self.update_count, BONUS_MOMENT_RATE)
        self.bonus_mean += rate * (float(bonus.mean()) - self.bonus_mean)
        self.bonus_std += rate * (float(bonus.std()) - self.bonus_std)
        weight = settings.novelty_weight * (1 - MAX_BONUS_REDUCTION * self.success_rate)
        self.reward_weights = RewardWeights(settings.task_weight, weight / (self.bonus_std or 1))
        centered = rollout["rewards"] - (0, self.bonus_mean)
        return super().compute_advantages(rollout | {"rewards": centered})

    def truncate_episodes(self) -> None:
        super().truncate_episodes()
        self.has_succeeded[:] = self.success_buffer.running_counts[:] = 0

    def _evaluate_steps(self, steps: Rollout, rows: np.ndarray) -> PPOOutputs:
        names = "stack", "previous_action", "effect_logits"
        parameters, values, logits = self.network(
            *self._to_inputs(*(steps[n][rows] for n in names))
        )
        loss = self._compute_imitation_loss()
        if not self._spaces.action_size:
            actions, effects = (self._to_tensor(steps[name][rows]) for name in ("action", "effect"))
            logits = logits.gather(1, self._spaces.action_factors.to_tensor_columns(actions))
            labels = effects[:, None].float().expand_as(logits)
            loss = loss + F.binary_cross_entropy_with_logits(logits, labels)
        return PPOOutputs(parameters, values, loss)

    def _compute_imitation_loss(self) -> Tensor | float:
        """Each step counts by how far its return exceeded the value that is now predicted."""
        settings = self._settings
        if not (self.success_buffer.success_step_count and self.detector.has_success):
            return 0.0
        steps = self.success_buffer.sample(IMITATION_BATCH_SIZE, self.rng)
        inputs = self._to_inputs(steps["stack"], steps["previous_action"])
        parameters, values, _ = self.network(*inputs)
        returns = settings.task_weight * settings.discount ** steps["remaining_steps"]
        advantages = (self._to_tensor(returns) - values[:, 0]).relu()
        log_probability = make_distribution(self._spaces).compute_log_probability(
            parameters, self._to_tensor(steps["action"])
        )
        policy_losses = -log_probability * advantages.detach() / (settings.task_weight or 1)
        losses = policy_losses + IMITATION_VALUE_WEIGHT * advantages.square()
        return settings.imitation_weight * losses.sum() / IMITATION_BATCH_SIZE
