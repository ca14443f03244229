"""The explorer's exact solution of small worlds."""

from itertools import pairwise

import numpy as np
import pytest
from factories import make_observations, make_transition, make_vector_spaces

from cairn.algorithms.explorer.tabular_model import TabularModel, run_value_iteration
from cairn.data.episodes import EpisodeBuffer
from cairn.data.observations import compute_hash_vectors


def solve_episodes(episodes):
    """Each episode is its states and its actions. Only state 99 pays, and -1 is fatal."""
    model, buffer = TabularModel(make_vector_spaces()), EpisodeBuffer()
    for states, actions in episodes:
        for index, ((state, after), action) in enumerate(
            zip(pairwise(states), actions, strict=True)
        ):
            fields = {"first": index == 0, "reward": after == 99, "terminated": after in (99, -1)}
            model.add(step := make_transition([state], [after], action=action, **fields))
            buffer.add(step)
    return model.solve(None, buffer.finished)


def test_value_iteration_weighs_risk_against_delay():
    # In state 0, action 0 pays or dies. Action 1 pays a quarter of the time, and else stays.
    pairs, targets, counts = np.array([[0, 0, 1, 1], [1, 1, 1, 0], [9, 1, 1, 3]])
    rewards, terminated = np.array([1.0, 0, 1, 0]), np.array([True, True, True, False])
    q_values = run_value_iteration((2, 2), pairs, targets, counts, rewards, terminated)
    assert q_values[0] == pytest.approx([0.9, 0.25 / (1 - 0.75 * 0.99)])
    assert np.isneginf(q_values[1]).all()


def test_table_prefers_the_safe_action_in_a_random_world():
    rng, episodes = np.random.default_rng(0), []
    for _ in range(60):
        states, actions = [0], []
        while states[-1] not in (99, -1):
            actions.append(action := rng.integers(2))
            states.append(rng.choice([0, 1, 99] if action else [99, 99, -1]))
        episodes.append((states, actions))
    hash_vectors = compute_hash_vectors(make_observations([0, 1, 7]))
    scores = solve_episodes(episodes).replace_scores(np.ones((3, 2)), hash_vectors, np.True_)
    assert scores.tolist() == [[-10, 0], [-10, 0], [1, 1]]


def test_hidden_state_gives_no_table():
    """The door at state 2 opens only after a visit to state 3."""
    with_key = [5, 3, 0, 1, 2, 99], [0] * 5
    assert solve_episodes([with_key] * 5)
    assert solve_episodes([([5, 0, 1, 2, -1], [1, 0, 0, 0]), with_key] * 5) is None
