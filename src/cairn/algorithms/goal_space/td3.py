"""Off-policy learning of goal-conditioned values. A subclass chooses the goals and the rewards."""

from copy import deepcopy
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from cairn.algorithms.base import ActorUpdate, Extras, Learner, Shards
from cairn.algorithms.goal_space.buffer import HindsightBuffer
from cairn.algorithms.goal_space.config import TD3Settings
from cairn.algorithms.success_detector import SuccessDetector
from cairn.core.spaces import Spaces
from cairn.data.transition import Transition
from cairn.graph.coordinate_graph import CoordinateGraph
from cairn.networks.goal_actor_critic import ContinuousGoalNetwork, make_goal_network
from cairn.networks.optimization import copy_weights, make_adam
from cairn.policies.goal_space import GoalSpacePolicy

POLICY_DELAY = 2  # critic steps per actor step
TARGET_RATE = 0.04  # per actor step
TARGET_NOISE = EVALUATION_NOISE = 0.1
# Both give returns of a few units.
STEP_REWARD_SCALE, SUCCESS_REWARD = 0.1, 10.0
MIN_ACTION_COST = 0.001
ACTION_LIMIT_WEIGHT = 0.5
UNTRAINED_NOTE = "The run stopped within `warm_up_steps`, so its policy is untrained. Resume it."


@dataclass(frozen=True)
class GoalSpaceUpdate(ActorUpdate):
    graph: CoordinateGraph | None
    is_trained: bool
    has_task: bool
    """Whether there is a goal or a reward to pursue."""


@dataclass(frozen=True)
class GoalBatch:
    indices: np.ndarray
    goals: np.ndarray
    is_task: np.ndarray
    """The rows that take the task's reward, and have no goal."""


