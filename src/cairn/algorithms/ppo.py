"""Proximal policy optimization (Schulman et al., 2017), with a value head per reward.

A task reward is sparse and ends with its episode; a bonus is dense and nonstationary. Separate
heads (Burda et al., 2019) keep the errors of one out of the estimate of the other.
"""

from collections.abc import Callable
from copy import deepcopy
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from cairn.algorithms.base import ActorUpdate, Extras
from cairn.algorithms.model_free import (
    FrameStackActor,
    LearnerSettings,
    ModelFreeAlgorithm,
    ModelFreeLearner,
    NetworkName,
)
from cairn.core.returns import compute_gae
from cairn.core.settings import NonNegativeFloat, PositiveFloat, PositiveInt, UnitFloat
from cairn.core.spaces import Spaces
from cairn.data.observations import stack_observations
from cairn.data.samplers import sample_minibatches
from cairn.data.transition import Transition
from cairn.networks.distributions import ActionDistribution, make_distribution
from cairn.networks.heads import ActorCritic, to_network_inputs
from cairn.networks.optimization import apply_gradient_step
from cairn.policies.base import to_indices
from cairn.policies.feedforward import ActorCriticOutput, ActorCriticPolicy

BONUS_HEAD = 1

type Rollout = dict[str, np.ndarray]


class PPOSettings(LearnerSettings):
    network: NetworkName = "tiny"
    rollout_steps: PositiveInt = 32
    """Steps of each environment between updates."""
    epochs: PositiveInt = 4
    bonus_discount: UnitFloat = 0.99
    gae_lambda: UnitFloat = 0.9
    clip: PositiveFloat = 0.2
    entropy_weight: NonNegativeFloat = 0.03
    value_weight: NonNegativeFloat = 0.5
    max_gradient_norm: PositiveFloat = 0.5

    def estimate_bytes(self, spaces: Spaces, steps: int) -> int:
        # Each step has two stacks, which are copied once more for training.
        row_count = min(self.rollout_steps * spaces.copies, steps)
        return 4 * row_count * self.frame_stack * spaces.dtype.itemsize


class PPOActor(FrameStackActor[ActorCriticPolicy]):
    transient_attributes = ("policy", "_output")
    network_type: Callable[..., nn.Module] = ActorCritic
    policy_type = ActorCriticPolicy

    def __init__(
        self, spaces: Spaces, settings: PPOSettings, rng: np.random.Generator, device: torch.device
    ) -> None:
        network = settings.make_network(self.network_type, spaces, device)
        super().__init__(self.policy_type(spaces, network, settings.frame_stack, rng))
        self._output: ActorCriticOutput

    def select_actions(self, observations: np.ndarray) -> np.ndarray:
        self._output = self.policy.compute_output(observations, self.policy_state)
        return self._output.actions

    def record_transition(self, transition: Transition) -> Extras:
        output, spaces, actions = self._output, self.policy.spaces, transition.exact_action
        if spaces.action_size:  # the density is that of the sample, before it was clipped
            actions = np.where(output.actions.clip(-1, 1) == actions, output.actions, actions)
        log_probability = self.policy.distribution.compute_log_probability(
            torch.from_numpy(output.parameters), torch.from_numpy(actions)
        )
        next_window = np.concatenate(
            [output.window[:, 1:], transition.next_observation[:, None]], axis=1
        )
        extras = {name: array.copy() for name, array in output.extras.items()} | {
            "stack": stack_observations(output.window, spaces),
            "next_stack": stack_observations(next_window, spaces),
            "previous_action": self.policy_state["previous_action"].copy(),
            "action": actions,
            "log_probability": log_probability.numpy(),
            "values": output.values,
        }
        return extras | super().record_transition(transition)


