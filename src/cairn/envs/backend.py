"""The interface between `EnvPool` and the threads or processes that own the environments."""

import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, Protocol

Requests = Mapping[int, tuple[Any, ...]]
"""The arguments of a call, by environment index."""
ResultHandler = Callable[[dict[int, Any]], None]


class Backend(Protocol):
    def call(
        self, method: str, requests: Requests, timeout: float, handle: ResultHandler | None = None
    ) -> dict[int, Any]:
        """Call a method of each requested `EnvRunner`, and return the results by index.

        `handle` gets each result once, in groups, possibly in parallel. All calls end before the
        first error is raised.

        Raises:
            CallTimeoutError: After `timeout` seconds. The backend can then only be closed.
            WorkerExitError: If a worker process ended.
        """

    def close(self, timeout: float) -> None:
        """Close the environments that still respond."""


class CallTimeoutError(Exception):
    pass


class WorkerExitError(Exception):
    """Its message says how the process ended."""


def use_batch_scheduling() -> None:
    """On Linux, a worker or engine that is woken then lets the running one finish its step."""
    with suppress(AttributeError, OSError):
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
