"""The settings of `td3-her`, and of the explorer's table `agent.goal_space`."""

import math
from typing import Annotated, Literal

from pydantic import Field

from cairn.algorithms.goal_space.buffer import make_step_dtype
from cairn.core.settings import PositiveFloat, PositiveInt, Settings, UnitFloat
from cairn.core.spaces import Spaces


class TD3Settings(Settings):
    warm_up_steps: PositiveInt = 8000
    """Random steps before the first update."""
    replay_steps: PositiveInt = 500_000
    steps_per_update: PositiveInt = 4
    batch_size: PositiveInt = 256
    learning_rate: PositiveFloat = 1e-3
    width: PositiveInt = Field(256, le=4096)
    """Of each network's two hidden layers."""
    critics: PositiveInt = Field(2, le=16)
    n_step: PositiveInt = Field(1, le=100)
    """The rewards that a TD target sums."""
    goal_discount: UnitFloat = 0.98
    task_discount: UnitFloat = 0.99
    """Where observations have no `desired_goal`."""
    hindsight_steps: PositiveInt = Field(150, le=10_000)
    """A hindsight goal was achieved at most this many steps later."""
    noise: UnitFloat = 0.2
    """The mean standard deviation of the action noise. Each episode draws its own."""

    def get_action_limit(self, spaces: Spaces) -> float:
        return 1.0

    def get_noise_scale(self, spaces: Spaces) -> float:
        """Noise falls more slowly than the limit, since smaller noise would not move a body."""
        return math.sqrt(self.get_action_limit(spaces))

    def estimate_bytes(self, spaces: Spaces, steps: int) -> int:
        # Building a graph copies the vectors.
        return 2 * min(self.replay_steps, steps) * make_step_dtype(spaces).itemsize


class GoalSpaceSettings(TD3Settings):
    steps_per_update: PositiveInt = 8
    width: PositiveInt = Field(128, le=4096)
    critics: PositiveInt = Field(1, le=16)
    n_step: PositiveInt = Field(3, le=100)
    goal_discount: UnitFloat = 0.96
    hindsight_steps: PositiveInt = Field(50, le=10_000)
    max_landmarks: PositiveInt = Field(400, le=4000)
    task_share: UnitFloat = 0.5
    """The fraction of episodes that pursue the task."""
    action_limit: Annotated[PositiveFloat, Field(le=1)] | Literal["auto"] = "auto"
    """On the root mean square of the continuous actions that pursue goals.

    Large actions on many joints at once topple a body, and the rest of its episode is lost.
    """

    def get_action_limit(self, spaces: Spaces) -> float:
        if self.action_limit == "auto":
            return 1 / max(spaces.action_size - 1, 1)
        return self.action_limit if spaces.action_size else 1.0
