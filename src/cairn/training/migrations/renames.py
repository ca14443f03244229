"""The keys of format 5, and their names in format 6."""

from typing import Any

from cairn.core.checkpointable import StateDict


def rename_keys(state: StateDict, renames: dict[str, str]) -> StateDict:
    return {renames.get(key, key): value for key, value in state.items()}


def rename_parameters(weights: Any) -> Any:
    """Of the explorer's networks, whose keys are dotted paths."""
    return weights and {
        ".".join(EXPLORER_MODULES.get(part, part) for part in key.split(".")): tensor
        for key, tensor in weights.items()
    }


HISTORY = {"walkthroughs": "demonstrations", "atlas": "graph_summary", "clip": "video"}
EPISODE = {"serial": "episode_id"}
VIDEO = {"serial": "episode_id", "pictures": "frames", "intents": "goal_summaries"}
GRAPH_SUMMARY = {"moments": "step_ids", "familiarity": "visit_counts", "traffic": "edge_counts"}
GOAL_STATE = {
    "aim": "goal_id",
    "closest": "min_goal_distance",
    "arrived": "has_arrived",
    "patience": "steps_until_timeout",
    "fresh": "is_first_goal",
    "trail": "recent_landmarks",
    "steps_on_trail": "stalled_steps",
    "for_task": "is_task_episode",
    "earned": "positive_return",
}
EXPLORER_MODULES = {
    "perception": "state_encoder",
    "metric": "reachability",
    "first_action": "inverse_model",
    "scenery": "background",
    "whole_view": "full_frame_projection",
    "place": "projection",
    "outlook": "future_encoder",
    "locomotion": "q_network",
    "body": "trunk",
    "fixed_codes": "fixed_goal_codes",
    "target_code": "goal_encoder",
}
NETWORK_SIZES = {"channels": "encoder_channels", "width": "hidden_size"}
ROLLOUT_STEP = {
    "previous": "previous_action",
    "log_chance": "log_probability",
    "aim": "goal_id",
    "own": "is_on_policy",
}
CELL = {"bookmark": "simulator_state", "route": "actions", "seen": "visit_count"}
GO_EXPLORE_ROLLOUT = {
    "route": "actions",
    "left": "remaining_steps",
    "visited": "visited_keys",
    "origin": "start_key",
    "dull_steps": "steps_since_rare_cell",
}
NORMALIZER = {
    "warmed_up": "is_warmed_up",
    "_scale": "return_scale",
    "_pending": "pending_transitions",
    "_paid": "pending_rewards",
    "_figures": "metrics",
}
BONUS = {
    "_optimiser": "_optimizer",
    "whitener": "observation_normalizer",
    "coder": "feature_encoder",
    "_visits": "_visit_counts",
    "inverse": "inverse_model",
    "forward": "forward_model",
    "inverses": "inverse_covariances",
    "_seen": "_visited_hashes",
    "fitted": "is_fitted",
    "_store": "_episode_buffer",
    "_steps": "_step_count",
    "_due": "_next_fit_step",
    "sizes": "memory_sizes",
    "far": "new_landmark_threshold",
    "loop": "loop_closure_threshold",
    "_founded": "_new_landmark_count",
    "_largest": "_largest_graph",
}
EPISODE_MAP = {
    "serial": "episode_id",
    "steps": "step_count",
    "born": "creation_steps",
    "neighbours": "neighbors",
    "current": "current_landmark",
    "streak": "candidate_step_count",
}
