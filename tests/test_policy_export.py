"""`cairn export --policy`.

Tracing takes seconds, so most tests call the `PolicyGraph` that would be traced.
"""

import errno
import json
import shutil
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from grid_envs import TINY_CONFIG
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from scipy.stats import ks_2samp
from task_envs import RandomMazeEnv, WallEnv
from toy_envs import LadderEnv, MaskedEnv
from user_code import PointEnv

import cairn
from cairn.cli.main import main
from cairn.core.spaces import Spaces
from cairn.data.observations import compute_hash_vectors
from cairn.data.preprocessing.actions import ActionCodec
from cairn.data.preprocessing.observations import ObservationReader
from cairn.export.policy import make_policy_graph
from cairn.export.policy_hashes import HashTable
from cairn.export.policy_random import TensorGenerator
from cairn.export.policy_state import StatePacker
from cairn.policies.stall_recovery import STALL_TIMEOUT_STEPS
from cairn.training.run_directory import RunDirectory

RELEASE_DIRECTORY = Path(__file__).parent / "fixtures" / "0.8.1"

pytestmark = pytest.mark.usefixtures("no_reports")


class DictLadderEnv(LadderEnv):
    """Two keys equal other names in the graph. Descending from rung 0 is a no-op."""

    action_space = MultiDiscrete([20, 20], start=[-1, 5])

    def __init__(self):
        super().__init__(height=4, limit=STALL_TIMEOUT_STEPS - 1)
        self.observation_space = Dict(
            view=Box(0, 255, (24, 24, 3), np.uint8),
            action=Discrete(5),
            action_mask=MultiBinary(40),
            mission=gym.spaces.Text(5),
        )

    def get_observation(self):
        view = np.random.default_rng(self.rung).integers(256, size=(24, 24, 3), dtype=np.uint8)
        self.mask = (np.arange(40) % 3 != self.rung % 3).astype(np.int8)
        return {"view": view, "action": self.rung, "action_mask": self.mask, "mission": "up"}

    def get_move(self, action):
        assert self.mask[action + np.array([1, 15])].all()
        return 1 if action.sum() % 3 else -1


class ManyButtonsEnv(LadderEnv):
    action_space = MultiBinary(60)

    def get_move(self, action):
        return 1


def train_briefly(env, method, steps=64, **agent):
    config = {"copies": 4, "frame_size": [12, 12], "env_backend": "thread", "agent": agent}
    return cairn.explore(env, method, steps, config=config)


def make_graph(run, env=None, deterministic=True):
    return make_policy_graph(RunDirectory(run.path), env, deterministic)


def to_step_function(graph):
    def run_step(feed):
        inputs = (
            torch.asarray(np.asarray(feed[name], spec.dtype))
            for name, spec in graph.input_specs.items()
        )
        with torch.no_grad():
            return [output.numpy() for output in graph(*inputs)]

    return run_step, graph.input_specs["state_in"].shape[0]


def assert_same_actions(run_step, state_size, policy, env, step_count=20):
    """Runs `env` with the exported actions, and returns them."""
    (observation, _), is_first, actions = env.reset(seed=0), True, []
    state, policy_state = np.zeros((1, state_size), np.float32), None
    for _ in range(step_count):
        mask = env.action_masks() if hasattr(env, "action_masks") else None
        parts = observation if isinstance(observation, dict) else {"observation": observation}
        parts = {"action_mask": mask, "observation.action": parts.get("action")} | parts
        feed = {name: np.array([part]) for name, part in parts.items()}
        [action], state = run_step(feed | {"state_in": state})
        expected, policy_state = policy.predict(observation, policy_state, is_first, True, mask)
        np.testing.assert_allclose(action, expected, rtol=0, atol=1e-4, strict=True)
        actions.append(action)
        observation, _, terminated, truncated, _ = env.step(action)
        if is_first := terminated or truncated:
            (observation, _), state = env.reset(), 0 * state
    return np.array(actions)


