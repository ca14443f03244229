"""What PPO and DQN share. They learn from a task reward and a bonus, whatever its kind."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch
from pydantic import Field
from torch import nn

from cairn.algorithms.base import Actor, ActorUpdate, Learner, PolicyActor
from cairn.core.encoders import ENCODER_SPECS
from cairn.core.settings import PositiveFloat, PositiveInt, Settings, UnitFloat
from cairn.core.spaces import Spaces
from cairn.data.observations import get_stacked_spaces
from cairn.networks.optimization import copy_weights, make_adam
from cairn.policies.feedforward import FrameStackPolicy

MAX_FRAME_STACK = 16
NetworkName = Literal["tiny", "small", "nature"]


class LearnerSettings(Settings):
    network: NetworkName = "small"
    learning_rate: PositiveFloat = 3e-4
    discount: UnitFloat = 0.99
    batch_size: PositiveInt = 256
    frame_stack: PositiveInt = Field(default=1, le=MAX_FRAME_STACK)
    """How many of the episode's latest observations the policy sees."""

    def make_network(
        self, network_type: Callable[..., nn.Module], spaces: Spaces, device: torch.device
    ) -> nn.Module:
        stacked_spaces = get_stacked_spaces(spaces, self.frame_stack)
        return network_type(stacked_spaces, ENCODER_SPECS[self.network]).to(device)


@dataclass(frozen=True)
class RewardWeights:
    """They change with the estimated scales, so learners store raw rewards and weight them late."""

    task: float = 1.0
    bonus: float = 0.0


class FrameStackActor[PolicyT: FrameStackPolicy](PolicyActor[PolicyT]):
    def apply_update(self, update: ActorUpdate) -> None:
        self.policy.network.load_state_dict(update.weights)


class ModelFreeLearner(Learner):
    """`add_transition` expects each step's bonus as `extras["bonus"]`."""

    transient_attributes = ("reward_weights", "is_bonus_episodic")

    def __init__(
        self, network: nn.Module, settings: LearnerSettings, rng: np.random.Generator
    ) -> None:
        self.network, self.rng = network, rng
        self.optimizer = make_adam(network, settings.learning_rate)
        self.metrics: dict[str, float] = {}
        self.reward_weights, self.is_bonus_episodic = RewardWeights(), True

    def get_metrics(self) -> dict[str, float]:
        return dict(self.metrics)

    def get_actor_update(self) -> ActorUpdate:
        return ActorUpdate(copy_weights(self.network))


@dataclass(frozen=True)
class ModelFreeAlgorithm:
    """It becomes an `Algorithm` when it is paired with a bonus, or with none."""

    summary: str
    settings_type: type[LearnerSettings]
    make_actor: Callable[[Spaces, Any, np.random.Generator, torch.device], Actor]
    make_learner: Callable[[Spaces, Any, np.random.Generator, torch.device], ModelFreeLearner]
