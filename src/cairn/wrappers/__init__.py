"""Cairn's bonuses, for other training loops."""

from cairn.wrappers.curiosity import Curiosity
from cairn.wrappers.vector import BonusWrapper

__all__ = ["BonusWrapper", "Curiosity"]
