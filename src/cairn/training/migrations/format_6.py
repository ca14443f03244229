"""In format 6 the explorer's Q network pursued every goal, and there was no outcome model.

Its exploration and task values are kept exactly. The outcome model starts empty, which leaves the
stored policy's actions unchanged, and the iteration that fills it is made due.
"""

import numpy as np
import torch

from cairn.algorithms.explorer.config import ExplorerSettings
from cairn.algorithms.explorer.untried_actions import pack_tried_columns
from cairn.core.checkpointable import StateDict
from cairn.core.devices import seed_torch
from cairn.core.spaces import Spaces
from cairn.networks.goal_q_network import ExplorerNetwork
from cairn.networks.outcome_model import LOCALIZATION_SHAPE

ENCODING: StateDict = {"has_continuous_actions": False, "has_goal_space": False}
_LAST_LAYER = "q_network.trunk.5"
_OVERDUE_STEPS = 2**40


def upgrade_checkpoint(state: StateDict) -> StateDict:
    history = state["history"]
    history |= {"archive": None, "encoding": history["encoding"] | ENCODING}
    actor, learner = state["agent"]["actor"], state["agent"]["learner"]
    if "best_policy" not in learner:
        return state
    spaces = Spaces(**history["spaces"])
    with seed_torch(np.random.default_rng(0)):
        settings = ExplorerSettings.parse(state["agent"]["fixed_settings"])
        initial_weights = ExplorerNetwork(spaces, settings).state_dict()
    added_weights = {
        name: tensor
        for name, tensor in initial_weights.items()
        if name.startswith(("outcome_model.", "subgoal_policy."))
    }
    best_policy, final_fit = learner["best_policy"], learner["final_fit"]
    for owner, key in ((learner, "network"), (best_policy, "weights"), (final_fit, "network")):
        if owner.get(key):
            owner[key] = _merge_goal_codes(owner[key]) | added_weights
    if learner["iteration"] or final_fit:
        learner["steps_until_update"] = -_OVERDUE_STEPS
    actor["scope"] = learner["scope"] = "run"
    learner["layout_test"] = None, 0
    learner |= {"tabular_model": {"outcome_counts": {}, "is_enabled": False}, "action_table": {}}
    if final_fit:
        final_fit["action_table"] = {}
    untried = actor["untried_actions"]
    untried["tried_columns"] = pack_tried_columns(untried["tried_columns"])
    localization = np.zeros((spaces.copies, 1, *LOCALIZATION_SHAPE), np.float32)
    actor["policy_state"] |= {
        "localization": localization,
        "next_localization": localization.copy(),
        "noop_mask": np.zeros((spaces.copies, spaces.action_factors.column_count), bool),
    }
    return state


def upgrade_shard(shard: StateDict) -> StateDict:
    """The due iteration replaces the goal set. The history has its own copy of the graph."""
    return {} if "goal_set" in shard or "plan" in shard else shard


def _merge_goal_codes(weights: StateDict) -> StateDict:
    """Q was trunk(state, action) · code(goal). With fixed codes, that is one linear layer."""
    codes = weights["q_network.fixed_goal_codes"]
    code_size = codes.shape[1]
    merged = {
        name: torch.einsum(
            "gc,hc...->hg...", codes / code_size**0.5, weights[name].unflatten(0, (-1, code_size))
        ).flatten(0, 1)
        for name in (f"{_LAST_LAYER}.weight", f"{_LAST_LAYER}.bias")
    }
    removed = ("q_network.fixed_goal_codes", "q_network.goal_encoder.")
    return {name: value for name, value in weights.items() if not name.startswith(removed)} | merged
