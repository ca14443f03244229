"""End-to-end throughput, compared with Stable-Baselines3's PPO and with engines alone.

python benchmarks/speed.py doom-maze-large --out runs/speed

Leave the machine idle. Cairn's times include its start, its checkpoints and its report.
"""

import json
import subprocess
import sys
import time
from pathlib import Path
from typing import Literal, NamedTuple, get_args

import baselines
import numpy as np
import tomli_w
import tyro

MATCHED_SETTINGS = {
    "copies": baselines.NUM_PROCESSES,
    "frame_size": [baselines.SIDE_PIXELS] * 2,
    "agent": {
        "learner": {
            "network": "nature",
            "rollout_steps": baselines.ROLLOUT_STEPS,
            "epochs": baselines.EPOCHS,
            "batch_size": baselines.BATCH_STEPS,
            "gae_lambda": 0.95,
            "entropy_weight": 0,
        }
    },
}
BASELINE_STEPS = {"sb3": 16_384, "engines": 128_000}


class Row(NamedTuple):
    baseline: str
    settings: dict


Name = Literal["ppo", "ppo-matched", "cairn", "random"]
ROWS = {
    "ppo": Row("sb3", {"method": "ppo", "steps": 500_000}),
    "ppo-matched": Row("sb3", {"method": "ppo", "steps": 61_440, **MATCHED_SETTINGS}),
    "cairn": Row("sb3", {"method": "cairn", "steps": 500_000}),
    "random": Row("engines", {"method": "random", "steps": 500_000}),
}


def time_command(*command: object) -> tuple[float, str]:
    start_time = time.monotonic()
    process = subprocess.run([sys.executable, *map(str, command)], capture_output=True, text=True)
    if process.returncode:
        sys.exit(process.stderr)
    return time.monotonic() - start_time, process.stdout


def main(
    env: str,
    /,
    out: Path,
    rows: tuple[Name, ...] = get_args(Name),
    seeds: tuple[int, ...] = (0, 1, 2),
    env_arg: tyro.conf.UseAppendAction[tuple[str, ...]] = (),
) -> None:
    """Print each row's speed ratio and range. The baseline runs before and after each run.

    Args:
        env: As for `cairn explore`.
        out: The parent directory of the run directories.
        rows: The configurations to time.
        seeds: One repetition per seed.
        env_arg: As for `cairn explore`. {run} stands for the name of each run.
    """
    out.mkdir(parents=True, exist_ok=True)

    def make_arguments(name: str, seed: int) -> list[str]:
        pairs = (pair.replace("{run}", f"{name}-{seed}") for pair in env_arg)
        return [env, f"--seed={seed}", *(f"--env-arg={pair}" for pair in pairs)]

    def time_baseline(baseline: str, steps: int, seed: int) -> float:
        """Extrapolate the seconds for `steps` from a short run. Baseline throughput is constant."""
        steps_flag = f"--steps={BASELINE_STEPS[baseline]}"
        seconds, stdout = time_command(
            baselines.__file__, baseline, *make_arguments(baseline, seed), steps_flag
        )
        loop_timing = json.loads(stdout.splitlines()[-1])
        return seconds + loop_timing["seconds"] * (steps / loop_timing["steps"] - 1)

    for name in rows:
        baseline, settings = ROWS[name]
        config, steps = out / f"{name}.toml", settings["steps"]
        config.write_text(tomli_w.dumps(settings | {"device": "cpu"}))
        ratios, before = [], time_baseline(baseline, steps, seeds[0])
        for seed in seeds:
            path_flags = f"--config={config}", f"--out={out / f'{name}-{seed}'}"
            cairn_seconds, _ = time_command(
                "-m", "cairn", "explore", *make_arguments(name, seed), *path_flags
            )
            after = time_baseline(baseline, steps, seed)
            baseline_seconds, before = (before + after) / 2, after
            ratios.append(baseline_seconds / cairn_seconds)
            rates = f"{steps / cairn_seconds:,.0f} against {steps / baseline_seconds:,.0f} steps/s"
            print(f"{name}, seed {seed}: {rates}", flush=True)
        spread = f"{min(ratios):.2f} to {max(ratios):.2f}"
        print(f"{name}: {np.mean(ratios):.2f} times {baseline} ({spread})", flush=True)


if __name__ == "__main__":
    tyro.cli(main)
