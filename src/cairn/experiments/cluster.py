"""Runs trials on a Ray cluster whose machines all see the study's directory."""

import logging
import math
import os
import socket
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from numbers import Real
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import torch

from cairn.core.allocator import keep_freed_memory
from cairn.core.errors import RUN_FAILURES, InputError
from cairn.experiments.trials import Trial, deserialize_trial
from cairn.training.run_directory import RunDirectory

MAX_RETRIES = 3  # per trial, after its worker or machine died
CONNECT_TIMEOUT_SECONDS = 5.0
FORWARDED_ENV_VARS = ("GOMP_SPINCOUNT",)  # a worker must have them before it imports PyTorch

logger = logging.getLogger("cairn")


@dataclass(frozen=True)
class Cluster:
    address: str
    cpus: float = 1
    gpus: float = 0
    """`cpus` and `gpus` are per trial."""

    def require_reachable(self) -> None:
        """Ray itself would try a wrong address for many minutes."""
        are_numbers = isinstance(self.cpus, Real) and isinstance(self.gpus, Real)
        if not (are_numbers and 0 < self.cpus < math.inf and 0 <= self.gpus < math.inf):
            raise InputError("Give each trial more than 0 CPUs, and 0 or more GPUs.")
        try:
            if self.address != "auto":
                url = urlsplit(self.address if "//" in self.address else f"//{self.address}")
                socket.create_connection(
                    (url.hostname, url.port or 0), CONNECT_TIMEOUT_SECONDS
                ).close()
        except (OSError, ValueError) as error:
            raise InputError(
                f"No Ray cluster answers at {self.address}: {error}. "
                "Give the HOST:PORT that `ray start --head` printed."
            ) from None

    def require_devices(self, trials: Sequence[Trial]) -> None:
        if not self.gpus and any(trial.config.device == "cuda" for trial in trials):
            raise InputError(
                "The device is cuda, but --gpus 0 gives each trial no GPU. "
                "Set --gpus above 0, or set the device to cpu or auto."
            )

    def run_trials(self, trials: Sequence[Trial]) -> Iterator[Trial]:
        """Yields each trial when it is complete. A retried trial resumes from its checkpoint."""
        with self._connect() as ray:
            options: dict[str, Any] = {"num_cpus": self.cpus, "num_gpus": self.gpus}
            options["max_retries"] = MAX_RETRIES
            env_vars = {name: os.environ[name] for name in FORWARDED_ENV_VARS if name in os.environ}
            if not self.gpus:
                # Ray leaves every GPU visible to a task that reserves none. Hiding them keeps
                # "auto" in the stored configuration, so a study can be continued with GPUs.
                env_vars["CUDA_VISIBLE_DEVICES"] = ""
            if env_vars:
                options["runtime_env"] = {"env_vars": env_vars}
            task = ray.remote(**options, max_calls=1)(_run_trial)  # a new process frees all memory
            entries = filter(None, os.getenv("PYTHONPATH", "").split(os.pathsep))
            worker_arguments = (
                Path.cwd(),
                [str(Path(e).resolve()) for e in entries],
                math.ceil(self.cpus),
            )
            running = {}
            for trial in trials:
                path = trial.run_directory.path.resolve()
                serialized_trial = replace(trial, run_directory=RunDirectory(path)).serialize()
                running[task.remote(serialized_trial, path.parent, *worker_arguments)] = trial
            while running:
                [done], _ = ray.wait(list(running))
                trial = running.pop(done)
                try:
                    trial_error = ray.get(done)
                except ray.exceptions.RayError as error:
                    path = trial.run_directory.path
                    raise ChildProcessError(f"Ray gave up on {path}: {error}") from None
                if trial_error:
                    raise trial_error
                yield trial

    @contextmanager
    def _connect(self) -> Iterator[Any]:
        try:
            import ray
        except ImportError:
            raise InputError("Ray is missing. Install it: pip install 'cairn-rl[ray]'.") from None
        with ExitStack() as exit_stack:
            if not ray.is_initialized():  # a caller's own connection is used, and left open
                exit_stack.callback(ray.shutdown)
                try:
                    ray.init(self.address, logging_level=logging.WARNING, log_to_driver=False)
                except ConnectionError as error:
                    raise InputError(f"Cannot join Ray at {self.address}: {error}") from None
            for resource, required in (("CPU", self.cpus), ("GPU", self.gpus)):
                if all(node["Resources"].get(resource, 0) < required for node in ray.nodes()):
                    logger.warning(
                        f"No machine has {required:g} {resource}s. Waiting for one to join."
                    )
            yield ray


def _run_trial(
    serialized_trial: bytes,
    study_directory: Path,
    directory: Path,
    paths: list[str],
    thread_count: int,
) -> Exception | None:
    """Runs as the caller would have: in its directory, and with its PYTHONPATH."""
    if not (directory.is_dir() and study_directory.is_dir()):
        return InputError(
            f"{socket.gethostname()} cannot see {directory} or {study_directory}. "
            "Work in a directory that all machines share."
        )
    os.chdir(directory)
    sys.path[:0] = paths
    torch.set_num_threads(thread_count)
    keep_freed_memory()
    try:
        deserialize_trial(serialized_trial).complete()
    except (InputError, *RUN_FAILURES) as error:
        return error
    return None
