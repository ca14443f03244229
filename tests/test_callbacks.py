"""`callbacks`, `watch` and periodic evaluation."""

import json
import os
import signal
from contextlib import contextmanager

import numpy as np
import pytest
import torch
from grid_envs import TINY_CONFIG
from user_code import ChainEnv

import cairn
from cairn.cli.main import main
from cairn.training.run_directory import RunDirectory

CONFIG = {"copies": 4, "env_backend": "thread", "max_episode_steps": 10}

pytestmark = pytest.mark.usefixtures("no_reports")


@pytest.fixture(autouse=True)
def _log_often(monkeypatch):
    monkeypatch.setattr("cairn.training.callbacks.LOG_INTERVAL_STEPS", 40)


def to_numpy(state):
    if isinstance(state, dict):
        return {key: to_numpy(value) for key, value in state.items()}
    if isinstance(state, list):
        return list(map(to_numpy, state))
    return state.numpy() if isinstance(state, torch.Tensor) else state


def test_callback_stops_a_run_that_resumes_exactly():
    rows, statuses = [], []
    callbacks = [rows.append, lambda row: 1, lambda row: row["steps"] >= 80]
    run = cairn.explore(
        ChainEnv, "random", 150, config=CONFIG, callbacks=callbacks, watch=statuses.append
    )
    assert rows == run.metrics
    assert [(status.steps, status.total_steps) for status in statuses] == [(40, 150), (80, 150)]
    run.resume(callbacks=rows.append)
    assert [row["steps"] for row in rows] == [40, 80, 120, 152]
    assert run.summary["restored_at"] == [80]


def test_run_is_saved_when_a_callback_raises():
    with pytest.raises(KeyError, match="absent"):
        cairn.explore(
            ChainEnv, "random", 80, config=CONFIG, out="run", callbacks=[lambda row: row["absent"]]
        )
    assert cairn.load("run").resume().summary["restored_at"] == [40]


def test_watch_accepts_a_context_manager():
    steps = []

    @contextmanager
    def watch(get_status):
        steps.append(get_status().steps)
        yield
        steps.append(get_status().steps)

    cairn.explore(ChainEnv, "random", 80, config=CONFIG, watch=watch)
    assert steps == [0, 80]


@pytest.mark.parametrize(
    ("method", "agent"),
    [
        ("cairn", TINY_CONFIG["agent"] | {"bootstrap_steps": 160}),
        ("count", {"learner": {"rollout_steps": 20, "epochs": 1}, "bonus": {"update_steps": 40}}),
        ("go-explore", {}),
    ],
)
def test_evaluation_does_not_change_training(method, agent):
    def train(**options):
        config = CONFIG | {"agent": agent, "frame_size": [12, 12]}
        run = cairn.explore("corridor", method, 240, config=config, **options)
        return RunDirectory(run.path).load()

    plain, evaluated = train(), train(eval_every=80, eval_episodes=1)
    rows = evaluated.history.metrics
    assert [row["steps"] for row in rows if "eval_steps" in row] == [80, 160, 240]
    for expected, actual in zip(plain.history.metrics, rows, strict=True):
        assert {key: actual[key] for key in expected} | {"seconds": 0} == expected | {"seconds": 0}
    assert evaluated.history.success_rule == plain.history.success_rule
    np.testing.assert_equal(to_numpy(vars(evaluated.agent)), to_numpy(vars(plain.agent)))
    np.testing.assert_equal(evaluated.envs, plain.envs)


def test_evaluation_steps_are_counted_and_match_evaluate():
    actions = []

    class CountingEnv(ChainEnv):
        def step(self, action):
            actions.append(action)
            return super().step(action)

    config = CONFIG | {"eval_every": 60, "eval_episodes": 5}
    config["agent"] = {"learner": {"rollout_steps": 5, "epochs": 1}}
    run = cairn.explore(CountingEnv, "ppo", 100, config=config, success=lambda env: env.state > 3)
    rows = [row for row in run.resume(180).metrics if "eval_steps" in row]
    assert [(row["steps"], row["eval_steps"]) for row in rows] == [(60, 50), (120, 100), (180, 150)]
    assert len(actions) == 180 + 150
    assert rows[-1]["eval_success_rate"] == run.evaluate(5)["success"] > 0
    assert any("eval_steps" in note for note in run.summary["notes"])


def test_signal_aborts_an_evaluation(monkeypatch):
    monkeypatch.setattr("cairn.training.interrupts.ABORT_DELAY_SECONDS", 0.01)
    step_count = 0

    def interrupt_evaluation():
        nonlocal step_count
        step_count += 1
        if step_count == 30:
            os.kill(os.getpid(), signal.SIGTERM)

    options = {"eval_every": 20, "eval_episodes": 10**6, "success": interrupt_evaluation}
    with pytest.raises(KeyboardInterrupt):
        cairn.explore(ChainEnv, "random", 40, config=CONFIG, out="run", **options)
    assert cairn.load("run").resume(eval_every=0).summary["restored_at"] == [20]


def test_command_evaluates_in_worker_processes(capsys, tmp_path):
    (tmp_path / "small.toml").write_text("copies = 2")
    command = "explore toy_envs:Ladder-v0 --method random --steps 200 --config small.toml --out run"
    assert main(f"{command} --eval-every 200 --eval-episodes 2".split()) == 0
    row = json.loads((tmp_path / "run/metrics.jsonl").read_text().splitlines()[-1])
    assert row["eval_steps"] == 2 * row["eval_mean_length"]
    assert f"({row['eval_steps']} extra steps)" in capsys.readouterr().err
