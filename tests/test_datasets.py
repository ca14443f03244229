"""Recorded episodes, their export to Minari, and the video of a success."""

import runpy
import shutil
import tracemalloc
from pathlib import Path
from types import SimpleNamespace

import gymnasium as gym
import minari
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, Sequence, Text, Tuple
from toy_envs import LadderEnv

import cairn
from cairn.cli.main import main
from cairn.core.success import SuccessRule
from cairn.envs.corridor import Corridor
from cairn.envs.episode_stats import EpisodeStats
from cairn.envs.vector_env import VectorEnv
from cairn.export import dataset as dataset_module
from cairn.training import archive, recording
from cairn.training.archive import ArchiveWriter, Capacity, EpisodeArchive
from cairn.training.chunks import ChunkStore
from cairn.training.recording import Recording
from cairn.training.run_directory import RunDirectory

pytestmark = pytest.mark.usefixtures("no_reports")
CONFIG = {"copies": 4, "env_backend": "thread", "threads": 1, "frame_size": [12, 12]}
GOAL_PIXEL = 255


@pytest.fixture(autouse=True)
def _isolate_datasets(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "datasets"))


class LoggingEnv(gym.Env):
    """Reuses its buffers, returns float64 for float32, and logs what it returned."""

    action_space = Box(-1, 1, (2,))
    observation_space = Dict(
        image=Box(0, 255, (40, 40, 3), np.uint8),
        parts=Tuple([Box(0, 1, (2,)), Discrete(9, start=-1)]),
        label=Text(8),
    )

    def __init__(self, log, is_success=lambda: False, length=5):
        self.log, self.is_success, self.length = log, is_success, length
        self.image, self.vector = np.zeros((40, 40, 3), np.uint8), np.zeros(2)

    def get_observation(self, action, reward):
        self.image[:] = self.np_random.integers(GOAL_PIXEL, size=self.image.shape)
        self.image[0, 0] = GOAL_PIXEL * (reward > 0)
        self.vector[:] = self.np_random.random(2)
        self.rows.append((self.image.copy(), self.vector.copy(), action, reward))
        parts = self.vector, len(self.rows) % 8 - 1
        return {"image": self.image, "parts": parts, "label": f"step{len(self.rows) - 1}"}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.rows = []
        self.log.append(self.rows)
        return self.get_observation(None, 0.0), {}

    def step(self, action):
        is_last = len(self.rows) == self.length
        terminated = is_last and self.is_success()
        reward = 0.1 * terminated
        observation = self.get_observation(action.copy(), reward)
        return observation, reward, terminated, is_last and not terminated, {}


class RestorableLoggingEnv(LoggingEnv):
    def save_state(self):
        return self.rows

    def load_state(self, state):
        self.rows[:] = state


def export(run, successful_only=False, dataset_id="test-v0"):
    run.export_dataset(dataset_id, successful_only=successful_only)
    return minari.load_dataset(dataset_id)


def get_metadata(dataset, key):
    return [values[key] for values in dataset.storage.get_episode_metadata(dataset.episode_indices)]


def assert_logged(episode, log, first_step=0):
    """`episode` equals what one environment returned, from `first_step` on."""
    last_image = episode.observations["image"][-1]
    rows = next(rows for rows in reversed(log) if (rows[-1][0] == last_image).all())
    images, vectors, actions, rewards = zip(*rows[first_step:], strict=True)
    np.testing.assert_array_equal(episode.observations["image"], images, strict=True)
    np.testing.assert_array_equal(episode.observations["parts"][0], vectors, strict=True)
    np.testing.assert_array_equal(episode.actions, actions[1:], strict=True)
    assert episode.rewards.tolist() == list(rewards[1:])
    assert episode.observations["label"] == [f"step{i}" for i in range(first_step, len(rows))]
    is_last = np.arange(len(episode)) == len(episode) - 1
    assert (episode.terminations == is_last & (rewards[-1] > 0)).all()
    assert (episode.truncations == is_last & (rewards[-1] == 0)).all()


def assert_no_unused_files(run):
    chunks = RunDirectory(run.path).load().history.archive.list_chunks()
    file_count = sum(isinstance(chunk.content, int) for chunk in chunks)
    assert len(list(run.path.glob("checkpoint/episodes/*"))) == file_count


def make_factory(log, success_indices, env_type=LoggingEnv, **arguments):
    """The episodes that end as numbers `success_indices`, over all environments, succeed."""
    counter = iter(range(10**6))
    return lambda: env_type(log, lambda: next(counter) in success_indices, **arguments)


