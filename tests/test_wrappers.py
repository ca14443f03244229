"""Bonuses in third-party training loops."""

import runpy
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from fixture_envs import CueTask
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv
from user_code import PointEnv

import cairn

EXAMPLE = str(Path(__file__).parents[1] / "examples" / "sb3_with_bonus.py")


class CountingEnv(gym.Env):
    observation_space, action_space = gym.spaces.Discrete(9), gym.spaces.Discrete(2, start=3)

    def __init__(self, length):
        self.length = length

    def reset(self, *, seed=None, options=None):
        self.state = 0
        return 0, {}

    def step(self, action):
        self.state += 1
        return self.state, 0.0, self.state == self.length, False, {}


class SpyBonus(cairn.Bonus):
    """Rewards reaching state 6, and records every transition that it receives."""

    def setup(self):
        self.transitions = [[] for _ in range(self.spaces.copies)]

    def reward(self, transition):
        self.last_transition = transition
        before, after = (
            o["vector"].argmax(1) for o in (transition.observation, transition.next_observation)
        )
        for row, env_index in enumerate(transition.copy):
            self.transitions[env_index].append((before[row], after[row], transition.first[row]))
        return after == 6


@pytest.mark.parametrize("mode", AutoresetMode)
def test_transitions_never_span_reset_in_any_autoreset_mode(mode):
    envs = SyncVectorEnv([lambda: CountingEnv(2), lambda: CountingEnv(3)], autoreset_mode=mode)
    envs = cairn.BonusWrapper(envs, f"{__name__}:SpyBonus")
    envs.reset(seed=0)
    for _ in range(9):
        _, _, terminated, _, _ = envs.step(np.array([3, 4]))
        if mode == AutoresetMode.DISABLED and terminated.any():
            envs.reset(options={"reset_mask": terminated})
    short, long = envs.curiosity._normalizer.bonus.transitions
    assert short[:6] == [(0, 1, True), (1, 2, False)] * 3
    assert long[:6] == [(0, 1, True), (1, 2, False), (2, 3, False)] * 2


class BufferedCountingEnv(CountingEnv):
    observation_space = gym.spaces.MultiDiscrete([9])

    def reset(self, *, seed=None, options=None):
        self.buffer = getattr(self, "buffer", np.zeros(1, int))
        self.buffer[:] = super().reset()[0]
        return self.buffer, {}

    def step(self, action):
        self.buffer[:], *rest = super().step(action)
        return self.buffer, *rest


@pytest.mark.parametrize(
    ("vector_type", "expected"),
    [(SyncVectorEnv, [(0, 1), (1, 2)]), (partial(AsyncVectorEnv, context="fork"), [(0, 1)])],
)
def test_reset_reusing_buffer_does_not_overwrite_final_observation(vector_type, expected):
    envs = vector_type([lambda: BufferedCountingEnv(2)], autoreset_mode=AutoresetMode.SAME_STEP)
    envs = cairn.BonusWrapper(envs, f"{__name__}:SpyBonus")
    envs.reset(seed=0)
    for _ in range(4):
        envs.step(np.array([3]))
    envs.close()
    assert [row[:2] for row in envs.curiosity._normalizer.bonus.transitions[0]] == expected * 2


@pytest.mark.parametrize("bonus", ["icm", "e3b", "ecr", "ecr-map", "bottleneck", "noveld"])
def test_wrapper_adds_bonus_and_reports_both_reward_terms(bonus):
    settings = {"update_steps": 40} | ({"refit_updates": 1} if "ecr" in bonus else {})
    envs = cairn.BonusWrapper(gym.make_vec("CartPole-v1", 3, "sync"), bonus, settings=settings)
    envs.reset(seed=0)
    rng, bonuses = np.random.default_rng(0), []
    for _ in range(80):
        _, rewards, _, _, info = envs.step(rng.integers(2, size=3))
        assert rewards == pytest.approx(info["task_reward"] + info["bonus"])
        assert not info["bonus"][info["task_reward"] == 0].any()  # steps that only reset
        bonuses.append(info["bonus"])
    assert 0 < np.abs(bonuses).max() < 1


