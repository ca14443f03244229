"""Shows a run's progress on standard error: a live line on a terminal, else a log."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console
from rich.live import Live
from rich.text import Text

from cairn.training.trainer import TrainingStatus

TERMINAL_INTERVAL_SECONDS = 0.5
LOG_INTERVAL_SECONDS = 15.0


@contextmanager
def show_progress(get_status: Callable[[], TrainingStatus]) -> Iterator[None]:
    console = Console(stderr=True)
    done = threading.Event()
    with Live(console=console, auto_refresh=False, transient=True) as live:

        def refresh() -> None:
            while not done.wait(
                TERMINAL_INTERVAL_SECONDS if console.is_terminal else LOG_INTERVAL_SECONDS
            ):
                if console.is_terminal:
                    live.update(Text(format_status(get_status())), refresh=True)
                else:
                    console.print(Text(format_status(get_status())), soft_wrap=True)

        thread = threading.Thread(target=refresh, daemon=True)
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()
    console.print(Text(format_status(get_status(), is_final=True)), soft_wrap=True)


def format_status(status: TrainingStatus, is_final: bool = False) -> str:
    steps_per_second = status.steps / status.seconds
    fields = [f"{status.steps:,}/{status.total_steps:,} steps", f"{steps_per_second:,.0f} steps/s"]
    if is_final:
        fields.append(f"{timedelta(seconds=round(status.seconds))} taken")
    elif steps_per_second:
        remaining_seconds = max(status.total_steps - status.steps, 0) / steps_per_second
        fields.append(f"{timedelta(seconds=round(remaining_seconds))} left")
    if "landmarks" in status.metrics:
        fields.append(f"{status.metrics['landmarks']:,.0f} landmarks")
    if "coverage" in status.metrics:
        fields.append(f"coverage {status.metrics['coverage']:.0%}")
    event, first_step = "success", status.first_success_step
    if not status.success_criterion:
        event, first_step = "reward", status.first_reward_step
    fields.append(f"no {event} yet" if first_step is None else f"first {event} at {first_step:,}")
    if evaluation := status.evaluation:
        rate = evaluation.get("eval_success_rate")
        result = (
            f"return {evaluation['eval_mean_return']:.3g}"
            if rate is None
            else f"success {rate:.0%}"
        )
        fields.append(f"evaluation {result} ({evaluation['eval_steps']:,} extra steps)")
    return " | ".join(fields if is_final else [*fields, status.stage])
