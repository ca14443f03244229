"""Doom environments on the real engine."""

import errno
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import vizdoom
from gymnasium.utils.env_checker import check_env

from cairn.core.errors import InputError
from cairn.envs.doom import DoomMaze, compute_source_digest, engine, level, make_doom
from cairn.envs.floor import HasFloorPlan
from cairn.envs.mazes import MazeLayout, build_wad, generate_plan, wad

FORWARD = 0
CORRIDOR = MazeLayout(("S...G",))  # the player starts facing right
WAD = build_wad(CORRIDOR, 0)
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc and /dev/shm")


@pytest.fixture
def maze_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("plan.TXT").write_text(str(CORRIDOR))
    Path("maze.WAD").write_bytes(WAD)
    return tmp_path


def run_episode(env, action, seed=0):
    """Repeat `action` for one episode. Return its frames, rewards and final flags."""
    frames, rewards = [env.reset(seed=seed)[0]], []
    while True:
        frame, reward, terminated, truncated, info = env.step(action)
        assert info == {}
        frames.append(frame)
        rewards.append(reward)
        if terminated or truncated:
            return np.array(frames), rewards, (terminated, truncated)


@pytest.mark.parametrize("source", ["plan.TXT", "maze.WAD"])
def test_goal_gives_one_reward_per_episode(maze_directory, source):
    with make_doom(source, random_heading=False) as env:
        for seed in range(3):
            frames, rewards, flags = run_episode(env, FORWARD, seed)
            assert rewards == [0] * (len(rewards) - 1) + [1]
            assert flags == (True, False)
            assert frames[-1].mean() > 10
            assert env.true_position() == pytest.approx(env.floor_plan().goal, abs=80)
    assert sorted(path.name for path in maze_directory.iterdir()) == ["maze.WAD", "plan.TXT"]


def test_built_wad_gives_reward_in_plain_vizdoom(maze_directory):
    game = vizdoom.DoomGame()
    game.set_doom_scenario_path("maze.WAD")
    game.set_window_visible(False)
    game.set_available_buttons([vizdoom.Button.MOVE_FORWARD])
    game.init()
    try:
        game.make_action([1], 100)
        assert game.is_episode_finished()
        assert game.get_total_reward() == 1
    finally:
        game.close()


def test_timeout_truncates_with_rendered_last_frame():
    with make_doom("doom-maze", episode_steps=5, sticky=0) as env:
        frames, rewards, flags = run_episode(env, FORWARD)
    assert (rewards, flags) == ([0] * 5, (False, True))
    assert frames[-1].mean() > 10
    assert (frames[-1] != frames[-2]).any()


def test_env_passes_gymnasium_checker():
    with DoomMaze() as env:
        check_env(env, skip_render_check=True)
        assert isinstance(env, HasFloorPlan)
        assert (env.action_space.n, env.observation_space.shape) == (7, (120, 160, 3))


def test_threaded_envs_depend_on_seed_only():
    def collect_frames(seed):
        with make_doom("doom-maze", episode_steps=20) as env:
            return run_episode(env, FORWARD, seed)[0]

    with ThreadPoolExecutor(3) as pool:
        first, repeated, other = pool.map(collect_frames, [1, 1, 2])
    assert (first == repeated).all()
    assert (first[0] != other[0]).any()


def test_sticky_actions_delay_a_new_action():
    with make_doom("doom-maze", sticky=0.9, episode_steps=1) as env:
        moved = []
        for seed in range(20):
            run_episode(env, FORWARD, seed)
            moved.append(env.true_position() != env.floor_plan().start)
    assert 0 < sum(moved) < 8