def test_explorer_acts_the_same_in_onnxruntime(monkeypatch):
    """At temperature 0 and before a stall, the sampling graph takes the greedy actions."""
    agent = TINY_CONFIG["agent"] | {"goal_temperature": 0, "hidden_size": 16}
    run = train_briefly(DictLadderEnv, "cairn", 240, **agent)
    policy = run.load_policy()
    [model] = policy.get_tabular_models()
    monkeypatch.setattr("cairn.networks.outcome_model.TELEPORT_PROBABILITY", 1e-9)
    with monkeypatch.context() as patch:
        patch.setattr("cairn.core.devices._has_cpu_bfloat16", lambda: True)
        path = run.export_policy("policy.onnx")
    onnx.checker.check_model(path, full_check=True)
    assert str(Path(cairn.__file__).parent).encode() not in path.read_bytes()
    assert np.float32(1e-9 / model.landmark_count).tobytes() in path.read_bytes()
    session = onnxruntime.InferenceSession(path)
    paths = json.loads(session.get_modelmeta().custom_metadata_map["observation_inputs"])
    assert paths == {
        "view": ["view"],
        "observation.action": ["action"],
        "action_mask": ["action_mask"],
    }
    assert [(o.name, o.shape[0]) for o in session.get_outputs()] == [
        ("action", "batch"),
        ("state_out", "batch"),
    ]
    run_eager, state_size = to_step_function(make_graph(run, DictLadderEnv))

    def run_step(feed):
        """The state shows an error in the filter or the LSTM that leaves the action unchanged."""
        batch = {i.name: feed[i.name].repeat(3, 0) for i in session.get_inputs()}
        actions, state = session.run(None, batch)
        assert np.isclose(state, run_eager(feed)[1], atol=1e-3).mean() > 0.95
        return actions[2:], state[2:]

    actions = assert_same_actions(run_step, state_size, policy, DictLadderEnv())
    assert len(np.unique(actions, axis=0)) > 1


@pytest.mark.parametrize(
    ("env", "method", "agent"),
    [
        (WallEnv, "cairn", {"bootstrap_steps": 100}),
        (PointEnv, "cairn", {"bootstrap_steps": 100}),
        (WallEnv, "recurrent-ppo", {}),
        (RandomMazeEnv, "cairn", {"scope": "episode"}),
    ],
)
def test_goal_space_recurrent_and_episodic_policies_export(env, method, agent):
    run = train_briefly(env, method, 160, **agent)
    run_step, state_size = to_step_function(make_graph(run, env))
    assert_same_actions(run_step, state_size, run.load_policy(), env())
    session = onnxruntime.InferenceSession(run.export_policy("policy.onnx"))
    observation, _ = env().reset(seed=0)
    parts = observation if isinstance(observation, dict) else {"observation": observation}
    parts |= {"state_in": np.zeros(state_size, np.float32)}
    actions, _ = session.run(None, {name: np.stack([part] * 50) for name, part in parts.items()})
    assert all(map(env().action_space.contains, actions))
    assert len(np.unique(actions)) > 2


def test_command_exports_random_draws_and_exact_integers(capsys):
    """The command cannot build a factory's environment, so the file takes a mask in any case."""
    run = train_briefly(lambda: ManyButtonsEnv(), "held-random")
    run.path.rename("moved")  # this process remembers the factory by the run's path
    assert main(["export", "moved", "--policy", "policy.onnx"]) == 0
    output = capsys.readouterr()
    assert output.out == "policy.onnx\n"
    assert "action_mask" in output.err
    onnxruntime.set_seed(0)
    session, batch_size = onnxruntime.InferenceSession("policy.onnx"), 4000
    feed = {
        "observation": np.zeros((batch_size, 1), np.float32),
        "action_mask": np.zeros((batch_size, 120), bool),  # allows nothing, so it is ignored
        "state_in": np.zeros((batch_size, session.get_inputs()[-1].shape[1]), np.float32),
    }
    first, feed["state_in"] = session.run(None, feed)
    assert first.mean(0) == pytest.approx(np.full(60, 0.5), abs=0.04)
    feed["action_mask"] = np.tile(np.arange(120) != 0, (batch_size, 1))
    second, _ = session.run(None, feed)
    assert second[:, 0].all()
    repeated_fraction = (first == second)[:, 1:].all(1).mean()
    assert repeated_fraction == pytest.approx(1 - 6 / np.pi**2, abs=0.03)


