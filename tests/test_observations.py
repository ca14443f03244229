"""Observation preprocessing for every supported space."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Text, Tuple
from minigrid.wrappers import FullyObsWrapper, ImgObsWrapper, RGBImgPartialObsWrapper

import cairn
from cairn.core.spaces import NO_FRAME, Spaces
from cairn.data.preprocessing.observations import ObservationReader
from cairn.envs.minigrid import get_observation_space
from cairn.training.run_directory import RunDirectory

pytestmark = pytest.mark.usefixtures("no_reports")


def read_observation(space, observation):
    reader = ObservationReader(space, (12, 16))
    record = Spaces(1, reader.frame_shape, 1, reader.vector_size).blank(1)
    reader.read([observation], record)
    return record[0]


IMAGE = np.random.default_rng(0).integers(256, size=(12, 16, 3), dtype=np.uint8)


@pytest.mark.parametrize(
    ("observation", "low", "high", "expected"),
    [
        (IMAGE, 0, 255, IMAGE),
        (IMAGE.repeat(3, 0).repeat(3, 1), 0, 255, IMAGE),
        (IMAGE.repeat(4, 0).repeat(4, 1), 0, 255, IMAGE),
        (IMAGE.transpose(2, 0, 1), 0, 255, IMAGE),
        (IMAGE[..., 0], 0, 255, IMAGE[..., :1]),
        (IMAGE.transpose(2, 0, 1)[:1], 0, 255, IMAGE[..., :1]),
        (np.tile(IMAGE, 3).transpose(2, 0, 1), 0, 255, np.tile(IMAGE, 3)),
        (np.stack([IMAGE, ~IMAGE]), 0, 255, np.dstack([IMAGE, ~IMAGE])),
        (IMAGE / 255, 0, 1, IMAGE),
        (IMAGE / 127.5 - 1, -1, 1, IMAGE),
        (IMAGE // 128, 0, 1, IMAGE // 128 * 255),
    ],
)
def test_image_layouts_give_same_frame(observation, low, high, expected):
    frame = read_observation(Box(low, high, observation.shape, observation.dtype), observation)[
        "frame"
    ]
    np.testing.assert_array_equal(frame, expected, strict=True)


@pytest.mark.parametrize("scale", [2, 3, 4])
def test_downsampling_averages_source_pixels(scale):
    large = np.random.default_rng(0).integers(256, size=(3, 12 * scale, 16 * scale), dtype=np.uint8)
    means = large.reshape(3, 12, scale, 16, scale).mean((2, 4)).transpose(1, 2, 0)
    frame = read_observation(Box(0, 255, large.shape, np.uint8), large)["frame"]
    np.testing.assert_allclose(frame, means, atol=1)


@pytest.mark.parametrize("height", [6, 12, 17, 24, 36, 48, 50])
@pytest.mark.parametrize("width", [8, 16, 32, 41, 64])
def test_batch_read_matches_individual_reads(height, width):
    space = Dict(
        camera=Box(0, 255, (2, height, width, 3), np.uint8), compass=Box(0, 1, (2,)), seed=0
    )
    observations = [space.sample() for _ in range(3)]
    reader = ObservationReader(space, (12, 16))
    records = Spaces(3, reader.frame_shape, 1, reader.vector_size).blank(3)
    reader.read(observations, records)
    assert list(records) == [read_observation(space, observation) for observation in observations]


@pytest.mark.parametrize(
    ("space", "observation", "expected"),
    [
        (Box(0, 100, (3,)), [0, 75, 100], [-1, 0.5, 1]),
        (Box(-np.inf, np.inf, (2,)), [1 - np.e, 0], [-1, 0]),
        (Box(-np.finfo("f").max, np.finfo("f").max, (1,)), [np.e - 1], [1]),
        (Box(-np.inf, np.inf, (2, 2)), np.zeros((2, 2)), [0] * 4),
        (Box(0, 4, (), int), 1, [-0.5]),
        (Discrete(3, start=5), 6, [0, 1, 0]),
        (MultiDiscrete([2, 3]), [1, 0], [0, 1, 1, 0, 0]),
        (MultiBinary(2), [0, 1], [-1, 1]),
        (
            Tuple([Discrete(2), Dict(a=Box(0, 2, (1,)), b=Text(9))]),
            (0, {"a": [2], "b": ""}),
            [1, 0, 1],
        ),
    ],
)
def test_numeric_and_categorical_spaces_flatten_to_vector(space, observation, expected):
    assert read_observation(space, observation)["vector"] == pytest.approx(expected)


def test_dict_space_combines_images_of_different_sizes_and_vectors():
    space = Dict(
        camera=Box(0, 255, IMAGE.shape, np.uint8), map=Box(0, 1, (36, 36)), keys=Discrete(2)
    )
    record = read_observation(space, {"camera": IMAGE, "map": np.ones((36, 36)), "keys": 1})
    assert (record["frame"] == np.dstack([IMAGE, np.full((12, 16), 255)])).all()
    assert record["vector"].tolist() == [0, 1]


@pytest.mark.parametrize(
    ("space", "observation", "expected_message"),
    [
        (Text(5), "", "Nothing in"),
        (Box(0, 1, (80, 80, 80)), None, "80 channels"),
        (Discrete(10**12), 0, "the limits are"),
        (Box(0, 1, (40, 40)), np.full((40, 40), np.nan), "NaN"),
        (Dict(speed=Box(0, 1, (1,))), {"speed": [np.inf]}, r"inf in observation\['speed'\]"),
        (Dict(speed=Box(0, 1, (1,))), {"sped": [0]}, "returned no observation"),
        (Box(0, 1, (3,)), [0, 0], r"shape \(2,\)"),
        (Discrete(3), None, "as object"),
        (Discrete(3), 3, "outside its space"),
    ],
)
def test_unsupported_observation_is_rejected(space, observation, expected_message):
    with pytest.raises(cairn.InputError, match=expected_message):
        read_observation(space, observation)


def test_continuous_actions_are_reported_and_position_function_counts_cells():
    config = {"cell_size": 0.5, "threads": 1}
    run = cairn.explore(
        "user_code:Point-v0", "held-random", 6000, config=config, position="user_code:get_position"
    )
    assert run.summary["best_return"] == 1
    assert "continuous actions become 9" in run.summary["notes"][0]
    assert 4 <= run.summary["cells"] <= 9  # the upper bounds fall in separate cells
    assert run.summary["coverage"] is None


@pytest.mark.parametrize("threads", [1, 4])
def test_minigrid_trains_by_id_and_warns_about_dropped_mission(threads, caplog):
    run = cairn.explore("MiniGrid-DoorKey-5x5-v0", "count", 1100, config={"threads": threads})
    assert "does not see observation['mission']" in caplog.text
    assert run.metrics[-1]["policy_entropy"] < np.log(7)
    spaces = RunDirectory(run.path).load().history.spaces
    assert (spaces.frame_shape, spaces.vector_size) == (NO_FRAME, 4 + 7 * 7 * 21)


@pytest.mark.parametrize(
    ("wrapper", "is_symbolic"),
    [(ImgObsWrapper, True), (FullyObsWrapper, True), (RGBImgPartialObsWrapper, False)],
)
def test_minigrid_symbolic_observations_are_not_read_as_pixels(wrapper, is_symbolic):
    env = wrapper(gym.make("MiniGrid-DoorKey-5x5-v0"))
    record = read_observation(get_observation_space(env), env.reset(seed=0)[0])
    assert set(record["vector"]) == {0, 1}
    assert (record["frame"].size == 0) == is_symbolic
