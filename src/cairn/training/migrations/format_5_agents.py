"""Splits the agent of format 5 into an actor and a learner."""

import numpy as np

from cairn.algorithms.explorer.controller import GoalState
from cairn.core.actions import NO_ACTION
from cairn.core.checkpointable import StateDict
from cairn.networks.belief import LSTM_SIZE
from cairn.training.migrations import renames
from cairn.training.migrations.renames import rename_keys, rename_parameters

RANDOM_EPISODE_COUNT = 32  # the first of a run, whose actions were random


def split_agent(agent: StateDict, history: StateDict, is_user_bonus: bool) -> StateDict:
    fixed_settings = {}
    if "champion" in agent:
        actor, learner = _split_explorer(agent, history)
        fixed_settings = rename_keys(agent["sizes"], renames.NETWORK_SIZES)
    elif "learner" in agent:
        actor, learner = _split_model_free(agent, is_user_bonus)
    elif "best" in agent:
        actor, learner = _split_go_explore(agent)
    else:
        actor, learner = _upgrade_repeater(agent, history), {}
    return {"actor": actor, "learner": learner, "fixed_settings": fixed_settings}


def upgrade_episode(episode: StateDict) -> StateDict:
    added = {"has_flag": False, "flagged_step": None, "is_demonstration": episode["serial"] < 0}
    return rename_keys(episode, renames.EPISODE) | added


def upgrade_normalizer(stream: StateDict, is_user_bonus: bool) -> StateDict:
    normalizer, saved = rename_keys(stream, renames.NORMALIZER), stream["bonus"]
    normalizer.setdefault("is_warmed_up", bool(normalizer["metrics"]))  # derived in format 2
    # A user's bonus keeps its own names, unless it derives from a built-in one.
    if is_user_bonus and not ({"whitener", "_optimiser"} <= set(saved) or "comparator" in saved):
        return normalizer
    normalizer["bonus"] = bonus = rename_keys(saved, renames.BONUS)
    if "gaussian" in bonus:
        bonus["max_abs_reward"] = 0.0
    if buffer := bonus.get("_episode_buffer"):
        episodes = list(map(upgrade_episode, buffer["episodes"]))
        bonus["_episode_buffer"] = {"episodes": episodes, "running_env_indices": buffer["playing"]}
    if "maps" in bonus:
        bonus["maps"] = [rename_keys(graph, renames.EPISODE_MAP) for graph in bonus["maps"]]
        largest = bonus["_largest_graph"]
        bonus["_largest_graph"] = largest and rename_keys(largest, renames.GRAPH_SUMMARY)
    return normalizer


def _upgrade_repeater(repeater: StateDict, history: StateDict) -> StateDict:
    """An actor's state. Format 1 stored none of it."""
    num_envs = history["spaces"]["copies"]
    repeat = [repeater.get(key, np.zeros(num_envs, np.int64)) for key in ("_action", "_left")]
    return {
        "rng": repeater.get("_rng") or np.random.default_rng(history["steps"]).bit_generator.state,
        "policy_state": {
            "previous_action": np.full(num_envs, NO_ACTION),
            "repeat": np.stack(repeat, axis=1),
        },
    }


def _derive_learner_rng(state: StateDict) -> StateDict:
    """The actor continues the generator that both shared, and the learner jumps far ahead in it."""
    generator = np.random.PCG64()
    generator.state = state  # type: ignore[assignment]
    return dict(generator.jumped().state)


