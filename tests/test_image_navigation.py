"""Demonstrations and image-goal navigation."""

import json
import shutil
from pathlib import Path

import cv2
import gymnasium as gym
import networkx as nx
import numpy as np
import pytest
from grid_envs import SMALL_CONFIG, TINY_CONFIG, FloorPlanCorridorEnv, GridCorridorEnv

import cairn
from cairn.cli.main import main
from cairn.core.actions import NO_ACTION
from cairn.core.spaces import Spaces
from cairn.envs.demonstrations import read_demonstration
from cairn.report.page import write_report
from cairn.training.config import resolve
from cairn.training.goal_observations import read_goal_image
from cairn.training.run_directory import RunDirectory

pytestmark = pytest.mark.usefixtures("no_reports")
NO_REWARD = {"has_reward": False}


class DictCorridorEnv(FloorPlanCorridorEnv):
    """Observes a random vector per cell, and the parity of the cell's index."""

    def __init__(self, **arguments):
        super().__init__(**arguments)
        self.observation_space = gym.spaces.Dict(
            code=gym.spaces.Box(-1, 1, (8,)), parity=gym.spaces.Discrete(2)
        )

    @staticmethod
    def encode_cell(index):
        code = np.random.default_rng(index).uniform(-1, 1, 8).astype(np.float32)
        return {"code": code, "parity": index % 2}

    def reset(self, **arguments):
        _, info = super().reset(**arguments)
        return self.encode_cell(self.cell_index), info

    def step(self, action):
        _, *results = super().step(action)
        return self.encode_cell(self.cell_index), *results


def record_demonstration(output_directory):
    """Record a demonstration that reaches the last cell, and return its path."""
    corridor = FloorPlanCorridorEnv(**NO_REWARD)
    with cairn.Recorder(corridor, output_directory) as env:
        env.reset(seed=0)
        while corridor.cell_index < len(corridor.cells) - 1:
            move = np.subtract(
                corridor.cells[corridor.cell_index + 1], corridor.cells[corridor.cell_index]
            )
            env.step(int((corridor.moves == move).all(1).argmax()))
    return Path(output_directory, "walk-0.npz")


@pytest.fixture(scope="module")
def demo_run(tmp_path_factory):
    """A run of one iteration, too short to traverse the corridor without the demonstration."""
    directory = tmp_path_factory.mktemp("demonstration")
    config = SMALL_CONFIG | {
        "agent": SMALL_CONFIG["agent"] | {"view_updates": 80, "locomotion_updates": 160}
    }
    options = {"config": config, "env_args": NO_REWARD, "demos": [record_demonstration(directory)]}
    return cairn.explore(
        "grid_envs:FloorPlanCorridor-v0", steps=3200, out=directory / "run", **options
    )


def test_navigation_reaches_cells_seen_only_in_demonstration(demo_run):
    assert demo_run.summary["coverage"] < 0.75
    assert demo_run.summary["demo_steps"] >= 28
    corridor, cells = GridCorridorEnv(), [0, 24, 28]
    for cell, result in zip(cells, demo_run.navigate_each(corridor.images[cells]), strict=True):
        assert result["reached"]
        assert np.floor(result["position"]).tolist() == list(corridor.cells[cell])
    assert (
        -1
        in nx.get_node_attributes(
            nx.read_graphml(demo_run.path / "map.graphml"), "episode"
        ).values()
    )


def test_navigate_command_reports_on_map_and_reached(demo_run, capsys):
    def run_navigate(image, *flags):
        cv2.imwrite("goal.png", image[..., ::-1].repeat(5, 0).repeat(5, 1))
        assert main(["navigate", str(demo_run.path), "--goal", "goal.png", *flags]) == 0
        result = json.loads(capsys.readouterr().out)
        return result["on_map"], result["reached"]

    assert run_navigate(GridCorridorEnv().images[9]) == (True, True)
    assert run_navigate(GridCorridorEnv().images[9], "--env-arg", "episode_steps=3") == (
        True,
        False,
    )
    assert run_navigate(GridCorridorEnv(rows=9).images[-1]) == (False, False)


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [(None, "No such file"), (b"", "not an image"), (b"text", "not an image")],
)
def test_invalid_goal_image_is_rejected(demo_run, content, expected_message):
    if content is not None:
        Path("goal.png").write_bytes(content)
    with pytest.raises(cairn.InputError, match=expected_message):
        demo_run.navigate("goal.png")


def test_navigation_rejects_run_without_graph_or_images(dict_run):
    image = GridCorridorEnv().images[0]
    with pytest.raises(cairn.InputError, match="no map"):
        cairn.explore("corridor", "random", 8).navigate(image)
    cv2.imwrite("goal.png", image)
    with pytest.raises(cairn.InputError, match="not one grey or colour image"):
        dict_run.navigate("goal.png")


@pytest.fixture(scope="module")
def dict_run(tmp_path_factory):
    agent = SMALL_CONFIG["agent"] | {
        "view_updates": 40,
        "place_updates": 10,
        "locomotion_updates": 40,
    }
    options = {"config": SMALL_CONFIG | {"agent": agent}, "out": tmp_path_factory.mktemp("dict")}
    return cairn.explore(DictCorridorEnv, steps=2800, env_args=NO_REWARD, **options)


def test_navigation_reaches_dict_observation_and_its_file(dict_run):
    corridor, cell = FloorPlanCorridorEnv(), 5
    goal = DictCorridorEnv.encode_cell(cell)
    np.savez("goal.npz", **goal)
    for result in dict_run.navigate_each([goal, "goal.npz"]):
        assert result["reached"]
        assert np.floor(result["position"]).tolist() == list(corridor.cells[cell])


