"""The default method on tasks of three families, and beside Stable-Baselines3 on two of them.

python benchmarks/tasks.py --out runs/tasks

A finished run is not repeated, and a stopped one continues from its checkpoint. A stopped
comparison with a peer starts again.
"""

import json
import resource
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import mean

import gymnasium as gym
import tyro
from task_evaluation import evaluate_success
from task_peers import measure_cairn, measure_peer

import cairn
from cairn.core.allocator import keep_freed_memory

EPISODES = 100
BUDGETS = {
    "MountainCar-v0": 100_000,
    "Acrobot-v1": 100_000,
    "MountainCarContinuous-v0": 50_000,
    "Taxi-v4": 200_000,
    "FrozenLake8x8-v1": 300_000,
    "PointMaze_Large-v3": 300_000,
    "MiniGrid-DoorKey-8x8-v0": 125_000,
    "MiniGrid-MultiRoom-N6-v0": 1_000_000,
    "MiniGrid-KeyCorridorS4R3-v0": 1_250_000,
    "MiniGrid-KeyCorridorS6R3-v0": 2_500_000,
    "AntMaze_UMaze-v5": 2_000_000,
}
PEER_EVALUATION_INTERVALS = {"PointMaze_Large-v3": 4000, "MiniGrid-DoorKey-8x8-v0": 16_000}
PEER_BUDGET_MULTIPLIER = 2  # of the steps that Cairn took, which decides whether it took half


def run_task(task: str, seed: int, steps: int, directory: Path) -> dict:
    keep_freed_memory()  # as the command does
    if not (directory / "config.toml").exists():
        cairn.explore(task, steps=steps, seed=seed, out=directory)
    if (run := cairn.load(directory)).summary["steps"] < steps:
        run.resume(steps)
    peak_kilobytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    success = evaluate_success(run.load_policy(), [gym.make(task) for _ in range(EPISODES)])
    minutes = round(run.summary["seconds"] / 60, 1)
    return {"success": success, "minutes": minutes, "gigabytes": round(peak_kilobytes / 1e6, 1)}


def compare_with_peer(task: str, seed: int, steps: int, directory: Path) -> dict:
    keep_freed_memory()
    interval = PEER_EVALUATION_INTERVALS[task]
    rows = measure_cairn(task, seed, steps, interval)
    peer_steps = PEER_BUDGET_MULTIPLIER * (rows[-1]["steps"] if rows else steps)
    return {"cairn": rows, "peer": measure_peer(task, seed, peer_steps, interval)}


def load_or_measure(function, task: str, seed: int, steps: int, out: Path) -> dict:
    name = f"{task}-{seed}"
    if not (path := out / f"{function.__name__}-{name}-{steps}.json").exists():
        with ProcessPoolExecutor(1) as pool:  # a new process, for its peak memory
            result = pool.submit(function, task, seed, steps, out / name).result()
        path.write_text(json.dumps({"task": task, "seed": seed, "steps": steps} | result))
    print(text := path.read_text(), flush=True)
    return json.loads(text)


def main(
    out: Path,
    tasks: tuple[str, ...] = tuple(BUDGETS),
    seeds: tuple[int, ...] = (0, 1, 2),
    steps: int | None = None,
    table: bool = True,
    peers: bool = True,
) -> None:
    """Print a JSON line per run, and then each task's mean success.

    Args:
        out: The parent directory of the runs.
        tasks: Gymnasium ids. One that has no budget here needs --steps.
        seeds: The seeds to run.
        steps: Replaces each task's budget. Raising it later continues the same runs.
        table: Whether to measure the success after the budget.
        peers: Whether to compare with Stable-Baselines3.
    """
    out.mkdir(parents=True, exist_ok=True)
    successes = defaultdict(list)
    for task in tasks:
        for seed in seeds:
            arguments = task, seed, steps or BUDGETS[task], out
            if table:
                successes[task].append(load_or_measure(run_task, *arguments)["success"])
            if peers and task in PEER_EVALUATION_INTERVALS:
                load_or_measure(compare_with_peer, *arguments)
    for task, rates in successes.items():
        print(f"{task}: {mean(rates):.2f}, from {rates}")


if __name__ == "__main__":
    tyro.cli(main)
