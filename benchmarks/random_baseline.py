"""Coverage of a random policy with repeated actions in a Doom maze.

python benchmarks/random_baseline.py doom-maze-large --steps 500000 --forward 5
"""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import tyro

from cairn.envs.doom import DoomMaze

NUM_ENVS = 8
ZIPF_EXPONENT = 2
MAX_REPEAT_STEPS = 20


def main(maze: str, /, steps: int = 500_000, forward: float = 1, seed: int = 0) -> None:
    """Repeat random actions for Zipf-distributed durations. Print coverage and goals reached.

    Args:
        maze: A built-in name, or a .wad or .txt file.
        steps: Total steps over all environments.
        forward: The sampling weight of the forward action. Every other action has weight 1.
        seed: Seeds the policy and the environments.
    """
    weights = np.array([forward, *[1] * 6]) / (forward + 6)

    def run_random_policy(rng: np.random.Generator) -> tuple[list[tuple[float, float]], float]:
        step_count = steps // NUM_ENVS
        repeat_counts = rng.zipf(ZIPF_EXPONENT, step_count).clip(max=MAX_REPEAT_STEPS)
        actions = rng.choice(len(weights), step_count, p=weights).repeat(repeat_counts)[:step_count]
        positions, goal_count = [], 0.0
        with DoomMaze(maze) as env:
            env.reset(seed=int(rng.integers(2**31)))
            for action in actions:
                _, reward, terminated, truncated, _ = env.step(action)
                positions.append(env.true_position())
                goal_count += reward
                if terminated or truncated:
                    env.reset()
        return positions, goal_count

    with DoomMaze(maze) as env:
        floor_plan = env.floor_plan()
    with ThreadPoolExecutor(NUM_ENVS) as pool:
        paths, goal_count = zip(
            *pool.map(run_random_policy, np.random.default_rng(seed).spawn(NUM_ENVS)), strict=True
        )
    visited = set(map(tuple, (np.concatenate(paths) // floor_plan.cell_size).tolist()))
    coverage = np.mean([tuple(cell) in visited for cell in floor_plan.cells.tolist()])
    print(json.dumps({"coverage": round(coverage, 3), "goals": int(sum(goal_count))}))


if __name__ == "__main__":
    tyro.cli(main)
