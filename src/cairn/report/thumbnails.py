"""The landmark graph without true positions: its clusters, drawn as thumbnails."""

import warnings
from collections import Counter
from typing import Any

import networkx as nx
import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.offsetbox import AnnotationBbox, OffsetImage
from scipy.cluster.vq import kmeans2
from scipy.optimize import linear_sum_assignment
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist

from cairn.data.graph_summary import GraphSummary
from cairn.graph.diffusion import DiffusionDistance
from cairn.report.goals import REWARD_LABEL
from cairn.report.plans import GOAL_COLOR, make_visit_colormap
from cairn.training.video import to_rgb

CLUSTER_COUNT = 40
GRID = (13, 9)  # columns and rows of the slots that thumbnails sit in
THUMBNAIL_POINTS = 40
LABEL_OFFSET = 0.35  # in slots
MAX_LABEL_COUNT = 5  # clusters that are marked as starts, and as goals
MIN_EDGE_FRACTION = 0.2  # of either cluster's transitions; rarer edges are drawn only if needed


def plot_thumbnail_graph(graph_summary: GraphSummary, goal_label: str = REWARD_LABEL) -> Figure:
    count = len(graph_summary.step_ids)
    edge_counts = csr_array(
        (graph_summary.edge_counts, tuple(graph_summary.edges.T)), shape=(count, count)
    )
    cluster_labels = _cluster_landmarks(edge_counts)
    cluster_graph = _build_cluster_graph(graph_summary, cluster_labels)
    slots = _place_on_grid(cluster_graph)

    figure = Figure((12, 6.4), layout="constrained")
    axes = figure.subplots()
    lines = [(slots[a], slots[b]) for a, b in cluster_graph.edges]
    axes.add_collection(LineCollection(lines, colors="#56657a", linewidths=1.2))
    colors = make_visit_colormap(axes, graph_summary)
    in_degrees = edge_counts.sum(axis=0)
    for cluster_label, slot in slots.items():
        members = np.flatnonzero(cluster_labels == cluster_label)
        thumbnail = to_rgb(graph_summary.thumbnails[members[in_degrees[members].argmax()]])
        artist = OffsetImage(thumbnail, zoom=THUMBNAIL_POINTS / max(thumbnail.shape))
        color = colors.to_rgba(np.median(graph_summary.visit_counts[members]))
        border = {"edgecolor": color, "linewidth": 3}
        axes.add_artist(AnnotationBbox(artist, slot, pad=0.1, bboxprops=border))
    for text, landmarks, face_color, offset in (
        ("start", graph_summary.find_start_landmarks(), "white", LABEL_OFFSET),
        (goal_label, graph_summary.reward_landmarks, GOAL_COLOR, -LABEL_OFFSET),
    ):
        style: dict[str, Any] = {"ha": "center", "va": "center", "weight": "bold", "zorder": 5}
        for cluster_label, _ in Counter(cluster_labels[landmarks]).most_common(MAX_LABEL_COUNT):
            x, y = slots[cluster_label]
            axes.text(x, y + offset, text, bbox={"facecolor": face_color, "pad": 1}, **style)
    axes.set(xlim=(-0.6, GRID[0] - 0.4), ylim=(-0.6, GRID[1] - 0.4))
    axes.set_axis_off()
    return figure


def _cluster_landmarks(edge_counts: csr_array) -> np.ndarray:
    """Cluster the landmarks by diffusion distance, and return their labels."""
    count, rng = edge_counts.shape[0], np.random.default_rng(0)
    if count <= CLUSTER_COUNT:
        return np.arange(count)
    anchors = rng.choice(count, CLUSTER_COUNT, replace=False)
    coordinates = DiffusionDistance(edge_counts).compute_distances(anchors[:, None])
    with warnings.catch_warnings(action="ignore"):  # about empty clusters, which do no harm
        return kmeans2(coordinates, coordinates[anchors], minit="matrix")[1]


def _build_cluster_graph(graph_summary: GraphSummary, cluster_labels: np.ndarray) -> nx.Graph:
    cluster_edge_counts = np.zeros((CLUSTER_COUNT, CLUSTER_COUNT))
    np.add.at(
        cluster_edge_counts, tuple(cluster_labels[graph_summary.edges.T]), graph_summary.edge_counts
    )
    cluster_edge_counts = cluster_edge_counts + cluster_edge_counts.T
    np.fill_diagonal(cluster_edge_counts, 0)
    fractions = cluster_edge_counts / cluster_edge_counts.sum(axis=1, keepdims=True).clip(min=1)
    dense_graph = nx.from_numpy_array(np.maximum(fractions, fractions.T)).subgraph(
        cluster_labels.tolist()
    )
    cluster_graph = nx.maximum_spanning_tree(dense_graph)
    cluster_graph.add_edges_from(
        (a, b)
        for a, b, fraction in dense_graph.edges.data("weight")
        if fraction > MIN_EDGE_FRACTION
    )
    return cluster_graph


def _place_on_grid(cluster_graph: nx.Graph) -> dict[int, tuple[float, float]]:
    """Lay the graph out, then move each node to a slot of its own so that none overlap."""
    layout = nx.kamada_kawai_layout(cluster_graph, weight=None)
    points = np.array(list(layout.values()))
    points = (points - points.min(0)) / np.ptp(points, axis=0).clip(min=1e-9)
    slots = np.indices(GRID).reshape(2, -1).T
    _, slot_indices = linear_sum_assignment(
        cdist(points * np.subtract(GRID, 1), slots, "sqeuclidean")
    )
    return {node: (x, y) for node, (x, y) in zip(layout, slots[slot_indices].tolist(), strict=True)}
