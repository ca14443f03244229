"""The arguments of a Doom environment."""

from typing import Literal

from pydantic import ConfigDict, Field

from cairn.core.settings import Settings


class DoomSettings(Settings):
    """`None` leaves the choice to the scenario."""

    model_config = ConfigDict(strict=True)

    doom_map: str | None = None
    episode_steps: int | None = Field(default=None, ge=1)
    sticky: float = Field(default=0.1, ge=0, lt=1)
    """Sticky actions: the probability that the previous action replaces the given one."""
    random_heading: bool | None = None
    render_mode: Literal["rgb_array"] | None = None