@pytest.mark.parametrize(
    ("env_type", "method", "step_count", "agent"),
    [
        (MaskedEnv, "go-explore", 400, {}),
        (DictLadderEnv, "dqn", 8, {"learner": {"frame_stack": 1}}),
        (DictLadderEnv, "ppo", 8, {"learner": {"frame_stack": 3}}),
    ],
)
def test_graph_matches_predict(env_type, method, step_count, agent):
    run = train_briefly(env_type, method, step_count, **agent)
    step_function = to_step_function(make_graph(run, env_type))
    actions = assert_same_actions(*step_function, run.load_policy(), env_type())
    assert len(np.unique(actions)) > 1


def test_graph_matches_predict_for_release_0_8_1(monkeypatch):
    monkeypatch.setattr("cairn.core.devices._has_cpu_bfloat16", lambda: False)
    shutil.unpack_archive(RELEASE_DIRECTORY / "policies.tar.xz", "runs")
    for path in Path("runs").iterdir():
        run = cairn.load(path)
        graph, env = make_graph(run), gym.make(run.config.env, **run.config.env_args)
        assert "action_mask" not in graph.input_specs
        assert_same_actions(*to_step_function(graph), run.load_policy(), env, step_count=8)


@pytest.mark.parametrize(
    ("space", "tolerance"),
    [
        (Box(0, 255, (120, 160, 3), np.uint8), 0),
        (Box(0, 255, (90, 120, 1), np.uint8), 0),
        (Box(0, 255, (210, 160), np.uint8), 1),
        (Box(0, 255, (2, 3, 84, 84), np.uint8), 1),
        (Box(0, 1, (3, 16, 64)), 1),
        (Box(-np.inf, np.inf, (40, 40, 2), np.float64), 1),
        (Box(0, 60_000, (30, 40), np.uint16), 0),
        (Tuple([Discrete(3, start=-1), MultiDiscrete([[2, 3]]), MultiBinary(2)]), 0),
        (Dict(loose=Box(-1e7, 1e7, (2, 2)), free=Box(-np.inf, np.inf, (), np.float64)), 0),
    ],
)
@pytest.mark.parametrize("is_calibrated", [False, True])
def test_tensor_preprocessing_matches_numpy(space, tolerance, is_calibrated):
    reader = ObservationReader(space, (30, 40))
    space.seed(0)
    observations = [space.sample() for _ in range(3)]
    if is_calibrated:  # on a narrow range, so that the observations reach the tails
        ranges = reader.measure_ranges(observations).items()
        reader.set_ranges({name: (low / 50, high / 50) for name, (low, high) in ranges})
    expected = Spaces(1, reader.frame_shape, 2, reader.vector_size).blank(3)
    reader.read(observations, expected)
    parts = {p: torch.asarray(np.array(reader._get_parts(observations, p))) for p in reader.paths}
    actual = reader.read_tensors(parts)
    np.testing.assert_allclose(actual["vector"].numpy(), expected["vector"], 1e-6, strict=True)
    np.testing.assert_allclose(
        actual["frame"].numpy(), expected["frame"], 0, tolerance, strict=True
    )


@pytest.mark.parametrize(
    "space", [Discrete(3, start=-1), Box(-1, 2, (2, 1)), Box(-1, 2, (9,)), MultiBinary((3, 4))]
)
def test_tensor_actions_match_numpy(space):
    codec = ActionCodec(space)
    actions = np.random.default_rng(0).integers(codec.factors.action_count, size=20)
    expected = np.array([*map(codec.decode, actions)], space.dtype)
    actual = codec.decode_tensor(torch.asarray(actions)).numpy()
    np.testing.assert_array_equal(actual, expected, strict=True)