@pytest.mark.parametrize("observation_type", ["dict", "image"])
def test_every_kind_of_environment_gets_the_same_bonuses(observation_type):
    def make_env():
        return CueTask(observation_type, "integer-box", episode_steps=5)

    def wrap_env(env):
        return cairn.BonusWrapper(env, "e3b", settings={"update_steps": 64}, frame_size=(12, 12))

    single, sb3 = wrap_env(make_env()), wrap_env(DummyVecEnv([make_env]))
    vector = wrap_env(SyncVectorEnv([make_env], autoreset_mode=AutoresetMode.SAME_STEP))
    for env, base_type in ((single, gym.Env), (sb3, VecEnv), (vector, cairn.BonusWrapper)):
        assert isinstance(env, base_type)
        env.reset()
    for actions in np.random.default_rng(0).choice([-3, 0, 3], (140, 1, 2)):
        _, [expected_reward], _, _, expected = vector.step(actions)
        _, [sb3_reward], _, [sb3_info] = sb3.step(actions)
        _, reward, _, truncated, info = single.step(actions[0])
        assert [reward, sb3_reward] == pytest.approx([expected_reward] * 2)
        for key in ("task_reward", "bonus"):
            assert info[key] == sb3_info[key] == expected[key][0]
        if truncated:
            single.reset()
    assert info["bonus"] > 0


@pytest.mark.parametrize(("time_limit", "expected"), [(2, (False, True)), (5, (True, False))])
def test_vec_env_separates_truncation_from_termination(time_limit, expected):
    envs = DummyVecEnv([lambda: gym.wrappers.TimeLimit(CountingEnv(3), time_limit)])
    envs = cairn.BonusWrapper(envs, f"{__name__}:SpyBonus")
    envs.reset()
    while not envs.step(np.array([3]))[2]:
        pass
    last = envs.curiosity._normalizer.bonus.last_transition
    assert (last.terminated[0], last.truncated[0]) == expected


def test_single_wrapper_is_rebuilt_from_its_spec():
    env = cairn.BonusWrapper(gym.make("CartPole-v1"), bonus="count", settings={"weight": 0.25})
    assert gym.make(env.spec).curiosity._settings.weight == 0.25


def test_wrapper_names_what_it_accepts():
    with pytest.raises(cairn.InputError, match=r"'CartPole-v1'.*VecEnv"):
        cairn.BonusWrapper("CartPole-v1", "count")


def test_curiosity_round_trips_through_file():
    def make_curiosity():
        return cairn.Curiosity(
            "rnd",
            PointEnv.observation_space,
            PointEnv.action_space,
            1,
            settings={"update_steps": 4},
        )

    def collect_bonuses(curiosity):
        curiosity.reset(0, [0, 0])
        positions = np.linspace(0, 1, 300).reshape(-1, 1, 2)
        return [
            curiosity.step([[0.9, 0.1]], [0], position, [False], [False])[0]
            for position in positions
        ]

    first, second = make_curiosity(), make_curiosity()
    initial_bonuses = collect_bonuses(first)
    first.save("curiosity.pt")
    second.load("curiosity.pt")
    assert collect_bonuses(second) == collect_bonuses(first) != initial_bonuses


@pytest.mark.parametrize("vectorize", [lambda env: env, lambda env: DummyVecEnv([lambda: env])])
def test_bonus_changes_stable_baselines3_advantages(vectorize):
    def compute_advantages(weight):
        settings = {"weight": weight, "update_steps": 1}
        env = CountingEnv(8)
        env.action_space = gym.spaces.Discrete(2)
        envs = cairn.BonusWrapper(vectorize(env), SpyBonus, settings=settings)
        model = PPO("MlpPolicy", envs, n_steps=8, batch_size=8, n_epochs=1, seed=0).learn(8)
        return model.rollout_buffer.advantages.ravel()

    advantage_difference = compute_advantages(1) - compute_advantages(0)
    assert advantage_difference[5] > 0
    assert advantage_difference / advantage_difference[5] == pytest.approx(
        [*0.9405 ** np.arange(5, -1, -1), 0, 0], abs=1e-5
    )


def test_sb3_example_runs(capsys):
    runpy.run_path(EXAMPLE, run_name="__main__")
    assert "bonus_loss" in capsys.readouterr().out