@pytest.mark.parametrize(
    ("name", "cell_count"), [("doom-maze", 442), ("doom-maze-large", 1255), ("my-way-home", 87)]
)
def test_built_in_mazes_have_fixed_start_and_distant_goal(name, cell_count):
    with make_doom(name) as env:
        plan = env.floor_plan()
        for seed in range(3):
            env.reset(seed=seed)
            assert env.true_position() == plan.start
    assert len(plan.cells) == cell_count
    assert [int(value // 64) for value in plan.goal] in plan.cells.tolist()
    assert np.linalg.norm(np.subtract(plan.goal, plan.start)) > 500


def test_my_way_home_gives_reward_at_goal():
    with make_doom("my-way-home") as env:
        env.reset(seed=0)
        env._game.send_game_command("warp {:.0f} {:.0f}".format(*env.floor_plan().goal))
        assert any(env.step(FORWARD)[1:3] == (1, True) for _ in range(3))


def test_cfg_sets_buttons_rewards_and_timeout(maze_directory):
    Path("task.cfg").write_text(
        "doom_scenario_path = maze.WAD\nliving_reward = -1\nepisode_timeout = 10\n"
        "available_buttons = { MOVE_BACKWARD MOVE_FORWARD LOOK_UP_DOWN_DELTA }\n"
    )
    with make_doom("task.cfg") as env:
        assert (env.action_space.n, env.episode_steps) == (3, 3)
        assert run_episode(env, 0)[1:] == ([-4] * 3, (False, True))
    with make_doom("task.cfg", episode_steps=50) as env:  # it cannot turn, so it faces the goal
        assert run_episode(env, 1)[2] == (True, False)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"stiky": 0}, "Unknown setting 'stiky'.*sticky"),
        ({"source": "x"}, "Unknown setting 'source'"),
        ({"sticky": 1.5}, "'sticky' cannot be 1.5"),
        ({"episode_steps": 0}, "'episode_steps' cannot be 0"),
        ({"episode_steps": True}, "'episode_steps' cannot be True"),
        ({"random_heading": "no"}, "'random_heading' cannot be 'no'"),
        ({"doom_map": "map02"}, "no map MAP02.*MAP01"),
    ],
)
def test_invalid_arguments_are_rejected(arguments, message):
    with pytest.raises(InputError, match=message):
        make_doom("doom-maze", **arguments)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("absent.wad", None, "no file"),
        ("absent.cfg", None, "no file"),
        ("doom-maize", None, "choose from doom-maze"),
        ("a.wad", b"", "not a WAD"),
        ("a.wad", b"<html>Not found</html>", "not a WAD"),
        ("a.wad", WAD[:-20], "cut off"),
        ("a.wad", b"PWAD" + bytes(8), "no map"),
        ("a.wad", WAD.replace(b"type=1;", b"type=9;"), "no start.*map editor"),
        ("a.wad", WAD.replace(b"type=1;", b"type=2;"), "multiplayer map.*other players"),
        ("a.wad", WAD.replace(b"type=1;", b"type=1?"), "cannot be played"),
        ("a.wad", WAD.replace(b"sector=0", b"sector=7"), "no sector"),
        ("a.wad", WAD.replace(b"ENDMAP", b"ENDMAX"), "cannot play"),
        ("a.cfg", b"doom_scenario_path = absent.wad", "no file"),
        ("a.cfg", b"episode_timeuot = 10", "dropped lines"),
        ("a.cfg", b"game_args = -host 2", "other players"),
        ("a.cfg", b"available_buttons = { TURN_LEFT_RIGHT_DELTA }", "only _DELTA"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_files_are_rejected(maze_directory, name, content, message):
    if content is not None:
        Path(name).write_bytes(content)
    with pytest.raises(InputError, match=message):
        make_doom(name)
    assert Path(name).exists() == (content is not None)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("cig.cfg", r"multiplayer map.*deathmatch starts.*doom_map.*\(MAP02\)"),
        ("cig_with_unknown.wad", r"multiplayer map.*\(MAP02\)"),
        ("multi_duel.cfg", "multiplayer map.*another scenario$"),
        ("doom2.cfg", "commercial game data doom2.wad"),
    ],
)
def test_unsupported_bundled_scenario_error_states_cause(name, message):
    with pytest.raises(InputError, match=message):
        make_doom(str(Path(vizdoom.scenarios_path, name)))


@pytest.mark.parametrize(("name", "doom_map"), [("multi.cfg", None), ("cig.cfg", "map02")])
def test_multiplayer_map_with_player_1_start_runs(name, doom_map):
    source = str(Path(vizdoom.scenarios_path, name))
    with make_doom(source, doom_map=doom_map, episode_steps=5) as env:
        assert run_episode(env, 0)[2] == (False, True)


def test_player_crosses_sector_borders_of_split_layout(monkeypatch):
    layout = MazeLayout(("G#.", *["...", ".#."] * 3, "S.."))
    Path("single_sector.wad").write_bytes(build_wad(layout, 0))
    monkeypatch.setattr(wad, "MAX_SECTOR_LINES", 0)
    monkeypatch.setattr(wad, "SPLIT_SECTOR_ROWS", 3)
    Path("split.wad").write_bytes(build_wad(layout, 0))
    with make_doom("single_sector.wad") as single_sector, make_doom("split.wad", sticky=0) as split:
        assert np.array_equal(single_sector.floor_plan().cells, split.floor_plan().cells)
        split.reset(seed=0)
        heading = split._game.get_game_variable(vizdoom.GameVariable.ANGLE)
        split._game.make_action([*[0] * 6, heading - 90], 1)
        assert any(split.step(FORWARD)[1] for _ in range(40))


def test_sector_with_too_many_lines_is_rejected(monkeypatch):
    Path("maze.wad").write_bytes(build_wad(MazeLayout(("SG",)), 0))
    monkeypatch.setattr(level, "MAX_SECTOR_LINES", 3)
    with pytest.raises(InputError, match="a sector has 4 lines, and the engine's limit is 3"):
        make_doom("maze.wad")


def test_line_without_front_side_is_accepted():
    Path("maze.wad").write_bytes(build_wad(MazeLayout(("SG",)), 0))
    lumps = dict(level._read_lumps(Path("maze.wad"), "MAP01"))
    wall_count = len(level._parse_level(tuple(lumps.items())).walls)
    lumps["TEXTMAP"] += b"\nlinedef { v1 = 0; v2 = 1; sidefront = 65535; }\n"
    assert len(level._parse_level(tuple(lumps.items())).walls) == wall_count + 1