def test_export_is_lossless_and_needs_no_environment(monkeypatch, capsys):
    monkeypatch.setattr(recording, "MAX_BUFFERED_BYTES", 50_000)  # several chunks per episode
    log = []
    run = cairn.explore(make_factory(log, {2, 5}), "random", 48, config=CONFIG, out="run")
    assert main(["export", "run", "--dataset", "space/all-v0"]) == 0
    assert capsys.readouterr().out.strip() == str(Path("datasets/space/all-v0").absolute())
    dataset = minari.load_dataset("space/all-v0")
    assert list(minari.list_local_datasets()) == ["space/all-v0"]
    assert dataset.observation_space == LoggingEnv.observation_space
    assert dataset.action_space == LoggingEnv.action_space
    assert (dataset.total_episodes, dataset.total_steps) == (12, 48)
    assert np.flatnonzero(get_metadata(dataset, "is_success")).tolist() == [2, 5]
    for episode in dataset:
        assert_logged(episode, log)
    assert get_metadata(export(run, successful_only=True), "run_episode_id") == [2, 5]


@pytest.mark.parametrize("high", [1, 256], ids=["compressed", "uncompressed"])
def test_chunk_round_trips_any_layout(high):
    store, rng = ChunkStore(Path("chunks")), np.random.default_rng(0)
    images = list(rng.integers(high, size=(3, 200, 90), dtype=np.uint8).swapaxes(1, 2))
    columns = [
        [0, 1, 2],
        images,
        [*images[:2], images[2] + 0.5],
        list(map(np.array, ["", "é", ""])),
    ]
    chunk = store.write(columns[:2])
    assert (chunk.stored_bytes < 1000) == (high == 1)
    for actual, column in zip(store.read(store.write(columns)), columns, strict=True):
        np.testing.assert_array_equal(actual, np.array(column), strict=True)


def test_first_and_latest_successes_survive_eviction_and_resume(monkeypatch):
    monkeypatch.setattr(archive, "SUCCESS_CAPACITY", Capacity(1000, 4 * 30_000))
    monkeypatch.setattr(archive, "OTHER_CAPACITY", Capacity(5, 10**9))
    log = []
    factory = make_factory(log, {1, *range(20, 40, 2)})
    run = cairn.explore(factory, "random", 100, config=CONFIG)
    (run.path / "checkpoint" / "episodes" / "left-by-a-crash.chunk").touch()
    dataset = export(run.resume(200))
    is_success = np.array(get_metadata(dataset, "is_success"))
    first, *later = np.array(get_metadata(dataset, "run_episode_id"))[is_success]
    assert first == 1
    assert later in ([36, 38], [34, 36, 38])
    assert 4 <= (~is_success).sum() <= 5
    for episode in dataset:
        assert_logged(episode, log)
    assert_no_unused_files(run)


def test_episode_that_spans_an_exact_resume_is_complete():
    log = []
    run = cairn.explore(make_factory(log, {3}, RestorableLoggingEnv), "random", 12, config=CONFIG)
    dataset = export(run.resume(20))
    assert run.summary["restored_at"] == [12]
    assert [len(episode) for episode in dataset] == [5] * 4
    for episode in dataset:
        assert_logged(episode, log)


def test_episode_over_the_disk_limit_keeps_its_end(monkeypatch):
    monkeypatch.setattr(recording, "MAX_BUFFERED_BYTES", 50_000)
    monkeypatch.setattr(recording, "MAX_RUNNING_BYTES", 4 * 35_000)
    log = []
    run = cairn.explore(make_factory(log, {0}, length=20), "random", 80, config=CONFIG)
    dataset = export(run, successful_only=True)
    [first_step] = get_metadata(dataset, "first_step")
    assert 10 < first_step < 18
    assert_logged(dataset[0], log, first_step)
    assert_no_unused_files(run)


def test_checkpoint_before_an_update_holds_the_success_of_that_step(monkeypatch):
    """The update fails, and no later checkpoint is written, as after SIGKILL."""

    def stop_process(*_):
        raise GeneratorExit

    learner_type = "cairn.algorithms.base.Learner"
    log = []
    monkeypatch.setattr(f"{learner_type}.is_update_due", lambda _: len(log) > 4)
    monkeypatch.setattr(f"{learner_type}.run_update", stop_process)
    with pytest.raises(GeneratorExit):
        cairn.explore(make_factory(log, {2}), "random", 99, config=CONFIG, out="run")
    assert_logged(export(cairn.load("run"), successful_only=True)[0], log)
    assert RunDirectory(Path("run")).load().history.video.is_success


def test_success_flag_of_a_running_episode_is_exported():
    options = {"success": "toy_envs:is_high", "env_args": {"limit": 999}, "until_reward": True}
    run = cairn.explore(LadderEnv, "random", 999, config=CONFIG, **options)
    episode = export(run, successful_only=True)[0]
    assert episode.observations.max() == episode.observations[-1] == 3
    assert episode.truncations[-1]


