"""What a run does beside training: metrics, checkpoints, and stopping early."""

import math
import time

from cairn.data.transition import Transition
from cairn.envs.episode_stats import EpisodeStats
from cairn.training.coverage import CoverageTracker
from cairn.training.evaluation import evaluate_during_training
from cairn.training.exports import MetricsLog
from cairn.training.run_directory import RunDirectory
from cairn.training.trainer import Callback, Trainer, find_last_evaluation

LOG_INTERVAL_STEPS = 4096
CHECKPOINT_INTERVAL_SECONDS = 30.0
MAX_CHECKPOINT_DELAY_SECONDS = 2.0
GRAPH_EXPORT_INTERVAL_SECONDS = 300.0  # the graph takes as long to write as a whole checkpoint
EVALUATION_NOTE = (
    "Periodic evaluation takes environment steps that are not part of `steps`. "
    "The metric `eval_steps` is their total."
)


class MetricsCallback(Callback):
    """Logs returns, coverage, the agent's own metrics and periodic evaluations."""

    def __init__(self, run_directory: RunDirectory) -> None:
        self._run_directory = run_directory
        self._log: MetricsLog
        self._coverage: CoverageTracker
        self._last_evaluation: dict[str, float]

    def on_training_start(self, trainer: Trainer) -> None:
        self._log = MetricsLog(self._run_directory.path, trainer.history)
        self._coverage = CoverageTracker(trainer.history.floor)
        no_evaluation: dict[str, float] = {"steps": 0, "eval_steps": 0}
        self._last_evaluation = find_last_evaluation(trainer.history) or no_evaluation

    def after_step(
        self, trainer: Trainer, transition: Transition, ended: list[EpisodeStats]
    ) -> None:
        if trainer.should_stop:
            return
        if self._is_evaluation_due(trainer):
            self._write_row(trainer, [], self._evaluate_policy(trainer))
            self._last_evaluation = trainer.history.metrics[-1]
        elif trainer.history.steps % LOG_INTERVAL_STEPS < len(transition):
            self._write_row(trainer, [], {})

    def on_training_end(self, trainer: Trainer) -> None:
        history = trainer.history
        if not history.metrics or history.metrics[-1]["steps"] < history.steps:
            self._write_row(trainer, trainer.envs.get_running_episodes(), {})

    def _is_evaluation_due(self, trainer: Trainer) -> bool:
        interval = trainer.config.eval_every
        if not interval or trainer.envs.calibration:  # a policy needs the observations' scale
            return False
        return trainer.history.steps // interval > self._last_evaluation["steps"] // interval

    def _evaluate_policy(self, trainer: Trainer) -> dict[str, float]:
        trainer.add_notes([EVALUATION_NOTE])
        result = evaluate_during_training(trainer)
        step_count = round(result["mean_steps"] * result["episodes"])
        metrics = {
            "eval_success_rate": result["success"],
            "eval_mean_return": result["mean_return"],
            "eval_mean_length": result["mean_steps"],
            "eval_steps": self._last_evaluation["eval_steps"] + step_count,
        }
        return {name: value for name, value in metrics.items() if value is not None}

    def _write_row(
        self, trainer: Trainer, running: list[EpisodeStats], evaluation: dict[str, float]
    ) -> None:
        history, coverage = trainer.history, self._coverage
        coverage.add([*history.episodes[len(coverage.episodes) :], *running])
        row = {"steps": history.steps, "seconds": round(trainer.seconds, 2)}
        metrics = (
            coverage.get_metrics() | trainer.actor.get_metrics() | trainer.learner.get_metrics()
        )
        for name, value in (metrics | evaluation).items():
            if math.isfinite(value):
                row[name] = value
            else:
                trainer.add_notes([f"The metric {name} was {value}, and is left out where it was."])
        history.metrics.append(row)
        self._log.write(row)


class CheckpointCallback(Callback):
    """Saves at the start, at the end and at intervals: before an update that would delay that."""

    def __init__(self, run_directory: RunDirectory) -> None:
        self._run_directory = run_directory
        self._next_save_time = self._next_export_time = 0.0

    def save(self, trainer: Trainer, is_final: bool = False) -> None:
        checkpoint = trainer.get_checkpoint()
        self._run_directory.save(checkpoint)
        history, now = checkpoint.history, time.monotonic()
        if history.graph_summary and (is_final or now >= self._next_export_time):
            self._run_directory.export_graph(history, history.graph_summary)
            self._next_export_time = now + GRAPH_EXPORT_INTERVAL_SECONDS
        self._next_save_time = time.monotonic() + CHECKPOINT_INTERVAL_SECONDS

    def after_step(
        self, trainer: Trainer, transition: Transition, ended: list[EpisodeStats]
    ) -> None:
        if time.monotonic() > self._next_save_time and not trainer.envs.calibration:
            self.save(trainer)

    def before_update(self, trainer: Trainer) -> None:
        duration = trainer.max_update_seconds or math.inf  # the first may take any time
        if time.monotonic() + duration > self._next_save_time + MAX_CHECKPOINT_DELAY_SECONDS:
            self.save(trainer)

    def on_training_end(self, trainer: Trainer) -> None:
        self.save(trainer, is_final=True)


class StopOnSuccessCallback(Callback):
    """Stops at the first success or, where success is undefined, at a sparse reward."""

    def after_step(
        self, trainer: Trainer, transition: Transition, ended: list[EpisodeStats]
    ) -> None:
        rule = trainer.history.success_rule
        if rule.flag_name:
            trainer.should_stop |= trainer.history.first_flag_step is not None
        elif rule.criterion:
            trainer.should_stop |= any(
                rule.is_success(e.length, e.final_reward, False) for e in ended
            )
        else:
            trainer.should_stop |= rule.has_sparse_reward
