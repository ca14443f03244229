"""Measures a stored run or `Curiosity` through the public API.

`fixtures/write_fixtures.py` calls these functions with release 0.8.1 to record the expected
outputs, and `test_stored_formats.py` calls them with the current code.
"""

import json
import os
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import fixture_envs
from fixture_envs import ACTION_SPACES, OBSERVATION_SPACES, CueTask

import cairn

EVALUATION_EPISODES = 6
UNSEEN_OBSERVATION_OFFSET = 1000
RESUME_STEPS = 192
REFIT_STEPS = 400
BONUS_UPDATE_STEPS = 32
CURIOSITY_ENV_COUNT = 2
CURIOSITY_STEPS = 48


@contextmanager
def record_steps():
    """Yields a list that, on exit, holds the `[state, action]` of every environment step."""
    steps = []
    with TemporaryDirectory() as directory:
        log_path = Path(directory, "actions.jsonl")
        with patch.dict(os.environ, {fixture_envs.ACTION_LOG_VARIABLE: str(log_path)}):
            yield steps
        steps.extend(map(json.loads, log_path.read_text().splitlines()))


def measure_evaluation(run):
    with record_steps() as steps:
        result = run.evaluate(EVALUATION_EPISODES)
    actions = [action for _, action in steps]
    return {key: result[key] for key in ("mean_return", "mean_steps")} | {"actions": actions}


def measure_unseen_evaluation(run):
    """Any two trained policies agree on the task; on unseen observations only equal weights do.

    This always uses a `CueTask`. In a `ChainTask` an observation can repeat, and the explorer's
    stall recovery then compares similarities that differ only by rounding.
    """

    def make_env(**env_args):
        return CueTask(**env_args, state_count=100, observation_offset=UNSEEN_OBSERVATION_OFFSET)

    return measure_evaluation(cairn.load(run.path, env=make_env))


def measure_resume(run):
    with record_steps() as steps:
        run.resume(run.summary["steps"] + RESUME_STEPS)
    metrics = {key: value for key, value in run.metrics[-1].items() if key != "seconds"}
    return {
        "steps": sorted(steps),  # parallel environments append in no fixed order
        "metrics": metrics,
        "mean_return": run.evaluate(EVALUATION_EPISODES)["mean_return"],
    }


def measure_refit(run):
    """The explorer's metrics after its next fit, which is due within `REFIT_STEPS`."""
    metrics = run.resume(run.summary["steps"] + REFIT_STEPS).metrics[-1]
    return {key: metrics[key] for key in ("view_loss", "place_loss", "locomotion_loss")}


def measure_bonuses(run):
    """The `bonus` metric before any new update, and after three, which depend on the optimizer."""
    bonuses = []
    for step_count in (BONUS_UPDATE_STEPS // 2, 3 * BONUS_UPDATE_STEPS):
        run.resume(run.summary["steps"] + step_count)
        bonuses.append(run.metrics[-1]["bonus"])
    return bonuses


def measure_format_evaluation(run_directory):
    """Evaluates a run of `format-*.zip` on a `CueTask` with the same spaces.

    Those runs never reach the goal of their own environments, so only their actions depend on
    their weights, and those environments log no actions.
    """

    def make_env(observation=None, **_):
        observation_type = "coordinates" if observation == "vector" else "rgb"
        # Rewards would suppress the explorer's stall recovery, which depends on its encoder.
        return CueTask(observation_type, "discrete", state_count=300, episode_steps=100, reward=0.0)

    return measure_evaluation(cairn.load(run_directory, env=make_env))


def measure_archive(run_directory):
    """The size of Go-Explore's archive, too few steps after a resume to have been rebuilt."""
    run = cairn.load(run_directory)
    return run.resume(run.summary["steps"] + 8).metrics[-1]["archive_cells"]


def make_curiosity(bonus, observation_type, action_type, settings):
    spaces = OBSERVATION_SPACES[observation_type], ACTION_SPACES[action_type][0]
    options = {"settings": settings, "frame_size": (12, 12), "device": "cpu"}
    return cairn.Curiosity(bonus, *spaces, CURIOSITY_ENV_COUNT, **options)


def step_curiosity(curiosity, observation_type, action_type, step_count):
    """The [step_count, CURIOSITY_ENV_COUNT] bonuses of a fixed sequence of transitions."""
    actions = ACTION_SPACES[action_type][1]
    # The episodes outlast the cycle, so that episodic bonuses see repeated observations.
    envs = [
        CueTask(observation_type, action_type, episode_steps=15, observation_offset=5 * index)
        for index in range(CURIOSITY_ENV_COUNT)
    ]
    for index, env in enumerate(envs):
        curiosity.reset(index, env.reset()[0])
    bonuses = []
    for step in range(step_count):
        batch = [actions[(step + index) % len(actions)] for index in range(len(envs))]
        results = [env.step(action)[:4] for env, action in zip(envs, batch, strict=True)]
        observations, rewards, terminated, truncated = zip(*results, strict=True)
        bonuses.append(curiosity.step(batch, rewards, observations, terminated, truncated).tolist())
        for index, env in enumerate(envs):
            if truncated[index]:
                curiosity.reset(index, env.reset()[0])
    return bonuses


def measure_curiosity(path, arguments):
    """`arguments` are those of the `make_curiosity` call whose result was saved at `path`."""
    curiosity = make_curiosity(**arguments)
    curiosity.load(path)
    types = arguments["observation_type"], arguments["action_type"]
    return step_curiosity(curiosity, *types, CURIOSITY_STEPS)
