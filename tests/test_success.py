"""What counts as a success, and that the explorer pursues it."""

import gymnasium as gym
import numpy as np
import pytest
from toy_envs import LADDER_CONFIG, LadderEnv

import cairn
from cairn.core.success import COST_ENDING_TERMINATION, REWARDED_TERMINATION, SuccessRule

pytestmark = pytest.mark.usefixtures("no_reports")
FEW_COPIES = {"copies": 4}
REWARDED = REWARDED_TERMINATION
GOAL, DEATH, TIMEOUT = "goal", "death", "timeout"


@pytest.mark.parametrize(
    ("episodes", "criterion"),
    [
        ([([0, 0, 1], GOAL), ([0, 0], DEATH), ([0, -1], DEATH), ([0], TIMEOUT)], REWARDED),
        ([([0] * 9, TIMEOUT)], REWARDED),
        ([([-1] * 30 + [20], GOAL), ([-1, -10, -1], TIMEOUT), ([-1, -1], DEATH)], REWARDED),
        ([([0.1, 0.1, 1], GOAL), ([0.1] * 3, DEATH), ([0.1] * 30, TIMEOUT)], REWARDED),
        ([([0] * 9 + [0.5, 0.6], GOAL), ([0, 0.5, 0], DEATH)], REWARDED),
        ([([-1, -1], GOAL), ([-1, -100], DEATH), ([-1] * 9, TIMEOUT)], COST_ENDING_TERMINATION),
        ([([-1, 0], GOAL), ([-1, -1], DEATH), ([-1] * 9, TIMEOUT)], COST_ENDING_TERMINATION),
        ([([-1, -1], GOAL), *[([-1] * 9, DEATH)] * 4], COST_ENDING_TERMINATION),
        ([([1, 1], DEATH), ([1] * 9, TIMEOUT)], None),
        ([([0, 100, 0, 100], DEATH), ([0, 100, 0], TIMEOUT)], None),
        ([(-np.linspace(1, 2, 50), TIMEOUT)], None),
    ],
)  # fmt: skip
def test_the_rule_tells_goals_from_deaths_and_timeouts(episodes, criterion):
    rule, endings = SuccessRule(), []
    for rewards, outcome in episodes:
        is_terminated = outcome != TIMEOUT
        endings.append((len(rewards), rewards[-1] if is_terminated else None))
        rule.add_steps(np.array(rewards[: len(rewards) - is_terminated], float))
        rule.add_episode(*endings[-1])
    assert rule.criterion == criterion
    assert [rule.is_success(*ending, False) for ending in endings] == [
        o == GOAL for _, o in episodes
    ]


@pytest.mark.parametrize(
    ("env_args", "success", "expected", "criterion"),
    [
        ({"height": 1, "goal_reward": 0, "flag": "is_success"}, None, 1, "info.is_success"),
        ({"height": 99, "step_reward": 1, "flag": "success"}, None, 0, "info.success"),
        ({"height": 99, "step_reward": 1}, None, None, None),
        ({"height": 1, "step_reward": -1, "goal_reward": -1}, None, 1, COST_ENDING_TERMINATION),
        ({"height": 1, "flag": "is_success"}, "toy_envs:is_high", 0, "toy_envs:is_high"),
        ({"height": 1}, "toy_envs:is_paid", 1, "toy_envs:is_paid"),
    ],
)
def test_evaluate_summary_and_until_reward_agree(env_args, success, expected, criterion):
    options = {"env_args": env_args, "config": FEW_COPIES, "success": success}
    run = cairn.explore("toy_envs:Ladder-v0", "random", 400, until_reward=True, **options)
    result, summary = run.evaluate(5), run.summary
    assert (result["success"], result["success_criterion"]) == (expected, criterion)
    assert summary["success_criterion"] == criterion
    assert summary["first_success_step"] == (summary["steps"] if expected else None)
    assert (summary["steps"] < 400) == bool(expected)


def test_until_reward_stops_at_a_sparse_reward_that_ends_no_episode():
    def make_env():
        env = LadderEnv(height=99, limit=999)
        return gym.wrappers.TransformReward(env, lambda _: float(env.step_count == 150))

    summary = cairn.explore(
        make_env, "random", 900, config={"copies": 1}, until_reward=True
    ).summary
    assert (summary["steps"], summary["success_criterion"]) == (150, None)


def test_a_timeout_that_also_terminates_is_no_goal():
    class BothFlagsEnv(LadderEnv):
        def step(self, action):
            observation, reward, _, truncated, info = super().step(action)
            return observation, reward, truncated, truncated, info

    arguments = {"height": 99, "step_reward": -1}
    run = cairn.explore(BothFlagsEnv, "random", 20, config={"copies": 1}, env_args=arguments)
    assert run.evaluate(1)["success"] == 0


def test_a_success_function_with_an_unknown_parameter_is_refused():
    with pytest.raises(cairn.InputError, match=r"'state'.*observation, reward"):
        cairn.explore("corridor", success="toy_envs:has_wrong_parameter")


@pytest.mark.parametrize(
    "env_args",
    [
        {"step_reward": -1, "goal_reward": -1},
        {"step_reward": 1, "goal_reward": 0, "flag": "is_success"},
    ],
)
def test_the_explorer_pursues_a_goal_that_pays_nothing(env_args):
    run = cairn.explore(LadderEnv, steps=2400, config=LADDER_CONFIG, env_args=env_args)
    assert run.evaluate(10)["success"] >= 0.9
