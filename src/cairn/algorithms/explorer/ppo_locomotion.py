"""Pursues frontier goals with PPO, as an option in place of the Q network.

It is on-policy, so each step trains it for one goal only. Its reward is progress on the graph,
plus a bonus for being at the goal.
"""

import numpy as np
import torch
from torch import Tensor, nn

from cairn.algorithms.explorer.goal_set import GoalSet
from cairn.algorithms.explorer.relabeling import MAX_PROGRESS_NATS
from cairn.algorithms.ppo import PPOBatch, PPOOutputs, PPOSettings, run_ppo_epochs, stack_rollout
from cairn.core.actions import ActionFactors, mask_scores
from cairn.core.checkpointable import Checkpointable
from cairn.core.encoders import make_mlp
from cairn.core.returns import compute_gae
from cairn.data.samplers import sample_minibatches
from cairn.networks.belief import BELIEF_EMBEDDING_SIZE
from cairn.networks.distributions import CategoricalDistribution
from cairn.networks.goal_q_network import FIRST_FRONTIER_GOAL
from cairn.networks.optimization import MAX_GRADIENT_NORM, make_adam
from cairn.networks.state_encoder import STATE_SIZE

ARRIVAL_REWARD = 0.2  # per step, where a nat of progress gives 1
SETTINGS = PPOSettings(
    learning_rate=1e-3, discount=0.96, entropy_weight=0.02, max_gradient_norm=MAX_GRADIENT_NORM
)

RolloutStep = dict[str, np.ndarray]


class GoalActorCritic(nn.Module):
    def __init__(self, action_factors: ActionFactors) -> None:
        super().__init__()
        self.action_factors = action_factors
        self.layers = make_mlp(STATE_SIZE + BELIEF_EMBEDDING_SIZE, action_factors.column_count + 1)

    def forward(self, inputs: Tensor, illegal_actions: np.ndarray) -> tuple[Tensor, Tensor]:
        outputs = self.layers(inputs)
        logits = mask_scores(outputs[:, :-1], illegal_actions)
        return self.action_factors.log_softmax(logits), outputs[:, -1]

    @torch.no_grad()
    def sample_step(
        self,
        features: Tensor,
        illegal_actions: np.ndarray,
        goal_ids: np.ndarray,
        goal_set: GoalSet,
        rng: np.random.Generator,
    ) -> RolloutStep:
        """Its `action` is meaningful only in the rows that have a frontier goal."""
        goal_embeddings = goal_set.goal_embeddings[(goal_ids - FIRST_FRONTIER_GOAL).clip(min=0)]
        inputs = torch.cat([features.float(), goal_embeddings * BELIEF_EMBEDDING_SIZE**0.5], dim=1)
        log_policy, value = (output.cpu().numpy() for output in self(inputs, illegal_actions))
        actions = self.action_factors.select_best(log_policy + rng.gumbel(size=log_policy.shape))
        return {
            "inputs": inputs.cpu().numpy(),
            "illegal_actions": illegal_actions.copy(),
            "goal_id": goal_ids,
            "action": actions,
            "log_probability": self.action_factors.select_scores(log_policy, actions),
            "value": value,
        }


class PPOLocomotionLearner(Checkpointable):
    """Each step of `rollout` also has its `landmark`, and `is_on_policy` for rows to train on."""

    def __init__(self, action_factors: ActionFactors, device: torch.device) -> None:
        self._device = device
        self.network = GoalActorCritic(action_factors).to(device)
        self.optimizer = make_adam(self.network, SETTINGS.learning_rate)
        self.rollout: list[RolloutStep] = []

    def is_update_due(self) -> bool:
        return len(self.rollout) > SETTINGS.rollout_steps

    def run_update(self, goal_set: GoalSet, rng: np.random.Generator) -> None:
        steps, next_steps = stack_rollout(self.rollout[:-1]), stack_rollout(self.rollout[1:])
        if (mask := steps["is_on_policy"]).any():
            goal_ids, values = steps["goal_id"], steps["value"]
            distances = (goal_set.distance[s["landmark"], goal_ids] for s in (steps, next_steps))
            rewards = compute_travel_reward(
                *distances, goal_set.region_mask[next_steps["landmark"], goal_ids]
            )  # type: ignore[call-arg]
            # Where the goal changes, the step's own value is the best estimate of what is left.
            has_same_goal = next_steps["goal_id"] == goal_ids
            next_values = np.where(has_same_goal, next_steps["value"], values)
            ended = ~(next_steps["is_on_policy"] & has_same_goal)
            rates = SETTINGS.discount, SETTINGS.gae_lambda
            advantages = compute_gae(
                rewards, values, next_values, np.zeros_like(ended), ended, *rates
            )
            columns = steps["action"], steps["log_probability"], advantages, advantages + values
            inputs = torch.as_tensor(steps["inputs"][mask], device=self._device)
            illegal_actions = steps["illegal_actions"][mask]
            run_ppo_epochs(
                lambda rows: PPOOutputs(*self.network(inputs[rows], illegal_actions[rows])),
                PPOBatch(*(column[mask] for column in columns)),
                CategoricalDistribution(self.network.action_factors),
                self.optimizer,
                SETTINGS,
                lambda: sample_minibatches(len(inputs), SETTINGS.batch_size, rng),
            )
        self.rollout = self.rollout[-1:]


def compute_travel_reward(
    distance: np.ndarray, next_distance: np.ndarray, is_at_goal: np.ndarray
) -> np.ndarray:
    """Distances are in nats."""
    progress = (distance - next_distance).clip(-MAX_PROGRESS_NATS, MAX_PROGRESS_NATS)
    return progress + ARRIVAL_REWARD * is_at_goal