def test_first_success_by_a_later_rule_is_kept(monkeypatch):
    """A final reward of 1 is no success until the step rewards of 1 have turned out rare."""
    monkeypatch.setattr(archive, "OTHER_CAPACITY", Capacity(10, 10**9))
    rule, kept = SuccessRule(), EpisodeArchive(None, None)
    writer = ArchiveWriter(kept, rule, ChunkStore(Path("unused")))
    rule.add_steps(np.full(10, 0.9))
    for episode_id in range(500):
        final_reward = {7: 1.0, 9: 1.0}.get(episode_id, 0.0)
        stats = EpisodeStats(episode_id, 10, 0, True, np.zeros(0), final_reward)
        rule.add_episode(stats.length, final_reward)
        if writer.accepts(stats):
            writer.add(stats, Recording([]))
    assert len(kept.episodes) <= 10
    assert max(kept.episodes) > 250  # the sample is not of early episodes only
    assert writer.find_first_success() is None
    rule.add_steps(np.zeros(1000))
    assert writer.find_first_success().episode_id == 7


def test_go_explore_exports_whole_trajectories():
    config = CONFIG | {"agent": {"rollout_steps": 3}}
    arguments = {"side": 3, "slip": 0.3, "observation": "cell"}
    run = cairn.explore("corridor", "go-explore", 300, config=config, env_args=arguments)
    dataset = export(run.resume(600), successful_only=True)
    goal_index = Corridor(**arguments).observation_space.n - 1
    for episode in dataset:
        assert episode.observations[[0, -1]].tolist() == [0, goal_index]
        assert np.abs(np.diff(episode.observations)).max() == 1
        assert episode.rewards.sum() == episode.terminations[-1] == 1


@pytest.mark.parametrize("method", ["random", "go-explore"])
def test_recording_changes_no_action(method):
    def collect_paths(record_episodes):
        config = CONFIG | {"record_episodes": record_episodes}
        run = cairn.explore("corridor", method, 400, config=config, env_args={"side": 2})
        history = RunDirectory(run.path).load().history
        assert bool(history.archive) == record_episodes
        return [episode.path for episode in history.episodes]

    np.testing.assert_equal(collect_paths(True), collect_paths(False))


def test_replay_that_diverges_is_refused():
    class DriftingEnv(LadderEnv):
        offset = 0.0

        def get_observation(self):
            return super().get_observation() + self.offset

        def save_state(self):
            return self.rung, self.step_count

        def load_state(self, state):
            self.rung, self.step_count = state

    run = cairn.explore(DriftingEnv, "go-explore", 40, config=CONFIG)
    DriftingEnv.offset = 0.5
    with pytest.raises(cairn.InputError, match="other observations"):
        run.export_dataset("test-v0")
    assert not list(Path("datasets").iterdir())


def test_doom_replay_reproduces_every_frame(monkeypatch):
    frames, step = [], VectorEnv.step

    def log_step(envs, actions):
        transition, ended = step(envs, actions)
        frames.extend(result.observation for result in envs.step_results)
        return transition, ended

    config = {"copies": 1, "env_args": {"episode_steps": 20, "sticky": 0.5}}
    with monkeypatch.context() as patch:
        patch.setattr(VectorEnv, "step", log_step)
        run = cairn.explore("doom-maze", "random", 50, config=config)
    assert not (run.path / "checkpoint" / "episodes").exists()
    actual = np.concatenate([episode.observations[1:] for episode in export(run)])
    np.testing.assert_array_equal(actual, frames, strict=True)


@pytest.mark.parametrize("name", ["MountainCar-v0", "MiniGrid-Empty-5x5-v0"])
def test_registered_environment_keeps_its_own_spaces(name):
    dataset = export(cairn.explore(name, "random", 40, config=CONFIG))
    observations = dataset[0].observations
    if name == "MountainCar-v0":
        assert dataset.recover_environment().spec.max_episode_steps == 200
        assert dataset.observation_space.contains(observations[0])
    else:
        assert dataset.observation_space["image"] == Box(0, 255, (7, 7, 3), np.uint8)
        assert observations["mission"][0] == "get to the green goal square"
        assert dataset.observation_space.contains({k: v[0] for k, v in observations.items()})


def test_string_arguments_stay_out_of_the_dataset():
    arguments = {"map_name": "8x8"}
    run = cairn.explore("FrozenLake-v1", "random", 8, config=CONFIG, env_args=arguments)
    assert export(run).env_spec is None


