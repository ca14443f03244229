"""The trainer and the run directory: step counting, resumption and failures."""

import json
import signal
import subprocess
import sys
import time
from pathlib import Path

import networkx as nx
import numpy as np
import pytest
import torch
from grid_envs import TINY_CONFIG, CounterEnv, FloorPlanCorridorEnv, GridCorridorEnv
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import cairn
from cairn.envs.episode_stats import EpisodeStats
from cairn.training import run_directory as run_directory_module
from cairn.training.coverage import CoverageTracker
from cairn.training.run_directory import RunDirectory

pytestmark = pytest.mark.usefixtures("no_reports")

ENV = "grid_envs:FloorPlanCorridor-v0"


def read_logged_steps(run_directory):
    lines = Path(run_directory, "metrics.jsonl").read_text().splitlines()
    return [json.loads(line)["steps"] for line in lines]


def test_step_count_is_exact_and_overshoots_by_less_than_one_batch():
    envs = []
    run = cairn.explore(
        lambda: envs.append(GridCorridorEnv()) or envs[-1], steps=701, config=TINY_CONFIG
    )
    assert sum(len(env.actions) for env in envs) == run.summary["steps"] == 704


def test_summary_matches_known_task():
    run = cairn.explore(CounterEnv, "random", 20, config={"copies": 4}, env_args={"reward": 1.5})
    summary = json.loads((run.path / "summary.json").read_text())
    assert summary == {"format": 7, **run.summary}
    assert (summary["first_reward_step"], summary["best_return"]) == (4, 3.0)
    assert summary["coverage"] is None


def test_final_step_on_log_interval_is_logged_once():
    assert read_logged_steps(cairn.explore(GridCorridorEnv, "random", 4096).path) == [4096]


def test_until_reward_stops_at_first_reward():
    arguments = {"width": 3, "rows": 2}
    summary = cairn.explore(
        GridCorridorEnv, "random", env_args=arguments, until_reward=True
    ).summary
    assert summary["steps"] == summary["first_reward_step"]


def test_total_recent_and_late_coverage():
    coverage_tracker = CoverageTracker(FloorPlanCorridorEnv(width=10, rows=1).floor_plan())
    far, near = (np.array([(x + 0.5, 0.5) for x in cells]) for cells in (range(6), (0, 1, 99)))
    coverage_tracker.add(
        [EpisodeStats(0, 5, 0, True, far), *[EpisodeStats(1, 5, 0, True, near)] * 49]
    )
    assert coverage_tracker.get_metrics()["recent_coverage"] == 0.6
    coverage_tracker.add([EpisodeStats(2, 5, 0, True, near)])
    assert (
        coverage_tracker.get_metrics()["recent_coverage"]
        == coverage_tracker.compute_late_coverage()
        == 0.2
    )
    assert coverage_tracker.get_metrics()["coverage"] == 0.6


def test_run_directory_files_load_with_standard_tools():
    run = cairn.explore(ENV, steps=600, config=TINY_CONFIG)
    graph = nx.read_graphml(run.path / "map.graphml")
    assert graph.is_directed()
    assert len(graph) == run.summary["landmarks"]
    assert {(int(n["x"]), int(n["y"])) for n in graph.nodes.values()} <= set(
        GridCorridorEnv().cells
    )
    events = EventAccumulator(str(run.path / "tensorboard")).Reload()
    assert events.Scalars("coverage")[-1].value == pytest.approx(run.summary["coverage"])
    files = list(run.path.rglob("*.pt"))
    assert len(files) > 1
    assert all(torch.load(path, weights_only=True) for path in files)


def test_saved_config_reproduces_run():
    first = cairn.explore(
        ENV, steps=600, seed=3, config=TINY_CONFIG, env_args={"permutation_seed": 2}
    )
    repeated = cairn.explore(ENV, config=first.path / "config.toml")
    assert repeated.path != first.path
    assert repeated.metrics[-1] | {"seconds": 0} == first.metrics[-1] | {"seconds": 0}


def test_saved_default_config_works_with_another_method():
    first = cairn.explore("corridor", "dqn", 32, seed=3)
    other = cairn.explore("corridor", "random", config=first.path / "config.toml").config
    assert (other.method, other.seed, other.agent) == ("random", 3, {})


