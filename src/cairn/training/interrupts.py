"""Turns Ctrl-C, SIGTERM and SIGHUP into a request to stop at the next safe point."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

ABORT_DELAY_SECONDS = 1.0  # an update that ends within this time is not aborted


class UpdateAborted(BaseException):
    """Not an Exception, so that no handler in a user's bonus swallows it."""


class StopRequest(threading.Event):
    def __init__(self) -> None:
        super().__init__()
        self._is_abortable = False
        self._previous_alarm_handler: Any = None

    @contextmanager
    def allow_abort(self) -> Iterator[None]:
        """Within this block, a signal raises UpdateAborted after ABORT_DELAY_SECONDS."""
        self._is_abortable = True
        try:
            if self.is_set():
                raise UpdateAborted
            yield
        finally:
            self._is_abortable = False
            if self._previous_alarm_handler is not None:
                signal.setitimer(signal.ITIMER_REAL, 0)
                signal.signal(signal.SIGALRM, self._previous_alarm_handler)
                self._previous_alarm_handler = None

    def handle_signal(self, number: int, _frame: object) -> None:
        if self.is_set():
            if number == signal.SIGHUP:  # a closing terminal repeats it
                return
            raise KeyboardInterrupt
        self.set()
        if self._is_abortable:
            self._previous_alarm_handler = signal.signal(signal.SIGALRM, self._abort)
            signal.setitimer(signal.ITIMER_REAL, ABORT_DELAY_SECONDS)

    def _abort(self, *_: object) -> None:
        if self._is_abortable:
            raise UpdateAborted


@contextmanager
def defer_interrupts() -> Iterator[StopRequest]:
    """The first signal sets the request, and KeyboardInterrupt follows the block.

    A second signal interrupts at once.
    """
    request = StopRequest()
    numbers = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as `nohup` sets it
        numbers.append(signal.SIGHUP)
    is_main_thread = threading.current_thread() is threading.main_thread()
    previous = {n: signal.signal(n, request.handle_signal) for n in numbers if is_main_thread}
    try:
        yield request
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
    if request.is_set():
        raise KeyboardInterrupt
