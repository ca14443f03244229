"""The policies of PPO and DQN, which see a stack of the episode's latest observations."""

from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from cairn.core.actions import NO_ACTION
from cairn.core.arrays import Array, convert_tensor, get_namespace, select_rows
from cairn.core.spaces import Spaces
from cairn.data.observations import stack_observations
from cairn.networks.distributions import ActionDistribution, make_distribution
from cairn.networks.heads import GRU_SIZE, to_network_inputs
from cairn.policies.base import Policy, PolicyState


class FrameStackPolicy(Policy):
    def __init__(
        self, spaces: Spaces, network: nn.Module, stack_depth: int, rng: np.random.Generator
    ) -> None:
        super().__init__(spaces, rng)
        self.network, self._stack_depth = network, stack_depth

    def forward(self, *inputs: Tensor) -> Tensor | tuple[Tensor, Tensor]:
        """That of `network`, on stacked observations."""
        return self.network(*inputs)

    def get_initial_state(self, batch_size: int) -> PolicyState:
        history = self.spaces.blank(batch_size, self._stack_depth - 1)
        return super().get_initial_state(batch_size) | {"history": history}

    def _push_observations(self, observations: Array, state: PolicyState) -> tuple[Array, Array]:
        """[batch, depth] the latest observations, padded with an episode's first, and their stack.

        Tensors come as a dict of the record's fields.
        """
        is_first, history = state["previous_action"] == NO_ACTION, state["history"]
        if isinstance(observations, np.ndarray):
            history[is_first] = observations[is_first, None]
            window = np.concatenate([history, observations[:, None]], axis=1)
            state["history"] = window[:, 1:].copy()
            return window, stack_observations(window, self.spaces)
        fields, stacked = {}, dict(observations)
        for name in ("frame", "vector") if self._stack_depth > 1 else ():
            latest = observations[name][:, None]
            fields[name] = torch.cat([select_rows(is_first, latest, history[name]), latest], 1)
            history[name], stacked[name] = (
                fields[name][:, 1:],
                torch.cat(fields[name].unbind(1), -1),
            )
        return fields, stacked


class ActorCriticOutput(NamedTuple):
    actions: Array
    window: Array
    """[batch, depth] the observations that were stacked."""
    parameters: Array
    """Of the action distribution."""
    values: Array
    extras: dict[str, Array]
    """What else the learner needs to evaluate the step again."""


class ActorCriticPolicy(FrameStackPolicy):
    @cached_property
    def distribution(self) -> ActionDistribution:
        return make_distribution(self.spaces)

    def select_actions(
        self, observations: Array, state: PolicyState, deterministic: bool = False
    ) -> Array:
        return self.compute_output(observations, state, deterministic).actions

    @torch.inference_mode()
    def compute_output(
        self, observations: Array, state: PolicyState, deterministic: bool = False
    ) -> ActorCriticOutput:
        window, stacked = self._push_observations(observations, state)
        inputs, previous = to_network_inputs(stacked, self.network), state["previous_action"]
        parameters, values, extras = self._run_network(
            (*inputs, torch.as_tensor(previous, device=inputs[0].device)), state
        )
        actions = self.distribution.sample(parameters, self.rng, deterministic)
        return ActorCriticOutput(actions, window, parameters, values, extras)

    def _run_network(
        self, inputs: tuple[Tensor, ...], state: PolicyState
    ) -> tuple[Array, Array, dict[str, Array]]:
        parameters, values = convert_outputs(self(*inputs), state)
        return parameters, values, {}


class RecurrentActorCriticPolicy(ActorCriticPolicy):
    def get_initial_state(self, batch_size: int) -> PolicyState:
        recurrent_state = np.zeros((batch_size, GRU_SIZE), np.float32)
        return super().get_initial_state(batch_size) | {"recurrent_state": recurrent_state}

    def _run_network(
        self, inputs: tuple[Tensor, ...], state: PolicyState
    ) -> tuple[Array, Array, dict[str, Array]]:
        previous_state = state["recurrent_state"]
        outputs = self(*inputs, torch.as_tensor(previous_state, device=inputs[0].device))
        parameters, values, state["recurrent_state"] = convert_outputs(outputs, state)
        extras = {"state": previous_state, "next_state": state["recurrent_state"]}
        return parameters, values, extras


class EffectActorCriticPolicy(ActorCriticPolicy):
    def _run_network(
        self, inputs: tuple[Tensor, ...], state: PolicyState
    ) -> tuple[Array, Array, dict[str, Array]]:
        parameters, values, effect_logits = convert_outputs(self(*inputs), state)
        return parameters, values, {"effect_logits": effect_logits}


def convert_outputs(outputs: Iterable[Tensor], state: PolicyState) -> list[Array]:
    return [convert_tensor(output, state["previous_action"]) for output in outputs]


class EpsilonGreedyPolicy(FrameStackPolicy):
    epsilon = 0.0

    @torch.inference_mode()
    def select_actions(
        self, observations: Array, state: PolicyState, deterministic: bool = False
    ) -> Array:
        _, stacked = self._push_observations(observations, state)
        q_values = self(*to_network_inputs(stacked, self.network))
        q_values = convert_tensor(q_values, state["previous_action"])
        greedy = self.spaces.action_factors.select_best(q_values)
        if deterministic:
            return greedy
        uniform = self.rng.integers(self.spaces.actions, size=greedy.shape)
        is_random = self.rng.random(greedy.shape) < self.epsilon
        return get_namespace(greedy).where(is_random, uniform, greedy)