def _split_explorer(agent: StateDict, history: StateDict) -> tuple[StateDict, StateDict]:
    num_envs, pilot = history["spaces"]["copies"], agent["pilot"]
    actor = _upgrade_repeater(pilot["holder"] if pilot else {}, history)
    recurrent_state = np.zeros((num_envs, 1, 2, LSTM_SIZE), np.float32)
    goal_states, goal_outcomes = [vars(GoalState()) for _ in range(num_envs)], []
    if pilot:
        actor["policy_state"]["previous_action"] = pilot["action"]
        recurrent_state[:, 0] = pilot["memory"].numpy()
        goal_states = [
            rename_keys(state, renames.GOAL_STATE) for state in agent["navigator"]["journeys"]
        ]
        goal_outcomes = agent["navigator"]["arrivals"]
    actor["policy_state"] |= {
        "recurrent_state": recurrent_state,
        "next_recurrent_state": recurrent_state.copy(),
    }
    actor["controller"] = {"goal_states": goal_states, "goal_outcomes": []}
    actor["untried_actions"] = {"tried_columns": agent["untried"]["_tried"]}

    random_returns = [
        episode["total_reward"] for episode in history["episodes"][:RANDOM_EPISODE_COUNT]
    ]
    learner = {
        "rng": _derive_learner_rng(actor["rng"]),
        "network": rename_parameters(agent["networks"]),
        "ppo": agent["walker"] and _upgrade_ppo_locomotion(agent["walker"], history),
        "running_env_indices": agent["playing"],
        "iteration": agent["rounds"],
        "late_episode_count": agent["late_endings"],
        "steps_until_update": agent["steps_due"],
        "metrics": agent["metrics"],
        "best_policy": agent["champion"]
        | {"weights": rename_parameters(agent["champion"]["weights"])},
        "task_returns": agent["task_returns"],
        "task_scores": list(agent["task_returns"]),
        "goal_outcomes": goal_outcomes,
        "success_rule": None,
        "has_task_goal": agent["knows_reward"],
        # Step rewards are only in the shards, which a policy is loaded without.
        "has_dense_rewards": bool(random_returns) and all(random_returns),
        "is_rotation_action": agent["circling"],
        "final_fit": {},
        "active_goal_ids": np.array([state["goal_id"] for state in goal_states]),
        "goal_step_ids": agent["target_names"],
        "past_goal_step_ids": agent["earlier_targets"],
    }
    return actor, learner


def _upgrade_ppo_locomotion(walker: StateDict, history: StateDict) -> StateDict:
    mask = np.zeros((history["spaces"]["copies"], history["spaces"]["actions"]), bool)
    rollout = [
        rename_keys(step, renames.ROLLOUT_STEP) | {"illegal_actions": mask}
        for step in walker["_rollout"]
    ]
    return {
        "network": {f"layers.{key}": tensor for key, tensor in walker["network"].items()},
        "optimizer": walker["_optimiser"],
        "rollout": [step for step in rollout if "is_on_policy" in step],
    }


def _split_model_free(agent: StateDict, is_user_bonus: bool) -> tuple[StateDict, StateDict]:
    saved, stacker = agent["learner"], agent["learner"]["_history"]
    previous_action = saved.get("_previous", np.where(stacker["_fresh"], NO_ACTION, 0))
    actor = {
        "rng": saved["_rng"],
        "policy_state": {"previous_action": previous_action, "history": stacker["_earlier"]},
    }
    learner = {
        "rng": _derive_learner_rng(saved["_rng"]),
        "network": saved["network"],
        "optimizer": saved["_optimiser"],
        "metrics": saved["figures"],
    }
    if "_replay" in saved:
        actor["step_count"] = learner["step_count"] = saved["_steps"]
        learner |= {"target_network": saved["_target"], "replay_buffer": saved["_replay"]}
        learner |= {"pending_gradient_steps": 0, "is_target_update_due": False}
    else:
        learner["rollout"] = [rename_keys(step, renames.ROLLOUT_STEP) for step in saved["_rollout"]]
    normalizer = agent["bonus"] and upgrade_normalizer(agent["bonus"], is_user_bonus)
    return actor, {
        "learner": learner,
        "normalizer": normalizer,
        "max_reward": agent["largest_reward"],
    }


def _split_go_explore(agent: StateDict) -> tuple[StateDict, StateDict]:
    added = {"start_key": b"", "steps_since_rare_cell": 0}  # in format 4
    actor = {
        "rng": agent["rng"],
        "best": rename_keys(agent["best"], renames.CELL),
        "rollouts": {
            env_index: added | rename_keys(rollout, renames.GO_EXPLORE_ROLLOUT)
            for env_index, rollout in agent["rollouts"].items()
        },
        "reached_keys": agent["arrivals"],
        "step_count": agent["steps"],
    }
    return actor, {"best_actions": agent["best"]["route"]}
