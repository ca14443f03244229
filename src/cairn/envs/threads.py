"""Runs environment instances in threads of this process."""

from collections.abc import Callable
from functools import partial
from itertools import count
from queue import Empty, SimpleQueue
from threading import Thread
from typing import Any

from cairn.envs.backend import CallTimeoutError, Requests, ResultHandler, use_batch_scheduling
from cairn.envs.runner import EnvRunner

Job = Callable[[], None]


class ThreadBackend:
    """An instance stays on the thread that built it, as rendering contexts require.

    The caller is woken once for all threads. An executor wakes it for each, which slows every step.
    """

    def __init__(self, runners: list[EnvRunner], thread_count: int) -> None:
        self._runners = runners
        self._queues: list[SimpleQueue[Job | None]] = [SimpleQueue() for _ in range(thread_count)]
        self._busy_threads: set[int] = set()
        self._is_closed = False
        for queue in self._queues:
            Thread(target=_serve, args=(queue,), daemon=True).start()

    def call(
        self, method: str, requests: Requests, timeout: float, handle: ResultHandler | None = None
    ) -> dict[int, Any]:
        if self._is_closed:
            raise RuntimeError("The backend has been closed.")
        groups: dict[int, list[int]] = {}
        for env_index in requests:
            groups.setdefault(env_index % len(self._queues), []).append(env_index)
        results: dict[int, Any] = {}
        errors: dict[int, BaseException] = {}
        done: SimpleQueue[None] = SimpleQueue()
        finished_count = count(1)

        def run_group(thread_index: int) -> None:
            group = {}
            for env_index in groups[thread_index]:
                try:
                    group[env_index] = getattr(self._runners[env_index], method)(
                        *requests[env_index]
                    )
                except BaseException as error:
                    errors[env_index] = error
            try:
                if handle and group:
                    handle(group)
            except BaseException as error:
                errors[min(group)] = error
            results.update(group)
            self._busy_threads.discard(thread_index)
            if next(finished_count) == len(groups):
                done.put(None)

        self._busy_threads.update(groups)
        for thread_index in groups:
            self._queues[thread_index].put(partial(run_group, thread_index))
        try:
            if groups:
                done.get(timeout=timeout)
        except Empty:
            raise CallTimeoutError from None
        if errors:
            raise errors[min(errors)]
        return results

    def close(self, timeout: float) -> None:
        thread_count = len(self._queues)
        idle = [
            env_index
            for env_index in range(len(self._runners))
            if env_index % thread_count not in self._busy_threads
        ]
        try:
            self.call("close", dict.fromkeys(idle, ()), timeout)
        finally:
            self._is_closed = True
            for queue in self._queues:
                queue.put(None)


def _serve(queue: SimpleQueue[Job | None]) -> None:
    use_batch_scheduling()
    for job in iter(queue.get, None):
        job()
