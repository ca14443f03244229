"""Methods and settings by seeds, in one directory that can be continued."""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from cairn.core.defaults import EVALUATE_EPISODES, SEEDS
from cairn.core.errors import RUN_FAILURES, InputError
from cairn.core.objects import bind_objects, set_run_objects
from cairn.envs.instances import EnvLike
from cairn.envs.registry import remove_module
from cairn.experiments.cluster import Cluster
from cairn.experiments.preflight import require_runnable
from cairn.experiments.sweeps import Sweep
from cairn.experiments.trials import Trial, plan_trials
from cairn.experiments.workers import complete_in_parallel
from cairn.report.comparison import TrialResult, tabulate_results, write_comparison
from cairn.training.arguments import (
    FunctionSource,
    MethodSource,
    read_arguments,
    require_integers,
    to_path,
)
from cairn.training.config import ConfigSource
from cairn.training.run_directory import RunDirectory, to_file_name
from cairn.training.user_callbacks import Watch, require_watch

_MARKER_FILE = ".study"

logger = logging.getLogger("cairn")


@dataclass(frozen=True)
class Comparison:
    path: Path
    """Holds `report.html`, `results.csv`, `runs.csv` and a run directory per variant and seed."""
    table: list[dict[str, Any]]
    """The rows of `results.csv`."""


def compare(
    env: EnvLike,
    methods: Sequence[MethodSource],
    *,
    sweep: Sweep | None = None,
    seeds: int = SEEDS,
    steps: int | None = None,
    out: str | Path | None = None,
    env_args: Mapping[str, Any] | None = None,
    reset_options: Mapping[str, Any] | None = None,
    config: ConfigSource = None,
    device: str | None = None,
    episodes: int = EVALUATE_EPISODES,
    jobs: int = 1,
    distraction: str | None = None,
    position: FunctionSource | None = None,
    success: FunctionSource | None = None,
    eval_every: int | None = None,
    eval_episodes: int | None = None,
    ray: str | None = None,
    cpus: float = 1,
    gpus: float = 0,
    watch: Watch | None = None,
) -> Comparison:
    """Run every method with every seed, and write one report. Repeating the call continues it.

    Args:
        env: As for `explore`.
        methods: Names or bonuses, as for `explore`.
        sweep: Values by setting, such as {"bonus.weight": [0.1, 1]}. Each method runs with every
            combination of the settings that it has.
        seeds: Number of seeds, counted from 0.
        steps: The budget of each run; 500,000 by default.
        out: The study's directory; by default one under `runs/`, named after the environment.
        env_args: Keyword arguments for the environment.
        reset_options: As for `explore`.
        config: As for `explore`. A table `methods.NAME` holds one method's own settings.
        device: "auto" (the default), "cpu" or "cuda".
        episodes: Evaluation episodes after each run. They are not part of its budget.
        jobs: Number of parallel runs. More than one needs the usual
            `if __name__ == "__main__"` guard in a script.
        distraction: As for `explore`.
        position: As for `explore`.
        success: As for `explore`.
        eval_every: As for `explore`.
        eval_episodes: As for `explore`.
        ray: The address of a Ray cluster to run on, in place of `jobs`.
        cpus: CPUs per run on the Ray cluster.
        gpus: GPUs per run on the Ray cluster; may be a fraction.
        watch: Shows each run's progress, with one job.
    """
    require_integers(seeds=seeds, episodes=episodes)
    if isinstance(methods, str) or not isinstance(methods, Iterable):
        raise InputError(f"methods={methods!r} is not a list. Give a list of one or more methods.")
    if not isinstance(ray, str | None):
        raise InputError(f"ray={ray!r} is not an address. Give 'HOST:PORT' or 'auto'.")
    arguments = read_arguments(
        env,
        config,
        env_args,
        None,
        position,
        success,
        steps=steps,
        reset_options=reset_options,
        device=device,
        distraction=distraction,
        eval_every=eval_every,
        eval_episodes=eval_episodes,
    )
    names = [arguments.add_method(method) for method in methods]
    env_name = to_file_name(Path(remove_module(arguments.choices["env"])).name)
    path = to_path("out", out or Path("runs", f"compare-{env_name}"))
    cluster = Cluster(ray.strip(), cpus, gpus) if ray is not None else None
    with bind_objects(arguments.objects):
        trials = plan_trials(
            arguments.base, names, seeds, episodes, path, sweep, **arguments.choices
        )
        with run_study(path, trials, jobs, watch, cluster) as results:
            write_comparison(results, path)
    return Comparison(path, tabulate_results(results))


@contextmanager
def run_study(
    path: Path,
    trials: list[Trial],
    jobs: int,
    watch: Watch | None,
    cluster: Cluster | None = None,
) -> Iterator[dict[str, list[TrialResult]]]:
    """Complete the trials, and yield their results by label while `path` is still locked."""
    require_integers(jobs=jobs)
    require_watch(watch)
    if jobs < 1:
        raise InputError("Ask for one or more jobs.")
    if cluster:
        if jobs > 1:
            raise InputError("With Ray, leave out --jobs.")
        cluster.require_devices(trials)
        cluster.require_reachable()
    _require_study_directory(path)
    require_runnable(trials, 0 if cluster else jobs)
    with claim_directory(path):
        pending = [trial for trial in trials if not trial.read_evaluation()]
        logger.info(f"{len(pending)} of {len(trials)} runs to do in {path}.")
        if cluster:
            finished = cluster.run_trials(pending)
        else:
            finished = (
                complete_in_parallel(pending, jobs)
                if jobs > 1
                else _complete_sequentially(pending, watch)
            )
        try:
            for count, trial in enumerate(finished, 1):
                logger.info(f"Finished {trial.run_directory.path}, {count} of {len(pending)}.")
        except (KeyboardInterrupt, *RUN_FAILURES) as error:
            error.__notes__ = ["Repeat the command to continue."]
            raise
        results: dict[str, list[TrialResult]] = {}
        for trial in trials:
            history = replace(trial.run_directory.load().history, video=None)
            if history.graph_summary:  # thumbnails dominate a history's memory
                history.graph_summary = replace(
                    history.graph_summary, thumbnails=history.graph_summary.thumbnails[:0]
                )
            evaluation = trial.read_evaluation() or {}
            result = TrialResult(
                trial.config,
                history,
                trial.run_directory.path,
                evaluation["success"],
                evaluation["success_criterion"],
                trial.variant.values,
            )
            set_run_objects(trial.run_directory.path, trial.objects)
            results.setdefault(trial.variant.label, []).append(result)
        yield results


@contextmanager
def claim_directory(path: Path) -> Iterator[None]:
    _require_study_directory(path)
    with RunDirectory(path).lock():
        (path / _MARKER_FILE).touch()
        yield


def _require_study_directory(path: Path) -> None:
    has_marker = (path / _MARKER_FILE).exists()
    if path.is_file() or (
        not has_marker and any(p.is_file() and p.name[0] != "." for p in path.glob("*"))
    ):
        raise InputError(f"{path} holds files that are not a study's. Choose another --out.")


def _complete_sequentially(trials: list[Trial], watch: Watch | None) -> Iterator[Trial]:
    for trial in trials:
        trial.complete(watch)
        yield trial
