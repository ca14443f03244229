"""Selects what the replay buffer evicts, so that the graph keeps its regions.

The graph is rebuilt from the buffer. Long episodes mostly repeat the path from the start, so whole
ones would fill it with that path. They are evicted in segments instead.
"""

import heapq
from collections.abc import Sequence
from itertools import groupby

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra

from cairn.data.dataset import TrajectoryDataset
from cairn.data.episodes import Episode, slice_episode
from cairn.graph.landmarks import LandmarkGraph

MIN_SEGMENT_STEPS = 400  # the belief needs a few dozen to localize
REGION_LANDMARKS = 32  # on average
REDUNDANT_SEGMENT_COUNT = 4  # per region


def select_retained_episodes(
    episodes: Sequence[Episode],
    dataset: TrajectoryDataset,
    graph: LandmarkGraph,
    step_priorities: np.ndarray,
    max_frames: int,
) -> list[Episode]:
    """Return the segments of `episodes` to keep. `dataset` begins with those episodes.

    A segment's priority is the mean of `step_priorities`. If that is infinite, the segment stays
    even beyond `max_frames`.
    """
    segment_counts = np.ones(len(dataset.episodes), int)
    segment_counts[: len(episodes)] = list(map(count_segments, episodes))
    lengths = np.array([len(episode.actions) for episode in dataset.episodes])
    segment_steps = -(-lengths // segment_counts).clip(max=-1)
    first_segments = np.cumsum(segment_counts) - segment_counts
    offsets = dataset.observation_indices // segment_steps[dataset.episode]
    segments = first_segments[dataset.episode] + np.minimum(
        offsets, segment_counts[dataset.episode] - 1
    )
    segment_count = int(segment_counts.sum())
    step_counts = np.bincount(segments, minlength=segment_count)  # 0 where all were no-ops
    priorities = np.bincount(segments, step_priorities, segment_count) / step_counts.clip(min=1)
    frame_counts = (segment_steps + 1).repeat(segment_counts)
    is_running = np.arange(segment_count) >= segment_counts[: len(episodes)].sum()
    priorities[is_running], frame_counts[is_running] = np.inf, 0

    regions = assign_regions(graph.edge_counts)[graph.landmark_indices]
    visits = csr_array(
        (np.ones(len(dataset), bool), (segments, regions)), shape=(segment_count, regions.max() + 1)
    )
    is_kept = select_segments(priorities, frame_counts, visits, max_frames)
    retained = []
    for index, episode in enumerate(episodes):
        start, mask = 0, is_kept[first_segments[index] :][: segment_counts[index]]
        for is_run_kept, run in groupby(mask):
            stop = min(start + len(list(run)) * int(segment_steps[index]), len(episode.actions))
            if is_run_kept:
                retained.append(slice_episode(episode, start, stop))
            start = stop
    return retained


def count_segments(episode: Episode) -> int:
    """Only an episode without an outcome is split: the task's reward is read from whole ones."""
    has_outcome = episode.terminated or episode.flagged_step is not None
    if has_outcome or episode.is_demonstration or (episode.rewards > 0).any():
        return 1
    return max(len(episode.actions) // MIN_SEGMENT_STEPS, 1)


def assign_regions(edge_counts: csr_array) -> np.ndarray:
    """Return each landmark's region: its nearest center in hops, or 0 if none is connected."""
    centers = np.arange(0, edge_counts.shape[0], REGION_LANDMARKS)
    *_, nearest_centers = dijkstra(
        edge_counts, False, centers, return_predecessors=True, unweighted=True, min_only=True
    )
    return np.where(nearest_centers < 0, 0, 1 + nearest_centers // REGION_LANDMARKS)


def select_segments(
    priorities: np.ndarray, frame_counts: np.ndarray, visits: csr_array, max_frames: int
) -> np.ndarray:
    """Return a mask of the segments that remain after evicting the lowest scores, one by one.

        score = priority (REDUNDANT_SEGMENT_COUNT / min(n, REDUNDANT_SEGMENT_COUNT))²

    n is the number of remaining segments in the segment's least visited region, according to the
    [segments, regions] mask `visits`.
    """
    is_kept, excess_frames = np.ones(len(priorities), bool), frame_counts.sum() - max_frames
    visit_counts = visits.sum(axis=0)
    heap = sorted((priorities[index], index) for index in np.flatnonzero(np.isfinite(priorities)))
    while heap and excess_frames > 0:
        stale_score, index = heapq.heappop(heap)
        regions = visits.indices[visits.indptr[index] : visits.indptr[index + 1]]
        min_count = visit_counts[regions].min(initial=REDUNDANT_SEGMENT_COUNT)
        score = priorities[index] * (REDUNDANT_SEGMENT_COUNT / min_count) ** 2
        if score > stale_score:  # scores only rise, so one that is current is the lowest
            heapq.heappush(heap, (score, index))
        else:
            is_kept[index] = False
            visit_counts[regions] -= 1
            excess_frames -= frame_counts[index]
    return is_kept
