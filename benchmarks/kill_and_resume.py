"""Kills a run repeatedly at random times, and validates the checkpoint after each kill.

python benchmarks/kill_and_resume.py
"""

import json
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import tyro

from cairn.training.run_directory import RunDirectory

GRACE_SECONDS = 5.0
MAX_STEPS = 10**7  # never reached; a far larger budget fails the memory check
# A short checkpoint interval, so that a kill aimed at a save does not wait long.
PROGRAM = """
from unittest.mock import patch
import cairn.cli.main
with patch.multiple(
    "cairn.training.callbacks", CHECKPOINT_INTERVAL_SECONDS=0.1, LOG_INTERVAL_STEPS=64
):
    cairn.cli.main.run()
"""
CONFIG = """
copies = 4
env_args.episode_steps = 50
[agent]
bootstrap_steps = 400
round_steps = 400
stored_frames = 2000
view_updates = 2
place_updates = 2
locomotion_updates = 2
"""


def count_running(processes: list[psutil.Process]) -> int:
    count = 0
    for process in processes:
        with suppress(psutil.Error):
            count += process.status() != psutil.STATUS_ZOMBIE
    return count


def is_saving(run: Path, since: float) -> bool:
    with suppress(FileNotFoundError):
        return (run / "checkpoint" / "state.pt.draft").stat().st_mtime > since
    return False


def main(env: str = "doom-maze", kills: int = 20, seed: int = 0) -> None:
    """Exits with an error if a checkpoint is lost, a metric duplicated or an engine orphaned."""
    rng, steps, kills_during_save, max_exit_seconds = np.random.default_rng(seed), 0, 0, 0.0
    with tempfile.TemporaryDirectory() as temporary_directory:
        run, config = Path(temporary_directory, "run"), Path(temporary_directory, "config.toml")
        config.write_text(CONFIG)
        arguments = [
            "explore",
            env,
            "--config",
            config,
            "--out",
            run,
            "--steps",
            str(MAX_STEPS),
        ]
        for kill_index in range(kills):
            event_file_count = len(list(run.glob("tensorboard/*")))
            with subprocess.Popen([sys.executable, "-c", PROGRAM, *arguments]) as process:
                while (
                    len(list(run.glob("tensorboard/*"))) == event_file_count
                ):  # until the training loop starts
                    assert process.poll() is None, "The run did not start."
                    time.sleep(0.05)
                time.sleep(rng.uniform(0, 2))
                since = time.time()
                engines = psutil.Process(process.pid).children(recursive=True)
                # Every second kill occurs during the next write of the state file.
                while kill_index % 2 and process.poll() is None and not is_saving(run, since):
                    time.sleep(0.0005)
                process.kill()
            kill_time = time.monotonic()
            while count_running(engines):
                assert time.monotonic() - kill_time < GRACE_SECONDS, "An engine outlived the run."
                time.sleep(0.02)
            max_exit_seconds = max(max_exit_seconds, time.monotonic() - kill_time)
            kills_during_save += is_saving(run, since)

            history = RunDirectory(run).load(with_shards=True).history
            lines = (run / "metrics.jsonl").read_text().splitlines()
            logged_steps = [json.loads(line)["steps"] for line in lines]
            assert history.steps >= steps, "A checkpoint was lost."
            assert sum(episode.steps for episode in history.episodes) == history.steps
            assert logged_steps == sorted(set(logged_steps)), "A metrics row was duplicated."
            steps, arguments = history.steps, ["resume", run]
    print(
        f"{kills} kills, {kills_during_save} of them in the middle of a save. The run reached step "
        f"{steps:,}, and no engine outlived it by more than {max_exit_seconds:.2f} s."
    )


if __name__ == "__main__":
    tyro.cli(main)
