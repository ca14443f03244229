"""Baselines that learn nothing."""

import numpy as np

from cairn.algorithms.base import Algorithm, Learner, PolicyActor
from cairn.core.settings import Settings
from cairn.core.spaces import Spaces
from cairn.policies.open_loop import RandomPolicy


class RandomLearner(Learner):
    stage = "random actions"
    transient_attributes = ("_max_repeat_steps",)

    def __init__(self, spaces: Spaces, max_repeat_steps: int) -> None:
        self._spaces, self._max_repeat_steps = spaces, max_repeat_steps

    def get_evaluation_policy(self, rng: np.random.Generator) -> RandomPolicy:
        return RandomPolicy(self._spaces, self._max_repeat_steps, rng)


def _make_algorithm(summary: str, max_repeat_steps: int) -> Algorithm:
    return Algorithm(
        summary,
        Settings,
        lambda spaces, _settings, rng, _device: PolicyActor(
            RandomPolicy(spaces, max_repeat_steps, rng)
        ),
        lambda spaces, *_: RandomLearner(spaces, max_repeat_steps),
    )


RANDOM = _make_algorithm("A uniformly random action at every step", 1)
HELD_RANDOM = _make_algorithm("Random actions, each repeated for a random duration", 20)
