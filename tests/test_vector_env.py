"""The vectorized environment."""

import numpy as np
import pytest
from grid_envs import CounterEnv, GridCorridorEnv

from cairn import InputError
from cairn.envs.vector_env import VectorEnv


def make_vector_env(factory, num_envs=2, threads=2, max_episode_steps=100, seed=0):
    envs = VectorEnv(
        factory,
        num_envs=num_envs,
        threads=threads,
        frame_size=(12, 12),
        max_episode_steps=max_episode_steps,
    )
    envs.reset(np.random.SeedSequence(seed))
    return envs


def test_transitions_never_span_a_reset():
    with make_vector_env(CounterEnv) as envs:
        steps = [envs.step(np.zeros(2, int))[0] for _ in range(4)]
    pairs = [(t.observation["frame"][1].max(), t.next_observation["frame"][1].max()) for t in steps]
    assert pairs == [(0, 1), (1, 2), (0, 1), (1, 2)]
    assert [t.terminated[1] for t in steps] == [False, True, False, True]
    assert [t.first[1] for t in steps] == [True, False, True, False]
    assert [t.episode.tolist() for t in steps] == [[0, 1], [0, 1], [2, 3], [2, 3]]


def test_episode_is_truncated_at_max_episode_steps():
    with make_vector_env(lambda: CounterEnv(200, reward=2), max_episode_steps=3) as envs:
        transition, episode_stats = [envs.step(np.zeros(2, int)) for _ in range(3)][-1]
    assert transition.truncated.all()
    assert not transition.terminated.any()
    assert [(episode.steps, episode.total_reward) for episode in episode_stats] == [(3, 6), (3, 6)]


def test_trajectories_depend_on_seed_and_not_thread_count():
    def collect_frames(**options):
        actions = np.random.default_rng(0).integers(4, size=(100, 5))
        with make_vector_env(GridCorridorEnv, num_envs=5, **options) as envs:
            return np.array([envs.step(row)[0].next_observation["frame"] for row in actions])

    assert (collect_frames(threads=1) == collect_frames(threads=3)).all()
    assert (collect_frames(threads=1) == collect_frames(threads=None)).all()
    assert (collect_frames(seed=1) != collect_frames(seed=0)).any()


def test_envs_are_closed_when_construction_fails():
    CounterEnv.closed.clear()
    instances = [CounterEnv(), CounterEnv()]
    with pytest.raises(StopIteration):
        make_vector_env(iter(instances).__next__, num_envs=3)
    assert set(CounterEnv.closed) == set(instances)


def test_factory_returning_same_instance_is_rejected():
    env = CounterEnv()
    with pytest.raises(InputError, match="one environment twice"):
        make_vector_env(lambda: env)


def test_nan_reward_is_rejected():
    with (
        make_vector_env(lambda: CounterEnv(reward=np.nan)) as envs,
        pytest.raises(InputError, match="nan"),
    ):
        envs.step(np.zeros(2, int))
