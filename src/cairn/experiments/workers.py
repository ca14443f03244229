"""Runs trials in parallel, each in its own process.

`ProcessPoolExecutor` is not used. When one worker dies, it fails every future alike, so the error
could not name the trial. It also sends SIGTERM to the other workers, and a second signal would
abort the checkpoints that they are writing.
"""

import multiprocessing
import os
import signal
import threading
from collections.abc import Iterator, Sequence
from multiprocessing.connection import wait
from typing import Any

import torch

from cairn.core.allocator import keep_freed_memory
from cairn.core.errors import RUN_FAILURES, InputError
from cairn.core.resources import get_cpu_count
from cairn.experiments.trials import Trial, deserialize_trial
from cairn.training.interrupts import defer_interrupts

POLL_INTERVAL_SECONDS = 0.2


def complete_in_parallel(trials: Sequence[Trial], jobs: int) -> Iterator[Trial]:
    """Yields each trial when it is complete. On a failure, running trials save and stop."""
    context = multiprocessing.get_context("spawn")  # a forked PyTorch can hang
    thread_count = max(min(torch.get_num_threads(), get_cpu_count()) // jobs, 1)
    pending: list[Trial] = list(trials)
    running: dict[Any, tuple[Trial, Any]] = {}
    with defer_interrupts() as interrupted:
        try:
            while (pending or running) and not interrupted.is_set():
                if pending and len(running) < jobs:
                    trial, (parent_connection, child_connection) = pending.pop(0), context.Pipe()
                    process = context.Process(
                        target=_run_trial, args=(trial.serialize(), thread_count, child_connection)
                    )
                    process.start()
                    child_connection.close()
                    running[process.sentinel] = trial, (process, parent_connection)
                for sentinel in wait(list(running), POLL_INTERVAL_SECONDS):
                    trial, (process, connection) = running.pop(sentinel)
                    _require_success(trial, process, connection)
                    yield trial
        finally:
            for _, (_, connection) in running.values():
                connection.close()
            for _, (process, _) in running.values():
                process.join()


def _require_success(trial: Trial, process: Any, connection: Any) -> None:
    process.join()
    with connection:
        if process.exitcode:
            raise ChildProcessError(
                f"The process for {trial.run_directory.path} ended with status {process.exitcode}."
            )
        if error := connection.recv():
            raise error


def _run_trial(serialized_trial: bytes, thread_count: int, connection: Any) -> None:
    def stop_with_parent() -> None:
        connection.poll(None)  # the parent never writes, so this returns when it closes or dies
        os.kill(os.getpid(), signal.SIGTERM)

    os.setpgrp()  # or Ctrl-C would come twice, and the second would cut the checkpoint short
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    threading.Thread(target=stop_with_parent, daemon=True).start()
    torch.set_num_threads(thread_count)
    keep_freed_memory()
    try:
        deserialize_trial(serialized_trial).complete()
    except KeyboardInterrupt:
        raise SystemExit(1) from None
    except (InputError, *RUN_FAILURES) as error:
        connection.send(error)
    else:
        connection.send(None)
