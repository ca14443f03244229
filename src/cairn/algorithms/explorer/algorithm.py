"""The explorer's entry in the registry."""

from cairn.algorithms.base import Algorithm
from cairn.algorithms.explorer.config import ExplorerSettings
from cairn.algorithms.explorer.scope import ScopedActor, ScopedLearner
from cairn.networks.settings import ARCHITECTURE_SETTINGS

EXPLORER = Algorithm(
    "Maps landmarks, returns to the map's edge, explores from there",
    ExplorerSettings,
    ScopedActor,
    ScopedLearner,
    fixed_settings=ARCHITECTURE_SETTINGS,
    accepts_demonstrations=True,
)
