"""The choice of the explorer's scope, its memory per episode, `etd` and recurrent PPO."""

import numpy as np
import pytest
import torch
from factories import compute_episode_bonuses, make_bonus, make_transition, make_vector_spaces
from hypothesis import given
from hypothesis import strategies as st

import cairn
from cairn.algorithms.episodic.novelty import EpisodicNovelty
from cairn.algorithms.episodic.success_buffer import SuccessBuffer
from cairn.algorithms.explorer.layout_statistics import (
    HIDDEN_LAYOUT,
    VISIBLE_LAYOUT,
    LayoutStatistics,
)
from cairn.algorithms.explorer.predictability import measure_agreement
from cairn.bonuses.etd import EMBEDDING_SIZE, compute_temporal_distance, sample_future_rows
from cairn.data.transition import Transition
from cairn.training.config import resolve

MAZE = "task_envs:RandomMaze-v0"


@pytest.mark.parametrize(
    ("env", "env_args", "expected"),
    [
        (MAZE, {}, HIDDEN_LAYOUT),
        (MAZE, {"slip": 0.1}, HIDDEN_LAYOUT),
        (MAZE, {"shows_walls": True}, VISIBLE_LAYOUT),
        (MAZE, {"has_fixed_layout": True, "slip": 0.5}, None),
        (MAZE, {"has_fixed_layout": True, "has_random_start": True, "shows_walls": True}, None),
        ("task_envs:Wall-v0", {}, None),
        ("Taxi-v4", {}, None),
        ("MiniGrid-Empty-16x16-v0", {}, None),  # most of its cells look alike
    ],
)
def test_layout_changes_are_told_from_random_starts_goals_and_dynamics(env, env_args, expected):
    rng = np.random.default_rng(0)
    with resolve({}, env=env, env_args=env_args).open_envs() as envs:
        envs.reset(np.random.SeedSequence(0))
        statistics = LayoutStatistics(envs.spaces)
        for _ in range(128):
            statistics.add(envs.step(rng.integers(envs.spaces.actions, size=32))[0])
    assert statistics.find_layout_change() == expected


def test_agreement_counts_pairs_within_and_across_groups():
    agreement = measure_agreement([("key", 0, "a", 2), ("key", 1, "a", 1), ("key", 1, "b", 1)])
    assert (agreement.within_groups.tolist(), agreement.across_groups.tolist()) == ([0.5], [0.5])


def test_default_method_solves_changing_layouts_without_a_map():
    run = cairn.explore("MiniGrid-DoorKey-5x5-v0", steps=6000, config={"copies": 8})
    assert any("layout changes" in note for note in run.summary["notes"])
    result = run.resume(20_000).evaluate(10)
    assert result["success"] == 1  # random actions give 0.4
    assert run.summary["landmarks"] is None
    with pytest.raises(cairn.InputError, match="no map"):
        run.navigate("goal.npy")


@pytest.mark.usefixtures("no_reports")
def test_run_that_stops_before_the_layout_test_builds_no_mixed_map():
    run = cairn.explore(MAZE, steps=3200)
    assert run.summary["landmarks"] is None


def test_novelty_pays_once_per_episode_and_more_for_rare_features():
    novelty = EpisodicNovelty(make_vector_spaces())

    def run_episode(episode, states):
        transitions = (make_transition([0], [state], episode=episode) for state in states)
        return [float(novelty.compute_bonus(transition)[0]) for transition in transitions]

    for episode in range(6):
        assert run_episode(episode, [1, 0, 1]) == [1, 0, 0]
    assert run_episode(6, [1, -1, -1]) == [1, (8 / 2) ** 0.5, 0]


def test_success_buffer_keeps_the_effective_steps_of_successes():
    buffer = SuccessBuffer(2)
    for step in range(4):
        buffer.add_steps({"action": np.array([step, 10 + step])}, np.array([step != 2, True]))
    buffer.end_episode(0, True)
    buffer.end_episode(1, False)
    samples = [buffer.sample(3, np.random.default_rng(seed)) for seed in range(9)]
    pairs = {pair for s in samples for pair in zip(s["action"], s["remaining_steps"], strict=True)}
    assert pairs == {(0, 2), (1, 1), (3, 0)}


def test_temporal_distance_is_asymmetric():
    source, target = torch.zeros(2, EMBEDDING_SIZE)
    source[[0, 1, 32, 33, 64]] = torch.tensor([2.0, 1, 3, 4, 99])
    assert compute_temporal_distance(source, target) == 2 + 5
    assert compute_temporal_distance(target, source) == 5


@given(st.lists(st.integers(0, 3), min_size=1, max_size=30))
def test_future_rows_stay_in_their_episode(episode_ids):
    episodes = np.array(episode_ids)
    rows = sample_future_rows(episodes, 0.9, np.random.default_rng(0))
    assert (rows >= np.arange(len(rows))).all()
    assert (episodes[rows] == episodes).all()


def test_etd_learns_that_a_one_way_door_is_far():
    """States 0 and 1 alternate, and so do 2 and 3. Only the first pair leads to the second."""
    bonus, states = make_bonus("etd", make_vector_spaces(size=4), pair_discount=0.5), np.eye(4)
    route = [0, 1] * 16 + [2, 3] * 16
    steps = Transition.join([make_transition(states[route[:-1]], states[route[1:]])] * 2)
    for _ in range(30):
        bonus.update(steps)
    near, revisit, far = compute_episode_bonuses(bonus, states[[0, 1, 0, 2]])
    assert revisit == pytest.approx(0, abs=1e-5)
    assert far > 2 * near


@pytest.mark.usefixtures("no_reports")
def test_recurrent_ppo_remembers_a_cue():
    config = {"copies": 16, "agent": {"learner": {"rollout_steps": 10, "batch_size": 80}}}
    run = cairn.explore("task_envs:Cue-v0", "recurrent-ppo", 3000, config=config)
    policy, cues = run.load_policy(), np.array([0, 1])
    _, state = policy.predict(cues, deterministic=True)
    for observation in (2, 2, 3):
        state["last_action"][:] = 0  # or the previous action could carry the cue
        actions, state = policy.predict(np.full(2, observation), state, deterministic=True)
    assert actions.tolist() == cues.tolist()
