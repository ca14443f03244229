"""Success rate of `navigate` on goal images sampled uniformly from a run's Doom maze.

python benchmarks/navigate.py runs/large doom-maze-large
"""

import json
import time
from pathlib import Path

import numpy as np
import tyro
from ground_truth import NEAR_UNITS, sample_goal_images

import cairn
from cairn.envs.doom import make_doom


def main(
    run: Path,
    maze: str,
    /,
    doom_map: str | None = None,
    goals: int = 50,
    episodes: int = 30,
    seed: int = 0,
) -> None:
    """Print a JSON line per goal, and then the means over all goals.

    Args:
        run: A run of the method cairn.
        maze: The maze that it explored.
        doom_map: The map that it played, if not the file's first.
        goals: The number of goal images.
        episodes: The limit for each goal.
        seed: Seeds goal sampling and navigation.
    """
    with make_doom(maze, doom_map=doom_map) as env:
        images, positions = zip(*sample_goal_images(env, goals, seed), strict=True)
    start_time, rows = time.monotonic(), []
    results = cairn.load(run).navigate_each(images, episodes=episodes, seed=seed)
    for position, result in zip(positions, results, strict=True):
        goal_distance = (
            float(np.linalg.norm(position - result["position"])) if result["on_map"] else np.inf
        )
        is_near = goal_distance < NEAR_UNITS
        row = {key: result[key] for key in ("on_map", "ambiguous", "reached", "steps")}
        row |= {"near": is_near, "near_in_first_episode": is_near and result["episodes"] == 1}
        rows.append(row | {"reached_but_far": result["reached"] and not is_near})
        print(
            json.dumps(
                row | {"goal_distance": round(goal_distance, 0) if result["on_map"] else None}
            ),
            flush=True,
        )
    means = {key: round(float(np.mean([row[key] for row in rows])), 2) for key in rows[0]}
    print(json.dumps(means | {"seconds": round(time.monotonic() - start_time)}))


if __name__ == "__main__":
    tyro.cli(main)
