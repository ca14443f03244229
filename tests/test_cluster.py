"""Studies on a real Ray cluster bound to the loopback address."""

import csv
import os
import secrets
import socket
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from test_crash_recovery import COMMAND, wait_until

import cairn
from cairn.experiments.cluster import _run_trial
from cairn.experiments.trials import plan_trials
from cairn.training.config import amend

STUDY = "user_code:Chain-v0 --methods count held-random --seeds 1 --steps 6000 --episodes 2"
# Blocks after a checkpoint, on the first attempt only, and writes its PID to a file.
BLOCKING_MODULE = """
import os, pathlib, time, user_code, cairn.training.callbacks
import cairn.training.run_directory as storage
cairn.training.callbacks.CHECKPOINT_INTERVAL_SECONDS = 0.05
def save(self, checkpoint, save=storage.RunDirectory.save):
    save(self, checkpoint)
    if checkpoint.history.steps >= 2000 and not os.path.exists("worker"):
        pathlib.Path("visible_gpus").write_text(os.getenv("CUDA_VISIBLE_DEVICES", "all"))
        pathlib.Path("worker").write_text(str(os.getpid()))
        time.sleep(600)
storage.RunDirectory.save = save
"""


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@pytest.fixture
def address(monkeypatch):
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # keeps Ray on the loopback
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    monkeypatch.setenv("RAY_worker_niceness", "0")  # at the default of 15, other tests starve it
    monkeypatch.setenv("RAY_AUTH_TOKEN", secrets.token_hex())
    port = find_free_port()
    # A short path, since Ray puts sockets there.
    with tempfile.TemporaryDirectory() as temporary_directory:
        command = f"start --head --block --node-ip-address=127.0.0.1 --port={port} --num-cpus=1"
        command += (
            f" --include-dashboard=false --disable-usage-stats --temp-dir={temporary_directory}"
        )
        ray = [sys.executable, "-m", "ray.scripts.scripts", *command.split()]
        environment = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
        environment |= {"PYTHONUNBUFFERED": "1", "CUDA_VISIBLE_DEVICES": "0"}
        with subprocess.Popen(
            ray, stdout=subprocess.PIPE, text=True, env=environment, cwd="/"
        ) as head:
            try:
                assert any("Ray runtime started" in output_line for output_line in head.stdout)
                yield f"127.0.0.1:{port}"
            finally:
                for process in [*psutil.Process(head.pid).children(recursive=True), head]:
                    with suppress(psutil.NoSuchProcess):
                        process.kill()


def read_results(study):
    rows = csv.DictReader(Path(study, "runs.csv").read_text().splitlines())
    return [row | {"seconds": 0} for row in rows]


def test_trial_resumes_after_worker_kill_and_matches_local_run(address, monkeypatch):
    Path("blocking_env.py").write_text(BLOCKING_MODULE)
    monkeypatch.setenv("PYTHONPATH", ".", prepend=os.pathsep)
    command = f"compare {STUDY.replace('user_code', 'blocking_env')} --out remote --ray {address}"
    Path("threads.toml").write_text('env_backend = "thread"')  # so `blocking_env` patches the trial
    command += " --config threads.toml --sweep bonus.weight=2"
    with subprocess.Popen(COMMAND + command.split()) as study:
        try:
            wait_until(
                lambda: study.poll() or (Path("worker").exists() and Path("worker").read_text())
            )
            psutil.Process(int(Path("worker").read_text())).kill()
            assert study.wait(200) == 0
        finally:
            study.kill()
    assert Path("visible_gpus").read_text() == ""
    methods = ["count", "held-random"]
    options = {"sweep": {"bonus.weight": [2]}, "seeds": 1, "steps": 6000, "episodes": 2}
    cairn.compare("user_code:Chain-v0", methods, out="local", **options)
    names = ["count-bonus.weight=2.0-0", "held-random-0"]
    assert read_results("remote") == read_results("local")
    remote_runs, local_runs = (
        [cairn.load(f"{s}/{name}") for name in names] for s in ("remote", "local")
    )
    assert sum(len(run.summary["restored_at"]) for run in remote_runs) == 1
    assert [run.config.device for run in remote_runs] == ["auto", "auto"]
    for actual, expected in zip(remote_runs, local_runs, strict=True):
        assert actual.metrics[-1] | {"seconds": 0} == expected.metrics[-1] | {"seconds": 0}


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({}, "No Ray cluster answers"),
        ({"ray": "127.0.0.1:port"}, "No Ray cluster answers"),
        ({"cpus": 0}, "more than 0 CPUs"),
        ({"jobs": 2}, "leave out --jobs"),
    ],
)
def test_invalid_cluster_options_are_rejected_before_creating_run(options, expected_message):
    with pytest.raises(cairn.InputError, match=expected_message):
        cairn.compare("corridor", ["random"], **{"ray": f"127.0.0.1:{find_free_port()}"} | options)
    assert not Path("runs").exists()


def test_cuda_without_reserved_gpu_is_rejected():
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"127.0.0.1:{server.getsockname()[1]}"
        with pytest.raises(cairn.InputError, match="cuda, but --gpus 0"):
            cairn.compare("corridor", ["random"], ray=address, device="cuda")


def test_trial_started_on_cuda_resumes_without_gpu(no_reports):
    first, second = (
        plan_trials({"copies": 1}, ["count"], 1, 1, Path(), env="corridor", steps=steps)[0]
        for steps in (10, 20)
    )
    first.complete()
    first.run_directory.write_config(amend(first.config, device="cuda"))
    assert _run_trial(second.serialize(), Path.cwd(), Path.cwd(), [], 1) is None
    assert second.read_evaluation() is not None
