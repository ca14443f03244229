"""Comparisons of settings."""

import csv
import threading
from contextvars import Context
from pathlib import Path

import numpy as np
import pytest
from user_code import ChainEnv, VisitCountBonus

import cairn
from cairn.cli.main import main
from cairn.cli.values import parse_sweep
from cairn.experiments.trials import deserialize_trial, plan_trials

CONFIG = {"copies": 2, "env_backend": "thread", "max_episode_steps": 10}
OPTIONS = {"seeds": 1, "steps": 20, "episodes": 1, "config": CONFIG, "out": "study"}

pytestmark = pytest.mark.usefixtures("no_reports")


@pytest.fixture
def no_figures(monkeypatch):
    monkeypatch.setattr("cairn.experiments.compare.write_comparison", lambda *_: None)


def plan_sweep(methods, sweep):
    return plan_trials({}, methods, 1, 1, Path("study"), sweep, env="corridor")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("0.1, 1e-3,2", [0.1, 0.001, 2]),
        ("table,True,3", ["table", True, 3]),
        ("[12,12],[24,32]", [[12, 12], [24, 32]]),
        ('"","tv,action=1"', ["", "tv,action=1"]),
    ],
)
def test_sweep_values_are_typed(text, expected):
    assert parse_sweep((f"key={text}",)) == {"key": expected}


@pytest.mark.parametrize("pairs", [("key",), ("key=a,,b",), ("key=a,[1,2]",), ("key=1", "key=2")])
def test_malformed_sweep_option_is_refused(pairs):
    with pytest.raises(cairn.InputError, match="--sweep"):
        parse_sweep(pairs)


def test_each_method_gets_all_combinations_of_its_own_settings():
    trials = plan_sweep(["random", "ppo", "rnd"], {"weight": np.array([0, 2]), "clip": (0.1, 0.3)})
    assert [trial.variant.label for trial in trials] == [
        "random",
        *(f"ppo clip={clip}" for clip in (0.1, 0.3)),
        *(f"rnd weight={weight} clip={clip}" for weight in (0.0, 2.0) for clip in (0.1, 0.3)),
    ]
    agent = trials[-1].config.agent
    assert (agent["bonus"]["weight"], agent["learner"]["clip"]) == (2, 0.3)
    [respelled] = plan_sweep(["rnd"], {"agent.learner.clip": [0.3], "bonus.weight": [2.0]})
    assert respelled.run_directory == trials[-1].run_directory


def test_each_value_gets_its_own_directory_within_the_study():
    values = ["../../x", "/x", "x", "X", "..", "", "a b", "a_b", "é" * 300, "é" * 301, 1, "1", -1]
    trials = plan_sweep(["random"], {"env_args.token": [*values, True, "true"]})
    paths = [trial.run_directory.path for trial in trials]
    assert len({path.name.lower() for path in paths}) == len(values) + 2
    assert all(path.parent == Path("study") and len(path.name.encode()) < 200 for path in paths)


@pytest.mark.parametrize(
    ("sweep", "message"),
    [
        ({"wieght": [1]}, "not a setting of rnd"),
        ({"side": [3]}, "env_args.NAME"),
        ({"learning_rate": [0.1]}, "ambiguous"),
        ({"seed": [1]}, "--seeds"),
        ({"../x": [1]}, "Name a setting"),
        ({"weight": [1, -1]}, "For rnd weight=-1: "),
        ({"weight": [1, 1.0]}, "twice"),
        ({"weight": [1], "bonus.weight": [2]}, "twice"),
        ({"weight": []}, "one or more values"),
        ({"network": "tiny"}, "one or more values"),
        ({"weight": range(300)}, "limit"),
        (["weight"], "not a dict"),
        ({"env_args.side": [3, 1]}, "For rnd env_args.side=1: "),
        ({"env_args.size": [3]}, "size"),
        ({"network": ["tiny", "nature"]}, "For rnd network=nature: "),
        ({"device": ["cpu", "cuda"]}, "no CUDA device"),
    ],
)
def test_bad_sweep_is_refused_before_any_run(sweep, message):
    with pytest.raises(cairn.InputError, match=message):
        cairn.compare("corridor", ["rnd"], sweep=sweep, **OPTIONS)
    assert not Path("study").exists()


def test_command_writes_values_as_text_only():
    values = ["<script>$\\x{$</script>", "=1+1"]
    Path("small.toml").write_text('copies = 2\nenv_backend = "thread"')
    command = "compare toy_envs:Ladder-v0 --methods random --seeds 1 --steps 40 --episodes 1"
    command += f" --config small.toml --out study --sweep env_args.token={','.join(values)}"
    assert main(command.split()) == 0
    page = Path("study/report.html").read_text()
    assert "&lt;script&gt;" in page
    assert "<script>" not in page
    assert 'id="curves"' in page
    for name in ("results.csv", "runs.csv"):
        rows = csv.DictReader(Path("study", name).read_text().splitlines())
        assert [row["sweep_env_args.token"] for row in rows] == [values[0], "'=1+1"]
    runs = map(cairn.load, Path("study").glob("random-*"))
    assert sorted(run.config.env_args["token"] for run in runs) == values


def test_stopped_sweep_continues_and_takes_more_values(no_figures):
    budgets = []

    def stop_second_run(status):
        budgets.append(status.total_steps)
        if len(budgets) == 2:
            raise KeyboardInterrupt

    def run_study(values, watch):
        sweep = {"env_args.episode_steps": values}
        return cairn.compare("corridor", ["random"], sweep=sweep, watch=watch, **OPTIONS)

    with pytest.raises(KeyboardInterrupt):
        run_study([2, 4], stop_second_run)
    statuses = []
    table = run_study([4, 2, 5], statuses.append).table
    assert len(statuses) == 1  # only the new value was trained
    assert [row["sweep_env_args.episode_steps"] for row in table] == [4, 2, 5]
    assert cairn.load("study/random-env_args.episode_steps=4-0").evaluate(1)["mean_steps"] == 4


def test_study_continues_with_a_class_stored_without_its_module(no_figures):
    cairn.compare(ChainEnv, ["random"], **OPTIONS)
    path = Path("study/random-0/config.toml")
    path.write_text(path.read_text().replace("ChainEnv from user_code", "ChainEnv"))
    assert cairn.load(path.parent).config.env == "<factory> ChainEnv"
    cairn.compare(ChainEnv, ["random"], **OPTIONS | {"steps": 40})
    assert cairn.load(path.parent).resume(60).summary["restored_at"] == [20, 40]


def test_workers_receive_local_objects(no_figures, monkeypatch):
    class LocalBonus(VisitCountBonus):
        pass

    def complete_serialized(trials, jobs):
        for trial in trials:
            Context().run(deserialize_trial(trial.serialize()).complete)
            yield trial

    monkeypatch.setattr("cairn.experiments.compare.complete_in_parallel", complete_serialized)
    options = OPTIONS | {"jobs": 2, "sweep": {"weight": [0, 1]}, "success": lambda: True}
    table = cairn.compare(lambda: ChainEnv(), [LocalBonus], **options).table
    assert [(row["sweep_weight"], row["success"]) for row in table] == [(0, 1), (1, 1)]
    lock = threading.Lock()
    with pytest.raises(cairn.InputError, match="cannot be sent to another process"):
        cairn.compare(ChainEnv, ["random"], jobs=2, success=lambda: lock.locked())
