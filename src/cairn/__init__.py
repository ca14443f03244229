"""Exploration for sparse-reward reinforcement learning: map, return, explore."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from cairn.core.errors import EnvError, InputError

if TYPE_CHECKING:
    from cairn.api import Run, explore, load
    from cairn.bonuses.base import Bonus, BonusSettings
    from cairn.env_checker import check
    from cairn.envs.demonstrations import Recorder
    from cairn.envs.distraction import distract
    from cairn.envs.floor import WithPosition
    from cairn.experiments.compare import compare
    from cairn.experiments.registry import experiment
    from cairn.policies.base import Policy
    from cairn.wrappers import BonusWrapper, Curiosity

__all__ = [
    "Bonus",
    "BonusSettings",
    "BonusWrapper",
    "Curiosity",
    "EnvError",
    "InputError",
    "Policy",
    "Recorder",
    "Run",
    "WithPosition",
    "check",
    "compare",
    "distract",
    "experiment",
    "explore",
    "load",
]

_HOMES = {
    "api": ("Run", "explore", "load"),
    "bonuses.base": ("Bonus", "BonusSettings"),
    "env_checker": ("check",),
    "envs.distraction": ("distract",),
    "envs.floor": ("WithPosition",),
    "envs.demonstrations": ("Recorder",),
    "policies.base": ("Policy",),
    "wrappers": ("BonusWrapper", "Curiosity"),
    "experiments.compare": ("compare",),
    "experiments.registry": ("experiment",),
}


def __getattr__(name: str) -> Any:
    # Most of these import torch, which takes seconds that `cairn --help` should not wait for.
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"cairn.{module}"), name)
    raise AttributeError(f"module 'cairn' has no attribute {name!r}")
