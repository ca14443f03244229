"""Estimates a run's memory before it starts, and keeps enough to save it if it runs out."""

import mmap
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import torch

from cairn.algorithms.registry import find_algorithm
from cairn.core.errors import InputError
from cairn.core.resources import get_memory_limit
from cairn.envs.processes import WORKER_BYTES
from cairn.envs.vector_env import VectorEnv
from cairn.training.config import RunConfig
from cairn.training.recording import MAX_BUFFERED_BYTES

BASE_BYTES = 700 * 10**6  # Python, PyTorch and the networks
EPISODE_BYTES = 4000  # an episode's statistics, with their copies during a save
POSITION_BYTES = 24  # per step, likewise
RESERVE_BYTES = 256 * 10**6
REMEDY = (
    "Lower `frame_size`, `copies`, or the size of the method's store: "
    "`stored_frames`, `replay_steps` or `memory_size`."
)
_ALLOCATION_FAILURES = (
    "can't allocate memory",
    "bad_alloc",
    "Insufficient memory",
    "can't start new thread",
)


def estimate_memory(config: RunConfig, envs: VectorEnv) -> int:
    """In bytes, without the simulators' own. `batch` may have fewer copies than the run."""
    spaces = replace(envs.spaces, copies=config.copies)
    settings = find_algorithm(config.method).settings_type.parse(config.agent)
    size = (
        BASE_BYTES + settings.estimate_bytes(spaces, config.steps) + config.steps * POSITION_BYTES
    )
    size += min(MAX_BUFFERED_BYTES, config.steps * envs.reader.raw_bytes)
    if limits := [n for n in (envs.description.time_limit, config.max_episode_steps) if n]:
        running_steps = min(config.copies * min(limits), config.steps)
        size += running_steps * settings.get_running_step_bytes(spaces)
        size += config.steps // min(limits) * EPISODE_BYTES
    return size + envs.has_processes * config.copies * WORKER_BYTES


def require_memory(config: RunConfig, envs: VectorEnv, run_count: int = 1) -> None:
    needed, limit = run_count * estimate_memory(config, envs), get_memory_limit()
    if needed > limit.size_bytes:
        what = (
            "This run" if run_count == 1 else f"Making {run_count} runs of {config.method} at once"
        )
        raise InputError(
            f"{what} would need about {needed / 1e9:,.1f} GB of memory, and {limit.source} allows "
            f"{limit.size_bytes / 1e9:,.1f} GB. {REMEDY}"
        )


@contextmanager
def reserve_memory() -> Iterator[None]:
    """Hold address space while the block runs, and turn any failed allocation into MemoryError."""
    try:
        with mmap.mmap(-1, RESERVE_BYTES, mmap.MAP_PRIVATE):
            yield
    except Exception as error:
        is_wrapped = type(error).__module__.startswith("cairn")
        has_symptom = not is_wrapped and any(text in str(error) for text in _ALLOCATION_FAILURES)
        if not (has_symptom or isinstance(error, MemoryError | torch.OutOfMemoryError)):
            raise
        traceback.clear_frames(error.__traceback__)  # their locals hold the large arrays
        raise MemoryError(f"The run is out of memory. {REMEDY}") from error
