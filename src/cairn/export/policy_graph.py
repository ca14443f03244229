"""`Policy.predict` as one function of tensors, which `torch.onnx` can trace."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Dict
from torch import Tensor, nn

from cairn.core.actions import NO_ACTION
from cairn.core.arrays import Array
from cairn.data.episodes import is_noop_transition
from cairn.data.preprocessing.observations import Path, iterate_leaves
from cairn.data.space_codec import MASK_KEYS
from cairn.export.policy_random import TensorGenerator
from cairn.export.policy_state import StatePacker
from cairn.policies.base import Policy, to_indices

MASK_INPUT, STATE_INPUT = "action_mask", "state_in"
OUTPUT_NAMES = ("action", "state_out")


@dataclass(frozen=True)
class InputSpec:
    shape: tuple[int, ...]
    """Without the batch axis."""
    dtype: np.dtype
    path: Path | None = None
    """The keys that lead to this part of the observation; None for other inputs."""


class PolicyGraph(nn.Module):
    """Takes the tensors of `input_specs` in order, and returns those of OUTPUT_NAMES.

    It takes over `policy`, whose `predict` no longer works. `mask_spec` is that of an action mask
    outside the observation.
    """

    def __init__(self, policy: Policy, mask_spec: InputSpec | None, deterministic: bool) -> None:
        super().__init__()
        self.policy, self._deterministic = policy, deterministic
        policy.rng = TensorGenerator()  # type: ignore[assignment]
        # Recording NO_ACTION leaves the initial state as it is, so a first step needs no branch.
        initial_state = policy.get_initial_state(1) | {"last_action": np.full(1, NO_ACTION)}
        if policy.detects_noops:
            initial_state["last_observation"] = policy.spaces.blank(1)
        self._packer = StatePacker(initial_state)
        self._mask_paths = find_mask_paths(policy)
        other_specs = {MASK_INPUT: mask_spec} if mask_spec else {}
        other_specs[STATE_INPUT] = InputSpec((self._packer.size,), np.dtype(np.float32))
        self.input_specs = (
            _describe_observation(policy, {*other_specs, *OUTPUT_NAMES}) | other_specs
        )

    def forward(self, *inputs: Tensor) -> tuple[Tensor, Tensor]:
        policy, packer, packed = self.policy, self._packer, inputs[-1]
        pairs = zip(self.input_specs.values(), inputs[:-1], strict=False)
        parts = {spec.path: tensor for spec, tensor in pairs if spec.path is not None}
        masks = inputs[len(parts) : -1] or [parts[path] for path in self._mask_paths]
        observations: Any = policy.codec.reader.read_tensors(parts)
        observations["illegal_actions"] = illegal = self._read_masks(masks, packed.shape[0])

        state = packer.unpack(packed)
        if policy.detects_noops:
            is_noop: Array = is_noop_transition(state["last_observation"], observations, 0)
        else:
            is_noop = torch.zeros(packed.shape[0], dtype=torch.bool)
        policy.record_step(state, state["last_action"], is_noop)

        actions = policy.select_actions(observations, state, self._deterministic)
        if masks and actions.ndim == 1:
            if self._deterministic:
                priorities = torch.asarray(np.random.default_rng(0).random(illegal.shape[1]))
            else:
                priorities = torch.rand(illegal.shape)
            actions = policy.spaces.action_factors.replace_illegal(actions, illegal, priorities)
        state |= {"last_observation": observations, "last_action": to_indices(actions)}
        return policy.codec.action_codec.decode_tensor(actions), packer.pack(state, packed.shape[0])

    def _read_masks(self, masks: Sequence[Tensor], batch_size: int) -> Tensor:
        """A graph cannot raise an error, so a mask that allows no action is ignored."""
        if not masks:
            column_count = self.policy.spaces.action_factors.column_count
            return torch.zeros(batch_size, column_count, dtype=torch.bool)
        values = torch.cat([mask.reshape(batch_size, -1) for mask in masks], 1)
        values = values if values.dtype == torch.bool else values.float()
        illegal = self.policy.codec.action_codec.read_flat_masks(values)
        return illegal & ~illegal.all(1, keepdim=True)


def find_mask_paths(policy: Policy) -> list[Path]:
    """The parts of a dict observation that make up its action mask, if it has one."""
    leaves = dict(iterate_leaves(policy.observation_space))
    for key in MASK_KEYS:
        paths = [path for path in policy.codec.reader.paths if path[:1] == (key,)]
        size = sum(math.prod(leaves[path].shape or ()) for path in paths)
        if size in policy.codec.action_codec.mask_sizes:
            return paths
    return []


def _describe_observation(policy: Policy, reserved_names: set[str]) -> dict[str, InputSpec]:
    """An input per part that the policy reads, named by its dict keys, or else `observation`."""
    leaves, specs = dict(iterate_leaves(policy.observation_space)), {}
    for path in policy.codec.reader.paths:
        is_dict = isinstance(policy.observation_space, Dict)
        name = ".".join(map(str, path if is_dict else ("observation", *path)))
        while not name or name in reserved_names or name in specs:
            name = f"observation.{name}"
        specs[name] = InputSpec(leaves[path].shape or (), np.dtype(leaves[path].dtype), path)
    return specs