class PPOLearner(ModelFreeLearner):
    actor_type = PPOActor

    def __init__(
        self, spaces: Spaces, settings: PPOSettings, rng: np.random.Generator, device: torch.device
    ) -> None:
        network = settings.make_network(self.actor_type.network_type, spaces, device)
        super().__init__(network, settings, rng)
        self._spaces, self._settings, self._device = spaces, settings, device
        self.rollout: list[Rollout] = []

    def add_transition(self, transition: Transition, extras: Extras) -> None:
        step = {name: value for name, value in extras.items() if name != "bonus"}
        step["rewards"] = np.stack([transition.reward, extras["bonus"]], axis=1)
        self.rollout.append(step | {"terminated": transition.terminated, "ended": transition.ended})

    def is_update_due(self) -> bool:
        return len(self.rollout) >= self._settings.rollout_steps

    def run_update(self) -> ActorUpdate:
        rollout = stack_rollout(self.rollout)
        advantages = self.compute_advantages(rollout)
        steps = {name: array.reshape(-1, *array.shape[2:]) for name, array in rollout.items()}
        batch = PPOBatch(
            steps["action"],
            steps["log_probability"],
            advantages.sum(2).ravel(),
            (advantages + rollout["values"]).reshape(-1, 2),
        )
        self.metrics = run_ppo_epochs(
            lambda rows: self._evaluate_steps(steps, rows),
            batch,
            make_distribution(self._spaces),
            self.optimizer,
            self._settings,
            self._sample_minibatches,
        )
        self.rollout = []
        return self.get_actor_update()

    @torch.no_grad()
    def compute_advantages(self, rollout: Rollout) -> np.ndarray:
        """[steps, environments, 2] for each value head."""
        settings, values = self._settings, rollout["values"]
        terminated, ended = (np.stack([rollout[key]] * 2, 2) for key in ("terminated", "ended"))
        if not self.is_bonus_episodic:
            # Novelty continues after a reset, so the agent has no reason to avoid the goal.
            terminated[..., BONUS_HEAD] = ended[..., BONUS_HEAD] = False
        needs_bootstrap = ended.copy()
        needs_bootstrap[-1] = True
        rows, final_values = needs_bootstrap.any(2), np.zeros_like(values)
        final_values[rows] = self._compute_next_values(rollout, rows).cpu().numpy()
        return compute_gae(
            rollout["rewards"] * (self.reward_weights.task, self.reward_weights.bonus),
            values,
            np.where(needs_bootstrap, final_values, np.roll(values, -1, axis=0)),
            terminated,
            ended,
            np.array([settings.discount, settings.bonus_discount]),
            settings.gae_lambda,
        )

    def get_evaluation_policy(self, rng: np.random.Generator) -> ActorCriticPolicy:
        return self.actor_type.policy_type(
            self._spaces, deepcopy(self.network), self._settings.frame_stack, rng
        )

    def truncate_episodes(self) -> None:
        if self.rollout:
            self.rollout[-1]["ended"][:] = True

    def _sample_minibatches(self) -> list[np.ndarray]:
        row_count = len(self.rollout) * self._spaces.copies
        return sample_minibatches(row_count, self._settings.batch_size, self.rng)

    def _evaluate_steps(self, steps: Rollout, rows: np.ndarray) -> PPOOutputs:
        inputs = self._to_inputs(steps["stack"][rows], steps["previous_action"][rows])
        return PPOOutputs(*self.network(*inputs))

    def _compute_next_values(self, rollout: Rollout, step_mask: np.ndarray) -> Tensor:
        return self.network(*self._to_next_inputs(rollout, step_mask))[1]

    def _to_next_inputs(self, rollout: Rollout, step_mask: np.ndarray) -> tuple[Tensor, ...]:
        actions = to_indices(rollout["action"][step_mask])
        return self._to_inputs(rollout["next_stack"][step_mask], actions)

    def _to_inputs(self, stacks: np.ndarray, *arrays: np.ndarray) -> tuple[Tensor, ...]:
        return *to_network_inputs(stacks, self.network), *map(self._to_tensor, arrays)

    def _to_tensor(self, array: np.ndarray) -> Tensor:
        return torch.as_tensor(array, device=self._device)


class PPOOutputs(NamedTuple):
    parameters: Tensor
    """Of the action distribution."""
    values: Tensor
    auxiliary_loss: Tensor | float = 0.0


class PPOBatch(NamedTuple):
    """One row per step."""

    actions: np.ndarray
    old_log_probability: np.ndarray
    advantages: np.ndarray
    returns: np.ndarray


def stack_rollout(steps: list[Rollout]) -> Rollout:
    return {name: np.stack([step[name] for step in steps]) for name in steps[0]}


def run_ppo_epochs(
    evaluate: Callable[[np.ndarray], PPOOutputs],
    batch: PPOBatch,
    distribution: ActionDistribution,
    optimizer: torch.optim.Optimizer,
    settings: PPOSettings,
    sample_epoch: Callable[[], list[np.ndarray]],
) -> dict[str, float]:
    """`sample_epoch` splits the rows of `batch` into minibatches. Returns metrics."""
    device = optimizer.param_groups[0]["params"][0].device
    actions = torch.as_tensor(batch.actions, device=device)
    old_log_probability, advantages, returns = (
        torch.as_tensor(array, dtype=torch.float32, device=device) for array in batch[1:]
    )
    metrics = []
    for _ in range(settings.epochs):
        for rows in sample_epoch():
            parameters, values, auxiliary_loss = evaluate(rows)
            log_probability = distribution.compute_log_probability(parameters, actions[rows])
            ratio = (log_probability - old_log_probability[rows]).exp()
            objective = compute_clipped_objective(
                ratio, standardize(advantages[rows]), settings.clip
            )
            entropy = distribution.compute_entropy(parameters)
            value_loss = F.mse_loss(values, returns[rows], reduction="sum") / len(rows)
            loss = (
                settings.value_weight * value_loss - settings.entropy_weight * entropy - objective
            )
            apply_gradient_step(optimizer, loss + auxiliary_loss, settings.max_gradient_norm)
            metrics.append(torch.stack([entropy, value_loss]).detach())
    means = torch.stack(metrics).mean(0).tolist()
    return dict(zip(("policy_entropy", "value_loss"), means, strict=True))


def compute_clipped_objective(ratio: Tensor, advantages: Tensor, clip: float) -> Tensor:
    """The mean of min(r A, clip(r, 1 - e, 1 + e) A)."""
    return torch.minimum(ratio * advantages, ratio.clamp(1 - clip, 1 + clip) * advantages).mean()


def standardize(values: Tensor) -> Tensor:
    return (values - values.mean()) / (values.std(correction=0) + 1e-8)


PPO = ModelFreeAlgorithm(
    "Proximal policy optimization, on the task's reward alone", PPOSettings, PPOActor, PPOLearner
)
