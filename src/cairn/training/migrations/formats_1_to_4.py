"""Each function turns a state of its format into one of the next, in that format's own keys."""

import numpy as np
import torch

from cairn.core.actions import NO_ACTION
from cairn.core.checkpointable import StateDict

LONG_OVERDUE = -(2**62)  # steps; makes the explorer begin with an update, which gives it goals
_TASK_GOAL_ID = 1


def upgrade_format_1(state: StateDict) -> StateDict:
    """Format 1 kept neither the running episodes nor the explorer's goals."""
    if agent := state["agent"]:  # only the explorer had a state
        agent = agent | {
            "playing": [],
            "pilot": None,
            "late_endings": 0,
            "task_returns": [],
            "target_names": np.zeros((0, 2), int),
            "steps_due": LONG_OVERDUE if agent["rounds"] else agent["steps_due"],
        }
    return state | {"agent": agent, "envs": None}


def upgrade_format_2(state: StateDict) -> StateDict:
    """Format 2 had no demonstrations, no restores and no table of tried actions."""
    agent = state["agent"] | ({"untried": {"_tried": {}}} if "champion" in state["agent"] else {})
    if "_rollout" in (learner := agent.get("learner", {})) and "_previous" not in learner:
        _add_previous_action_input(learner)
    for env in state["envs"]["copies"] if state["envs"] else ():
        env |= {name: env["played"][name] for name in ("steps", "total_reward")}
    return state | {"agent": agent, "record": state["record"] | {"walkthroughs": []}}


def _add_previous_action_input(ppo: StateDict) -> None:
    """An embedding of zeros leaves the policy's output unchanged."""
    action_count, feature_count = ppo["network"]["policy.weight"].shape
    ppo["network"]["previous_action.weight"] = torch.zeros(action_count + 1, feature_count)
    ppo["_previous"] = np.full(len(ppo["_history"]["_fresh"]), NO_ACTION)
    ppo["_rollout"] = [step | {"previous": ppo["_previous"]} for step in ppo["_rollout"]]
    # The optimizer indexes parameters by position, and the 4 of the two heads now come one later.
    optimizer = ppo["_optimiser"]
    indices = optimizer["param_groups"][0]["params"]
    embedding_index = len(indices) - 4
    indices.append(len(indices))
    optimizer["state"] = {
        index + (index >= embedding_index): moments for index, moments in optimizer["state"].items()
    }


def upgrade_format_3(state: StateDict) -> StateDict:
    """Up to format 3 the explorer's networks had one size, and it had no PPO locomotion."""
    added = {"sizes": {"channels": 32, "width": 384}, "walker": None}
    return state | {"agent": state["agent"] | (added if "champion" in state["agent"] else {})}


def upgrade_format_4(state: StateDict) -> StateDict:
    """Up to format 4 the explorer had one kind of encoder, and kept no earlier goals."""
    if "champion" not in (agent := state["agent"]):
        return state
    sizes = agent["sizes"] | {"fixed_camera": False, "clock_groups": 0}
    for goal_state in agent["navigator"]["journeys"] if agent["pilot"] else ():
        goal_state |= {"for_task": goal_state["aim"] == _TASK_GOAL_ID, "earned": 0.0}
    return state | {"agent": agent | {"sizes": sizes, "earlier_targets": np.zeros((0, 2), int)}}


UPGRADES = (upgrade_format_1, upgrade_format_2, upgrade_format_3, upgrade_format_4)
