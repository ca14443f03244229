"""Calls a user's plain functions during training: `callbacks` and `watch`."""

import inspect
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from cairn.core.errors import InputError
from cairn.core.objects import require_unary_function
from cairn.data.transition import Transition
from cairn.envs.episode_stats import EpisodeStats
from cairn.training.trainer import Callback, ProgressDisplay, Trainer, TrainingStatus, logger

MetricsFunction = Callable[[dict[str, float]], Any]
"""Receives each row of metrics, and returns True to stop the run."""
CallbackSource = MetricsFunction | Iterable[MetricsFunction] | None
Watch = ProgressDisplay | Callable[[TrainingStatus], Any]


def require_watch(watch: Watch | None) -> None:
    if watch is not None:
        require_unary_function("watch", watch, "the run's status")


class UserCallbacks(Callback):
    """It comes last, so that the checkpoint at the end is saved even if a function raises."""

    def __init__(self, callbacks: CallbackSource = None, watch: Watch | None = None) -> None:
        require_watch(watch)
        self.display: Any = watch if _is_progress_display(watch) else None
        self._watch: Any = None if self.display else watch
        if isinstance(callbacks, Iterable):
            self._functions = list(callbacks)
        else:
            self._functions = [] if callbacks is None else [callbacks]
        for function in self._functions:
            if isinstance(function, type):
                raise InputError(f"`callbacks` needs functions, not the class {function.__name__}.")
            require_unary_function("callbacks", function, "a dict of metrics")
        self._row_count = 0

    def on_training_start(self, trainer: Trainer) -> None:
        self._row_count = len(trainer.history.metrics)

    def after_step(
        self, trainer: Trainer, transition: Transition, ended: list[EpisodeStats]
    ) -> None:
        if self._call_functions(trainer):
            trainer.should_stop = True
            logger.info(f"A callback stopped the run at step {trainer.history.steps:,}.")

    def on_training_end(self, trainer: Trainer) -> None:
        self._call_functions(trainer)

    def _call_functions(self, trainer: Trainer) -> bool:
        """Pass on the new row of metrics, if there is one. Returns whether to stop."""
        rows = trainer.history.metrics
        if len(rows) == self._row_count:
            return False
        self._row_count = len(rows)
        if self._watch:
            self._watch(trainer.get_status())
        results = [function(dict(rows[-1])) for function in self._functions]
        # Not any true value: a function such as `file.write` returns one without meaning to stop.
        return any(result is True or result is np.True_ for result in results)


def _is_progress_display(watch: Any) -> bool:
    """Whether it is a context manager's class, or decorated with `contextmanager`."""
    if isinstance(watch, type):
        return issubclass(watch, AbstractContextManager)
    return hasattr(watch, "__wrapped__") and inspect.isgeneratorfunction(inspect.unwrap(watch))
