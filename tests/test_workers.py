"""Copies of an environment cannot affect each other, and their failures lose no steps."""

import json
import multiprocessing
from pathlib import Path
from threading import Barrier, get_ident

import numpy as np
import psutil
import pytest
import toy_envs

import cairn
from cairn.cli.main import main
from cairn.envs.registry import is_thread_safe
from cairn.envs.threads import ThreadBackend
from cairn.training.config import resolve

pytestmark = pytest.mark.usefixtures("no_reports")


def collect_observations(factory, seed=0):
    actions = np.random.default_rng(0).integers(2, size=(30, 4))
    with resolve({"env": "", "copies": 4, "threads": 1, "seed": seed}).open_envs(factory) as envs:
        envs.reset(np.random.SeedSequence(seed))
        return np.array([envs.step(row)[0].next_observation["vector"] for row in actions])


@pytest.mark.parametrize("name", ["GlobalStateEnv", "GlobalBufferEnv", "ExclusiveEnv"])
def test_process_wide_state_does_not_change_trajectories(name):
    expected = collect_observations(toy_envs.LadderEnv)
    assert len(np.unique(expected)) > 3
    np.testing.assert_array_equal(collect_observations(getattr(toy_envs, name)), expected)


def test_a_seed_repeats_with_global_random_generators():
    first, second, other = (collect_observations(toy_envs.GlobalRandomEnv, s) for s in (0, 0, 1))
    np.testing.assert_array_equal(first, second)
    assert (first != other).all()
    assert (first[:, 0] != first[:, 1]).all()


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("doom-maze", True),
        ("my.wad", True),
        ("MiniGrid-Empty-5x5-v0", True),
        ("MountainCar-v0", True),
        ("toy_envs:MiniGrid-Custom-v0", False),
        ("Ladder-v0", False),
        ("<factory> make_env", False),
    ],
)
def test_only_known_environments_share_a_process(name, expected):
    assert is_thread_safe(name, {}) == expected


def test_a_run_starts_within_a_daemonic_process():
    def explore():
        cairn.explore(toy_envs.LadderEnv, "random", 8, config={"copies": 2}, out="run")

    process = multiprocessing.get_context("fork").Process(target=explore, daemon=True)
    process.start()
    process.join()
    assert cairn.load("run").summary["steps"] == 8


def explore_fault(fault, *lines, method="random", fault_step=150):
    Path("run.toml").write_text("\n".join(["copies = 2", *lines]))
    line = f"explore toy_envs:Fault-v0 --method {method} --steps 2400 --config run.toml --out run"
    return main(f"{line} --env-arg fault={fault} --env-arg fault_step={fault_step}".split())


@pytest.mark.parametrize(
    ("fault", "backend", "status", "cause"),
    [
        ("exit", "auto", 1, "SystemExit: 0"),
        ("exit", "thread", 1, "SystemExit: 0"),
        ("hard_exit", "auto", 1, "status 0"),
        ("crash", "auto", 1, "signal SIGKILL"),
        ("hang", "auto", 1, "hung: `step` did not return within 2 seconds"),
        ("hang", "thread", 1, "hung: `step` did not return within 2 seconds"),
        ("huge_reward", "auto", 2, "1e+300"),
        ("old_api", "auto", 2, "five values"),
    ],
)
def test_a_fault_gives_one_message_and_a_checkpoint(fault, backend, status, cause, capsys):
    children = set(psutil.Process().children())
    timeout = 2 if fault == "hang" else 0
    assert explore_fault(fault, f'env_backend = "{backend}"', f"env_timeout = {timeout}") == status
    [message] = capsys.readouterr().err.splitlines()
    assert cause in message
    assert cairn.load("run").summary["steps"] == 298
    assert set(psutil.Process().children()) <= children


@pytest.mark.parametrize("fault_step", [1, 5])
def test_a_fault_during_calibration_leaves_a_run_that_resumes(fault_step):
    assert explore_fault("exit", fault_step=fault_step) == 1
    run = cairn.load("run", env=lambda **_: toy_envs.LadderEnv())
    assert run.summary["steps"] == 2 * (fault_step - 1)
    assert run.resume(400).summary["steps"] == 400


@pytest.mark.parametrize("fault", ["huge_observation", "large_reward"])
def test_huge_values_leave_the_metrics_finite(fault):
    assert explore_fault(fault, "[agent.learner]", "rollout_steps = 256", method="rnd") == 0
    row = json.loads(Path("run/metrics.jsonl").read_text())
    assert np.isfinite([row[key] for key in ("bonus", "bonus_loss", "value_loss")]).all()


def test_the_cause_of_an_error_crosses_the_process_boundary():
    class BrokenEnv(toy_envs.LadderEnv):
        def get_move(self, action):
            raise KeyError("lever")

    with pytest.raises(cairn.EnvError) as caught:
        cairn.explore(BrokenEnv, config={"copies": 1})
    assert isinstance(caught.value.__cause__, KeyError)


class StubRunner:
    def run(self, function):
        return function()

    def close(self):
        pass


def test_instances_keep_their_threads_and_the_threads_overlap():
    backend, barrier = ThreadBackend([StubRunner()] * 6, 3), Barrier(3, timeout=30)
    idents = backend.call("run", dict.fromkeys(range(6), (get_ident,)), 30)
    assert len({get_ident(), *idents.values()}) == 4
    assert [idents[index] for index in range(3)] == [idents[index] for index in range(3, 6)]
    arrivals = backend.call("run", dict.fromkeys(range(3), (barrier.wait,)), 30)
    assert sorted(arrivals.values()) == [0, 1, 2]
    backend.close(30)
    with pytest.raises(RuntimeError, match="closed"):
        backend.call("run", {0: (int,)}, 30)
