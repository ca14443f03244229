"""A run stays consistent with its environment, and sharing it exposes and executes nothing."""

import subprocess
import sys
from pathlib import Path

import pytest
from grid_envs import FloorPlanCorridorEnv

import cairn
from cairn.cli.main import main
from cairn.report.privacy import redact_config
from cairn.training.config import resolve

PLAN = "#####\n#S.G#\n#####\n"


def test_an_edited_maze_is_refused(no_reports):
    Path("maze.txt").write_text(PLAN)
    run = cairn.explore("maze.txt", "random", 4, config={"copies": 1})
    Path("maze.txt").write_text("A title\r\n" + PLAN)
    assert run.resume(8).summary["steps"] == 8
    Path("maze.txt").write_text(PLAN.replace("S.G", "G.S"))
    for operation in (lambda: run.resume(12), run.evaluate):
        with pytest.raises(cairn.InputError, match="has changed"):
            operation()


def test_a_changed_floor_plan_is_refused(no_reports):
    path = cairn.explore(FloorPlanCorridorEnv, "random", 4, config={"copies": 1}).path
    with pytest.raises(cairn.InputError, match="floor plan"):
        cairn.load(path, env=lambda: FloorPlanCorridorEnv(rows=2)).resume(8)


def test_the_report_omits_string_arguments():
    arguments = {"token": "abc123", "flag": "def456", "height": 31}
    run = cairn.explore("toy_envs:Ladder-v0", "random", 4, config={"copies": 1}, env_args=arguments)
    page = (run.path / "report.html").read_text()
    assert "height = 31" in page
    assert "abc123" not in page
    assert "def456" not in page


@pytest.mark.parametrize(
    "settings",
    [
        {"env": "/private/maze.wad", "demos": ["/private/walk.npz"]},
        {"env": "a:B-v0", "env_args": {"a": [{"b": "private"}], "c": {"/private": 1}}},
        {"env": "a:B-v0", "env_args": {"api_key": 987654}},
    ],
)
def test_paths_and_credentials_are_redacted_at_any_depth(settings):
    text = redact_config(resolve(settings)).to_toml()
    assert "private" not in text
    assert "987654" not in text


def test_a_module_in_the_working_directory_needs_no_pythonpath(no_reports):
    Path("local_env.py").write_text(
        "import gymnasium\ngymnasium.register('A-v0', 'grid_envs:GridCorridorEnv')"
    )
    assert cairn.explore("local_env:A-v0", "random", 2, config={"copies": 2}).summary["steps"] == 2


@pytest.mark.parametrize(
    ("directory", "line"),
    [
        ("run", 'env = "planted:A-v0"'),
        (".", 'env = "run.planted:A-v0"'),
        ("run", 'env = "corridor"\nmethod = "planted:Bonus"'),
        ("run", 'env = "corridor"\nmethod = "random"\nposition = "planted:locate"'),
    ],
)
def test_no_code_is_imported_from_a_run_directory(directory, line, monkeypatch, capsys, no_reports):
    run = cairn.explore("corridor", "random", 32, out="run").path.resolve()
    marker = Path("marker").resolve()
    (run / "planted.py").write_text(f"open({str(marker)!r}, 'w')")
    (run / "config.toml").write_text(line)
    monkeypatch.chdir(directory)
    assert main(["evaluate", str(run)]) == 2
    assert "run directory" in capsys.readouterr().err
    assert not marker.exists()


def test_a_run_directory_hides_no_library_from_python_m(no_reports):
    cairn.explore("corridor", "random", 32, out="run")
    for module in ("tyro", "numpy"):
        Path(f"run/{module}.py").write_text("raise SystemExit(9)")
    assert subprocess.run([sys.executable, "-m", "cairn", "list"], cwd="run").returncode == 0
