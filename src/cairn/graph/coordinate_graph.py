"""A landmark graph over points whose Euclidean distance is meaningful at short range."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra
from scipy.spatial.distance import cdist

from cairn.core.arrays import Array, get_namespace, select_rows

MAX_WAYPOINT_HOPS = 5
MAX_DETOUR_RATIO = 1.15  # of the route to a waypoint; a straight line then cuts no corner
MAX_PLANNED_SIZE = 4  # in more dimensions, landmarks are too sparse to route through
DENSITY_RADII = 4.0  # the width of the kernel that counts a landmark's neighbors
INTERIOR_QUANTILE = 0.9
MAX_DENSITY_RATIO, DENSITY_EXPONENT = 2.0, 4  # a flat boundary halves the density
CHUNK_SIZE = 2048  # points


@dataclass(frozen=True)
class CoordinateGraph:
    centers: np.ndarray
    """[landmarks, size] the mean of each landmark's points."""
    radius: float
    """The largest distance from a sampled point to its landmark."""
    entry_counts: np.ndarray
    distances: np.ndarray
    """[goal, source] the cost of the shortest route, infinite where there is none."""
    waypoints: np.ndarray
    """[goal, source] the landmark to move toward."""

    def localize(self, points: Array) -> Array:
        return find_nearest(points, self.centers)

    def find_subgoals(self, points: Array, goals: Array) -> Array:
        """[batch, size] a point on the route to each goal, or that goal when it is near."""
        xp, goal_landmarks = get_namespace(points), self.localize(goals)
        pair_indices = goal_landmarks * len(self.centers) + self.localize(points)
        waypoints = xp.asarray(self.waypoints.ravel())[pair_indices]
        return select_rows(waypoints == goal_landmarks, goals, xp.asarray(self.centers)[waypoints])

    def measure_offsets(self, points: np.ndarray) -> np.ndarray:
        """The distance from each point to the nearest landmark, in radii."""
        return np.linalg.norm(points - self.centers[self.localize(points)], axis=1) / self.radius


def find_nearest(points: Array, centers: np.ndarray) -> Array:
    xp = get_namespace(points)
    return (points @ xp.asarray(centers.T) - xp.asarray((centers**2).sum(1) / 2)).argmax(1)


def assign_landmarks(points: np.ndarray, centers: np.ndarray) -> np.ndarray:
    """`find_nearest`, in bounded memory."""
    chunks = np.array_split(points, -(-len(points) // CHUNK_SIZE))
    return np.concatenate([find_nearest(chunk, centers) for chunk in chunks])


def select_farthest_points(points: np.ndarray, max_count: int) -> tuple[np.ndarray, float]:
    """The indices of a greedy cover, and its radius, or half the spacing of an exact cover."""
    indices, distances = [0], cdist(points[:1], points)[0]
    radius = 1.0
    while len(indices) < max_count and distances.any():
        indices.append(index := int(distances.argmax()))
        radius = distances[index] / 2
        distances = np.minimum(distances, cdist(points[index, None], points)[0])
    return np.array(indices), float(max(distances.max(), radius))


def compute_edge_costs(
    lengths: np.ndarray, edge_counts: np.ndarray, reverse_penalty: float
) -> np.ndarray:
    """[source, target], and 0 where there is no edge.

    An edge that was seldom taken may graze an obstacle. One that was taken only in reverse is
    the more likely one-way, the more often it was.
    """
    reverse_factors = np.where(edge_counts.T > 0, reverse_penalty + edge_counts.T, 0)
    return lengths * np.where(edge_counts > 0, 1 + edge_counts.clip(min=1) ** -0.5, reverse_factors)


def compute_boundary_factors(lengths: np.ndarray, radius: float) -> np.ndarray:
    """[landmarks] 1 inside the covered region, and more at its boundary, where obstacles are."""
    densities = np.exp(-((lengths / (DENSITY_RADII * radius)) ** 2)).sum(1)
    ratios = np.quantile(densities, INTERIOR_QUANTILE) / densities
    return ratios.clip(1, MAX_DENSITY_RATIO) ** DENSITY_EXPONENT


def build_coordinate_graph(
    centers: np.ndarray, radius: float, edge_counts: np.ndarray, reverse_penalty: float
) -> CoordinateGraph:
    """`edge_counts` is [source, target], and zero on its diagonal."""
    lengths, landmarks = cdist(centers, centers), np.arange(len(centers))
    costs = compute_edge_costs(lengths, edge_counts, reverse_penalty)
    distances = dijkstra(csr_array(costs.T))
    # The shortest route would run along walls, on which a body with limbs gets stuck.
    factors = compute_boundary_factors(lengths, radius)
    route_costs = costs * (factors[:, None] + factors)
    # In the reversed graph, a predecessor on the route from the goal is a successor toward it.
    _, successors = dijkstra(csr_array(route_costs.T), return_predecessors=True)
    is_direct = (successors < 0) | (centers.shape[1] > MAX_PLANNED_SIZE)
    waypoints = ends = successors = np.where(is_direct, landmarks[:, None], successors)
    route_lengths = lengths[landmarks, ends]
    for _ in range(MAX_WAYPOINT_HOPS - 1):
        previous_ends, ends = ends, np.take_along_axis(successors, ends, 1)
        route_lengths = route_lengths + lengths[previous_ends, ends]
        is_straight = route_lengths <= MAX_DETOUR_RATIO * lengths[landmarks, ends]
        waypoints = np.where(is_straight, ends, waypoints)
    return CoordinateGraph(centers, radius, edge_counts.sum(0), distances.astype("f"), waypoints)
