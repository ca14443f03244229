"""The explorer's graph and goals, in the plain form that reports draw."""

import numpy as np

from cairn.algorithms.base import GoalSummary
from cairn.algorithms.explorer.controller import GoalState
from cairn.algorithms.explorer.goal_set import GoalSet
from cairn.data.dataset import TrajectoryDataset
from cairn.data.graph_summary import GraphSummary
from cairn.data.observations import to_images
from cairn.networks.goal_q_network import EXPLORE_GOAL, TASK_GOAL

WAYPOINT_HOPS = 2
PREVIEW_COUNT = 5
MAX_RECORDED_VALUES = 2**20  # of vectors, in every checkpoint; thumbnails approximate more


def summarize_graph(dataset: TrajectoryDataset, goal_set: GoalSet) -> GraphSummary:
    graph, reward_indices = goal_set.graph, goal_set.reward_indices
    edge_counts = graph.edge_counts.tocoo()
    observations = dataset.get_observations(np.concatenate([graph.step_indices, reward_indices]))
    vectors = reward_vectors = None
    if 0 < (rows := observations["vector"]).size <= MAX_RECORDED_VALUES:
        vectors, reward_vectors = rows[: len(graph)].copy(), rows[len(graph) :].copy()
    return GraphSummary(
        step_ids=dataset.get_step_ids(graph.step_indices),
        thumbnails=to_images(observations[: len(graph)]),
        visit_counts=goal_set.visit_counts,
        edges=np.stack(edge_counts.coords, axis=1),
        edge_counts=edge_counts.data,
        vectors=vectors,
        start_landmarks=np.unique(graph.landmark_indices[dataset.agent_start_indices]),
        reward_step_ids=dataset.get_step_ids(reward_indices),
        reward_landmarks=graph.landmark_indices[reward_indices],
        reward_vectors=reward_vectors,
    )


def summarize_goal(
    state: GoalState, goal_set: GoalSet | None, graph: GraphSummary | None
) -> GoalSummary:
    if goal_set is None or graph is None or state.goal_id == EXPLORE_GOAL:
        activity = "exploring" if goal_set else "random actions"
        return GoalSummary(activity, np.zeros((0, 2), int), np.zeros(0, np.uint8))
    route = np.array(
        goal_set.diffusion.find_route(state.landmark, goal_set.distance[:, state.goal_id])
    )
    last = len(route) - 1
    previews = np.linspace(min(WAYPOINT_HOPS, last), last, PREVIEW_COUNT).round().astype(int)
    activity = "to the reward" if state.goal_id == TASK_GOAL else "to the frontier"
    return GoalSummary(activity, graph.step_ids[route], graph.thumbnails[route[previews]])
