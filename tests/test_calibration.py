"""Observations keep their information, whatever bounds and shapes they declare."""

import gymnasium as gym
import minigrid.wrappers
import numpy as np
import pytest
from gymnasium.spaces import Box
from hypothesis import given
from hypothesis import strategies as st
from toy_envs import LADDER_CONFIG, LooseBoundsEnv

import cairn
from cairn.core.spaces import NO_FRAME, Spaces
from cairn.data.observations import hash_observations
from cairn.data.preprocessing.observations import ObservationReader
from cairn.training.config import resolve
from cairn.training.run_directory import RunDirectory

pytestmark = pytest.mark.usefixtures("no_reports")


def read_calibrated(space, observations, calibration_count):
    reader = ObservationReader(space, (30, 40))
    reader.set_ranges(reader.measure_ranges(observations[:calibration_count]))
    records = Spaces(1, reader.frame_shape, 1, reader.vector_size).blank(len(observations))
    reader.read(observations, records)
    return records


@given(
    st.sampled_from([1e-4, 1.0, 1e5]),
    st.sampled_from([0, -1000, 1000]),
    st.sampled_from([2000.0, 1e6, np.inf]),
)
def test_a_vector_resolves_its_steps_beyond_the_calibrated_range(unit, offset, bound):
    values = (offset + np.arange(20.0)[:, None]) * unit
    vectors = read_calibrated(Box(-bound * unit, bound * unit, (1,), float), values, 5)["vector"]
    assert np.diff(vectors[:, 0]).min() > 0.04
    assert np.abs(vectors).max() < 3


@pytest.mark.parametrize(
    ("low", "high", "dtype", "unit"),
    [
        (0, 255, np.float32, 0.1),
        (0, 255, np.uint8, 1),
        (0, 65535, np.uint16, 10),
        (-np.inf, np.inf, np.float32, 1e-3),
        (0, 1, np.float32, 25),
    ],
)
def test_pixels_resolve_their_levels_beyond_the_calibrated_range(low, high, dtype, unit):
    images = np.zeros((8, 40, 40), dtype)
    images[:, :20] = (np.arange(8) * unit)[:, None, None]
    frames = read_calibrated(Box(low, high, (40, 40), dtype), images, 5)["frame"]
    assert np.diff(frames[:, 0, 0, 0].astype(int)).min() >= 2
    assert frames[4, 0, 0, 0] - frames[4, -1, 0, 0] >= 80


def test_each_channel_gets_its_own_scale():
    images = np.zeros((2, 40, 40, 2), np.float32)
    images[1] = 255, 0.5
    frames = read_calibrated(Box(0, 255, (40, 40, 2)), images, 2)["frame"]
    assert frames[1, 0, 0].tolist() == [255, 128]


@pytest.mark.parametrize(
    ("shape", "dtype", "channel_count"),
    [
        ((4, 2), np.float32, 0),
        ((16, 17), np.float32, 0),
        ((4, 128), np.uint8, 0),
        ((1, 500, 3), np.uint8, 0),
        ((20, 13, 13), np.float32, 0),
        ((13, 13, 20), np.float32, 0),
        ((2, 2, 2, 2, 2), np.float32, 0),
        ((16, 13, 13), np.uint8, 16),
        ((32, 64, 64), np.uint8, 32),
        ((8, 8, 3), np.uint8, 3),
        ((4, 20, 20, 3), np.uint8, 12),
    ],
)
def test_an_array_is_an_image_only_if_it_has_two_spatial_axes(shape, dtype, channel_count):
    reader = ObservationReader(Box(0, 255, shape, dtype), (30, 40))
    assert reader.frame_shape[2] == channel_count
    assert reader.vector_size == (0 if channel_count else np.prod(shape))


def test_every_column_of_a_wide_image_reaches_the_frame():
    images = np.zeros((200, 14, 200), np.uint8)
    images[range(200), :, range(200)] = 255
    frames = read_calibrated(Box(0, 255, (14, 200), np.uint8), images, 200)["frame"]
    assert frames.max((1, 2, 3)).min() == 51


def collect_transitions(factory, step_count):
    rng = np.random.default_rng(0)
    with resolve({"env": "", "copies": 1}).open_envs(factory) as envs:
        envs.reset(np.random.SeedSequence(0))
        transitions = [envs.step(rng.integers(3, size=1))[0] for _ in range(step_count)]
        if envs.calibration:
            envs.finish_calibration()
    return np.concatenate([transition.next_observation for transition in transitions])


def test_stacked_vectors_are_not_quantized():
    observations = collect_transitions(
        lambda: gym.wrappers.FrameStackObservation(gym.make("MountainCar-v0"), 16), 100
    )
    assert observations["frame"].shape[1:] == NO_FRAME
    assert len(np.unique(observations["vector"][:, -1])) == 100


@pytest.mark.parametrize(
    "wrapper",
    [
        "ImgObsWrapper",
        "OneHotPartialObsWrapper",
        "RGBImgObsWrapper",
        "RGBImgPartialObsWrapper",
        "FullyObsWrapper",
        "DictObservationSpaceWrapper",
        "FlatObsWrapper",
        "ViewSizeWrapper",
        "DirectionObsWrapper",
        "SymbolicObsWrapper",
    ],
)
def test_minigrid_observations_stay_distinct_under_each_wrapper(wrapper):
    def make_env():
        options = {"agent_view_size": 5} if wrapper == "ViewSizeWrapper" else {}
        return getattr(minigrid.wrappers, wrapper)(gym.make("MiniGrid-DoorKey-6x6-v0"), **options)

    observations = collect_transitions(make_env, 40)
    distinct = observations[np.unique(hash_observations(observations), return_index=True)[1]]
    assert len(distinct) >= 8
    features = np.hstack([distinct["frame"].reshape(len(distinct), -1) / 64, distinct["vector"]])
    gaps = np.abs(features[:, None] - features).max(2)
    assert gaps[~np.eye(len(distinct), dtype=bool)].min() > 0.1


def test_the_explorer_learns_under_loose_bounds_and_keeps_one_scale():
    run = cairn.explore(LooseBoundsEnv, steps=2400, config=LADDER_CONFIG)
    assert run.evaluate(10)["success"] >= 0.9
    shards = RunDirectory(run.path).load(with_shards=True).agent.shards
    episodes = [shard for name, shard in shards.items() if name.startswith("episode")]
    assert sum(len(episode["actions"]) for episode in episodes) == 2400
    assert len({value for e in episodes for value in e["observations"]["vector"][:, 0]}) == 8
