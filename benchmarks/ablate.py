"""The explorer in a maze, whole or with one component removed, scored by true positions.

python benchmarks/ablate.py doom-maze-large --out runs/ablations

A component with no setting is patched here, so the package needs no ablation-only settings.
A run that has its `result.json` is not repeated.
"""

import json
import shutil
from contextlib import ExitStack
from pathlib import Path
from typing import Literal, get_args
from unittest.mock import patch

import numpy as np
import tyro
from goal_attempts import AttemptRecorder

import cairn
from cairn.core.allocator import keep_freed_memory
from cairn.networks import outcome_model
from cairn.training.callbacks import CheckpointCallback
from cairn.training.config import resolve
from cairn.training.coverage import CoverageTracker
from cairn.training.run_directory import RunDirectory
from cairn.training.trainer import Trainer

Variant = Literal[
    "whole", "no-return", "no-filter", "uniform-goals", "ppo-locomotion", "random-exploration"
]
COVERAGE_LEVELS = (0.9, 0.95)
COVERAGE_INTERVAL_STEPS = 50_000

PATCHES = {
    # No frontier goal exists, so none is pursued and no route to one is sampled for training.
    "no-return": [
        patch("cairn.algorithms.explorer.goal_set.sample_goals", lambda *_: np.zeros(0, int))
    ],
    # A uniform prior outweighs the previous step, so each frame is matched by itself.
    "no-filter": [patch.object(outcome_model, "TELEPORT_PROBABILITY", 1e12)],
}
SETTINGS = {
    "no-return": {"task_share": 0},
    "uniform-goals": {"target_powers": [[0, 0]]},
    "ppo-locomotion": {"locomotion": "ppo"},
    "random-exploration": {"explore_temperature": 1e9, "explore_repeat_steps": 20},
}


def summarize_coverage(trainer: Trainer) -> dict:
    """An episode counts once it has ended."""
    tracker, steps, curve = CoverageTracker(trainer.history.floor), 0, []
    for episode in trainer.get_checkpoint().history.episodes:
        tracker.add([episode])
        steps += episode.steps
        curve.append((steps, round(tracker.get_metrics()["coverage"], 3)))
    budget = trainer.config.steps  # the last vector step may exceed it
    by_interval = {
        (min(step, budget) - 1) // COVERAGE_INTERVAL_STEPS: value for step, value in curve
    }
    return {"coverage": list(by_interval.values())} | {
        f"steps_to_{level}": next((step for step, value in curve if value >= level), None)
        for level in COVERAGE_LEVELS
    }


def summarize_attempts(rows: list[dict], first_step: int) -> dict:
    late = [row for row in rows if row["start_step"] >= first_step]
    groups = {"arrived": late, "arrived_unless_cut": [row for row in late if not row["is_cut"]]}
    return {"attempts": len(late)} | {
        key: round(np.mean([row["arrived"] for row in group]), 2) if group else None
        for key, group in groups.items()
    }


def run_variant(config, directory: Path, evaluation_steps: list[int]) -> dict:
    run_directory, recorder, success = RunDirectory(directory), AttemptRecorder(), {}
    with config.open_envs() as envs, run_directory.lock():
        trainer, checkpoints = Trainer(config, envs), CheckpointCallback(run_directory)
        run_directory.write_config(config)
        for steps in evaluation_steps:
            trainer.config = config.model_copy(update={"steps": steps})
            trainer.train([recorder])
            checkpoints.save(trainer)
            if trainer.history.first_reward_step:
                success[steps] = cairn.load(directory).evaluate(50)["success"]
        rows = recorder.score_attempts(trainer)
        result = summarize_coverage(trainer) | summarize_attempts(rows, config.steps // 2)
    (directory / "attempts.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return result | {"first_reward_step": trainer.history.first_reward_step, "success": success}


def main(
    maze: str,
    /,
    out: Path,
    variants: tuple[Variant, ...] = get_args(Variant),
    steps: int = 200_000,
    seeds: tuple[int, ...] = (0, 1, 2),
    evaluate_at: tuple[int, ...] = (),
    episode_steps: int | None = None,
) -> None:
    """Print a JSON line per run. Its attempts are those of the run's second half.

    Args:
        maze: A built-in name, or a .wad or .txt file.
        out: The parent directory of the runs. Each gets an `attempts.jsonl`, a line per attempt.
        variants: The ablations to run.
        steps: Steps per run.
        seeds: The seeds to run.
        evaluate_at: Step counts at which to evaluate 50 episodes, besides the last.
        episode_steps: The episode step limit. By default, the maze's limit.
    """
    keep_freed_memory()  # as the command does
    env_args = {"episode_steps": episode_steps} if episode_steps else {}
    for variant in variants:
        for seed in seeds:
            directory = out / f"{variant}-{seed}"
            if not (result_path := directory / "result.json").exists():
                shutil.rmtree(directory / "checkpoint", ignore_errors=True)
                values = {"steps": steps, "env_args": env_args, "agent": SETTINGS.get(variant, {})}
                with ExitStack() as stack:
                    for patcher in PATCHES.get(variant, ()):
                        stack.enter_context(patcher)
                    config = resolve(values, env=maze, seed=seed)
                    result = run_variant(config, directory, sorted({*evaluate_at, steps}))
                result_path.write_text(json.dumps({"variant": variant, "seed": seed} | result))
            print(result_path.read_text(), flush=True)


if __name__ == "__main__":
    tyro.cli(main)
