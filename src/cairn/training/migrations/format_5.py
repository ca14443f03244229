"""Format 5 had one agent in place of an actor and a learner, and other names.

It had no calibration, no action masks and no success criterion.
"""

from dataclasses import asdict
from typing import Any

import gymnasium as gym
import numpy as np

from cairn.core.checkpointable import StateDict
from cairn.core.spaces import Spaces, make_observation_dtype
from cairn.core.success import SuccessRule
from cairn.data.preprocessing.actions import ActionCodec
from cairn.data.preprocessing.encoding import Encoding
from cairn.training.migrations import renames
from cairn.training.migrations.format_5_agents import (
    split_agent,
    upgrade_episode,
    upgrade_normalizer,
)
from cairn.training.migrations.renames import rename_keys

ENCODING: StateDict = {"is_basic": True, "value_ranges": {}}
_HISTORY_DEFAULTS: StateDict = {
    "restored_at": [],
    "uses_restore": False,
    "notes": [],
    "first_flag_step": None,
    "has_success_history": False,
    "env_digest": None,
    "env_spaces": None,
    "end_note": None,
}


def upgrade_checkpoint(state: StateDict, is_user_bonus: bool) -> StateDict:
    state = add_action_masks(state, state["record"]["spaces"]["actions"])
    history = _upgrade_history(state["record"])
    if envs := state["envs"]:
        envs["rng"] = np.random.default_rng(0).bit_generator.state
        for env in envs["copies"]:
            env["played"] = rename_keys(env["played"], renames.EPISODE)
    agent = split_agent(state["agent"], history, is_user_bonus)
    return {"history": history, "agent": agent, "envs": envs, "shards": state["parts"]}


def upgrade_shard(shard: StateDict, spaces: Spaces) -> StateDict:
    if "frames" in shard:  # format 1 stored bare frames
        frames = shard.pop("frames")
        shard["observations"] = spaces.blank(len(frames))
        shard["observations"]["frame"] = frames
    shard = add_action_masks(shard, spaces.actions)
    if "serial" in shard:
        return upgrade_episode(shard)
    if "cells" in shard:
        return shard | {"cells": [rename_keys(cell, renames.CELL) for cell in shard["cells"]]}
    return shard


def upgrade_curiosity(state: StateDict, is_user_bonus: bool, action_space: gym.Space) -> StateDict:
    state = add_action_masks(
        state, ActionCodec(action_space, Encoding(**ENCODING)).factors.action_count
    )
    normalizer = upgrade_normalizer(state["stream"], is_user_bonus)
    return {"normalizer": normalizer, "encoding": ENCODING, "episode_ids": state["episode"]}


def add_action_masks(value: Any, action_count: int) -> Any:
    """`value`, with masks that allow every action in each array of observations that has none."""
    if isinstance(value, np.ndarray) and value.dtype.names == ("vector", "frame"):
        shapes = value.dtype["vector"].shape, value.dtype["frame"].shape, (action_count,)
        observations = np.zeros(value.shape, make_observation_dtype(*shapes))
        observations["vector"], observations["frame"] = value["vector"], value["frame"]
        return observations
    if isinstance(value, dict):
        return {key: add_action_masks(item, action_count) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(add_action_masks(item, action_count) for item in value)
    return value


def _upgrade_history(record: StateDict) -> StateDict:
    history = _HISTORY_DEFAULTS | rename_keys(record, renames.HISTORY)
    history |= {"encoding": ENCODING, "success_rule": asdict(SuccessRule())}
    for key in ("episodes", "demonstrations"):
        history[key] = [rename_keys(episode, renames.EPISODE) for episode in history[key]]
    for key, table in (("graph_summary", renames.GRAPH_SUMMARY), ("video", renames.VIDEO)):
        history[key] = history[key] and rename_keys(history[key], table)
    return history
