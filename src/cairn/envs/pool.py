"""Owns a `VectorEnv`'s environments: builds them, applies call timeouts, and closes them."""

import time
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from cairn.core.errors import EnvError, InputError
from cairn.envs.backend import (
    Backend,
    CallTimeoutError,
    Requests,
    ResultHandler,
    WorkerExitError,
)
from cairn.envs.processes import ProcessBackend
from cairn.envs.reaper import ChildProcessReaper
from cairn.envs.runner import EnvFactory, EnvRunner
from cairn.envs.threads import ThreadBackend

MIN_TIMEOUT_SECONDS = 60.0
STARTUP_TIMEOUT_SECONDS = 300.0  # for a constructor and for the first reset
TIMEOUT_PER_SLOWEST_CALL = 10


class EnvPool:
    """Without `thread_count`, each instance gets a process. Without `timeout`, it adapts."""

    def __init__(
        self,
        factory: EnvFactory,
        num_envs: int,
        thread_count: int | None,
        timeout: float | None,
        success: str,
        reset_options: Mapping[str, Any] | None,
    ) -> None:
        self._timeout, self._slowest_seconds = timeout, 0.0
        self._has_started = self._has_failed = False
        self._instance_ids: set[int] = set()
        self._reaper = ChildProcessReaper()
        self.has_processes = thread_count is None
        make_runner = partial(EnvRunner, factory, success, self.has_processes, reset_options)
        self._backend: Backend = (
            ProcessBackend(make_runner, num_envs)
            if thread_count is None
            else ThreadBackend(
                [make_runner() for _ in range(num_envs)], min(thread_count, num_envs)
            )
        )

    def build(self, seeds: dict[int, int]) -> None:
        """One at a time, since constructors may compete for files or ports."""
        for env_index, seed in seeds.items():
            instance_id = self.call_one(env_index, "build", seed)
            if env_index:  # all workers exist by now; a later fork would inherit the reaper's pipe
                self._reaper.register_new_children()
            if instance_id in self._instance_ids and not self.has_processes:
                raise InputError("The factory returned one environment twice. Build a new one.")
            self._instance_ids.add(instance_id)

    def reset_all(self, seeds: Sequence[int], handle: ResultHandler) -> dict[int, Any]:
        results = self.call(
            "reset", {env_index: (seed,) for env_index, seed in enumerate(seeds)}, handle
        )
        self._has_started = True
        self._reaper.register_new_children()  # some engines start with their first episode
        return results

    def call(
        self, method: str, requests: Requests, handle: ResultHandler | None = None
    ) -> dict[int, Any]:
        """See `Backend.call`."""
        timeout, start_time = self._get_timeout(), time.monotonic()
        try:
            results = self._backend.call(method, requests, timeout, handle)
        except CallTimeoutError:
            self._has_failed = True
            raise EnvError(
                f"The environment hung: `{method}` did not return within {timeout:.0f} seconds. "
                "If it is only slow, raise the setting `env_timeout`."
            ) from None
        except WorkerExitError as error:
            self._has_failed = True
            raise EnvError(f"The environment's process ended in `{method}` with {error}.") from None
        if method in ("reset", "step"):
            self._slowest_seconds = max(self._slowest_seconds, time.monotonic() - start_time)
        return results

    def call_one(self, env_index: int, method: str, *arguments: Any) -> Any:
        return self.call(method, {env_index: arguments})[env_index]

    def close(self) -> None:
        try:
            self._backend.close(self._get_timeout())
        except CallTimeoutError, WorkerExitError:
            self._has_failed = True  # the run is over, and the reaper kills what is left
        finally:
            self._reaper.close(kill=self._has_failed)

    def _get_timeout(self) -> float:
        timeout = self._timeout or max(
            MIN_TIMEOUT_SECONDS, TIMEOUT_PER_SLOWEST_CALL * self._slowest_seconds
        )
        return (
            timeout if self._has_started or self._timeout else max(timeout, STARTUP_TIMEOUT_SECONDS)
        )
