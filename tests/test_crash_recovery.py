"""Exact resumption, old run formats, full disks and killed processes."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch
from grid_envs import TINY_CONFIG, FloorPlanCorridorEnv

import cairn
from cairn.cli.main import main
from cairn.training.run_directory import RunDirectory
from cairn.training.storage import read_data, write_data

FIXTURES = Path(__file__).with_name("fixtures")
COMMAND = [sys.executable, "-m", "cairn"]


def wait_until(condition, timeout_seconds=120):
    deadline = time.monotonic() + timeout_seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def has_logged(run_directory="run"):
    log = Path(run_directory, "metrics.jsonl")
    return log.exists() and log.read_text()


def filter_running(processes):
    def is_running(process):
        try:
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    return list(filter(is_running, processes))


@pytest.mark.parametrize(
    ("env", "method", "locomotion"),
    [
        ("corridor", "cairn", "q"),
        ("user_code:Chain-v0", "cairn", "ppo"),
        ("corridor", "held-random", "q"),
    ],
)
def test_resumed_run_matches_uninterrupted_run(env, method, locomotion, no_reports):
    agent = TINY_CONFIG["agent"] | {"locomotion": locomotion}
    options = {"config": TINY_CONFIG | {"agent": agent if method == "cairn" else {}}}
    uninterrupted = cairn.explore(env, method, 2000, **options)
    resumed = cairn.explore(env, method, 1000, **options).resume(2000)
    assert resumed.metrics[-1] | {"seconds": 0} == uninterrupted.metrics[-1] | {"seconds": 0}
    actual, expected = (RunDirectory(run.path).load() for run in (resumed, uninterrupted))
    np.testing.assert_equal(*([vars(e) for e in c.history.episodes] for c in (actual, expected)))
    torch.testing.assert_close(
        *(c.agent.learner.get("network", {}) for c in (actual, expected)), rtol=0, atol=0
    )


@pytest.mark.parametrize("method", ["ecr", "noveld+dqn"])
def test_inexact_resume_is_reported(method):
    bonus = {"refit_updates": 1} if method == "ecr" else {}
    config = {"copies": 4, "threads": 1, "frame_size": [12, 12], "agent": {"bonus": bonus}}
    run = cairn.explore("grid_envs:GridCorridor-v0", method, 1100, config=config).resume(2200)
    assert (run.summary["resumed_at"], run.summary["restored_at"]) == ([1100], [])
    assert "differs from an uninterrupted run" in (run.path / "report.html").read_text()


@pytest.mark.parametrize("fixture", sorted(FIXTURES.glob("format-*.zip")), ids=lambda p: p.stem)
def test_run_of_each_format_loads_and_resumes(fixture):
    shutil.unpack_archive(fixture, "run")
    # Format 1 names an environment module that no longer exists.
    run = cairn.load("run", env=FloorPlanCorridorEnv if fixture.stem == "format-1" else None)
    stored_summary = json.loads(Path("run/summary.json").read_text())
    assert stored_summary.pop("format") == int(fixture.stem[-1])
    assert run.summary.items() >= stored_summary.items()
    assert "<video" in run.report().read_text()
    assert run.evaluate(2)["episodes"] == 2
    stored = {name for name in RunDirectory(run.path).load(True).agent.shards if "map" not in name}
    for total in (600, 800):  # the second resume reads a new checkpoint that lists old files
        assert run.resume(total).summary["steps"] == total
    assert run.metrics[0]["steps"] == stored_summary["steps"]
    finished = {name for name in stored if name.endswith("-20")}
    assert finished <= set(RunDirectory(run.path).load(True).agent.shards)


def test_plain_data_round_trips():
    data = {
        "empty": [b"", set(), np.zeros((0, 2))],
        (1, np.int64(2)): {b"a", (3, b"")},
        "big": 2**100,
    }
    write_data(Path("data.pt"), data | {"reversed": np.arange(3)[::-1]})
    np.testing.assert_equal(read_data(Path("data.pt")), data | {"reversed": [2, 1, 0]})


@pytest.mark.parametrize(
    "unwritable_file", ["checkpoint/state.pt.draft", "metrics.jsonl.draft", "report.html.draft"]
)
def test_full_disk_prints_error_and_preserves_checkpoint(unwritable_file, capsys):
    run = cairn.explore("corridor", "random", 64, out="run")
    Path("run", unwritable_file).symlink_to("/dev/full")
    assert main(["resume", "run", "--steps", "128"]) == 1
    assert "No space left on device" in capsys.readouterr().err.splitlines()[-1]
    assert run.resume(192).summary["steps"] == 192


def test_run_restarts_after_failure_in_first_save(monkeypatch, no_reports):
    with monkeypatch.context() as patch:
        patch.setattr(RunDirectory, "write_config", None)
        with pytest.raises(TypeError):
            cairn.explore("corridor", "random", 64, out="run")
    assert cairn.explore("corridor", "random", 64, out="run").summary["steps"] == 64


def test_sigkill_during_save_preserves_last_checkpoint(no_reports):
    uninterrupted = cairn.explore("corridor", steps=1200, config=TINY_CONFIG)
    run = cairn.explore("corridor", steps=600, config=TINY_CONFIG, out="run")
    program = """
