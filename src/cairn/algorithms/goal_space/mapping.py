"""Builds the coordinate graph and its summary from stored steps."""

from collections.abc import Callable, Sequence

import numpy as np

from cairn.algorithms.goal_space.buffer import HindsightBuffer
from cairn.core.spaces import Spaces
from cairn.data.episodes import Episode
from cairn.data.graph_summary import GraphSummary
from cairn.data.observations import to_images
from cairn.graph.coordinate_graph import (
    CoordinateGraph,
    assign_landmarks,
    build_coordinate_graph,
    select_farthest_points,
)

CANDIDATE_COUNT = 10_000
MAX_SUMMARIZED_SUCCESSES = 50
# A move between positions can usually be undone. One between states with velocities cannot.
GOAL_REVERSE_PENALTY, STATE_REVERSE_PENALTY = 2.0, 100.0
FIELD_NAMES = ("episode", "step", "vector", "next_vector", "is_success")

type Steps = dict[str, np.ndarray]


def to_steps(demonstration: Episode) -> Steps:
    vectors, count = demonstration.observations["vector"], len(demonstration.rewards)
    columns = np.full(count, demonstration.episode_id), np.arange(count), vectors[:-1], vectors[1:]
    return dict(zip(FIELD_NAMES, (*columns, np.zeros(count, bool)), strict=True))


def collect_steps(buffer: HindsightBuffer, demonstrations: Sequence[Steps]) -> Steps:
    """Those of `buffer` come first."""
    return {
        name: np.concatenate([buffer.get_field(name), *(steps[name] for steps in demonstrations)])
        for name in FIELD_NAMES
    }


def build_map(
    spaces: Spaces,
    steps: Steps,
    to_points: Callable[[np.ndarray], np.ndarray],
    previous: CoordinateGraph | None,
    max_landmarks: int,
    rng: np.random.Generator,
) -> tuple[CoordinateGraph, GraphSummary]:
    points = np.ascontiguousarray(to_points(steps["next_vector"]))
    # A uniform sample would miss the frontier, which has the fewest points.
    cells = assign_landmarks(points, previous.centers) if previous else np.zeros(len(points), int)
    weights = 1 / np.bincount(cells)[cells]
    candidates = np.unique(rng.choice(len(points), CANDIDATE_COUNT, p=weights / weights.sum()))
    selected, radius = select_farthest_points(points[candidates], max_landmarks)
    seeds, count = candidates[selected], len(selected)

    sources = assign_landmarks(to_points(steps["vector"]), points[seeds])
    targets = assign_landmarks(points, points[seeds])
    # The farthest points lie against obstacles, and the means of their cells do not.
    centers = points[seeds].astype(float)
    np.add.at(centers, targets, points)
    centers /= np.bincount(targets, minlength=count)[:, None] + 1
    edge_counts = np.bincount(sources * count + targets, minlength=count**2).reshape(count, count)
    np.fill_diagonal(edge_counts, 0)
    penalty = GOAL_REVERSE_PENALTY if spaces.goal_size else STATE_REVERSE_PENALTY
    graph = build_coordinate_graph(centers.astype(np.float32), radius, edge_counts, penalty)
    return graph, _summarize(spaces, steps, seeds, sources, targets)


def _summarize(
    spaces: Spaces, steps: Steps, seeds: np.ndarray, sources: np.ndarray, targets: np.ndarray
) -> GraphSummary:
    count, step_ids = len(seeds), np.c_[steps["episode"], steps["step"] + 1]
    # Each distinct pair of an episode and an edge, which may be a loop.
    keys = np.unique((steps["episode"] * count + sources) * count + targets)
    edge_keys, edge_counts = np.unique(keys % count**2, return_counts=True)
    edges = np.c_[edge_keys // count, edge_keys % count]
    is_edge = edges[:, 0] != edges[:, 1]
    visits = np.unique(steps["episode"] * count + targets) % count
    successes = np.flatnonzero(steps["is_success"])
    _, first_indices = np.unique(steps["episode"][successes], return_index=True)
    successes = successes[first_indices][-MAX_SUMMARIZED_SUCCESSES:]
    observations = spaces.blank(count)
    observations["vector"] = steps["next_vector"][seeds]
    return GraphSummary(
        step_ids=step_ids[seeds],
        thumbnails=to_images(observations),
        visit_counts=np.bincount(visits, minlength=count).clip(min=1).astype(float),
        edges=edges[is_edge],
        edge_counts=edge_counts[is_edge],
        vectors=steps["next_vector"][seeds],
        start_landmarks=np.unique(sources[(steps["step"] == 0) & (steps["episode"] >= 0)]),
        reward_step_ids=step_ids[successes],
        reward_landmarks=targets[successes],
        reward_vectors=steps["next_vector"][successes],
    )