@linux_only
@pytest.mark.parametrize("name", ["maze.wad", "executable", "process"])
def test_full_temporary_directory_raises_enospc(tmp_path, monkeypatch, name):
    """The file `name` is the first that does not fit. Writes to /dev/full fail with ENOSPC."""
    temporary_directory = tmp_path / "engine"
    temporary_directory.mkdir()
    # Reading /dev/full never ends, so the cleanup script must not read `process`.
    monkeypatch.setattr(engine, "CLEANUP_SCRIPT", "read -r closed")
    (temporary_directory / name).symlink_to("/dev/full")
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(tempfile, "mkdtemp", lambda **_: str(temporary_directory))
    (temporary_directory / "probe").symlink_to("/dev/full")
    with pytest.raises(OSError, match=f"temporary directory {tmp_path} has no space") as caught:
        make_doom("doom-maze")
    assert caught.value.errno == errno.ENOSPC
    assert not temporary_directory.exists()


@linux_only
def test_full_shared_memory_raises_os_error(monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: (2**26, 2**26, 0))
    with pytest.raises(OSError, match="/dev/shm has no space"):
        make_doom("doom-maze")


def test_build_wad_needs_no_temporary_directory(monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", "absent")
    assert build_wad(CORRIDOR, 0) == WAD


CFG = b"doom_scenario_path = maze.WAD\nliving_reward = -1\n"


@pytest.mark.parametrize(
    ("source", "edited_file", "content", "is_same"),
    [
        ("plan.TXT", "plan.TXT", b"A title\r\n  s...g\r\n", True),
        ("plan.TXT", "plan.TXT", b"S....G", False),
        ("maze.WAD", "maze.WAD", WAD, True),
        ("maze.WAD", "maze.WAD", build_wad(generate_plan(2, 0), 0), False),
        ("task.cfg", "task.cfg", b"# A note\n\n" + CFG.replace(b"g_reward = ", b"gReward="), True),
        ("task.cfg", "task.cfg", CFG.replace(b"-1", b"-2"), False),
        ("task.cfg", "maze.WAD", build_wad(CORRIDOR, 1), False),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else None,
)
def test_source_digest_depends_on_effective_content_only(
    maze_directory, source, edited_file, content, is_same
):
    Path("task.cfg").write_bytes(CFG)
    original = compute_source_digest(source)
    copied_directory = Path(shutil.copytree(maze_directory, maze_directory / "copy"))
    (copied_directory / edited_file).write_bytes(content)
    assert len(original) == 64
    assert (compute_source_digest(str(copied_directory / source)) == original) == is_same


@pytest.mark.parametrize("name", ["a.wad", "a.cfg", "a.txt"])
def test_source_digest_rejects_missing_and_malformed_files(name):
    with pytest.raises(InputError, match="check the path"):
        compute_source_digest(name)
    Path(name).write_text("doom_scenario_path = absent.wad")
    with pytest.raises(InputError):
        compute_source_digest(name)


def read_engine_ids(temporary_directory):
    pid, instance = (temporary_directory / "process").read_text().split()
    return int(pid), instance


def list_remaining_paths(temporary_directory, pid, instance):
    paths = [temporary_directory, Path(f"/proc/{pid}/exe"), *Path("/dev/shm").glob(f"*{instance}")]
    return [path for path in paths if path.exists()]


@linux_only
@pytest.mark.parametrize("signal_number", [signal.SIGKILL, signal.SIGINT, signal.SIGTERM])
def test_close_cleans_up_after_engine_is_signaled(signal_number):
    env = make_doom("doom-maze")
    temporary_directory = env._engine.working_directory
    pid, instance = read_engine_ids(temporary_directory)
    os.kill(pid, signal_number)
    env.close()
    env.close()
    assert list_remaining_paths(temporary_directory, pid, instance) == []


@linux_only
def test_engine_runs_in_separate_process_group():
    with make_doom("doom-maze") as env:
        pid, _ = read_engine_ids(env._engine.working_directory)
        assert os.getpgid(pid) != os.getpgrp()


@linux_only
def test_engine_exits_when_parent_is_killed():
    program = (
        "from cairn.envs.doom import make_doom\n"
        "env = make_doom('doom-maze')\n"
        "print(env._engine.working_directory, flush=True)\n"
        "input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", program], text=True, **pipes) as parent:
        temporary_directory = Path(parent.stdout.readline().strip())
        process = read_engine_ids(temporary_directory)
        assert len(list_remaining_paths(temporary_directory, *process)) == 5
        parent.kill()
    for _ in range(300):
        if not list_remaining_paths(temporary_directory, *process):
            break
        time.sleep(0.1)
    assert list_remaining_paths(temporary_directory, *process) == []
