"""`Run.load_policy`, in the user's own loop."""

import json
import shutil
from copy import deepcopy
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from fixture_envs import ACTION_SPACES, CueTask
from grid_envs import TINY_CONFIG
from gymnasium.vector.utils import concatenate, create_empty_array
from stable_baselines3.common.evaluation import evaluate_policy
from toy_envs import LADDER_CONFIG, LadderEnv, MaskedEnv

import cairn
from cairn.cli.main import main

RELEASE_DIRECTORY = Path(__file__).parent / "fixtures" / "0.8.1"

pytestmark = pytest.mark.usefixtures("no_reports")


def train_briefly(env, method, **env_args):
    config = TINY_CONFIG if method == "cairn" else {"copies": 4, "frame_size": [12, 12]}
    config = config | {"env_backend": "thread"}
    return cairn.explore(env, method, 300, config=config, env_args=env_args)


def run_episodes(policy, env, episode_count, deterministic=False):
    """The return and the length of each episode, as two arrays."""
    results, state = [], None
    for _ in range(episode_count):
        observation, _ = env.reset()
        rewards, is_done = [], False
        while not is_done:
            action, state = policy.predict(observation, state, not rewards, deterministic)
            observation, reward, terminated, truncated, _ = env.step(action)
            rewards.append(reward)
            is_done = terminated or truncated
        results.append((sum(rewards), len(rewards)))
    return np.transpose(results)


@pytest.mark.parametrize(
    "method", ["cairn", "ppo", "count+dqn", "go-explore", "random", "held-random"]
)
def test_user_loop_matches_evaluate(method):
    """With one seed both draw the same actions, and this environment is deterministic."""
    env_args = {"observation_type": "dict", "action_type": "discrete"}
    run = train_briefly(CueTask, method, **env_args)
    returns, _ = run_episodes(run.load_policy(seed=3), CueTask(**env_args), 8)
    assert returns.mean() == run.evaluate(8, seed=3)["mean_return"] > 0


def test_trained_policy_solves_the_task_in_every_evaluator(capsys):
    run = cairn.explore("toy_envs:Ladder-v0", steps=2400, config=LADDER_CONFIG)
    policy = run.load_policy()
    returns, lengths = run_episodes(policy, LadderEnv(), 3, deterministic=True)
    assert (returns.tolist(), lengths.tolist()) == ([1] * 3, [7] * 3)
    assert evaluate_policy(policy, gym.make("Ladder-v0"), 3, warn=False) == (1, 0)
    capsys.readouterr()
    assert main(["evaluate", str(run.path), "--deterministic"]) == 0
    assert json.loads(capsys.readouterr().out)["mean_steps"] == 7


def test_policies_of_release_0_8_1_keep_their_return():
    shutil.unpack_archive(RELEASE_DIRECTORY / "policies.tar.xz", "runs")
    for name, outputs in json.loads((RELEASE_DIRECTORY / "policies.json").read_text()).items():
        run = cairn.load(Path("runs", name))
        env = gym.make(run.config.env, **run.config.env_args)
        returns, _ = run_episodes(run.load_policy(), env, 6)
        assert returns.mean() == pytest.approx(outputs["evaluation"]["mean_return"], rel=0.05), name


@pytest.mark.parametrize("method", ["cairn", "ppo", "dqn"])
@pytest.mark.parametrize(
    ("observation_type", "action_type"), [("image", "discrete"), ("dict", "integer-box")]
)
def test_batch_rows_equal_single_predictions(method, observation_type, action_type):
    env_args = {"observation_type": observation_type, "action_type": action_type}
    policy = train_briefly(CueTask, method, **env_args).load_policy()
    rows = [CueTask(**env_args, observation_offset=index).reset()[0] for index in range(7)]
    space = policy.observation_space
    batch = concatenate(space, rows, create_empty_array(space, len(rows)))
    actions, state = policy.predict(batch, deterministic=True)
    np.testing.assert_equal(actions, [policy.predict(row, deterministic=True)[0] for row in rows])
    assert all(map(ACTION_SPACES[action_type][0].contains, actions))

    original_state = deepcopy(state)
    restarted, _ = policy.predict(batch, state, np.ones(7, bool), deterministic=True)
    np.testing.assert_equal((restarted, state), (actions, original_state))


@pytest.mark.parametrize("method", ["cairn", "ppo", "dqn", "held-random"])
def test_predict_respects_action_masks(method):
    policy = train_briefly(MaskedEnv, method).load_policy()
    masks = np.eye(5, dtype=bool)
    actions, _ = policy.predict(np.zeros((5, 1), np.float32), action_masks=masks)
    assert actions.tolist() == [-2, -1, 0, 1, 2]


def test_wrong_shapes_raise_errors_that_name_both():
    policy = train_briefly(LadderEnv, "ppo").load_policy()
    with pytest.raises(cairn.InputError, match=r"\(2, 3\).*\(1,\)"):
        policy.predict(np.zeros((2, 3)))
    _, state = policy.predict(np.zeros((2, 1)))
    with pytest.raises(cairn.InputError, match="3 observations, but `state` has 2 rows"):
        policy.predict(np.zeros((3, 1)), state)
