"""Q values for the two goals that never change: exploration, and the task's reward.

The network trains offline on every stored step, whichever goal that step was taken for.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from cairn.core.actions import ActionFactors, mask_scores
from cairn.core.spaces import Spaces
from cairn.data.dataset import TrajectoryDataset
from cairn.data.samplers import WeightedSampler
from cairn.networks.optimization import TrainableModule, compute_td_target
from cairn.networks.outcome_model import OutcomeModel
from cairn.networks.settings import NetworkSettings
from cairn.networks.state_encoder import STATE_SIZE, StateEncoder
from cairn.networks.subgoal_policy import SubgoalPolicy

EXPLORE_GOAL, TASK_GOAL, FIRST_FRONTIER_GOAL = 0, 1, 2
"""Goal ids: reach novel states, collect the task's reward, then one per frontier landmark."""

N_STEP = 5
HUBER_DELTA = 2.0
BATCHES_PER_DRAW = 4  # their TD targets are computed together, which is cheaper


@dataclass(frozen=True)
class QTrainingData:
    dataset: TrajectoryDataset
    features: Tensor
    """[steps, STATE_SIZE]"""
    weights: np.ndarray
    """[steps] sampling weights."""
    n_step_rewards: np.ndarray
    """[steps, goals] summed over the next N_STEP steps."""
    goal_weights: np.ndarray
    """[goals] in the loss."""


class GoalConditionedQNetwork(TrainableModule):
    """One dueling head for EXPLORE_GOAL and one for TASK_GOAL."""

    def __init__(self, action_factors: ActionFactors, settings: NetworkSettings) -> None:
        super().__init__()
        self._action_factors, self._settings = action_factors, settings
        head_count, width = 1 + action_factors.column_count, settings.hidden_size
        self.trunk = nn.Sequential(
            nn.Linear(STATE_SIZE, width),
            nn.LayerNorm(width),
            nn.ReLU(),
            nn.Linear(width, width),
            nn.ReLU(),
            nn.Linear(width, head_count * FIRST_FRONTIER_GOAL),
            nn.Unflatten(1, (head_count, FIRST_FRONTIER_GOAL)),
        )

    def forward(self, features: Tensor) -> Tensor:
        """[batch, action columns, goals] Q values."""
        outputs = self.trunk(features).float()
        value, advantage = outputs[:, :1], outputs[:, 1:]
        baseline = value - advantage.mean(1, keepdim=True)
        return advantage + baseline / len(self._action_factors.sizes)

    def fit(self, data: QTrainingData, step_count: int, rng: np.random.Generator) -> float:
        """N-step Q-learning with a conservative (CQL) term, for all goals at once."""
        dataset, factors, settings = data.dataset, self._action_factors, self._settings
        sampler = WeightedSampler(data.weights * (dataset.remaining_steps > 0), rng)
        goal_weights = self.tensor(data.goal_weights / data.goal_weights.sum()).float()

        @torch.no_grad()
        def generate_batches() -> Iterator[tuple[Tensor, ...]]:
            while True:
                indices = sampler.draw(BATCHES_PER_DRAW * settings.q_batch_size)
                next_indices = dataset.shift(indices, N_STEP)
                features, next_features = (
                    data.features.index_select(0, self.tensor(rows))
                    for rows in (indices, next_indices)
                )
                next_q = self(next_features)
                next_q = mask_scores(next_q, dataset.illegal_actions[next_indices])
                td_target = compute_td_target(
                    self.tensor(data.n_step_rewards[indices]),
                    factors.reduce(torch.amax, next_q),
                    self.tensor(dataset.is_terminal[next_indices, None]),
                    settings.discount,
                )
                columns = features, self.tensor(dataset.action[indices]), td_target
                yield from zip(
                    *(column.split(settings.q_batch_size) for column in columns), strict=True
                )

        batches = generate_batches()

        def compute_loss() -> Tensor:
            features, actions, td_target = next(batches)
            q_values = self(features)
            taken_q = factors.gather(q_values, actions)
            td_loss = F.huber_loss(taken_q, td_target, reduction="none", delta=HUBER_DELTA)
            cql_loss = factors.reduce(torch.logsumexp, q_values) - taken_q
            return ((td_loss + settings.caution * cql_loss).mean(0) * goal_weights).sum()

        return self.run_gradient_steps(compute_loss, step_count, settings.q_learning_rate)


class ExplorerNetwork(nn.Module):
    """All the weights that acting needs. The outcome model is rebuilt with each graph."""

    def __init__(self, spaces: Spaces, settings: NetworkSettings) -> None:
        super().__init__()
        self.state_encoder = StateEncoder(spaces, settings)
        self.q_network = GoalConditionedQNetwork(spaces.action_factors, settings)
        self.outcome_model = OutcomeModel(spaces.action_factors)
        self.subgoal_policy = SubgoalPolicy(spaces.action_factors, settings)