def test_packed_state_round_trips_and_zeros_are_initial():
    initial = {"integers": np.array([[-1, 0]]), "floats": np.ones(1), "flags": np.zeros(1, bool)}
    state = {"integers": [[2**63 - 1, -7]] * 2, "floats": [0.5] * 2, "flags": [True] * 2}
    packer = StatePacker(initial)
    packed = packer.pack({name: torch.tensor(rows) for name, rows in state.items()}, 2)
    packed[1] = 0
    for name, rows in packer.unpack(packed).items():
        assert rows.tolist() == [state[name][0], initial[name][0].tolist()]


def test_hash_table_knows_only_landmarks():
    spaces, rng = Spaces(1, (12, 12, 1), 2, vector_size=1), np.random.default_rng(0)
    observations = spaces.blank(5)
    observations["frame"] = rng.integers(1, 255, (12, 12, 1))
    observations["frame"][1, 0, 0] += 1
    observations["vector"][[2, 3], 0] = 0.001, 0.002
    observations["frame"][4] = 0
    expected = compute_hash_vectors(observations)
    table = HashTable(spaces, expected[:3], [observations[:2], observations])
    actual = table({name: torch.tensor(observations[name]) for name in ("frame", "vector")})
    np.testing.assert_array_equal(actual, expected * np.c_[[1, 1, 1, 0, 0]])


@pytest.mark.parametrize(
    ("method", "arguments"), [("random", ()), ("gumbel", ()), ("integers", (5,)), ("zipf", (2.0,))]
)
def test_tensor_generator_has_numpy_distributions(method, arguments):
    torch.manual_seed(0)
    actual, expected = (
        np.asarray(getattr(rng, method)(*arguments, size=20_000))
        for rng in (TensorGenerator(), np.random.default_rng(0))
    )
    assert ks_2samp(actual, expected).statistic < 0.02


@pytest.mark.parametrize(
    ("path", "message"),
    [("old.onnx", "already exists"), (".", "already exists"), ("new/a.onnx", "not a directory")],
)
def test_bad_path_is_one_message(path, message, capsys):
    run = train_briefly(LadderEnv, "random")
    Path("old.onnx").write_text("kept")
    assert main(["export", str(run.path), "--policy", path]) == 2
    assert message in capsys.readouterr().err
    assert Path("old.onnx").read_text() == "kept"


def test_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    with pytest.raises(cairn.InputError, match=r"cairn-rl\[export\]"):
        train_briefly(LadderEnv, "random").export_policy("policy.onnx")


def test_failed_write_leaves_nothing_and_replaces_nothing(monkeypatch):
    run, path = train_briefly(LadderEnv, "random"), Path("policy.onnx")
    monkeypatch.setattr("cairn.export.policy_onnx.serialize_graph", lambda *_: b"model")

    def raise_disk_full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("os.fsync", raise_disk_full)
    with pytest.raises(OSError, match=r"No space left on device: 'policy\.onnx'"):
        run.export_policy(path)
    assert [entry.name for entry in Path().iterdir()] == ["runs"]

    monkeypatch.setattr("os.fsync", lambda _: path.write_text("from another process"))
    with pytest.raises(cairn.InputError, match="already exists"):
        run.export_policy(path)
    assert path.read_text() == "from another process"


@pytest.mark.parametrize("flags", [[], ["--deterministic"]])
def test_deterministic_flag_turns_sampling_off(flags, monkeypatch):
    def serialize_actions(graph, metadata):
        inputs = (
            torch.asarray(np.zeros((64, *spec.shape), spec.dtype))
            for spec in graph.input_specs.values()
        )
        with torch.no_grad():
            return bytes(graph(*inputs)[0].tolist())

    monkeypatch.setattr("cairn.export.policy_onnx.serialize_graph", serialize_actions)
    run = train_briefly("corridor", "ppo")
    assert main(["export", str(run.path), "--policy", "policy.onnx", *flags]) == 0
    assert (len(set(Path("policy.onnx").read_bytes())) == 1) == bool(flags)
