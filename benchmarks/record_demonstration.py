"""Records a scripted demonstration that covers a Doom maze.

python benchmarks/record_demonstration.py branching.wad --doom-map map02 --out demos
"""

from pathlib import Path

import numpy as np
import tyro
import vizdoom as vzd
from ground_truth import FloorGrid

import cairn
from cairn.envs.doom import make_doom

FORWARD, TURN_LEFT, TURN_RIGHT = 0, 4, 5
NUM_WAYPOINTS = 300
VISIT_RADIUS_UNITS = 100
LOOKAHEAD_UNITS = 48  # the radius in which the next steering point is selected
HEADING_TOLERANCE_DEGREES = 12
WAYPOINT_TIMEOUT_STEPS = 200


def main(maze: str, /, out: Path, doom_map: str | None = None, steps: int = 5000) -> None:
    """Move to the nearest unvisited waypoint, until all are visited.

    Args:
        maze: A built-in name, or a .wad or .txt file.
        out: The output directory of the demonstration.
        doom_map: The map to play, if not the file's first.
        steps: The maximum number of steps.
    """
    doom = make_doom(maze, doom_map=doom_map, episode_steps=steps)
    floor = FloorGrid(doom.floor_plan())
    distances = floor.compute_distances(
        np.random.default_rng(0).choice(floor.spawn_points, NUM_WAYPOINTS)
    )
    spawn_indices = floor.find_nearest(floor.spawn_points)
    unvisited_mask, waypoint, steps_until_timeout, step_count = (
        np.ones(NUM_WAYPOINTS, bool),
        0,
        0,
        0,
    )
    with cairn.Recorder(doom, out) as env:
        env.reset(seed=0)
        while unvisited_mask.any():
            position = np.array(doom.true_position())
            current_distances = distances[floor.find_nearest(position)]
            unvisited_mask &= current_distances > VISIT_RADIUS_UNITS
            if not (unvisited_mask[waypoint] and steps_until_timeout):
                unvisited_mask[waypoint] &= not step_count
                waypoint, steps_until_timeout = (
                    np.where(unvisited_mask, current_distances, np.inf).argmin(),
                    WAYPOINT_TIMEOUT_STEPS,
                )
            candidates = spawn_indices[
                np.linalg.norm(floor.spawn_points - position, axis=1) < LOOKAHEAD_UNITS
            ]
            # Exclude points behind a thin wall: their geodesic distance is implausibly low.
            candidates = candidates[
                distances[candidates, waypoint]
                > current_distances[waypoint] - 1.5 * LOOKAHEAD_UNITS
            ]
            x, y = floor.points[candidates[distances[candidates, waypoint].argmin()]] - position
            heading = doom._game.get_game_variable(vzd.GameVariable.ANGLE)
            heading_error = (np.degrees(np.arctan2(y, x)) - heading + 180) % 360 - 180
            turn = TURN_LEFT if heading_error > 0 else TURN_RIGHT
            steps_until_timeout, step_count = steps_until_timeout - 1, step_count + 1
            if any(
                env.step(FORWARD if abs(heading_error) < HEADING_TOLERANCE_DEGREES else turn)[2:4]
            ):
                break
    print(f"{step_count} steps, with {unvisited_mask.sum()} of {NUM_WAYPOINTS} waypoints left.")


if __name__ == "__main__":
    tyro.cli(main)
