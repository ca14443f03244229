"""The coordinates in which the report draws vector observations, and its marks for the goal."""

from dataclasses import replace

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete

from cairn.core.spaces import Spaces
from cairn.core.success import SuccessRule
from cairn.data.graph_summary import GraphSummary
from cairn.data.observations import to_images
from cairn.data.preprocessing.encoding import Encoding
from cairn.data.preprocessing.observations import ObservationReader
from cairn.data.space_codec import EnvSpaces, serialize_space
from cairn.envs.episode_stats import EpisodeStats
from cairn.report.evidence import Outcomes
from cairn.report.goals import find_success_positions, get_goal_label
from cairn.report.html import to_png_url
from cairn.report.trajectory_view import TRAJECTORY_COLOR
from cairn.report.vector_map import locate_landmarks, plot_vector_graph
from cairn.report.video import CAPTION_PIXELS, PANEL_SIZE, render_video_frames
from cairn.training.history import RunHistory
from cairn.training.video import EpisodeVideo, to_rgb

POSITIONS = np.array([[1000.0, -3], [1001, 5], [1250, 4], [900, -70]])


def make_history(space, observations):
    """The landmarks are `observations` in a chain, and the first two calibrate the scale."""
    reader, count = ObservationReader(space, (12, 12)), len(observations)
    encoding = Encoding(value_ranges=reader.measure_ranges(observations[:2]))
    reader.set_ranges(encoding.value_ranges)
    spaces = Spaces(1, reader.frame_shape, 2, reader.vector_size)
    records = spaces.blank(count)
    reader.read(observations, records)
    graph_summary = GraphSummary(
        step_ids=np.c_[np.zeros(count, int), np.arange(count)],
        thumbnails=to_images(records),
        visit_counts=np.ones(count),
        edges=np.c_[np.arange(count - 1), np.arange(1, count)],
        edge_counts=np.ones(count - 1),
        vectors=records["vector"],
        reward_vectors=records["vector"][:0],
    )
    env_spaces = EnvSpaces(serialize_space(space), serialize_space(Discrete(2)), False)
    return RunHistory(spaces, env_spaces, encoding, graph_summary=graph_summary)


def locate_observations(space, observations):
    history = make_history(space, observations)
    return locate_landmarks(history, history.graph_summary)


def test_values_far_beyond_the_calibrated_range_are_recovered():
    coordinates = locate_observations(Box(-np.inf, np.inf, (2,)), POSITIONS)
    assert (coordinates.x.label, coordinates.y.label) == ("observation[0]", "observation[1]")
    np.testing.assert_allclose(coordinates.points, POSITIONS, rtol=1e-4)


def test_dict_observation_is_plotted_by_the_position_of_the_agent():
    box = Box(-2000, 2000, (2,))
    parts = {
        "a_mode": Discrete(3),
        "a_target_position": box,
        "image": Box(0, 255, (12, 12, 3), np.uint8),
    }
    space = Dict(parts | {"keys": MultiBinary(2), "position": box})
    observations = [
        space.sample() | {"position": position, "a_target_position": -position}
        for position in POSITIONS
    ]
    coordinates = locate_observations(space, observations)
    assert coordinates.y.label == "observation['position'][1]"
    np.testing.assert_allclose(coordinates.points, POSITIONS, rtol=1e-4)


def test_categories_are_plotted_by_value():
    cells = np.array([[1, 0, -2], [2, 1, 0], [3, 0, 1]])
    coordinates = locate_observations(MultiDiscrete([4, 2, 4], start=[0, 0, -2]), cells)
    assert coordinates.points.tolist() == cells[:, [0, 2]].tolist()  # without the binary one


@pytest.mark.parametrize("has_vectors", [True, False])
def test_discrete_observation_is_plotted_against_its_depth(has_vectors):
    history = make_history(Discrete(10, start=5), [7, 14, 5])
    graph_summary = history.graph_summary
    if not has_vectors:  # as in a run of an earlier format
        graph_summary = replace(graph_summary, vectors=None, reward_vectors=None)
    assert locate_landmarks(history, graph_summary).points.tolist() == [[0, 7], [1, 14], [2, 5]]


def test_longer_vectors_are_projected_on_their_principal_components():
    x, y = np.array([[-1, 0, 1, -1, 0, 1], [-1, -1, -1, 1, 1, 1]])
    coordinates = locate_observations(Box(-1, 1, (4,)), np.c_[x, x, y, x] / 2)
    assert coordinates.x.label.startswith("principal component 1, 75% of the variance")
    assert coordinates.y.label.endswith("largest weight: observation[2]")
    np.testing.assert_allclose(coordinates.points, np.c_[x * 4.5**0.5, y], atol=1e-5)


def test_goal_is_marked_at_its_own_observation_and_keys_stay_text():
    key = r"$\unknown$"
    history = make_history(Dict({key: Box(-2000, 2000, (2,))}), [{key: p} for p in POSITIONS])
    graph_summary = replace(
        history.graph_summary,
        reward_landmarks=np.array([0]),
        reward_vectors=history.graph_summary.vectors[2:3],
    )
    figure = plot_vector_graph(graph_summary, locate_landmarks(history, graph_summary), "success")
    marks = {line.get_label(): line.get_xydata() for line in figure.axes[0].lines}
    np.testing.assert_allclose(marks["start"], POSITIONS[:1], rtol=1e-4)
    np.testing.assert_allclose(marks["success"], POSITIONS[2:3], rtol=1e-4)
    assert to_png_url(figure)  # parsing the key as mathematical text would raise


def test_only_known_positions_of_successes_are_marked():
    history = make_history(Discrete(2), [0, 1])
    history.success_rule = SuccessRule("info.success")
    history.episodes = [
        EpisodeStats(episode_id, 3, 0, True, POSITIONS + episode_id, final_reward, is_flagged)
        for episode_id, (final_reward, is_flagged) in enumerate(
            [(1.0, True), (0.0, False), (None, True), (None, True)]
        )
    ]
    history.graph_summary = replace(history.graph_summary, reward_step_ids=np.array([[2, 1]]))
    outcomes = Outcomes(history)
    np.testing.assert_array_equal(
        find_success_positions(outcomes), [POSITIONS[3], POSITIONS[1] + 2]
    )
    assert get_goal_label(outcomes, history.graph_summary) == "success"
    failure_summary = replace(history.graph_summary, reward_step_ids=np.array([[1, 3]]))
    assert get_goal_label(outcomes, failure_summary) == "reward"


def test_video_shows_a_rendering_if_there_is_one_and_else_the_trajectory():
    history = make_history(Box(-1, 1, (2,)), np.array([[-1, -1], [1, 1], [1, -1]]))
    video = EpisodeVideo(0, 0, to_rgb(history.graph_summary.thumbnails), [])
    frames = render_video_frames(history, video)
    first, second, third = ((frame == TRAJECTORY_COLOR).all(2).sum() for frame in frames)
    assert 0 == first < second < third
    rendering = replace(video, frames=np.full((1, 40, 60, 3), (9, 99, 199), np.uint8))
    [frame] = render_video_frames(history, rendering)
    assert frame.shape[1] == PANEL_SIZE[0]
    assert frame[CAPTION_PIXELS, 0].tolist() == [9, 99, 199]
