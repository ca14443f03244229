"""What a bonus is. To write one, subclass `Bonus` and give it a `reward`."""

from typing import Any, ClassVar, get_type_hints

import numpy as np
import torch

from cairn.core.checkpointable import Checkpointable
from cairn.core.settings import NonNegativeFloat, PositiveInt, Settings
from cairn.core.spaces import Spaces
from cairn.data.graph_summary import GraphSummary
from cairn.data.transition import Transition


class BonusSettings(Settings):
    weight: NonNegativeFloat = 1.0
    """Multiplies the bonus, after division by the standard deviation of its discounted sum."""
    update_steps: PositiveInt = 1024
    """Steps between calls of `update`."""

    def estimate_bytes(self, spaces: Spaces, steps: int) -> int:
        return 4 * min(self.update_steps, steps) * spaces.dtype.itemsize


class Bonus(Checkpointable):
    """An intrinsic reward. Its attributes are checkpointed, as `Checkpointable` describes.

    For settings of its own, a subclass annotates `settings` with a subclass of `BonusSettings`.
    """

    settings: BonusSettings
    episodic: ClassVar[bool] = False
    """Whether it rewards novelty within the episode, so that its return ends with the episode."""

    def __init__(
        self, spaces: Spaces, settings: Any, rng: np.random.Generator, device: torch.device
    ) -> None:
        self.spaces, self.settings, self.rng, self.device = spaces, settings, rng, device
        self.setup()

    @classmethod
    def get_settings_type(cls) -> type[BonusSettings]:
        return get_type_hints(cls)["settings"]

    def save(self) -> dict[str, Any]:
        """Every attribute. Override it, with `load`, for other kinds of state."""
        return super().state_dict()

    def load(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)

    def state_dict(self) -> dict[str, Any]:
        return self.save()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.load(state)

    def _check_state_keys(self, state: dict[str, Any]) -> None:
        """A user's bonus may create attributes as it runs, or gain some, so only a rename fails."""
        keys = set(self._get_state_keys())
        is_built_in = type(self).__module__.startswith("cairn.bonuses.")
        if is_built_in or not (keys <= set(state) or keys >= set(state)):
            super()._check_state_keys(state)

    def setup(self) -> None:
        """Create the networks and memories."""

    def reward(self, transition: Transition) -> np.ndarray:
        """One number per row. It sees every step once and in order, one row per environment."""
        raise NotImplementedError

    def update(self, transitions: Transition) -> dict[str, float] | None:
        """Learn from the steps since the last call, oldest first. May return metrics to log."""
        return None

    def get_graph_summary(self) -> GraphSummary | None:
        """A graph for the report, if the bonus keeps one."""
        return None
