"""Comparisons and the detachment experiment."""

import csv
import json
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from grid_envs import TINY_CONFIG, FloorPlanCorridorEnv, GridCorridorEnv

import cairn
from cairn.cli.main import main
from cairn.core.spaces import NO_FRAME, Spaces
from cairn.envs.episode_stats import EpisodeStats
from cairn.envs.floor import make_grid_floor
from cairn.experiments import detachment
from cairn.experiments.trials import plan_trials
from cairn.report.comparison import TrialResult, tabulate_results, write_csv
from cairn.report.panels import compute_confidence_interval, plot_visit_panels
from cairn.training.config import RunConfig
from cairn.training.history import RunHistory

GRAPH_METHODS = {
    "cairn": TINY_CONFIG["agent"],
    "ecr-map": {"bonus": {"update_steps": 64, "refit_updates": 1}},
}
CONFIG = {key: value for key, value in TINY_CONFIG.items() if key != "agent"}
FLOOR = make_grid_floor(np.array([(x, 0) for x in range(100)]), np.zeros(2), None)


def read_csv_rows(path):
    return list(csv.DictReader(Path(path).read_text().splitlines()))


def drop_timings(table):
    return [{k: v for k, v in row.items() if "seconds" not in k} for row in table]


@pytest.mark.parametrize(
    ("env", "sections"),
    [
        (FloorPlanCorridorEnv, ["table", "visits", "curves", "maps"]),
        (GridCorridorEnv, ["table", "curves", "maps"]),
    ],
)
def test_study_writes_one_report_and_table_for_all_runs(env, sections, no_reports):
    config = CONFIG | {"methods": GRAPH_METHODS}
    study = cairn.compare(
        env, ["random", *GRAPH_METHODS], seeds=2, steps=600, config=config, episodes=1
    )
    page = (study.path / "report.html").read_text()
    assert re.findall(r'<section id="(\w+)"', page) == sections
    table, runs = read_csv_rows(study.path / "results.csv"), read_csv_rows(study.path / "runs.csv")
    assert [(row["method"], row["seeds"]) for row in table] == [
        (m, "2") for m in ("random", *GRAPH_METHODS)
    ]
    standalone = cairn.explore(env, steps=600, seed=1, config=TINY_CONFIG).summary
    assert (runs[3]["method"], runs[3]["coverage"]) == ("cairn", str(standalone["coverage"] or ""))


def test_resumed_study_matches_uninterrupted_study(no_reports, monkeypatch):
    def run_study(out, **changes):
        options = {"seeds": 2, "steps": 256, "config": {"copies": 4}, "episodes": 2} | changes
        return cairn.compare("corridor", ["held-random"], out=out, **options)

    uninterrupted = run_study("uninterrupted")
    run_study("resumed", seeds=1, steps=128)
    assert drop_timings(run_study("resumed").table) == drop_timings(uninterrupted.table)
    assert cairn.load("resumed/held-random-0").summary["restored_at"] == [128]
    with pytest.raises(cairn.InputError, match="another env_args"):
        run_study("resumed", env_args={"side": 3})
    with pytest.raises(cairn.InputError, match="more than 128 steps"):
        run_study("resumed", steps=128)
    monkeypatch.setattr("cairn.experiments.trials.Trial.complete", None)  # no trial may run again
    assert run_study("uninterrupted").table == uninterrupted.table


def test_study_accepts_run_config_with_case_insensitive_methods():
    base = {"method": " RND", "agent": {"task_weight": 0, "bonus": {"weight": 2}}}
    base["methods"] = {"Rnd": {"bonus": {"batch_size": 7}}}
    rnd, ppo = (t.config for t in plan_trials(base, ["rnd", "PPO"], 1, 1, Path(), env="corridor"))
    assert (rnd.agent["bonus"]["weight"], rnd.agent["bonus"]["batch_size"]) == (2, 7)
    assert (rnd.agent["task_weight"], ppo.agent["task_weight"], ppo.method) == (0, 1, "ppo")


def test_parallel_study_matches_serial_study(capsys, no_reports):
    command = "compare corridor --methods count --seeds 2 --steps 1100 --episodes 1"
    command += " --sweep bonus.weight=2"
    assert (
        main(f"{command} --out one".split()) == main(f"{command} --out two --jobs 2".split()) == 0
    )
    assert capsys.readouterr().out.split() == ["one/report.html", "two/report.html"]
    serial, parallel = (
        cairn.load(f"{out}/count-bonus.weight=2.0-1").metrics for out in ("one", "two")
    )
    assert drop_timings(serial) == drop_timings(parallel)


