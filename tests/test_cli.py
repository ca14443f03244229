"""The command-line interface."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

import cairn
from cairn.cli.main import main
from cairn.cli.progress import format_status
from cairn.cli.values import parse_env_args
from cairn.training.trainer import TrainingStatus

ENV = "grid_envs:GridCorridor-v0"


def read_files(directory):
    return {path: path.read_bytes() for path in Path(directory).rglob("*") if path.is_file()}


def test_explore_resume_evaluate_report(capsys):
    command = f"explore {ENV} --method held-random --steps 640 --out run --env-arg width=2"
    assert main([*command.split(), "--env-arg", "rows=1"]) == 0
    assert main(["resume", "run", "--steps", "1280"]) == 0
    Path("run/report.html").unlink()
    assert main(["report", "run"]) == 0
    output = capsys.readouterr()
    assert output.out.split() == ["run/report.html"] * 3
    assert "1,280/1,280 steps" in output.err
    assert "1,280" in Path("run/report.html").read_text()

    before = read_files("run")
    assert main(["evaluate", "run", "--episodes", "5"]) == 0
    assert json.loads(capsys.readouterr().out)["success"] == 1
    assert main(["evaluate", "run", "--env-arg", "has_reward=false"]) == 0
    expected = {"episodes": 20, "success": 0, "mean_return": 0, "mean_steps": 60}
    expected["success_criterion"] = "rewarded_termination"
    assert json.loads(capsys.readouterr().out) == expected
    assert read_files("run") == before


def test_text_layout_builds_explorable_maze():
    Path("plan.txt").write_text("#####\n#S.G#\n#####\n")
    Path("small.toml").write_bytes(b"\xef\xbb\xbfcopies = 2\r\nsteps = 1500\r\n")
    assert main(["maze", "plan.txt", "--out", "maze.wad"]) == 0
    assert main(["explore", "maze.wad", "--config", "small.toml", "--out", "run"]) == 0
    summary = cairn.load("run").summary
    assert summary["best_return"] == 1
    assert summary["coverage"] > 0.5
    assert {path.name for path in Path().iterdir()} == {"plan.txt", "small.toml", "maze.wad", "run"}


def test_maze_command_is_idempotent_and_does_not_overwrite():
    command = ["maze", "--size", "3", "--out", "maze.wad"]
    assert main(command) == main(command) == 0
    before = read_files(".")
    assert main([*command, "--seed", "1"]) == 2
    assert read_files(".") == before


def test_list_prints_one_line_per_entry(capsys):
    assert main(["list"]) == 0
    names = {line.split()[0] for line in capsys.readouterr().out.splitlines()}
    assert names > {"doom-maze", "doom-maze-large", "my-way-home", "cairn", "rnd", "corridor"}


@pytest.mark.parametrize(
    ("command", "expected_message"),
    [
        ("explore doom-mace", "cairn list"),
        ("explore nowhere:Env-v0", "PYTHONPATH"),
        ("explore absent.wad", "absent.wad"),
        (f"explore {ENV} --method rnd+sac", "+dqn"),
        (f"explore {ENV} --method nowhere:Bonus", "No module named 'nowhere'"),
        (f"explore {ENV} --method grid_envs:GridCorridorEnv", "cairn.Bonus"),
        (f"explore {ENV} --method cairn:Bonus", "no `reward`"),
        (f"explore {ENV} --method rnd --config nested.toml", "Known here: weight, update_steps"),
        (f"explore {ENV} --method dqn --config huge.toml", "would need about 3,62"),
        (f"explore {ENV} --position grid_envs:absent", "absent"),
        (f"compare {ENV} --methods ppo ppo", "each once"),
        (f"compare {ENV} --methods ppo rdn", "Unknown method 'rdn'"),
        (f"compare {ENV} --methods ppo --seeds 0", "seeds"),
        (f"compare {ENV} --methods ppo --jobs 0", "jobs"),
        (f"compare {ENV} --methods ppo --out run", "not a study's"),
        (f"compare {ENV} --methods ppo rnd --config nested.toml", "For ppo"),
        (f"compare {ENV} --methods ppo --config other_method.toml", "tables for ppo"),
        ("compare doom-mace --methods ppo", "cairn list"),
        ("experiment detach", "detachment"),
        (f"experiment detachment --env {ENV}", "floor plan"),
        (f"explore {ENV} --config long.txt", "the limit is 1,000,000"),
        ("maze long.txt --out maze.wad", "the limit is 1,000,000"),
        ("check doom-mace", "cairn list"),
        (f"explore {ENV} --method carin", "held-random"),
        (f"explore {ENV} --steps 0", "'steps' cannot be 0"),
        (f"explore {ENV} --seed -1", "'seed' cannot be -1"),
        (f"explore {ENV} --env-arg width", "KEY=VALUE"),
        (f"explore {ENV} --env-arg widht=3", "widht"),
        (f"explore {ENV} --config absent.toml", "absent.toml"),
        (f"explore {ENV} --config broken.toml", "line 1"),
        (f"explore {ENV} --config misspelt.toml", "round_steps"),
        (f"explore {ENV} --out run", "cairn resume"),
        (f"explore {ENV} --out broken.toml", "already exists"),
        (f"explore {ENV} --out broken.toml/run", "Cannot write"),
        ("resume run --steps 32", "already taken 64"),
        ("resume .", "holds no run"),
        ("report absent", "holds no run"),
        ("evaluate run --episodes 0", "one or more"),
        ("maze walled.txt --out maze.wad", "reach"),
        ("maze walled.txt --size 3 --out maze.wad", "either"),
        ("maze --out walled.txt", ".wad"),
        ("maze --size 9999 --out maze.wad", "9999"),
    ],
)
def test_invalid_input_prints_one_error_and_modifies_no_files(
    command, expected_message, capsys, no_reports
):
    cairn.explore(ENV, "random", 64, out="run")
    Path("broken.toml").write_text("steps 5")
    Path("misspelt.toml").write_text("[agent]\nround_step = 5")
    Path("nested.toml").write_text("[agent.bonus]\nwieght = 5")
    Path("huge.toml").write_text("[agent.learner]\nreplay_steps = 1_000_000_000")
    Path("other_method.toml").write_text("[methods.rnd]\ntask_weight = 0")
    Path("long.txt").write_text("#" * 1_000_001)
    Path("walled.txt").write_text("#####\n#S#G#\n#####\n")
    before = read_files(".")
    assert main(command.split()) == 2
    output = capsys.readouterr()
    [message] = output.err.splitlines()
    assert expected_message in message
    assert not output.out
    assert read_files(".") == before


def test_missing_extra_error_shows_install_command(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "minigrid", None)
    assert main(["explore", "MiniGrid-Empty-5x5-v0"]) == 2
    assert "pip install 'cairn-rl[minigrid]'" in capsys.readouterr().err


def test_env_exception_prints_one_error(capsys, no_reports):
    assert main(f"explore {ENV} --env-arg fail_at_step=3 --out run".split()) == 1
    [message] = capsys.readouterr().err.splitlines()
    assert "GridCorridor-v0 failed in `step` with RuntimeError: the engine crashed" in message
    assert "grid_envs.py, line" in message
    assert message.endswith("cairn resume run")


def test_env_args_are_parsed_as_toml_values():
    pairs = ("a=3", "b=0.5", "c=False", "d=map02", 'e="7"', "f=[1, 2]", "g = x=y", "h=")
    expected = {"a": 3, "b": 0.5, "c": False, "d": "map02", "e": "7", "f": [1, 2], "g": "x=y"}
    assert parse_env_args(pairs) == expected | {"h": ""}


def test_progress_line():
    status = TrainingStatus(
        "mapping", 1000, 61_000, 2.0, 800, {"landmarks": 1234, "coverage": 0.25}
    )
    assert format_status(status) == (
        "1,000/61,000 steps | 500 steps/s | 0:02:00 left | 1,234 landmarks | coverage 25% | "
        "first reward at 800 | mapping"
    )


def test_cli_import_does_not_import_torch():
    code = "import sys, cairn.cli.main; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
