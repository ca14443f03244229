"""`cairn navigate`: reaches the locations of observations, on the graph of a trained explorer."""

from collections.abc import Iterator, Mapping, Sequence
from copy import deepcopy
from typing import Any

import numpy as np

from cairn.algorithms.explorer.config import ExplorerSettings
from cairn.algorithms.explorer.learner import ExplorerLearner
from cairn.algorithms.explorer.navigator import GoalAttempt, Navigator
from cairn.algorithms.explorer.observation_goal import resembles_thumbnails
from cairn.algorithms.explorer.scope import ScopedLearner
from cairn.algorithms.goal_space.learner import GoalSpaceLearner
from cairn.algorithms.goal_space.navigator import PointAttempt, PointNavigator
from cairn.core.errors import InputError
from cairn.core.resources import limit_torch_threads
from cairn.data.observations import to_images
from cairn.envs.episode_stats import EpisodeStats
from cairn.envs.registry import EnvSource
from cairn.envs.vector_env import VectorEnv
from cairn.training.agent import AgentState, make_learner, parse_agent_settings
from cairn.training.config import RunConfig, amend
from cairn.training.consistency import require_same_file, require_same_spaces
from cairn.training.goal_observations import GoalSource, read_goal
from cairn.training.history import RunHistory
from cairn.training.run_directory import RunDirectory

_NAVIGATION_STREAM = 2  # keeps these episodes apart from training ones with the same seed


def navigate_run(
    run_directory: RunDirectory,
    env: EnvSource | None,
    goals: Sequence[GoalSource],
    episodes: int,
    seed: int,
    env_args: Mapping[str, Any] | None,
) -> Iterator[dict[str, Any]]:
    if episodes < 1:
        raise InputError(f"Cannot navigate in {episodes} episodes. Ask for one or more.")
    stored, (history, state, _) = run_directory.read_config(), run_directory.load()
    if stored.method != "cairn" or not history.graph_summary:
        raise InputError(
            f"{run_directory.path} has no map to navigate on. Give a run of the method cairn, "
            "in an environment with one layout."
        )
    require_same_file(stored, history)
    device = "cpu" if stored.device == "cpu" else "auto"
    config = amend(stored, seed=seed, env_args=env_args, copies=1, device=device)
    seeds = np.random.SeedSequence(seed, spawn_key=(_NAVIGATION_STREAM,))
    with config.open_envs(env, history.encoding) as envs, limit_torch_threads():
        require_same_spaces(history, envs)
        goal_observations = [read_goal(goal, envs) for goal in goals]
        rng = np.random.default_rng(seeds)
        navigator = _make_navigator(run_directory, config, history, state, envs, rng)
        for observations in goal_observations:
            [image], thumbnails = to_images(observations), history.graph_summary.thumbnails
            # A vector's thumbnail is clipped, and compares well only where vectors recur exactly.
            is_comparable = observations["frame"].size or navigator.is_tabular
            is_plausible = not is_comparable or resembles_thumbnails(
                image, thumbnails, navigator.is_tabular
            )
            goal = navigator.find_goal(observations) if is_plausible else None
            yield _navigate(navigator, goal, envs, episodes, seeds.spawn(1)[0])


def _make_navigator(
    run_directory: RunDirectory,
    config: RunConfig,
    history: RunHistory,
    state: AgentState,
    envs: VectorEnv,
    rng: np.random.Generator,
) -> Navigator | PointNavigator:
    scoped_learner = make_learner(config, history.spaces, deepcopy(rng), state)
    assert isinstance(scoped_learner, ScopedLearner)
    if isinstance(learner := scoped_learner.delegate, GoalSpaceLearner):
        if not learner.graph:
            raise InputError(f"{run_directory.path} has not begun to train. Resume it.")
        return PointNavigator(learner.make_policy(envs.spaces, learner.graph, rng))
    assert isinstance(learner, ExplorerLearner)
    if not learner.has_outcome_model():  # its next iteration is due, and builds one
        state = run_directory.load_without_lock().agent
        scoped_learner.load_state_dict(state.learner)
        learner.load_shards(state.shards)
        learner.run_update()
    settings = parse_agent_settings(config, state)
    assert isinstance(settings, ExplorerSettings)
    return Navigator(envs.spaces, settings, learner, rng)


def _navigate(
    navigator: Navigator | PointNavigator,
    goal: Any,
    envs: VectorEnv,
    episodes: int,
    seed: np.random.SeedSequence,
) -> dict[str, Any]:
    result: dict[str, Any] = {"on_map": False, "ambiguous": False, "reached": False}
    result |= {"steps": 0, "episodes": 0}
    if not goal:
        message = "The goal is not on the map: the run saw nothing like it."
        return result | {"position": None, "message": message}
    envs.reset(seed)
    for episode_index in range(episodes):
        attempt = navigator.start_attempt(goal, is_last=episode_index == episodes - 1)
        stats = _run_attempt(attempt, envs)
        result["steps"] += stats.steps
        result["episodes"] += 1
        if attempt.should_stop:
            break
    if not attempt.should_stop:
        message = "The goal is on the map, but was not reached. Allow more episodes."
    elif goal.is_ambiguous:
        message = "The goal fits several locations. The agent stopped at the likeliest."
    elif not attempt.is_matched:
        message = "The agent stopped where its map has the goal, but saw no match there."
    else:
        message = "Reached: the observation and the map both agree with the goal."
    return result | {
        "on_map": True,
        "ambiguous": goal.is_ambiguous,
        "reached": attempt.is_matched and not goal.is_ambiguous,
        "position": stats.path[-1].tolist() if len(stats.path) else None,
        "message": message,
    }


def _run_attempt(attempt: GoalAttempt | PointAttempt, envs: VectorEnv) -> EpisodeStats:
    """Until the attempt stops or the episode ends."""
    while True:
        actions = attempt.select_actions(envs.observation)
        if attempt.should_stop:
            return envs.get_running_episode(0)
        transition, ended = envs.step(actions)
        attempt.record_transition(transition)
        if ended:
            return ended[0]