class TD3Learner(Learner):
    goal_action_cost = MIN_ACTION_COST

    def __init__(
        self, spaces: Spaces, settings: TD3Settings, rng: np.random.Generator, device: torch.device
    ) -> None:
        self._spaces, self._settings, self._device, self.rng = spaces, settings, device, rng
        self._noise_scale = settings.get_noise_scale(spaces)
        self.network = network = make_goal_network(spaces, settings.width, settings.critics)
        self.target_network = deepcopy(network.to(device)).requires_grad_(False)
        self.critic_optimizer = make_adam(network.critics, settings.learning_rate)
        self.actor_optimizer = None
        if isinstance(network, ContinuousGoalNetwork):
            self.actor_optimizer = make_adam(network.actor, settings.learning_rate)
        self.buffer = HindsightBuffer(spaces, settings.replay_steps)
        self.detector = SuccessDetector(spaces.copies)
        self.graph: CoordinateGraph | None = None
        self.update_count = self.pending_steps = 0
        self.metrics: dict[str, float] = {}

    def add_transition(self, transition: Transition, extras: Extras) -> None:
        is_success = self.detector.detect_successes(transition)
        self.buffer.add(transition, is_success)
        if self.buffer.stop >= self._settings.warm_up_steps:
            self.pending_steps += len(transition)
        self._record_successes(transition, is_success, extras)

    def is_update_due(self) -> bool:
        return self.pending_steps >= self._settings.steps_per_update

    def run_update(self) -> GoalSpaceUpdate:
        self._prepare_update()
        while self.is_update_due():
            self._run_gradient_step()
            self.pending_steps -= self._settings.steps_per_update
        return self.get_actor_update()

    def get_actor_update(self) -> GoalSpaceUpdate:
        return GoalSpaceUpdate(
            copy_weights(self.network), self.graph, self.update_count > 0, self._has_task()
        )

    def get_evaluation_policy(self, rng: np.random.Generator) -> GoalSpacePolicy:
        return self.make_policy(self._spaces, self.graph if self._spaces.goal_size else None, rng)

    def make_policy(
        self, spaces: Spaces, graph: CoordinateGraph | None, rng: np.random.Generator
    ) -> GoalSpacePolicy:
        """With the target weights, which average out the noise of the latest gradient steps."""
        noise = EVALUATION_NOISE * self._noise_scale
        return GoalSpacePolicy(spaces, deepcopy(self.target_network), graph, rng, noise)

    def get_metrics(self) -> dict[str, float]:
        return dict(self.metrics)

    def finish(self) -> str | None:
        return None if self.update_count else UNTRAINED_NOTE

    def get_shards(self) -> Shards:
        return self.buffer.get_shards()

    def load_shards(self, shards: Shards) -> None:
        self.buffer.load_shards(shards)

    def _record_successes(
        self, transition: Transition, is_success: np.ndarray, extras: Extras
    ) -> None:
        raise NotImplementedError

    def _sample_batch(self) -> GoalBatch:
        raise NotImplementedError

    def _compute_goal_rewards(self, before: np.ndarray, after: np.ndarray) -> np.ndarray:
        """Of about unit size, from the distances to the goal before and after each step."""
        raise NotImplementedError

    def _has_task(self) -> bool:
        detector = self.detector
        has_reward = detector.rule.criterion is None or detector.rule.max_step_reward > 0
        return bool(self._spaces.goal_size) or detector.has_success or has_reward

    def _prepare_update(self) -> None:
        if not self.update_count:
            self._fit_inputs()

    def _fit_inputs(self) -> None:
        vectors = [self._to_tensor(self.buffer.get_field(n)) for n in ("vector", "next_vector")]
        self.network.inputs.fit(*vectors)
        self.target_network.inputs.load_state_dict(self.network.inputs.state_dict())

    def _sample_uniform(self, count: int) -> np.ndarray:
        return self.rng.integers(self.buffer.start, self.buffer.stop, count)

    def _sample_hindsight_goals(self, indices: np.ndarray) -> np.ndarray:
        later_counts = self.buffer.count_later_steps(indices, self._settings.hindsight_steps - 1)
        later = self.buffer[indices + self._spaces.copies * self.rng.integers(later_counts + 1)]
        return self.network.inputs.get_achieved_goals(later["next_vector"])

    def _run_gradient_step(self) -> None:
        network, batch = self.network, self._sample_batch()
        steps, goal_inputs = self.buffer[batch.indices], (batch.goals, batch.is_task)
        inputs = network.inputs(*map(self._to_tensor, (steps["vector"], *goal_inputs)))
        values = network.compute_values(inputs, self._to_tensor(steps["action"]))
        loss = F.mse_loss(values, self._compute_td_targets(batch).expand_as(values))
        _minimize(self.critic_optimizer, loss)
        self.update_count += 1
        self.metrics["value_loss"] = loss.item()
        if self.update_count % POLICY_DELAY:
            return
        if isinstance(network, ContinuousGoalNetwork) and self.actor_optimizer:
            _minimize(self.actor_optimizer, self._compute_actor_loss(network, inputs, batch))
        with torch.no_grad():
            for target, source in zip(
                self.target_network.parameters(), network.parameters(), strict=True
            ):
                target.lerp_(source, TARGET_RATE)

    def _compute_actor_loss(
        self, network: ContinuousGoalNetwork, inputs: Tensor, batch: GoalBatch
    ) -> Tensor:
        """A fixed cost that kept actions within the limit would stop an untrained body."""
        outputs, is_task = network.actor(inputs), self._to_tensor(batch.is_task)
        actions = outputs.tanh()
        values = network.compute_values(inputs, actions, critic_count=1)[0]
        weights = torch.where(is_task, MIN_ACTION_COST, self.goal_action_cost)
        costs = weights * outputs.square().sum(1)  # the tanh's gradient vanishes at the bounds
        mean_square = actions[~is_task].square().mean().nan_to_num()
        excess = F.relu(mean_square / self._settings.get_action_limit(self._spaces) ** 2 - 1)
        return (costs - values).mean() + ACTION_LIMIT_WEIGHT * excess**2

    @torch.no_grad()
    def _compute_td_targets(self, batch: GoalBatch) -> Tensor:
        """Over `n_step` steps, or fewer at the end of an episode or of the buffer."""
        settings, network = self._settings, self.network
        later_counts = self.buffer.count_later_steps(batch.indices, settings.n_step - 1)
        offsets = np.arange(settings.n_step)[:, None]
        window = self.buffer[
            batch.indices + self._spaces.copies * np.minimum(offsets, later_counts)
        ]
        discounts = np.where(batch.is_task, settings.task_discount, settings.goal_discount)
        rewards = np.stack([self._compute_rewards(batch, steps) for steps in window])
        returns = (rewards * discounts**offsets * (offsets <= later_counts)).sum(0)

        last = window[-1]
        # An episode that ends at its own goal would have continued for another.
        is_terminal = last["terminated"] & (batch.is_task | ~last["is_success"])
        inputs = network.inputs(
            *map(self._to_tensor, (last["next_vector"], batch.goals, batch.is_task))
        )
        outputs = network(inputs).cpu().numpy()
        noise = TARGET_NOISE * self._noise_scale
        outputs += noise * self.rng.standard_normal(outputs.shape, np.float32)
        actions = self._to_tensor(network.to_actions(outputs, last["next_illegal_actions"]))
        next_values = self.target_network.compute_values(inputs, actions).amin(0)
        weights = discounts ** (later_counts + 1) * ~is_terminal
        return (
            self._to_tensor(returns.astype("f"))
            + self._to_tensor(weights.astype("f")) * next_values
        )

    def _compute_rewards(self, batch: GoalBatch, steps: np.ndarray) -> np.ndarray:
        achieved = (
            self.network.inputs.get_achieved_goals(steps[n]) for n in ("vector", "next_vector")
        )
        distances = (np.linalg.norm(batch.goals - points, axis=1) for points in achieved)
        task_rewards = self.detector.compute_task_rewards(steps["reward"], steps["is_success"])
        is_final = steps["terminated"] & self.detector.has_success
        return np.where(
            batch.is_task,
            task_rewards * np.where(is_final, SUCCESS_REWARD, STEP_REWARD_SCALE),
            STEP_REWARD_SCALE * self._compute_goal_rewards(*distances),
        )

    def _to_tensor(self, array: np.ndarray) -> Tensor:
        return torch.as_tensor(np.ascontiguousarray(array), device=self._device)


def _minimize(optimizer: torch.optim.Optimizer, loss: Tensor) -> None:
    """The actor's loss passes through a critic, whose gradients are not needed."""
    optimizer.zero_grad()
    loss.backward(inputs=optimizer.param_groups[0]["params"])
    optimizer.step()
