"""Runs each environment instance on the main thread of a process of its own.

Workers are forked, so a factory need not be picklable and a script needs no `__main__` guard.
`multiprocessing.Process` is not used, since it cannot be started from a worker of a `Pool`.
"""

import gc
import os
import pickle
import resource
import select
import signal
import sys
import time
import traceback
import warnings
from collections.abc import Callable
from contextlib import suppress
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from typing import Any, NoReturn

import cloudpickle
import psutil
import torch

from cairn.core.imports import allow_user_imports
from cairn.envs.backend import (
    CallTimeoutError,
    Requests,
    ResultHandler,
    WorkerExitError,
    use_batch_scheduling,
)
from cairn.envs.runner import EnvRunner

WORKER_BYTES = 15 * 10**6  # private memory of a worker with a small environment
EXIT_TIMEOUT_SECONDS = 5.0
SPARE_FILE_DESCRIPTORS = 512


class ProcessBackend:
    def __init__(self, make_runner: Callable[[], EnvRunner], worker_count: int) -> None:
        self._make_runner, self._worker_count = make_runner, worker_count
        self._workers: list[_Worker] = []
        _raise_file_limit(worker_count + SPARE_FILE_DESCRIPTORS)

    def call(
        self, method: str, requests: Requests, timeout: float, handle: ResultHandler | None = None
    ) -> dict[int, Any]:
        # The first worker is forked alone, so that a faulty environment fails quickly.
        while len(self._workers) < (self._worker_count if any(requests) else len(requests)):
            self._workers.append(_Worker(self._make_runner, self._workers))
        deadline = time.monotonic() + timeout
        for env_index, arguments in requests.items():
            self._workers[env_index].send(method, arguments)
        results, errors = {}, []
        for env_index in requests:
            try:
                results[env_index] = self._workers[env_index].receive(deadline)
            except Exception as error:
                errors.append(error)
        if errors:
            raise errors[0]
        if handle and results:
            handle(results)
        return results

    def close(self, timeout: float) -> None:
        idle = [env_index for env_index, worker in enumerate(self._workers) if not worker.is_busy]
        try:
            self.call("close", dict.fromkeys(idle, ()), timeout)
        finally:
            for worker in self._workers:
                worker.connection.close()
            for worker in self._workers:
                worker.stop()
            self._workers = []


class _Worker:
    def __init__(self, make_runner: Callable[[], EnvRunner], siblings: list[_Worker]) -> None:
        self.connection, child_connection = Pipe()
        self.is_busy = False
        """Whether a request is unanswered. A worker that hung or died stays busy."""
        _flush_output()  # or the child would write it again
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            pid = os.fork()
        if not pid:
            _run_worker(make_runner, child_connection, [w.connection for w in (self, *siblings)])
        child_connection.close()
        self._process = psutil.Process(pid)
        self._poll = select.poll()
        self._poll.register(self.connection, select.POLLIN)

    def send(self, method: str, arguments: tuple[Any, ...]) -> None:
        self.is_busy = True
        with suppress(ConnectionError):  # `receive` reports how the process ended
            self.connection.send_bytes(pickle.dumps((method, arguments)))

    def receive(self, deadline: float) -> Any:
        if not self._poll.poll(1000 * max(deadline - time.monotonic(), 0)):
            raise CallTimeoutError
        try:
            message = self.connection.recv_bytes()
        except EOFError, ConnectionError:
            status = self.stop()
            reason = f"signal {signal.Signals(-status).name}" if status < 0 else f"status {status}"
            raise WorkerExitError(reason) from None
        self.is_busy = False
        result, error, cause = pickle.loads(message)
        if error:
            raise error from cause
        return result

    def stop(self) -> int:
        """Wait for the process to end, or kill it with its process group. Returns its status."""
        if not self.is_busy:
            with suppress(psutil.TimeoutExpired):
                return self._process.wait(EXIT_TIMEOUT_SECONDS) or 0
        if self._process.is_running():
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.kill()
        return self._process.wait() or 0


def _run_worker(
    make_runner: Callable[[], EnvRunner], connection: Connection, inherited: list[Connection]
) -> NoReturn:
    status = 1
    try:
        os.setpgid(0, 0)  # the terminal's signals go to the run, which stops between two steps
        for signal_number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(signal_number, signal.SIG_DFL)
        for parent_connection in inherited:
            parent_connection.close()
        gc.freeze()  # collecting the parent's objects would copy their pages
        torch.set_num_threads(1)  # the parent's OpenMP threads do not exist here
        use_batch_scheduling()
        with allow_user_imports():
            _serve(make_runner(), connection)
        gc.collect()  # runs the environment's finalizers, which `os._exit` would skip
        status = 0
    except Exception:
        traceback.print_exc()
    finally:
        _flush_output()
        os._exit(status)


def _serve(runner: EnvRunner, connection: Connection) -> None:
    with suppress(EOFError, ConnectionError):
        while True:
            method, arguments = pickle.loads(connection.recv_bytes())
            try:
                reply = _serialize((getattr(runner, method)(*arguments), None, None))
            except Exception as error:
                reply = _serialize((None, _to_portable(error), _to_portable(error.__cause__)))
            connection.send_bytes(reply)
    runner.close()


def _serialize(value: Any) -> bytes:
    try:
        return pickle.dumps(value)
    except pickle.PicklingError:  # a space may hold a lambda
        return cloudpickle.dumps(value)


def _to_portable(error: BaseException | None) -> BaseException | None:
    """A copy of `error` that the parent can unpickle, with its traceback as a note."""
    if error is None:
        return None
    try:
        portable = pickle.loads(pickle.dumps(error))
    except Exception:
        portable = RuntimeError(repr(error))
    if error.__cause__ is None and not type(error).__module__.startswith("cairn"):
        portable.add_note("".join(traceback.format_tb(error.__traceback__)))
    return portable


def _flush_output() -> None:
    for stream in (sys.stdout, sys.stderr):
        with suppress(AttributeError, OSError, ValueError):
            stream.flush()


def _raise_file_limit(count: int) -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < count:
        resource.setrlimit(resource.RLIMIT_NOFILE, (count if hard < 0 else min(count, hard), hard))
