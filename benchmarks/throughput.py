"""Prints a run's throughput in steps per second, for consecutive windows of steps.

python benchmarks/throughput.py runs/longest
"""

from pathlib import Path

import numpy as np
import tyro

import cairn


def main(run: Path, /, window_steps: int = 300_000) -> None:
    """Also print the last window's ratio to the second. The first fills the episode buffer.

    Args:
        run: A run of at least three windows.
        window_steps: The length of a window.
    """
    steps, seconds = np.array([(r["steps"], r["seconds"]) for r in cairn.load(run).metrics]).T
    ends = np.arange(0, steps[-1] + 1, window_steps)
    throughputs = window_steps / np.diff(np.interp(ends, steps, seconds))
    for end, throughput in zip(ends[1:], throughputs, strict=True):
        print(f"Up to {end:,.0f}: {throughput:,.0f} steps/s")
    print(f"Last window / second window: {throughputs[-1] / throughputs[1]:.2f}")


if __name__ == "__main__":
    tyro.cli(main)