import os, signal, cairn, cairn.training.run_directory as storage
def kill_during_write(path, data, write=storage.write_data):
    if "history" in data and data["history"]["steps"] > 600:
        path.with_name(path.name + ".draft").write_bytes(b"half")
        os.kill(os.getpid(), signal.SIGKILL)
    write(path, data)
storage.write_data = kill_during_write
cairn.load("run").resume(1000)
"""
    assert subprocess.run([sys.executable, "-c", program]).returncode == -signal.SIGKILL
    assert run.summary["steps"] == 600
    run.resume(1200)
    assert [row["steps"] for row in run.metrics] == [600, 1200]
    assert run.metrics[-1] | {"seconds": 0} == uninterrupted.metrics[-1] | {"seconds": 0}


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGKILL])
def test_env_subprocesses_exit_with_run(signal_number):
    Path("small.toml").write_text("copies = 4")
    command = "explore user_code:Subprocess-v0 --method random --steps 99999999 "
    command += "--out run --config small.toml"
    with subprocess.Popen(COMMAND + command.split(), stderr=subprocess.DEVNULL) as process:
        wait_until(has_logged)
        engines = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(signal_number)
    assert len(engines) >= 4
    wait_until(lambda: not filter_running(engines), timeout_seconds=30)


def test_engine_crash_prints_error_and_run_resumes():
    Path("small.toml").write_text("copies = 4")
    command = "explore doom-maze --method random --out run --config small.toml"
    with subprocess.Popen(COMMAND + command.split(), stderr=subprocess.PIPE, text=True) as process:
        wait_until(has_logged)
        children = psutil.Process(process.pid).children()
        next(child for child in children if child.name() == "vizdoom").kill()
        errors = process.communicate(timeout=120)[1]
    assert process.returncode == 1
    assert "DoomMaze failed" in errors
    assert "Traceback" not in errors
    run = cairn.load("run")
    steps = run.summary["steps"]
    assert run.resume(steps + 40).summary["resumed_at"] == [steps]


def test_workers_save_and_exit_when_study_is_killed():
    command = "compare corridor --methods random --seeds 1 --steps 99999999 --jobs 2 --out study"
    with subprocess.Popen(COMMAND + command.split(), stderr=subprocess.DEVNULL) as process:
        wait_until(lambda: has_logged("study/random-0"))
        workers = psutil.Process(process.pid).children(recursive=True)
        process.kill()
    wait_until(lambda: not filter_running(workers))
    assert cairn.load("study/random-0").summary["steps"] >= 4096


def test_no_files_are_written_outside_run_directory():
    for name in ("home", "tmp"):
        Path(name).mkdir()
    directory_variables = {
        "HOME": str(Path("home").resolve()),
        "TMPDIR": str(Path("tmp").resolve()),
    }
    environment = {
        key: value for key, value in os.environ.items() if not key.startswith(("XDG", "MPL"))
    }
    Path("small.toml").write_text("copies = 2")
    command = "explore doom-maze --method rnd --steps 80 --out run --config small.toml"
    subprocess.run(COMMAND + command.split(), env=environment | directory_variables, check=True)
    assert {path.name for path in Path().iterdir()} == {"home", "tmp", "run", "small.toml"}
    assert not list(Path("home").iterdir())