@pytest.mark.parametrize(
    ("arrays", "expected_message"),
    [
        ({"code": np.zeros(8)}, r"Expected observation\['parity'\]"),
        ({"code": np.zeros(3), "parity": 0}, r"shape \(3,\)"),
        ({"code": np.zeros((2, 8)), "parity": [0, 1]}, "holds 2 observations"),
        ({"code": np.zeros(8), "Parity": 0}, "'Parity'. Give 'code', 'parity'"),
        ({"code": np.full(8, "a"), "parity": 0}, "not an observation"),
        ({"code": np.array([{}]), "parity": 0}, "plain arrays"),
    ],
)
def test_invalid_goal_observation_is_rejected(dict_run, arrays, expected_message):
    np.savez("goal.npz", **arrays)
    with pytest.raises(cairn.InputError, match=expected_message):
        dict_run.navigate("goal.npz")


def test_navigation_takes_npy_file_and_needs_no_shards(demo_run):
    run = cairn.load(shutil.copytree(demo_run.path, "run", ignore=shutil.ignore_patterns("parts")))
    np.save("goal.npy", GridCorridorEnv().images[9])
    assert run.navigate("goal.npy")["reached"]


def test_tabular_run_accepts_jpeg_and_rejects_every_unseen_image(demo_run):
    cv2.imwrite("goal.jpg", GridCorridorEnv().images[9, ..., ::-1].repeat(7, 0).repeat(7, 1))
    results = demo_run.navigate_each(["goal.jpg", *GridCorridorEnv(rows=9).images[-20:]])
    assert [result["on_map"] for result in results] == [True] + [False] * 20


def test_goal_image_is_invariant_to_alpha_bit_depth_and_size():
    image, spaces = GridCorridorEnv().images[3], Spaces(1, (12, 12, 3), 2)
    bgr = image[..., ::-1]
    variants = [np.dstack([bgr, np.full((12, 12), 255, np.uint8)]), bgr.astype(np.uint16) * 257]
    for variant in (*variants, bgr.repeat(7, 0).repeat(9, 1)):
        cv2.imwrite("goal.png", variant)
        assert (read_goal_image("goal.png", spaces)["frame"] == image).all()


@pytest.mark.parametrize("name", ["corridor", "MiniGrid-Empty-5x5-v0", "Pendulum-v1"])
def test_demonstration_round_trips_to_agent_observations(name):
    seeds = np.random.SeedSequence(0)
    with resolve({"env": name, "copies": 1}).open_envs() as envs:
        envs.reset(seeds)
        steps = [envs.step(np.array([action]))[0] for action in (0, 2, 1, 2)]
        for _ in range(2):
            with cairn.Recorder(name, "demos") as env:
                env.reset(seed=int(seeds.generate_state(1)[0] >> 1))
                for step in steps:
                    env.step(envs.action_codec.decode(step.action[0]))
        episode, _ = read_demonstration(Path("demos/walk-1.npz"), envs, -1, 100)
    assert episode.actions.tolist() == [0, 2, 1, 2]
    for field in ("frame", "vector"):
        expected = [step.next_observation[field][0] for step in steps]
        np.testing.assert_array_equal(episode.observations[field][1:], expected)


def test_observation_only_demonstration_is_accepted_and_never_evicted():
    np.savez("observations.npz", observations=GridCorridorEnv().images)
    config = TINY_CONFIG | {"agent": TINY_CONFIG["agent"] | {"stored_frames": 50}}
    run = cairn.explore(FloorPlanCorridorEnv, steps=900, config=config, demos=["observations.npz"])
    Path("observations.npz").unlink()
    history, agent, _ = RunDirectory(run.resume(1400).path).load(with_shards=True)
    assert (agent.shards["episode--1-28"]["actions"] == NO_ACTION).all()
    write_report(run.config, history, Path("report.html"))  # some landmarks have no position
    assert "The map it made" in Path("report.html").read_text()


FRAMES = GridCorridorEnv().images[:5]


@pytest.mark.parametrize(
    ("arrays", "expected_message"),
    [
        ({"frames": FRAMES}, "no 'observations', only 'frames'"),
        ({"observations": FRAMES[:, :6]}, r"shape \(6, 12, 3\)"),
        ({"observations": FRAMES[:1]}, "2 to 20,000 observations"),
        ({"observations": 3}, "2 to 20,000 observations"),
        ({"observations": FRAMES / 255}, "from 0 to 1"),
        ({"observations": FRAMES, "actions": [0, 1]}, "4 rows"),
        ({"observations": FRAMES, "actions": [0, 1, 2, 7]}, "cannot take"),
        ({"observations": FRAMES, "rewards": [0, 0, 0, np.nan]}, "finite"),
        ({"observations": np.array([{}, {}])}, "plain arrays"),
    ],
)
def test_invalid_demonstration_is_rejected_before_creating_run(arrays, expected_message):
    np.savez("demo.npz", **arrays)
    with pytest.raises(cairn.InputError, match=f"demo.npz.*{expected_message}"):
        cairn.explore(GridCorridorEnv, config=TINY_CONFIG, demos=["demo.npz"], out="run")
    assert not Path("run").exists()


def test_truncated_demonstration_and_unsupported_method_are_rejected():
    path = record_demonstration("demos")
    with pytest.raises(cairn.InputError, match="Only the method cairn"):
        cairn.explore(GridCorridorEnv, "ppo", demos=[path])
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(cairn.InputError, match="npz file"):
        cairn.explore(GridCorridorEnv, config=TINY_CONFIG, demos=[path])
