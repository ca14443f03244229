"""The public interface of a trained policy."""

from typing import Any

import gymnasium as gym
import numpy as np
from torch import nn

from cairn.core.actions import NO_ACTION
from cairn.core.arrays import Array, cast_array
from cairn.core.errors import InputError
from cairn.core.spaces import Spaces
from cairn.data.episodes import is_noop_transition
from cairn.data.space_codec import SpaceCodec

PolicyState = dict[str, Array]
"""What a policy remembers of its episodes. Each array has one row per environment."""


class Policy(nn.Module):
    """Maps observations to actions. `Run.load_policy` returns one.

    `predict` works in the environment's own spaces. The other methods work on preprocessed
    observations and actions, and `forward` on tensors, with no random draw.
    `select_actions` and `record_step` also take tensors (see `core.arrays`), for export.
    """

    detects_noops = False
    """Whether `record_step` reads `is_noop`."""

    def __init__(self, spaces: Spaces, rng: np.random.Generator) -> None:
        super().__init__()
        self.spaces, self.rng = spaces, rng
        self.codec: SpaceCodec

    @property
    def observation_space(self) -> gym.Space:
        return self.codec.observation_space

    @property
    def action_space(self) -> gym.Space:
        return self.codec.action_space

    def predict(
        self,
        observation: Any,
        state: PolicyState | None = None,
        episode_start: Any = None,
        deterministic: bool = False,
        action_masks: Any = None,
    ) -> tuple[Any, PolicyState]:
        """Returns the action and the next state, as Stable-Baselines3's `predict` does.

        Args:
            observation: One observation of the environment, or a batch along the first axis.
            state: From the previous call; None at the start of the episodes.
            episode_start: Whether each observation is the first of its episode.
            deterministic: Take the best action, with no sampling and no stall recovery.
            action_masks: The environment's mask for each observation, true where legal.
        """
        observations, is_batch = self.codec.encode_observations(observation, action_masks)
        actions, state = self.predict_encoded(observations, state, episode_start, deterministic)
        env_actions = self.codec.decode_actions(actions)
        return env_actions if is_batch else env_actions[0], state

    def predict_encoded(
        self,
        observations: np.ndarray,
        state: PolicyState | None,
        episode_start: Any,
        deterministic: bool,
    ) -> tuple[np.ndarray, PolicyState]:
        """`predict` after preprocessing. It leaves `state` unchanged."""
        batch_size = len(observations)
        is_first = np.ravel(False if episode_start is None else episode_start).astype(bool)
        state = self.get_initial_state(batch_size) if state is None else state
        if len(state["previous_action"]) != batch_size or len(is_first) not in (1, batch_size):
            raise InputError(
                f"There are {batch_size} observations, but `state` has "
                f"{len(state['previous_action'])} rows and `episode_start` has {len(is_first)}."
            )
        state = {name: array.copy() for name, array in state.items()}
        if "last_action" in state:
            is_noop = is_noop_transition(state.pop("last_observation"), observations, 0)
            self.record_step(state, state.pop("last_action"), is_noop)
            self.reset_state(state, np.broadcast_to(is_first, batch_size))
        actions = self.select_actions(observations, state, deterministic)
        # A repeated or random action may be illegal by now.
        rng = np.random.default_rng(0) if deterministic else self.rng
        if actions.ndim == 1:
            actions = self.spaces.action_factors.resample_illegal(
                actions, observations["illegal_actions"], rng
            )
        last_step = {"last_observation": observations.copy(), "last_action": to_indices(actions)}
        return actions, state | last_step

    def get_initial_state(self, batch_size: int) -> PolicyState:
        return {"previous_action": np.full(batch_size, NO_ACTION)}

    def select_actions(
        self, observations: Array, state: PolicyState, deterministic: bool = False
    ) -> Array:
        """[batch] indices, or [batch, action_size] floats. Updates `state` in place.

        `record_step` must follow.
        """
        raise NotImplementedError

    def record_step(self, state: PolicyState, actions: Array, is_noop: Array) -> None:
        """Update `state` with the actions that were taken, and which of them changed nothing."""
        state["previous_action"] = cast_array(actions, "int64")

    def reset_state(self, state: PolicyState, reset_mask: np.ndarray) -> None:
        if reset_mask.any():
            for name, initial in self.get_initial_state(1).items():
                state[name][reset_mask] = initial


def to_indices(actions: Array) -> Array:
    """For `record_step`. A continuous policy reads only whether there was a previous action."""
    return actions if actions.ndim == 1 else cast_array(0 * actions[:, 0], "int64")
