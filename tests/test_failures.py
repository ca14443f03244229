"""A failure outside the environment names its cause, and loses nothing."""

import errno
import os
import sys
from pathlib import Path

import pytest
import torch
from grid_envs import TINY_CONFIG
from gymnasium.spaces import Discrete
from toy_envs import LadderEnv

import cairn
from cairn.cli.main import main
from cairn.core.resources import MemoryLimit
from cairn.training import run_directory
from cairn.training.config import resolve
from cairn.training.memory import estimate_memory

pytestmark = pytest.mark.usefixtures("no_reports")


class GreedyBonus(cairn.Bonus):
    def reward(self, transition):
        return transition.reward

    def update(self, transitions):
        torch.empty(2**60, dtype=torch.uint8)


class ExitingBonus(GreedyBonus):
    def update(self, transitions):
        sys.exit(0)


class UndefinedBonus(GreedyBonus):
    def update(self, transitions):
        return {"loss": float("nan")}


def test_running_out_of_memory_gives_one_message_and_keeps_the_steps(capsys):
    assert main(f"explore corridor --method {__name__}:GreedyBonus --out run".split()) == 1
    [message] = capsys.readouterr().err.splitlines()
    assert "out of memory" in message
    assert cairn.load("run").summary["steps"] == 1024


def test_an_exit_in_a_bonus_is_an_error_and_keeps_the_steps():
    with pytest.raises(RuntimeError, match="SystemExit"):
        cairn.explore("corridor", f"{__name__}:ExitingBonus", out="run")
    assert cairn.load("run").summary["steps"] == 1024


def test_an_undefined_metric_is_named_and_not_logged():
    run = cairn.explore("corridor", f"{__name__}:UndefinedBonus", 1024)
    assert "NaN" not in (run.path / "metrics.jsonl").read_text()
    assert "bonus_loss was nan" in run.summary["notes"][0]


def test_a_run_beyond_the_process_limit_is_refused(monkeypatch):
    monkeypatch.setattr(
        "cairn.training.memory.get_memory_limit", lambda: MemoryLimit(10**9, "a cap")
    )
    with pytest.raises(cairn.InputError, match=r"a cap allows 1\.0 GB"):
        cairn.explore("corridor")


def test_the_memory_estimate_counts_actions_and_episodes():
    def estimate(action_count=2, **settings):
        def make_env():
            env = LadderEnv()
            env.action_space = Discrete(action_count)
            return env

        config = resolve({"env": "", "steps": 10**7, "max_episode_steps": 1000} | settings)
        with config.model_copy(update={"copies": 1}).open_envs(make_env) as envs:
            return estimate_memory(config, envs)

    assert estimate(action_count=1000) > estimate() + 10**9
    assert estimate(max_episode_steps=10) > estimate() + 10**9
    assert estimate(max_episode_steps=100_000) > estimate() + 10**9


def list_files(directory):
    return {path for path in directory.rglob("*") if "tensorboard" not in path.parts}


def test_a_failed_save_leaves_no_new_file(monkeypatch):
    run = cairn.explore("corridor", steps=400, config=TINY_CONFIG)
    before, write_data = list_files(run.path), run_directory.write_data

    def fail_on_state(path, data):
        if data.get("history", {}).get("steps", 0) > 400:
            raise OSError(errno.ENOSPC, "No space left on device")
        write_data(path, data)

    monkeypatch.setattr(run_directory, "write_data", fail_on_state)
    with pytest.raises(OSError, match="No space"):
        run.resume(800)
    assert list_files(run.path) == before


def test_the_directory_is_synced_before_old_parts_are_deleted(monkeypatch):
    run, events = cairn.explore("corridor", steps=400, config=TINY_CONFIG), []
    unlink, replace = Path.unlink, Path.replace

    def record(name, function):
        return lambda *paths, **options: (
            function(*paths, **options),
            events.append((name, paths[-1].name)),
        )

    monkeypatch.setattr(run_directory, "sync_path", record("sync", run_directory.sync_path))
    monkeypatch.setattr(Path, "unlink", record("unlink", unlink))
    monkeypatch.setattr(Path, "replace", record("replace", replace))
    run.resume(800)
    first_deletion = next(index for index, event in enumerate(events) if event[0] == "unlink")
    expected = [("sync", "parts"), ("replace", "state.pt"), ("sync", "checkpoint")]
    assert events[first_deletion - 3 : first_deletion] == expected


def test_a_read_only_run_is_named(monkeypatch):
    run = cairn.explore("corridor", "random", 32)

    def refuse(*_, **__):
        raise OSError(errno.EROFS, os.strerror(errno.EROFS))

    monkeypatch.setattr(Path, "touch", refuse)
    with pytest.raises(cairn.InputError, match="read-only"):
        run.resume(64)
    assert run.evaluate(1)["episodes"] == 1


def test_a_bare_assertion_in_a_constructor_is_quoted():
    def make_env():
        exec(compile(Path("source.py").read_text(), "source.py", "exec"), {"size": 2})

    Path("source.py").write_text("assert size > 3\n")
    with pytest.raises(
        cairn.InputError, match=r"AssertionError: assert size > 3 \(source.py, line 1"
    ):
        cairn.explore(make_env)


def test_the_old_reset_is_named():
    class OldEnv(LadderEnv):
        def reset(self):
            return 0

    with pytest.raises(cairn.InputError, match="`seed` and `options`"):
        cairn.explore(OldEnv, config={"copies": 1})
