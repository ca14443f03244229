"""The landmark graph without true positions, in coordinates from its vector observations."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra

from cairn.data.graph_summary import GraphSummary
from cairn.report.coordinates import Axis, Coordinates, compute_coordinates, images_to_vectors
from cairn.report.plans import FIGURE_INCHES, add_legend, draw_goals, draw_landmarks
from cairn.training.history import RunHistory

MAX_LABEL_LENGTH = 50  # characters per line; the keys of an observation can be of any length
DEPTH_LABEL = "edges from a start"


def locate_landmarks(history: RunHistory, graph_summary: GraphSummary) -> Coordinates | None:
    """Of the landmarks, then of the rewarded steps. None if only thumbnails can show the graph."""
    has_frames, count = all(history.spaces.frame_shape), len(graph_summary.step_ids)
    rows = np.concatenate([np.arange(count), graph_summary.reward_landmarks])
    if graph_summary.vectors is not None and graph_summary.reward_vectors is not None:
        vectors = np.vstack([graph_summary.vectors, graph_summary.reward_vectors])
    elif has_frames:
        return None
    else:
        vectors = images_to_vectors(graph_summary.thumbnails[rows], history.spaces.vector_size)
    depths = Axis(DEPTH_LABEL, compute_depths(graph_summary)[rows])
    coordinates = compute_coordinates(history, vectors, depths)
    return None if has_frames and coordinates.x is depths else coordinates


def compute_depths(graph_summary: GraphSummary) -> np.ndarray:
    """The fewest edges from a start to each landmark; -1 where no path leads."""
    count, (sources, targets) = len(graph_summary.step_ids), graph_summary.edges.T.astype(np.int32)
    adjacency = csr_array((np.ones(len(sources)), (sources, targets)), shape=(count, count))
    starts = graph_summary.find_start_landmarks()
    depths = dijkstra(adjacency, indices=starts, unweighted=True, min_only=True)
    return np.where(np.isfinite(depths), depths, -1)


def plot_vector_graph(
    graph_summary: GraphSummary, coordinates: Coordinates, goal_label: str
) -> Figure:
    """`coordinates` are those of `locate_landmarks`."""
    figure = Figure(FIGURE_INCHES, layout="constrained")
    axes = figure.subplots()
    points, goals = np.split(coordinates.points, [len(graph_summary.step_ids)])
    draw_landmarks(axes, points, graph_summary)
    starts = points[graph_summary.find_start_landmarks()]
    size = np.clip(30 / len(starts) ** 0.5, 4, 9)
    axes.plot(*starts.T, "s", label="start", ms=size, mfc="none", mec="black", zorder=4)
    draw_goals(axes, goals, goal_label)
    label_axes(axes, coordinates)
    add_legend(figure)
    return figure


def label_axes(axes: Axes, coordinates: Coordinates) -> None:
    for axis, (label, values) in ((axes.xaxis, coordinates.x), (axes.yaxis, coordinates.y)):
        lines = (line[:MAX_LABEL_LENGTH] for line in label.split("\n"))
        axis.set_label_text("\n".join(lines), parse_math=False)
        values = values[np.isfinite(values)]
        if np.ptp(values) > 0.5 and np.allclose(values, values.round(), atol=1e-3):
            axis.set_major_locator(MaxNLocator("auto", integer=True))
    axes.spines[["top", "right"]].set_visible(False)
