"""Pairs a model-free algorithm with a bonus."""

from typing import Any

import numpy as np
import torch
from pydantic import Field, create_model

from cairn.algorithms.base import Actor, ActorUpdate, Algorithm, Extras, Learner, Shards
from cairn.algorithms.model_free import (
    LearnerSettings,
    ModelFreeAlgorithm,
    ModelFreeLearner,
    RewardWeights,
)
from cairn.bonuses.base import Bonus, BonusSettings
from cairn.bonuses.normalizer import IntrinsicRewardNormalizer
from cairn.core.settings import NonNegativeFloat, Settings
from cairn.core.spaces import Spaces
from cairn.data.graph_summary import GraphSummary
from cairn.data.transition import Transition
from cairn.policies.base import Policy

NO_UPDATE_NOTE = (
    "The run stopped before the learner's first update, so its policy is untrained. "
    "Raise --steps above `warm_up_steps` for DQN, or `rollout_steps` times `copies` for PPO."
)


class ModelFreeSettings(Settings):
    task_weight: NonNegativeFloat = 1.0
    """Multiplies the task's reward, after it is divided by the largest seen. Logs ignore it."""
    learner: LearnerSettings


class IntrinsicRewardSettings(ModelFreeSettings):
    bonus: BonusSettings


class IntrinsicRewardLearner(Learner):
    """Computes each step's bonus, and sets the weights of both rewards for `learner`."""

    def __init__(
        self,
        learner: ModelFreeLearner,
        normalizer: IntrinsicRewardNormalizer | None,
        settings: ModelFreeSettings,
    ) -> None:
        self.learner, self.normalizer, self._settings = learner, normalizer, settings
        self.max_reward = 0.0
        learner.is_bonus_episodic = normalizer is None or normalizer.bonus.episodic

    def add_transition(self, transition: Transition, extras: Extras) -> None:
        self.max_reward = max(self.max_reward, float(np.abs(transition.reward).max()))
        normalizer = self.normalizer
        bonus = (
            normalizer.compute_intrinsic_reward(transition)
            if normalizer
            else np.zeros_like(transition.reward)
        )
        self.learner.add_transition(transition, extras | {"bonus": bonus})

    def is_update_due(self) -> bool:
        return self.learner.is_update_due() or bool(
            self.normalizer and self.normalizer.is_update_due()
        )

    def run_update(self) -> ActorUpdate:
        if self.normalizer and self.normalizer.is_update_due():
            self.normalizer.run_update()
        if not self.learner.is_update_due():
            return self.learner.get_actor_update()
        task_weight = self._settings.task_weight / (self.max_reward or 1)
        self.learner.reward_weights = RewardWeights(
            task_weight, self.normalizer.weight if self.normalizer else 0.0
        )
        return self.learner.run_update()

    def get_actor_update(self) -> ActorUpdate:
        return self.learner.get_actor_update()

    def get_evaluation_policy(self, rng: np.random.Generator) -> Policy:
        return self.learner.get_evaluation_policy(rng)

    def get_metrics(self) -> dict[str, float]:
        return self.learner.get_metrics() | (
            self.normalizer.get_metrics() if self.normalizer else {}
        )

    def get_graph_summary(self) -> GraphSummary | None:
        return self.normalizer.bonus.get_graph_summary() if self.normalizer else None

    def finish(self) -> str | None:
        return None if self.learner.metrics else NO_UPDATE_NOTE

    def truncate_episodes(self) -> None:
        self.learner.truncate_episodes()

    def get_shards(self) -> Shards:
        return self.learner.get_shards()

    def load_shards(self, shards: Shards) -> None:
        self.learner.load_shards(shards)


def pair_with_bonus(base: ModelFreeAlgorithm, bonus_type: type[Bonus] | None) -> Algorithm:
    tables = {"learner": base.settings_type} | (
        {"bonus": bonus_type.get_settings_type()} if bonus_type else {}
    )
    fields: Any = {key: (table, Field({}, validate_default=True)) for key, table in tables.items()}
    parent = IntrinsicRewardSettings if bonus_type else ModelFreeSettings

    def make_actor(
        spaces: Spaces, settings: Any, rng: np.random.Generator, device: torch.device
    ) -> Actor:
        return base.make_actor(spaces, settings.learner, rng, device)

    def make_learner(
        spaces: Spaces, settings: Any, rng: np.random.Generator, device: torch.device
    ) -> Learner:
        learner = base.make_learner(spaces, settings.learner, rng, device)
        # The bonus comes second and has its own generator, so it changes no draw of the learner.
        bonus = bonus_type(spaces, settings.bonus, rng.spawn(1)[0], device) if bonus_type else None
        return IntrinsicRewardLearner(
            learner, IntrinsicRewardNormalizer(bonus) if bonus else None, settings
        )

    settings_type = create_model("MethodSettings", __base__=parent, **fields)
    return Algorithm(base.summary, settings_type, make_actor, make_learner)
