"""How much of the visited floor the explorer's replay buffer, and so its graph, still holds.

python benchmarks/retention.py runs/large
"""

import json
from pathlib import Path

import numpy as np
import tyro
from scipy.spatial import KDTree

from cairn.training.run_directory import RunDirectory

CELL_UNITS = 64


def main(run: Path, /) -> None:
    """Print the fraction of visited cells with a stored step within one cell's width.

    Args:
        run: A run of the method cairn in a maze.
    """
    history, agent, _ = RunDirectory(run).load_without_lock()
    paths = {episode.episode_id: episode.path for episode in history.episodes}
    stored = np.concatenate(
        [
            paths[shard["episode_id"]][shard.get("first_step", 0) :][: len(shard["observations"])]
            for name, shard in agent.shards.items()
            if name.startswith("episode-")
        ]
    )
    visited = np.concatenate(list(paths.values()))
    _, first_visits = np.unique(visited // CELL_UNITS, axis=0, return_index=True)
    distances, _ = KDTree(stored).query(visited[first_visits])
    retained = round(float(np.mean(distances < CELL_UNITS)), 3)
    print(json.dumps({"steps": history.steps, "stored_frames": len(stored), "retained": retained}))


if __name__ == "__main__":
    tyro.cli(main)
