"""The settings of the metric and the graph. The defaults suit a first-person camera."""

from pydantic import Field

from cairn.core.settings import PositiveFloat, Settings, UnitFloat


class GraphSettings(Settings):
    landmark_radius: float = Field(0.2, gt=0, lt=1)
    """A smaller radius makes more landmarks, and merges fewer distinct positions."""
    place_weight: UnitFloat = 0.7
    """The weight of the belief embedding, against the frame embedding, in the landmark metric."""
    familiar_radii: PositiveFloat = 2.0
    """An episode that comes within this many radii of a landmark counts as a visit to it."""
    fatal_steps: int = Field(0, ge=0, le=1000)
    """Above 0, a termination without reward is a failure, and this many steps before it are
    excluded from the graph.
    """
