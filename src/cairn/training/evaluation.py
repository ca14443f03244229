"""Loads a run's best policy, and evaluates it on new episodes."""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import replace
from typing import Any

import numpy as np

from cairn.algorithms.base import Learner
from cairn.core.devices import seed_torch
from cairn.core.errors import InputError
from cairn.core.resources import limit_torch_threads
from cairn.core.success import SuccessRule
from cairn.data.space_codec import EnvSpaces, SpaceCodec
from cairn.envs.episode_stats import EpisodeStats
from cairn.envs.registry import EnvSource
from cairn.envs.vector_env import VectorEnv
from cairn.policies.base import Policy
from cairn.training.agent import make_learner
from cairn.training.config import RunConfig, amend
from cairn.training.consistency import require_same_file, require_same_spaces
from cairn.training.history import RunHistory, update_success_rule
from cairn.training.run_directory import Checkpoint, RunDirectory
from cairn.training.trainer import Trainer

_EVALUATION_STREAM = 1  # keeps these episodes apart from training ones with the same seed


def load_run_policy(
    run_directory: RunDirectory, env: EnvSource | None, seed: int, device: str
) -> Policy:
    config = amend(run_directory.read_config(), seed=seed, copies=1, device=device)
    checkpoint = run_directory.load()
    if not (env_spaces := checkpoint.history.env_spaces):
        with open_run_env(config, checkpoint.history, env) as envs:
            env_spaces = EnvSpaces.from_description(envs.description)
    return _make_policy(config, checkpoint, env_spaces)


def evaluate_run(
    run_directory: RunDirectory,
    env: EnvSource | None,
    episodes: int,
    seed: int = 0,
    deterministic: bool = False,
    **env_settings: Mapping[str, Any] | None,
) -> dict[str, Any]:
    """`env_settings` are `env_args` and `reset_options`, which override the run's."""
    if episodes < 1:
        raise InputError(f"Cannot evaluate {episodes} episodes. Ask for one or more.")
    # With more environments than one, short episodes would end first and count more.
    config = amend(run_directory.read_config(), seed=seed, copies=1, device="cpu", **env_settings)
    checkpoint = run_directory.load()
    require_same_file(config, checkpoint.history)
    with open_run_env(config, checkpoint.history, env) as envs, limit_torch_threads():
        require_same_spaces(checkpoint.history, envs)
        policy = _make_policy(config, checkpoint, EnvSpaces.from_description(envs.description))
        envs.reset(_spawn_seeds(config)[0])
        return evaluate_policy(
            policy, envs, checkpoint.history.success_rule, episodes, deterministic
        )


def evaluate_during_training(trainer: Trainer) -> dict[str, Any]:
    """As `evaluate_run` with the run's seed, on its own environment and random generators."""
    config, rule = trainer.config, deepcopy(trainer.history.success_rule)
    env_seed, policy_seed = _spawn_seeds(config)
    policy = _get_evaluation_policy(trainer.learner, np.random.default_rng(policy_seed))
    with trainer.envs.open_single() as envs, trainer.allow_abort():
        envs.reset(env_seed)
        return evaluate_policy(policy, envs, rule, config.eval_episodes, deterministic=False)


def evaluate_policy(
    policy: Policy, envs: VectorEnv, rule: SuccessRule, episode_count: int, deterministic: bool
) -> dict[str, Any]:
    """`rule` holds the rewards of training, to which these episodes are added."""
    episodes: list[EpisodeStats] = []
    state = episode_start = None
    while len(episodes) < episode_count:
        actions, state = policy.predict_encoded(
            envs.observation, state, episode_start, deterministic
        )
        transition, ended = envs.step(actions)
        update_success_rule(rule, transition, ended, envs.flag_name)
        episodes, episode_start = episodes + ended, transition.ended
    successes = [episode.outcome.is_success(rule) for episode in episodes]
    return {
        "episodes": episode_count,
        "success": float(np.mean(successes)) if rule.criterion else None,
        "success_criterion": rule.criterion,
        "mean_return": float(np.mean([episode.total_reward for episode in episodes])),
        "mean_steps": float(np.mean([episode.steps for episode in episodes])),
    }


def open_run_env(config: RunConfig, history: RunHistory, env: EnvSource | None) -> VectorEnv:
    """It does not calibrate, even for a run that took no step."""
    encoding = replace(history.encoding, value_ranges=history.encoding.value_ranges or {})
    return config.open_envs(env, encoding)


def _spawn_seeds(config: RunConfig) -> list[np.random.SeedSequence]:
    """For the environment and for the policy."""
    return np.random.SeedSequence(config.seed, spawn_key=(_EVALUATION_STREAM,)).spawn(2)


def _make_policy(config: RunConfig, checkpoint: Checkpoint, env_spaces: EnvSpaces) -> Policy:
    history, rng = checkpoint.history, np.random.default_rng(_spawn_seeds(config)[1])
    learner = make_learner(config, history.spaces, deepcopy(rng), checkpoint.agent)
    policy = _get_evaluation_policy(learner, rng)
    policy.codec = SpaceCodec(env_spaces, history.spaces, history.encoding)
    return policy


def _get_evaluation_policy(learner: Learner, rng: np.random.Generator) -> Policy:
    with seed_torch(rng):
        return learner.get_evaluation_policy(rng).eval()
