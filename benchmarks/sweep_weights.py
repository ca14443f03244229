"""Sweeps the weight of each bonus, with the learners alone as baselines.

python benchmarks/sweep_weights.py
"""

import tempfile
from pathlib import Path

import tyro

from cairn.bonuses.registry import BONUSES
from cairn.training.config import resolve
from cairn.training.lifecycle import start_run
from cairn.training.run_directory import RunDirectory

CORRIDOR = {"threads": 1, "frame_size": [12, 12]}  # its native image size


def run_trial(env: str, method: str, weight: float | None, steps: int, seed: int) -> str:
    """Steps to the first reward and the return of the last 50 episodes, or else the coverage."""
    agent = {} if weight is None else {"bonus": {"weight": weight}}
    base = CORRIDOR if env == "corridor" else {}
    config = resolve(base, env=env, method=method, steps=steps, seed=seed, agent=agent)
    with tempfile.TemporaryDirectory() as temporary_directory:
        run_directory = RunDirectory(Path(temporary_directory))
        start_run(run_directory, config)
        history = run_directory.load().history
    if history.first_reward_step is None:
        return f"({history.metrics[-1]['coverage']:.2f})"
    return f"{history.first_reward_step / 1000:.0f}k/{history.metrics[-1]['recent_return']:.2f}"


def main(
    env: str = "corridor",
    methods: tuple[str, ...] = ("ppo", "dqn", *BONUSES),
    weights: tuple[float, ...] = (0.1, 1.0, 10.0),
    steps: int = 80_000,
    seeds: tuple[int, ...] = (0, 1, 2),
) -> None:
    """Print a table row per method, with a column per weight and an entry per seed."""
    for method in methods:
        method_weights = [None] if method in ("ppo", "dqn") else weights
        cells = [
            ", ".join(run_trial(env, method, w, steps, seed) for seed in seeds)
            for w in method_weights
        ]
        print(f"| `{method}` | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    tyro.cli(main)
