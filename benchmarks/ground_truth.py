"""Ground truth for Doom mazes, for evaluation only: geodesic distances and goal images."""

import numpy as np
from scipy.sparse.csgraph import dijkstra
from scipy.spatial import KDTree

from cairn.envs.doom.env import DoomMaze
from cairn.envs.floor import FloorPlan

NEAR_UNITS = 160  # of a goal, which then counts as reached
SPACING_UNITS = 16
CLEARANCE_UNITS = 12  # more than half a grid diagonal, so that no edge crosses a wall
PLAYER_RADIUS_UNITS = 16


class FloorGrid:
    """The walkable area as an 8-connected grid of points."""

    def __init__(self, floor_plan: FloorPlan) -> None:
        ends = floor_plan.walls.reshape(-1, 2, 2) @ [1, 1j]
        xs, ys = (np.arange(v.min() + 4, v.max(), SPACING_UNITS) for v in (ends.real, ends.imag))
        grid = (xs + 1j * ys[:, None]).ravel()
        clearance = np.full(len(grid), np.inf)
        for a, b in ends[ends[:, 0] != ends[:, 1]]:
            projection = ((grid - a) / (b - a)).real.clip(0, 1)
            clearance = np.minimum(clearance, np.abs(grid - a - projection * (b - a)))
        clear_mask = clearance >= CLEARANCE_UNITS
        points = np.stack([grid.real, grid.imag], axis=1)[clear_mask]
        tree = KDTree(points)
        edges = tree.sparse_distance_matrix(tree, 1.5 * SPACING_UNITS, output_type="coo_matrix")
        edges = edges.tocsr()
        reachable_mask = np.isfinite(dijkstra(edges, indices=tree.query(floor_plan.start)[1]))
        self.points, self._edges = points[reachable_mask], edges[reachable_mask][:, reachable_mask]
        self.spawn_points = self.points[clearance[clear_mask][reachable_mask] > PLAYER_RADIUS_UNITS]
        self._tree = KDTree(self.points)

    def find_nearest(self, positions: np.ndarray) -> np.ndarray:
        """Return the index of the grid point nearest to each position."""
        return self._tree.query(positions)[1]

    def compute_distances(self, positions: np.ndarray) -> np.ndarray:
        """Return shortest-path lengths [points, positions], in map units."""
        return dijkstra(self._edges, indices=self.find_nearest(positions)).T


def sample_goal_images(
    maze: DoomMaze, count: int, seed: int
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return `count` pairs of frame and true position, with random positions and headings."""
    rng, floor = np.random.default_rng(seed), FloorGrid(maze.floor_plan())
    samples = []
    while len(samples) < count:
        x, y = position = rng.choice(floor.spawn_points)
        maze.reset(seed=int(rng.integers(2**31)))  # samples the heading
        maze._game.send_game_command(f"warp {x:.0f} {y:.0f}")
        frame, _, terminated, _, _ = maze.step(maze.action_space.n - 1)
        if not terminated and np.linalg.norm(position - maze.true_position()) < SPACING_UNITS:
            samples.append((frame, np.array(maze.true_position())))
    return samples
