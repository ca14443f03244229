"""The settings that a new run has in a built-in environment, unless its user says otherwise."""

from typing import Any

from cairn.envs import atari

ATARI = {"frame_size": (54, 42)}  # upright, and the convolutions reach every edge of it
GO_EXPLORE_ON_ATARI = {"frame_size": (52, 40)}  # what its cells were tuned on
CAIRN_ON_MONTEZUMA = ATARI | {
    "env_args": {"end_on_death": True, "episode_steps": 600},
    "agent": {
        "bootstrap_steps": 16_000,
        "stored_frames": 200_000,
        "view_updates": 120,
        "place_updates": 40,
        "locomotion_updates": 300,
        # The screen shows the player's position, so the belief adds little.
        "place_weight": 0.1,
        "near_steps": 3,
        "fixed_camera": True,
        "clock_groups": 8,
        # A room has a few hundred landmarks, which wide averages would make indistinguishable.
        "familiar_radii": 1.5,
        "surrounding_hops": 1,
        # Many rare states were reached by chance, and no policy can return to them.
        "target_powers": ((1, 3), (1, 2)),
        "depth": "time",
        "targets": 30,
        "min_goal_episodes": 1,
        "visits_per_target": 2,
        "remembered_targets": 300,
        "caution": 0.03,
        # Random actions are often fatal.
        "fatal_steps": 5,
        "recent_share": 0.7,
        "stuck_steps": 20,
        "try_untried": False,
    },
}


def find_preset(env: str, method: str) -> dict[str, Any]:
    if (env, method) == ("montezuma", "cairn"):
        return CAIRN_ON_MONTEZUMA
    if env in atari.BUILT_IN:
        return GO_EXPLORE_ON_ATARI if method == "go-explore" else ATARI
    return {}
