"""The trials of a study: one run and its evaluation per variant and seed."""

import json
import pickle
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import cloudpickle

from cairn.algorithms.registry import normalize_method_name
from cairn.core.errors import InputError
from cairn.core.imports import IMPORT_REMEDY, allow_user_imports
from cairn.core.objects import BoundObjects, bind_objects, bound_objects
from cairn.core.settings import merge_tables
from cairn.envs.registry import remove_module
from cairn.experiments.sweeps import (
    Sweep,
    Variant,
    find_setting_paths,
    format_settings,
    list_overrides,
    read_sweep,
    require_known_keys,
)
from cairn.report.page import write_report
from cairn.training.config import RunConfig, amend, is_same_method, resolve, transfer_agent_table
from cairn.training.consistency import require_same_file
from cairn.training.evaluation import evaluate_run
from cairn.training.lifecycle import resume_run, start_run
from cairn.training.run_directory import RunDirectory, to_file_name
from cairn.training.storage import write_text
from cairn.training.user_callbacks import Watch

MAX_SEEDS = 1000
_MUTABLE_SETTINGS = {"steps", "device", "threads", "env_backend", "env_timeout"}
_MUTABLE_SETTINGS |= {"eval_every", "eval_episodes"}
"""The settings that may change when a study is continued."""


@dataclass(frozen=True)
class Trial:
    config: RunConfig
    run_directory: RunDirectory
    episodes: int
    """The number of evaluation episodes."""
    variant: Variant
    objects: BoundObjects = field(default_factory=dict)

    def serialize(self) -> bytes:
        """For a worker, which calls `deserialize_trial` once it can import the user's modules."""
        try:
            return cloudpickle.dumps(self)
        except Exception as error:
            raise InputError(
                "A class, function or environment cannot be sent to another process "
                f"({type(error).__name__}: {error}). Define it in a module, or use one local job."
            ) from error

    @property
    def _evaluation_path(self) -> Path:
        return self.run_directory.path / "evaluation.json"

    def read_evaluation(self) -> dict[str, Any] | None:
        """None until the trial is complete. A result that names no criterion is outdated."""
        if not self._evaluation_path.is_file():
            return None
        result = json.loads(self._evaluation_path.read_text())
        is_current = (result["steps"], result["episodes"]) == (
            self._read_step_count(),
            self.episodes,
        )
        is_complete = result["steps"] >= self.config.steps and "success_criterion" in result
        return result if is_current and is_complete else None

    def require_compatible(self) -> None:
        """Raise unless the run directory is unused or holds an earlier part of this trial."""
        if not self.run_directory.has_run():
            self.run_directory.require_unused()
            return
        stored_config, history = (
            amend(self.run_directory.read_config()),
            self.run_directory.load().history,
        )
        require_same_file(stored_config, history)
        # As JSON, in which a tuple equals the list that was stored for it.
        stored, given = (config.model_dump(mode="json") for config in (stored_config, self.config))
        changed = {key for key, value in given.items() if value != stored[key]}
        if stored_config.env == remove_module(self.config.env):
            changed.discard("env")  # the class was not importable, or its module was not stored
        max_length = max((episode.length for episode in history.episodes), default=0)
        if all(
            not 0 < config.max_episode_steps <= max_length
            for config in (stored_config, self.config)
        ):
            changed.discard("max_episode_steps")  # neither limit has truncated an episode
        if history.steps >= self.config.steps + self.config.copies:
            cause = f"has taken more than {self.config.steps:,} steps"
        elif changed - _MUTABLE_SETTINGS:
            cause = f"was made with another {' and '.join(sorted(changed - _MUTABLE_SETTINGS))}"
        else:
            return
        raise InputError(
            f"{self.run_directory.path} {cause}. "
            "Repeat the study's own settings, or choose another --out."
        )

    def complete(self, watch: Watch | None = None) -> None:
        """Start or resume the run if it is unfinished, then evaluate it."""
        with bind_objects(self.objects):
            self._complete(watch)

    def _complete(self, watch: Watch | None) -> None:
        if not self.run_directory.has_run():
            start_run(self.run_directory, self.config, watch)
        elif self._read_step_count() < self.config.steps:
            self.run_directory.report_path.unlink(missing_ok=True)
            resume_run(
                self.run_directory, None, watch, **self.config.model_dump(include=_MUTABLE_SETTINGS)
            )
        if not self.run_directory.report_path.exists():
            write_report(
                self.config, self.run_directory.load().history, self.run_directory.report_path
            )
        result = evaluate_run(self.run_directory, None, self.episodes, self.config.seed)
        write_text(
            self._evaluation_path, json.dumps({"steps": self._read_step_count(), **result}) + "\n"
        )

    def _read_step_count(self) -> int:
        return self.run_directory.load().history.steps


