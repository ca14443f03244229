"""Coverage, success, time and memory of one method on one maze, over several seeds.

python benchmarks/explore_maze.py doom-maze-large --out runs/large
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import tyro

import cairn

KIBIBYTES_PER_GB = 1e9 / 1024


def main(
    maze: str,
    /,
    out: Path,
    method: str = "cairn",
    steps: int = 500_000,
    seeds: tuple[int, ...] = (0, 1, 2),
    doom_map: str | None = None,
    episode_steps: int | None = None,
    episodes: int = 50,
) -> None:
    """Run `cairn explore` once per seed, one after another, and print a JSON line for each.

    Args:
        maze: A built-in name, or a .wad or .txt file.
        out: The parent directory of the runs, one per seed.
        method: A method from `cairn list`.
        steps: Steps per run.
        seeds: The seeds to run.
        doom_map: The map to play, if not the file's first.
        episode_steps: The episode step limit. By default, the maze's limit.
        episodes: Evaluation episodes after a run that found the reward.
    """
    for seed in seeds:
        run_directory = out / f"seed-{seed}"
        command = [sys.executable, "-m", "cairn", "explore", maze, "--method", method]
        command += ["--steps", str(steps), "--seed", str(seed), "--out", str(run_directory)]
        env_args = {"doom_map": doom_map, "episode_steps": episode_steps}
        command += [f"--env-arg={key}={value}" for key, value in env_args.items() if value]
        start_time = time.monotonic()
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            sys.exit(f"The run for seed {seed} failed.")
        minutes = (time.monotonic() - start_time) / 60

        run = cairn.load(run_directory)
        summary = run.summary
        row = {key: summary[key] for key in ("coverage", "late_coverage", "first_reward_step")}
        row["success"] = run.evaluate(episodes)["success"] if row["first_reward_step"] else None
        row |= {"minutes": minutes, "peak_gb": usage.ru_maxrss / KIBIBYTES_PER_GB}
        rounded = {key: value and round(value, 3) for key, value in row.items()}
        print(json.dumps({"seed": seed, **rounded}), flush=True)


if __name__ == "__main__":
    tyro.cli(main)