def test_export_memory_does_not_grow_with_the_dataset():
    peaks = []
    for steps in (200, 800):
        run = cairn.explore(make_factory([], (), length=50), "random", steps, config=CONFIG)
        tracemalloc.start()
        run.export_dataset(f"test-v{steps}")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] - peaks[0] < 0.1 * 600 * LoggingEnv.observation_space["image"].low.size


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ("name", "not a dataset id"),
        ("../name-v0", "not a dataset id"),
        ("/tmp/name-v0", "not a dataset id"),
        ("data/name-v0", "not a dataset id"),
        ("n" * 300 + "-v0", "not a dataset id"),
        ("old-v0", "already exists"),
        ("old-v0/name-v0", "another namespace"),
        ("new-v0 --successful-only", "no recorded successful episode"),
    ],
)
def test_bad_export_changes_nothing(arguments, expected_message, capsys):
    cairn.explore("corridor", "random", 8, config=CONFIG, out="run").export_dataset("old-v0")
    before = {path: path.stat().st_mtime_ns for path in Path("datasets").rglob("*")}
    assert main(["export", "run", "--dataset", *arguments.split()]) == 2
    assert expected_message in capsys.readouterr().err
    assert {path: path.stat().st_mtime_ns for path in Path("datasets").rglob("*")} == before


def test_damaged_episode_leaves_no_dataset():
    run = cairn.explore(make_factory([], ()), "random", 20, config=CONFIG)
    path = next(run.path.glob("checkpoint/episodes/*"))
    path.write_bytes(path.read_bytes()[:-99])
    with pytest.raises(cairn.InputError, match="missing or damaged"):
        run.export_dataset("space/test-v0")
    assert not list(Path("datasets").iterdir())


@pytest.mark.parametrize(
    ("key", "space", "value"), [("items", Sequence(Discrete(2)), (1,)), ("a/b", Discrete(2), 1)]
)
def test_unsupported_space_is_refused(key, space, value):
    def make_env():
        env = LadderEnv()
        both = Dict({"rung": env.observation_space, key: space})
        return gym.wrappers.TransformObservation(env, lambda x: {"rung": x, key: value}, both)

    with pytest.raises(cairn.InputError, match=f"cannot store .*{key}"):
        cairn.explore(make_env, "random", 8, config=CONFIG).export_dataset("test-v0")


def test_export_beyond_the_free_space_is_refused(monkeypatch):
    run = cairn.explore(make_factory([], ()), "random", 20, config=CONFIG)
    dataset_bytes = sum(path.stat().st_size for path in run.export_dataset("test-v0").rglob("*.*"))
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=dataset_bytes))
    with pytest.raises(cairn.InputError, match="Free some space"):
        run.export_dataset("test-v1")


def test_missing_extra_is_named(monkeypatch):
    monkeypatch.setattr(dataset_module, "find_spec", lambda _: None)
    with pytest.raises(cairn.InputError, match=r"cairn-rl\[export\]"):
        cairn.Run("run").export_dataset("test-v0")


def test_run_of_an_earlier_format_exports_only_after_a_resume():
    shutil.unpack_archive(Path(__file__).parent / "fixtures" / "format-ppo-3.zip", "run")
    run = cairn.load("run")
    with pytest.raises(cairn.InputError, match="earlier release"):
        run.export_dataset("test-v0")
    assert 0 < export(run.resume(run.summary["steps"] + 40)).total_steps <= 40


def test_example_clones_the_actions_of_a_dataset():
    example = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "clone_policy.py"))
    observations = np.random.default_rng(0).uniform(-1, 1, (65, 2)).astype(np.float32)
    actions = 2 * (observations[:-1, 1] > 0)
    dataset = [SimpleNamespace(observations=observations, actions=actions)]
    model = example["clone_policy"](example["make_model"](0), dataset, 30)
    predicted, _ = model.predict(model.env.normalize_obs(observations[:-1]), deterministic=True)
    assert (predicted == actions).mean() > 0.9


@pytest.mark.parametrize("env_index", [0, 3])
def test_video_shows_the_end_of_a_success_in_any_environment(env_index, monkeypatch):
    monkeypatch.setattr("cairn.training.video_callback.MAX_VIDEO_FRAMES", 4)
    log = []
    run = cairn.explore(make_factory(log, {4 + env_index}), "random", 80, config=CONFIG)
    video = RunDirectory(run.path).load().history.video
    assert (video.is_success, video.episode_id, video.first_step) == (True, 4 + env_index, 2)
    np.testing.assert_array_equal(video.frames, [row[0] for row in log[4 + env_index][2:]])
    assert (video.frames[-1, 0, 0] == GOAL_PIXEL).all()
