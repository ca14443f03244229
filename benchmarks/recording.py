"""What recording episodes costs in CPU time, and exporting them in memory.

python benchmarks/recording.py doom-maze --steps 50000

Two runs differ by more than recording costs, so the recorders' own calls are timed within one.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from unittest.mock import patch

import tyro

import cairn
from cairn.core.allocator import keep_freed_memory
from cairn.training.recorders import ArchiveCallback
from cairn.training.recording import ActionRecorder, ObservationRecorder
from cairn.training.trainer import Trainer
from cairn.training.video_callback import SuccessVideoCallback

TIMED_METHODS = {
    (ActionRecorder, ObservationRecorder): ("add_step", "end_episode", "begin_episode"),
    (ArchiveCallback, SuccessVideoCallback): ("before_update", "after_step", "on_training_end"),
}
# VmHWM, since `ru_maxrss` would include the memory of the parent at the fork.
EXPORT_PROGRAM = """
import re, sys, cairn
cairn.load(sys.argv[1]).export_dataset("benchmark-v0")
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""

cpu_seconds: Counter[str] = Counter()


def time_method(owner: type, name: str, label: str, clock=time.thread_time) -> None:
    method = getattr(owner, name)

    def timed(*arguments):
        start_time = clock()
        method(*arguments)
        cpu_seconds[label] += clock() - start_time

    patch.object(owner, name, timed).start()


def main(env: str, /, method: str = "random", steps: int = 50_000, distraction: str = "") -> None:
    """Print the recorders' fraction of the training process's CPU time, and the export's peak."""
    keep_freed_memory()
    time_method(Trainer, "train", "training", time.process_time)
    for owners, names in TIMED_METHODS.items():
        for owner in owners:
            for name in names:
                time_method(owner, name, "recording")
    with tempfile.TemporaryDirectory() as directory:
        run = cairn.explore(env, method, steps, distraction=distraction, out=f"{directory}/run")
        datasets_path = Path(directory, "datasets")
        peak_kibibytes = subprocess.check_output(
            [sys.executable, "-c", EXPORT_PROGRAM, run.path],
            env=os.environ | {"MINARI_DATASETS_PATH": str(datasets_path)},
        ).split()[-1]
        dataset_bytes = sum(path.stat().st_size for path in datasets_path.rglob("*"))
    recording, training = cpu_seconds["recording"], cpu_seconds["training"]
    print(f"Recording: {recording / steps * 1e6:.1f} µs per step, {recording / training:.1%}")
    print(f"Export: {dataset_bytes / 1e6:,.0f} MB, peak {int(peak_kibibytes) * 1024e-6:,.0f} MB")


if __name__ == "__main__":
    tyro.cli(main)
