"""`cairn check`: how an environment will be read, how fast it is, and what is wrong with it."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from cairn.algorithms.explorer.layout_statistics import LayoutStatistics
from cairn.algorithms.intrinsic_reward import IntrinsicRewardLearner
from cairn.core.objects import bind_objects
from cairn.core.success import SuccessRule
from cairn.data.episodes import Episode, EpisodeBuffer
from cairn.data.observations import hash_observations
from cairn.data.start_statistics import compute_start_statistics
from cairn.data.transition import Transition
from cairn.envs.instances import EnvLike
from cairn.envs.vector_env import VectorEnv
from cairn.policies.action_repeat import make_repeat_state, repeat_actions
from cairn.training.agent import make_learner
from cairn.training.arguments import FunctionSource, MethodSource, read_arguments
from cairn.training.config import ConfigSource, RunConfig, resolve
from cairn.training.history import update_success_rule
from cairn.training.memory import estimate_memory, require_memory

NUM_ENVS = 4
ROLLOUT_STEPS = 1000  # of each environment
MAX_ROLLOUT_SECONDS = 10.0  # for a slow environment
RESET_COUNT = 8
INITIAL_STEPS = 30
LAYOUT_STEPS = 128  # after each of those resets
MAX_REPEAT_STEPS = 20
REPEATED_STEPS = 8
BONUS_TRAINING_STEPS = 16_384


@dataclass
class Diagnosis:
    facts: dict[str, list[str]] = field(default_factory=dict)
    """Lines by topic."""
    problems: list[str] = field(default_factory=list)
    """What will impair a run, though it would start."""

    def __str__(self) -> str:
        topics = self.facts | {"Problems": self.problems or ["None found."]}
        return "\n".join("\n  ".join([topic, *lines]) for topic, lines in topics.items())


def check(
    env: EnvLike,
    *,
    env_args: Mapping[str, Any] | None = None,
    reset_options: Mapping[str, Any] | None = None,
    config: ConfigSource = None,
    method: MethodSource | None = None,
    position: FunctionSource | None = None,
    success: FunctionSource | None = None,
) -> Diagnosis:
    """Step an environment with random actions, and describe it. Writes nothing.

    With a `method` that has a bonus, also tests that the bonus decreases on repeated steps.

    Raises:
        InputError: If no run could use the environment.
        EnvError: If the environment raises an exception.
    """
    arguments = read_arguments(
        env, config, env_args, method, position, success, reset_options=reset_options
    )
    with bind_objects(arguments.objects):
        return _diagnose_env(resolve(arguments.base, **arguments.choices))


def _diagnose_env(run_config: RunConfig) -> Diagnosis:
    run_config.require_position()
    diagnosis = Diagnosis()
    with run_config.model_copy(update={"copies": NUM_ENVS}).open_envs() as envs:
        diagnosis.facts["Observations"] = envs.reader.explanation + envs.reader.notes
        diagnosis.facts["Actions"] = [envs.action_codec.explanation]
        steps = _check_rollout(envs, diagnosis)
        _check_starts(envs, diagnosis)
        _check_run(envs, run_config, diagnosis)
        if "bonus" in run_config.agent:
            _check_bonus(run_config, envs, steps, diagnosis)
    return diagnosis


def _check_rollout(envs: VectorEnv, diagnosis: Diagnosis) -> Transition:
    start_time = time.monotonic()
    envs.reset(np.random.SeedSequence(0))
    rule = SuccessRule()
    steps = _collect_rollout(
        envs, ROLLOUT_STEPS, deadline=start_time + MAX_ROLLOUT_SECONDS, rule=rule
    )
    speed = len(steps) / (time.monotonic() - start_time)
    end_count, rewards = int(steps.ended.sum()), steps.reward
    diagnosis.facts["Random play"] = [
        f"{len(steps):,} steps at {speed:,.0f} steps/s, in {NUM_ENVS} environments",
        f"{end_count} episodes ended: {steps.terminated.sum()} terminated, the rest truncated",
        f"rewards from {rewards.min():g} to {rewards.max():g}, "
        f"{(rewards > 0).sum():,} of them positive",
    ]
    if len(set(hash_observations(steps.next_observation))) == 1:
        diagnosis.problems.append("The observation never changed. Does `step` return the new one?")
    diagnosis.facts["Success"] = [rule.criterion or "undefined so far; --success can define it"]
    if steps.observation["illegal_actions"].any():
        diagnosis.facts["Actions"].append("an action mask rules out some of them")
    envs.reset(np.random.SeedSequence(0))
    repeated = _collect_rollout(envs, min(INITIAL_STEPS, len(steps) // NUM_ENVS))
    if hash_observations(repeated.next_observation) != hash_observations(
        steps.next_observation[: len(repeated)]
    ):
        diagnosis.problems.append(
            "The same seed and actions gave other observations, so runs will not repeat. "
            "Call `super().reset(seed=seed)`, and draw from `self.np_random`."
        )
    return steps


def _check_starts(envs: VectorEnv, diagnosis: Diagnosis) -> None:
    episodes: list[Episode] = []
    layouts, next_episode_id = LayoutStatistics(envs.spaces), 0
    for seed in range(RESET_COUNT):
        envs.reset(np.random.SeedSequence(seed + 1), next_episode_id)
        deadline = time.monotonic() + MAX_ROLLOUT_SECONDS / RESET_COUNT
        steps, buffer = _collect_rollout(envs, LAYOUT_STEPS, seed, deadline), EpisodeBuffer()
        buffer.add(steps[steps.episode < next_episode_id + NUM_ENVS])
        layouts.add(steps)
        next_episode_id = int(steps.episode.max()) + 1
        episodes += [*buffer.finished, *buffer.get_running_episodes().values()]
    lines = [compute_start_statistics(episodes, envs.spaces).format_description()]
    if envs.spaces.goal_size:
        goals = {
            e.observations["vector"][0, envs.spaces.goal_slices[1]].tobytes() for e in episodes
        }
        lines.append("The goal changes." if len(goals) > 1 else "They all had the same goal.")
    evidence = layouts.find_layout_change()
    diagnosis.facts["Starts"] = lines
    diagnosis.facts["Layout"] = [
        f"It changes between episodes: {evidence}. `cairn` will keep a memory per episode."
        if evidence
        else "No change between episodes was seen. `cairn` will keep one map."
    ]


def _check_run(envs: VectorEnv, config: RunConfig, diagnosis: Diagnosis) -> None:
    config.require_restorable(envs)
    memory = estimate_memory(config, envs) / 1e9
    diagnosis.facts["A run"] = [
        f"{config.method} takes about {memory:.1f} GB for {config.steps:,} steps, "
        "plus the environments",
        "reports show coverage"
        if envs.get_floor_plan()
        else "no coverage plots without --position",
        "each environment runs in its own process"
        if envs.has_processes
        else "the environments run in threads",
        "resumes exactly" if envs.is_restorable else "resumes with fresh episodes",
    ]


def _check_bonus(
    config: RunConfig, envs: VectorEnv, steps: Transition, diagnosis: Diagnosis
) -> None:
    """Train the bonus on a few repeated steps, and then compare it on unseen ones."""
    repeated = steps[steps.copy == 0][:REPEATED_STEPS]
    known = hash_observations(np.concatenate([repeated.observation, repeated.next_observation]))
    unseen = steps[~np.isin(hash_observations(steps.next_observation), known)]
    if not len(unseen):
        diagnosis.facts["Bonus"] = ["Random actions saw too little to test it on."]
        return
    require_memory(config, envs)
    num_envs = config.copies
    learner = make_learner(config, replace(envs.spaces, copies=num_envs), np.random.default_rng(0))
    assert isinstance(learner, IntrinsicRewardLearner)
    normalizer, env_indices = learner.normalizer, np.arange(num_envs)
    assert normalizer

    def compute_mean_bonus(pool: Transition, rows: np.ndarray, is_first: bool = False) -> float:
        ended, first = np.zeros(num_envs, bool), np.full(num_envs, is_first)
        step = replace(
            pool[rows % len(pool)],
            copy=env_indices,
            episode=env_indices,
            first=first,
            terminated=ended,
            truncated=ended,
        )
        return float(normalizer.compute_and_update(step).mean())

    bonuses = [
        compute_mean_bonus(repeated, env_indices + index, is_first=index == 0)
        for index in range(BONUS_TRAINING_STEPS // num_envs)
    ]
    early, late = bonuses[0], float(np.mean(bonuses[-REPEATED_STEPS:]))
    novel = compute_mean_bonus(unseen, np.linspace(0, len(unseen) - 1, num_envs).astype(int))
    diagnosis.facts["Bonus"] = [
        f"{config.method} gave {early:.3g} for {len(repeated)} steps at first, "
        f"and {late:.3g} after "
        f"{BONUS_TRAINING_STEPS:,} steps of nothing else. It then gave {novel:.3g} for unseen ones."
    ]
    if not late < min(early, novel):
        diagnosis.problems.append(
            f"{config.method} did not fall on repeated steps while staying higher on unseen ones."
        )


def _collect_rollout(
    envs: VectorEnv,
    steps: int,
    seed: int = 0,
    deadline: float = np.inf,
    rule: SuccessRule | None = None,
) -> Transition:
    rng, transitions = np.random.default_rng(seed), []
    repeat_state = make_repeat_state(NUM_ENVS)
    for _ in range(steps):
        proposed = rng.integers(envs.spaces.actions, size=NUM_ENVS)
        actions = repeat_actions(proposed, repeat_state, MAX_REPEAT_STEPS, rng)
        transition, ended = envs.step(actions)
        transitions.append(transition)
        if rule:
            update_success_rule(rule, transition, ended, envs.flag_name)
        if envs.calibration and envs.calibration.is_complete:
            envs.finish_calibration()  # rescales the transitions in place
        if time.monotonic() > deadline:
            break
    if envs.calibration:
        envs.finish_calibration()
    return Transition.join(transitions)
