"""Upgrades what earlier releases stored, as it is read. No other module knows an old format."""

from typing import Any

import gymnasium as gym

from cairn.core.checkpointable import StateDict
from cairn.core.spaces import Spaces
from cairn.training.migrations import format_5, format_6
from cairn.training.migrations.formats_1_to_4 import UPGRADES

FORMAT_VERSION = 7


def upgrade_checkpoint(state: StateDict, method: str) -> StateDict:
    version = state["format"]
    for upgrade in UPGRADES[version - 1 :]:
        state = upgrade(state)
    if version <= 5:
        state = format_5.upgrade_checkpoint(state, is_user_bonus=":" in method)
    if version <= 6:
        state = format_6.upgrade_checkpoint(state)
    return state


def upgrade_shard(shard: StateDict, spaces: Spaces) -> StateDict:
    """Shards are written once, so a resumed run holds those of earlier formats too."""
    version = shard.pop("format", 5)
    if version <= 6:
        shard = format_6.upgrade_shard(shard)
    return format_5.upgrade_shard(shard, spaces) if version <= 5 else shard


def upgrade_config(values: dict[str, Any]) -> dict[str, Any]:
    if isinstance(method := values.get("method"), str):
        values["method"] = method.replace("cairn.studies.", "cairn.experiments.")
    match values:
        case {"agent": {"learner": {"rollout_steps": _} as ppo_settings}}:
            ppo_settings.setdefault("network", "small")  # the only one up to format 3
        case {"agent": {"landmark_radius": _} as explorer_settings}:
            explorer_settings.setdefault("min_goal_episodes", 1)  # as up to format 6
    return values


def upgrade_curiosity(state: StateDict, bonus: str, action_space: gym.Space) -> StateDict:
    version = state.get("format", 5)
    if version <= 5:
        state = format_5.upgrade_curiosity(state, ":" in bonus, action_space)
    if version <= 6:
        state["encoding"] = state["encoding"] | format_6.ENCODING
    return state
