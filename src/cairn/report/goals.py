"""Where a run's successes happened, for the marks on its maps."""

import numpy as np

from cairn.data.graph_summary import GraphSummary
from cairn.report.evidence import Outcomes

SUCCESS_LABEL, REWARD_LABEL = "success", "reward"


def find_success_positions(outcomes: Outcomes) -> np.ndarray:
    """[successes, 2] true positions. The history must have a floor plan.

    A success that terminated its episode is at the end of its path. Any other has a position only
    if the graph recorded its step.
    """
    history = outcomes.history
    graph_summary = history.graph_summary
    recorded_steps = dict(graph_summary.reward_step_ids.tolist()) if graph_summary else {}
    positions = []
    for index in np.flatnonzero(outcomes.success_mask):
        episode = history.episodes[index]
        if episode.episode_id in recorded_steps:
            positions.append(episode.path[recorded_steps[episode.episode_id]])
        elif episode.final_reward is not None:
            positions.append(episode.path[-1])
    return np.reshape(positions, (-1, 2))


def get_goal_label(outcomes: Outcomes, graph_summary: GraphSummary) -> str:
    """What the graph's `reward_landmarks` mark: its best episodes need not have succeeded."""
    episode_ids = set(graph_summary.reward_step_ids[:, 0].tolist())
    return SUCCESS_LABEL if episode_ids <= outcomes.successful_ids else REWARD_LABEL
