"""Finds, before a study's first run, what would stop it hours in."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace

import numpy as np

from cairn.core.devices import choose_device
from cairn.envs.vector_env import VectorEnv
from cairn.experiments.trials import Trial, explain_variant_errors
from cairn.training.agent import make_learner
from cairn.training.config import RunConfig
from cairn.training.demonstrations import read_demonstrations
from cairn.training.memory import require_memory

_AGENT_SETTINGS = {"method", "agent", "seed", "steps", "copies", "device", "demos"}
"""The settings that do not affect how one environment is built."""


def require_runnable(trials: Sequence[Trial], jobs: int) -> None:
    """`jobs` counts local runs only, so it is 0 on a cluster."""
    if jobs != 1:
        trials[0].serialize()  # all trials hold the same objects
    for trial in trials:
        trial.require_compatible()
    trials_by_env: dict[str, list[Trial]] = {}
    for trial in {trial.variant.label: trial for trial in trials}.values():
        key = repr(trial.config.model_dump(exclude=_AGENT_SETTINGS))
        trials_by_env.setdefault(key, []).append(trial)
    for group in trials_by_env.values():
        with _name_variant(group[0]):
            group[0].config.require_position()
            envs = group[0].config.model_copy(update={"copies": 1}).open_envs()
        with envs:
            for trial in group:
                with _name_variant(trial):
                    trial.config.require_restorable(envs)
                    require_memory(trial.config, envs, min(jobs, len(trials)))
                    if trial.variant.paths:
                        _require_startable(trial.config, envs, is_local=jobs > 0)


def _name_variant(trial: Trial) -> AbstractContextManager[None]:
    return explain_variant_errors(trial.variant.label) if trial.variant.paths else nullcontext()


def _require_startable(config: RunConfig, envs: VectorEnv, is_local: bool) -> None:
    """Some values are refused only by the first reset, or by the network that they describe."""
    if is_local:
        choose_device(config.device)
    envs.reset(config.spawn_seeds(step_count=0).env)
    read_demonstrations(config.demos, envs)
    spaces = replace(envs.spaces, copies=config.copies)
    make_learner(config.model_copy(update={"device": "cpu"}), spaces, np.random.default_rng(0))