def test_worker_error_prints_resume_hint(capsys):
    command = "compare grid_envs:GridCorridor-v0 --methods random --seeds 1 --jobs 2"
    command += " --env-arg fail_at_step=2"
    assert main(command.split()) == 1
    assert capsys.readouterr().err.splitlines()[-1].endswith("Repeat the command to continue.")


def make_trial_result(method, trajectories=(), first_reward_step=None, success=0.0):
    """Each trajectory lists the cells of one episode of 100 steps."""
    paths = [np.array([(x + 0.5, 0.5) for x in trajectory]) for trajectory in trajectories]
    episodes = [
        EpisodeStats(episode_id, 100, 0, True, path) for episode_id, path in enumerate(paths)
    ]
    history = RunHistory(
        Spaces(1, NO_FRAME, 2, 1), 100 * len(trajectories), floor=FLOOR, episodes=episodes
    )
    history = replace(history, first_reward_step=first_reward_step)
    return TrialResult(RunConfig(env="e", method=method), history, Path(), success)


def test_table_reports_range_and_rewarded_seed_count():
    rarely_rewarded = [
        make_trial_result("a", [range(n)], first, s)
        for n, first, s in [(10, 5, 1), (20, None, 0), (60, None, 0)]
    ]
    mostly_rewarded = [make_trial_result("b", [[0]], first) for first in (5, 70, None)]
    a, b = tabulate_results({"a": rarely_rewarded, "b": mostly_rewarded})
    assert (a["coverage"], a["coverage_min"], a["coverage_max"]) == (0.3, 0.1, 0.6)
    assert (a["first_reward_step"], a["seeds_rewarded"], a["success"]) == (None, 1, 0.3333)
    assert (b["first_reward_step"], b["seeds_rewarded"]) == (70, 2)


def test_histograms_share_color_scale():
    histories = {
        "a": [make_trial_result("a", [[0] * 500]).history],
        "b": [make_trial_result("b", [[0, 1]]).history],
    }
    meshes = [axes.collections[0] for axes in plot_visit_panels(histories).axes[:2]]
    assert [mesh.get_clim() for mesh in meshes] == [(1, 500)] * 2
    assert [mesh.get_array().sum() for mesh in meshes] == [500, 2]


def test_confidence_interval_approaches_two_standard_errors():
    values = np.random.default_rng(0).normal(size=(400, 1))
    low, high = compute_confidence_interval(values)
    assert high - low == pytest.approx(2 * 1.96 * values.std() / 20, rel=0.1)


def test_csv_escapes_formulas_and_quotes():
    write_csv(
        Path("table.csv"), [{"method": "=1+1", "return": -1.0}, {"method": 'a,"b', "return": 2}]
    )
    assert [list(row.values()) for row in read_csv_rows("table.csv")] == [
        ["'=1+1", "-1.0"],
        ['a,"b', "2"],
    ]


def test_each_claim_can_pass_and_fail():
    near, far = [range(10)] * 12, [range(90)] * 12
    supporting = {
        "ppo": near,
        "icm": [range(40)] * 6 + near[:6],
        "ecr": [range(30)] * 12,
        "ecr-persistent": [range(20), range(20), range(20, 40), range(20, 40), *near[:8]],
        "cairn": far,
    }

    def compute_verdicts(trajectories):
        findings = detachment.evaluate_claims(
            {m: [make_trial_result(m, trajectories[m])] for m in supporting}
        )
        return [finding.verdict.split(" (")[0] for finding in findings]

    assert compute_verdicts(supporting) == ["Held"] * 5
    assert compute_verdicts(dict.fromkeys(supporting, far)) == ["Did not hold"] * 5


def test_detachment_experiment_reports_every_claim(capsys, monkeypatch, no_reports):
    monkeypatch.setattr(detachment, "EPISODES", 1)
    assert main("experiment detachment --env corridor --seeds 1 --steps 320".split()) == 0
    *findings, page = capsys.readouterr().out.splitlines()
    assert len(findings) == 5
    assert all(claim.statement in Path(page).read_text() for claim in detachment.CLAIMS)
    assert json.loads(Path("runs/detachment/icm-0/evaluation.json").read_text())["steps"] == 320