def deserialize_trial(content: bytes) -> Trial:
    try:
        with allow_user_imports():
            return pickle.loads(content)
    except (ImportError, AttributeError) as error:
        raise InputError(
            f"A worker cannot import a class or function of the study: {error}. {IMPORT_REMEDY}"
        ) from None


def plan_trials(
    base: Mapping[str, Any],
    methods: Sequence[str],
    seeds: int,
    episodes: int,
    out: Path,
    sweep: Sweep | None = None,
    **overrides: Any,
) -> list[Trial]:
    """Order the trials by seed, so that an interrupted study has results for every method.

    `base` is a run's configuration. Its `agent` table goes to every method, or only to the one
    that it names. A table `methods.NAME` overrides that, and `sweep` overrides everything.
    """
    if not 1 <= seeds <= MAX_SEEDS or episodes < 1:
        raise InputError(f"Ask for 1 to {MAX_SEEDS} seeds, and for one or more episodes.")
    methods = [normalize_method_name(name) for name in methods]
    if not methods or len({to_file_name(name).lower() for name in methods}) < len(methods):
        raise InputError("Name one or more methods, each once.")
    shared = {key: value for key, value in base.items() if key not in ("methods", "method")}
    tables = base.get("methods", {})
    method_tables = (
        {normalize_method_name(k): v for k, v in tables.items()}
        if isinstance(tables, Mapping)
        else None
    )
    if method_tables is None or set(method_tables) - set(methods):
        raise InputError(
            f"The `methods` table may only hold tables for {', '.join(methods)}. Correct its keys."
        )
    value_lists, variants = read_sweep(sweep), []
    for method in methods:
        agent = shared.get("agent", {})
        if not is_same_method(base, method):
            is_compared = any(is_same_method(base, other) for other in methods)
            agent = (
                {}
                if is_compared
                else transfer_agent_table(shared | {"method": base["method"]}, method)
            )
        if method in method_tables:
            override = method_tables[method]
            # `resolve` reports a value that is not a table.
            are_tables = isinstance(agent, Mapping) and isinstance(override, Mapping)
            agent = merge_tables(agent, override) if are_tables else override
        variants += _list_variants(shared | {"agent": agent}, method, value_lists, overrides)
    require_known_keys(value_lists, variants)
    return [
        Trial(
            variant.config.model_copy(update={"seed": seed}),
            RunDirectory(
                out / f"{to_file_name(variant.config.method)}{variant.directory_suffix}-{seed}"
            ),
            episodes,
            variant,
            bound_objects.get({}),
        )
        for seed in range(seeds)
        for variant in variants
    ]


def _list_variants(
    base: Mapping[str, Any], method: str, sweep: dict[str, list[Any]], choices: dict[str, Any]
) -> list[Variant]:
    """A method that has none of the swept settings has one variant."""

    def resolve_config(values: dict[str, Any], tables: dict[str, Any]) -> RunConfig:
        with explain_variant_errors(" ".join([method, *format_settings(values)])):
            return resolve(base, method=method, **merge_tables(choices, tables))

    paths = find_setting_paths(resolve_config({}, {}), sweep)
    variants: dict[str, Variant] = {}
    for values, tables in list_overrides(sweep, paths):
        variant = Variant(resolve_config(values, tables), paths)
        if variants.setdefault(variant.label, variant) is not variant:
            raise InputError(f"The sweep has {variant.label} twice. Give each value once.")
    return list(variants.values())


@contextmanager
def explain_variant_errors(label: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"For {label}: {error}") from error.__cause__
