"""PPO with a GRU, trained by backpropagation through each environment's whole rollout."""

import numpy as np
from torch import Tensor

from cairn.algorithms.model_free import ModelFreeAlgorithm
from cairn.algorithms.ppo import PPOActor, PPOLearner, PPOOutputs, PPOSettings, Rollout
from cairn.data.samplers import sample_minibatches
from cairn.networks.heads import RecurrentActorCritic
from cairn.policies.feedforward import RecurrentActorCriticPolicy


class RecurrentPPOActor(PPOActor):
    network_type = RecurrentActorCritic
    policy_type = RecurrentActorCriticPolicy


class RecurrentPPOLearner(PPOLearner):
    actor_type = RecurrentPPOActor

    def _sample_minibatches(self) -> list[np.ndarray]:
        """Each holds all the steps of some environments, ordered by step."""
        num_envs, step_count = self._spaces.copies, len(self.rollout)
        group_size = max(self._settings.batch_size // step_count, 1)
        first_rows = num_envs * np.arange(step_count)[:, None]
        groups = sample_minibatches(num_envs, group_size, self.rng)
        return [(first_rows + env_indices).ravel() for env_indices in groups]

    def _evaluate_steps(self, steps: Rollout, rows: np.ndarray) -> PPOOutputs:
        step_count = len(self.rollout)
        initial_state = steps["state"][rows[: len(rows) // step_count]]
        inputs = self._to_inputs(
            steps["stack"][rows], steps["previous_action"][rows], initial_state
        )
        parameters, values, _ = self.network(*inputs, step_count)
        return PPOOutputs(parameters, values)

    def _compute_next_values(self, rollout: Rollout, step_mask: np.ndarray) -> Tensor:
        state = self._to_tensor(rollout["next_state"][step_mask])
        return self.network(*self._to_next_inputs(rollout, step_mask), state)[1]


RECURRENT_PPO = ModelFreeAlgorithm(
    "PPO with a recurrent state, on the task's reward alone",
    PPOSettings,
    RecurrentPPOActor,
    RecurrentPPOLearner,
)
