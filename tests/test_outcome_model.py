"""Localization and action scores of the outcome model, on hand-made trajectories."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from grid_envs import make_dataset
from hypothesis import given
from hypothesis import strategies as st

from cairn.algorithms.explorer.observation_goal import GoalLocalizer
from cairn.core.actions import ActionFactors
from cairn.data.dataset import TrajectoryDataset
from cairn.graph.edges import count_edges
from cairn.graph.landmarks import LandmarkGraph, LandmarkMetric
from cairn.graph.outcomes import choose_horizons, compute_outcome_tables, find_neighbors
from cairn.networks.outcome_model import (
    HISTORY,
    LANDMARKS,
    LOCALIZATION_SHAPE,
    PROBABILITIES,
    OutcomeModel,
)
from cairn.networks.reachability import FRAME_EMBEDDING_SIZE

LENGTH = 60
LEFT, RIGHT = 0, 1
ALIASED_CELLS = (5, 50)
EMBEDDINGS = torch.eye(LENGTH, FRAME_EMBEDDING_SIZE)
EMBEDDINGS[ALIASED_CELLS[1]] = EMBEDDINGS[ALIASED_CELLS[0]]


@pytest.fixture(scope="module")
def model():
    """Of a corridor with a landmark per cell, traversed once to its end and back."""
    cells = np.concatenate([np.arange(LENGTH), np.arange(LENGTH - 1)[::-1]])
    [episode] = make_dataset(cells).episodes
    dataset = TrajectoryDataset([replace(episode, actions=(np.diff(cells) > 0).astype(int))])
    metric, edge_counts = LandmarkMetric(0.2, 1, False, 0.7), count_edges(dataset, cells, LENGTH)
    graph = LandmarkGraph(metric, np.arange(LENGTH), np.ones(LENGTH), edge_counts, cells)
    rng = np.random.default_rng(0)
    tables = compute_outcome_tables(dataset, graph, EMBEDDINGS[cells], np.array([1, 2]), rng)
    model = OutcomeModel(ActionFactors((2,)))
    model.load_state_dict(
        tables | {"subgoal_codes": torch.zeros(LENGTH, 1), "task_distance": torch.zeros(LENGTH)}
    )
    return model


def localize_sequence(model, cells):
    localization = torch.zeros(1, *LOCALIZATION_SHAPE)
    for cell in cells:
        localization = model.localize(EMBEDDINGS[[cell]], localization)
    return localization


def score_actions(model, localization, distance):
    def predict_uniform_logits(codes):
        return torch.zeros(1, 2, codes.shape[1])

    return model.score_actions(localization, distance[None], predict_uniform_logits)[0]


@pytest.mark.parametrize("cell", ALIASED_CELLS)
def test_filter_resolves_aliased_frame_from_earlier_steps(model, cell):
    localization = localize_sequence(model, range(cell + 1))[0]
    assert localization[LANDMARKS, 0] == cell
    assert localization[PROBABILITIES, 0] > 0.99
    assert localization[HISTORY, :3].tolist() == [cell + 1, cell, cell - 1]


def test_filter_ignores_one_distant_match_and_follows_several(model):
    assert localize_sequence(model, [0, 1, 2, 3, 30])[0, LANDMARKS, 0] < 10
    assert localize_sequence(model, [0, 1, 2, 3, 30, 31, 32])[0, LANDMARKS, 0] == 32


def test_action_scores_match_worked_example(model):
    localization = torch.zeros(1, *LOCALIZATION_SHAPE)
    localization[0, [LANDMARKS, PROBABILITIES], 0] = torch.tensor([20.0, 1.0])
    # One sample per action, whose outcomes lie 1.5 cells, or 0.75 nats, to either side.
    right_weight = 1 / (1 + np.exp(-3 * 2 * 0.75))
    target = 0.3 * np.array([1 - right_weight, right_weight]) + 0.7 * 0.5
    expected = np.log(target + 0.01) - 0.8 * np.log(0.5 + 0.03)
    distance = (LENGTH - torch.arange(LENGTH)) / 2
    assert score_actions(model, localization, distance).numpy() == pytest.approx(expected, abs=1e-5)
    assert score_actions(model, localization, -distance).argmax() == LEFT


def test_revisit_penalty_leads_away_from_recent_landmarks(model):
    flat_distance = torch.zeros(LENGTH)
    assert (
        score_actions(model, localize_sequence(model, range(21)), flat_distance).argmax() == RIGHT
    )
    backward = localize_sequence(model, range(30, 19, -1))
    assert score_actions(model, backward, flat_distance).argmax() == LEFT


def test_horizons_grow_with_steps_per_landmark_visit():
    assert choose_horizons(np.arange(10)).tolist() == [2, 2, 3]
    assert choose_horizons(np.arange(10).repeat(5)).tolist() == [6, 10, 14]


@given(st.lists(st.integers(0, 11), min_size=2, max_size=60))
def test_neighbors_are_within_two_hops_in_either_direction(cells):
    edge_counts = count_edges(make_dataset(cells), np.array(cells), 12)
    neighbors, probabilities = find_neighbors(edge_counts)
    actual = np.zeros((12, 12))
    np.add.at(actual, (np.arange(12)[:, None], neighbors), probabilities)
    adjacency = (edge_counts + edge_counts.T).toarray() + np.eye(12)
    assert np.array_equal(actual > 0, adjacency @ adjacency > 0)
    assert actual.sum(1)[adjacency.sum(1) > 1] == pytest.approx(1, abs=1e-5)


def test_goal_is_unique_ambiguous_or_unknown(model):
    localizer = GoalLocalizer(model, landmark_radius=0.2)
    goal = localizer.localize(EMBEDDINGS[30])
    assert not goal.is_ambiguous
    assert goal.distance.argmin() == 30
    aliased_goal = localizer.localize(EMBEDDINGS[ALIASED_CELLS[0]])
    assert aliased_goal.is_ambiguous
    assert aliased_goal.confidence == pytest.approx(0.5, abs=0.01)
    assert localizer.localize(torch.eye(FRAME_EMBEDDING_SIZE)[-1]) is None
