from dataclasses import replace

import numpy as np
import pytest
from grid_envs import make_dataset
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import csr_array

from cairn.algorithms.explorer import eviction
from cairn.algorithms.explorer.eviction import select_retained_episodes, select_segments
from cairn.data.dataset import TrajectoryDataset
from cairn.data.episodes import EpisodeBuffer, get_first_step, slice_episode
from cairn.graph.edges import count_edges
from cairn.graph.landmarks import LandmarkGraph


@pytest.fixture(autouse=True, scope="module")
def use_small_segments():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(eviction, "MIN_SEGMENT_STEPS", 10)
        patch.setattr(eviction, "REGION_LANDMARKS", 4)
        yield


def get_cells(episode):
    return episode.observations["frame"][:, 0, 0, 0].tolist()


def evict(episodes, max_frames, priorities=None):
    """Each cell is a landmark."""
    dataset = TrajectoryDataset(episodes)
    _, steps, landmarks = np.unique(
        np.concatenate(list(map(get_cells, episodes))), return_index=True, return_inverse=True
    )
    graph = LandmarkGraph(None, steps, None, count_edges(dataset, landmarks, len(steps)), landmarks)
    priorities = np.ones(len(dataset)) if priorities is None else priorities(dataset)
    return select_retained_episodes(episodes, dataset, graph, priorities, max_frames)


@pytest.mark.parametrize(
    ("regions", "priorities", "max_frames", "expected"),
    [
        ([0, 0, 0, 0, 0], [3, 1, 4, 2, 5], 30, [0, 2, 4]),
        ([0, 0, 0, 0, 1], [3, 9, 4, 2, 1], 30, [1, 2, 4]),  # scores: 2, then 3 * 16 / 9 < 1 * 16
        ([0, 0, 1, 1, 1], [1, 1, 3, 3, 3], 20, [1, 4]),  # a region's last segment scores 16 times
        ([0, 0, 0], [np.inf, 9, np.inf], 5, [0, 2]),
    ],
)
def test_segments_are_evicted_by_score(regions, priorities, max_frames, expected):
    visits = csr_array(np.eye(2, dtype=bool)[regions])
    is_kept = select_segments(
        np.array(priorities, float), np.full(len(regions), 10), visits, max_frames
    )
    assert np.flatnonzero(is_kept).tolist() == expected


def test_branches_survive_although_their_episodes_do_not_fit():
    trunk = list(range(40))
    paths = [trunk + list(range(40 + 21 * branch, 61 + 21 * branch)) for branch in range(8)]
    episodes = make_dataset(*paths).episodes
    retained = evict(episodes, max_frames=260)  # four of the eight episodes
    assert sum(len(episode.observations) for episode in retained) <= 260
    assert {cell for e in retained for cell in get_cells(e)} == {
        cell for e in episodes for cell in get_cells(e)
    }


def test_episodes_with_an_outcome_are_never_split():
    [plain] = make_dataset(range(41)).episodes
    for changes in ({}, {"terminated": True}, {"flagged_step": 3}, {"rewards": np.ones(40)}):
        [kept] = evict([replace(plain, **changes)], 0, lambda d: np.where(d.step == 25, np.inf, 1))
        assert (get_first_step(kept), len(kept.actions)) == ((0, 40) if changes else (20, 10))


@given(st.lists(st.integers(2, 70), min_size=1, max_size=4), st.integers(0, 200))
def test_segments_fit_and_keep_their_step_ids(lengths, max_frames):
    episodes = make_dataset(*map(range, lengths)).episodes
    retained = episodes
    for limit in (max_frames + 30, max_frames):
        retained = retained and evict(retained, limit)
    assert sum(len(episode.observations) for episode in retained) <= max_frames
    for segment in retained:
        expected = get_cells(episodes[segment.episode_id - episodes[0].episode_id])
        assert get_cells(segment) == expected[get_first_step(segment) :][: len(segment.actions) + 1]


def test_segments_are_stored_and_found_by_their_step_in_the_episode():
    [episode] = make_dataset(range(30)).episodes
    buffer = EpisodeBuffer()
    segments = [slice_episode(episode, 0, 4), slice_episode(episode, 20, 24)]
    buffer.load_state_dict(EpisodeBuffer(segments).state_dict())
    dataset = TrajectoryDataset(buffer.finished)
    assert dataset.find_steps(np.array([[10, 3], [10, 12], [10, 21]])).tolist() == [3, 6]
    assert dataset.get_step_ids(np.array([6])).tolist() == [[10, 21]]
    assert dataset.get_observations(np.array([6]))["frame"][0, 0, 0, 0] == get_cells(episode)[21]
    assert dataset.agent_start_indices.tolist() == [0]