def test_resume_preserves_weights_episodes_and_history():
    run = cairn.explore(ENV, steps=600, config=TINY_CONFIG)
    before, saved, _ = RunDirectory(run.path).load(with_shards=True)
    cairn.load(run.path).resume(1000)
    after, resumed, _ = RunDirectory(run.path).load(with_shards=True)
    assert (after.steps, after.resumed_at, run.config.steps) == (1000, [600], 1000)
    assert read_logged_steps(run.path) == [600, 1000]
    assert sum(episode.steps for episode in after.episodes) == 1000
    assert len({episode.episode_id for episode in after.episodes}) == len(after.episodes)
    assert after.seconds > before.seconds
    assert {name for name in saved.shards if "episode" in name} < set(resumed.shards)
    old, new = (s.learner["network"]["q_network.trunk.0.weight"] for s in (saved, resumed))
    assert 0 < (new - old).abs().max() < 0.02


def test_resuming_with_other_environment_requires_same_spaces():
    path = cairn.explore(GridCorridorEnv, "random", 64).path
    with pytest.raises(cairn.InputError, match="learned on 4 actions"):
        cairn.load(path, env=CounterEnv).resume(128)
    assert cairn.load(path, env=GridCorridorEnv).resume(128).summary["steps"] == 128


def test_run_resumes_after_env_step_exception():
    with pytest.raises(RuntimeError, match="engine crashed"):
        cairn.explore(ENV, steps=400, out="run", config=TINY_CONFIG, env_args={"fail_at_step": 80})
    assert cairn.load("run").summary["steps"] == 320
    assert cairn.load("run").resume().summary["steps"] == 400


def test_reset_exception_preserves_episodes_referenced_by_graph():
    class FailingResetEnv(FloorPlanCorridorEnv):
        def reset(self, *, seed=None, options=None):
            if seed is None:
                raise RuntimeError("no second episode")
            return super().reset(seed=seed)

    with pytest.raises(RuntimeError, match="no second episode"):
        cairn.explore(
            FailingResetEnv, out="run", config=TINY_CONFIG, env_args={"episode_steps": 120}
        )
    run = cairn.load("run", env=FloorPlanCorridorEnv)
    assert run.summary["episodes"] == 4
    assert run.resume(600).summary["landmarks"]


def test_env_may_write_logs_in_run_directory():
    def make_env():
        Path("run/log").mkdir(parents=True, exist_ok=True)
        return GridCorridorEnv()

    assert cairn.explore(make_env, "random", 32, out="run").summary["steps"] == 32


def test_failed_save_preserves_checkpoint_without_duplicate_metrics(monkeypatch):
    run = cairn.explore(ENV, steps=400, config=TINY_CONFIG)
    write = run_directory_module.write_data

    def write_or_raise_disk_full(path, data):
        if data.get("history", {}).get("steps", 0) > 400:
            raise OSError("No space left on device")
        write(path, data)

    with monkeypatch.context() as patch:
        patch.setattr(run_directory_module, "write_data", write_or_raise_disk_full)
        with pytest.raises(OSError, match="No space"):
            run.resume(800)
    assert run.summary["steps"] == 400
    assert read_logged_steps(run.resume().path) == [400, 800]


def test_run_directory_lock_rejects_second_writer():
    run = cairn.explore(ENV, "random", 64)
    with RunDirectory(run.path).lock(), pytest.raises(cairn.InputError, match="Another process"):
        run.resume(128)


class CodeExecutingPickle:
    def __reduce__(self):
        return Path.touch, (Path("was_executed"),)


@pytest.mark.parametrize(
    ("corrupt_file", "expected_message"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:999]), "cut off"),
        (lambda path: path.write_bytes(b""), "cut off"),
        (lambda path: path.unlink(), "missing"),
        (lambda path: torch.save(CodeExecutingPickle(), path), "not a Cairn checkpoint"),
        (lambda path: torch.save([1], path), "not a Cairn checkpoint"),
        (lambda path: torch.save({"format": 99}, path), "Upgrade Cairn"),
    ],
)
def test_corrupt_checkpoint_is_rejected_without_executing_code(corrupt_file, expected_message):
    run = cairn.explore(ENV, "random", 64)
    corrupt_file(run.path / "checkpoint" / "state.pt")
    with pytest.raises(cairn.InputError, match=expected_message):
        run.resume(128)
    assert not Path("was_executed").exists()


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_signal_saves_checkpoint(signal_number):
    command = [sys.executable, "-m", "cairn", "explore", ENV, "--method", "random", "--out", "run"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        log = Path("run/metrics.jsonl")
        while process.poll() is None and not (log.exists() and log.read_text()):
            time.sleep(0.05)
        process.send_signal(signal_number)
        errors = process.communicate()[1]
    assert process.returncode == 1
    assert errors.endswith("Continue with: cairn resume run\n")
    assert 0 < cairn.load("run").summary["steps"] == read_logged_steps("run")[-1] < 500_000
