"""Classes, functions and environment instances as arguments of the Python API."""

import threading
from functools import partial
from pathlib import Path

import gymnasium as gym
import pytest
from user_code import ChainEnv, VisitCountBonus, get_position

import cairn
from cairn.cli.main import main
from cairn.envs.instances import find_env_constructor

CONFIG = {"copies": 2, "env_backend": "thread", "max_episode_steps": 25}

pytestmark = pytest.mark.usefixtures("no_reports")


@pytest.fixture
def forget_objects(monkeypatch):
    """After calling it, a run has only its stored names, as in another process."""
    objects_by_run = {}
    monkeypatch.setattr("cairn.core.objects._objects_by_run", objects_by_run)
    return objects_by_run.clear


def drop_seconds(row):
    return row | {"seconds": 0}


class DoubledReward(gym.RewardWrapper):
    def reward(self, reward):
        return 2 * reward


def test_local_objects_resume_like_an_uninterrupted_run(forget_objects):
    class LocalBonus(VisitCountBonus):
        pass

    objects = {
        "env": lambda: ChainEnv(),
        "method": LocalBonus,
        "position": lambda env: env.state,
        "success": lambda env, /: env.state >= 3,
    }
    agent = {"learner": {"rollout_steps": 8, "epochs": 1}, "bonus": {"update_steps": 16}}
    expected = cairn.explore(steps=96, config=CONFIG | {"agent": agent}, **objects)
    assert expected.summary["cells"] > 3
    assert expected.summary["first_success_step"]
    path = cairn.explore(steps=32, config=CONFIG | {"agent": agent}, **objects).path
    cairn.load(path).resume(64)
    forget_objects()
    for missing in objects:
        others = {key: value for key, value in objects.items() if key != missing}
        with pytest.raises(cairn.InputError, match=rf"cairn.load\(directory, {missing}="):
            cairn.load(path, **others).resume(96)
    actual = cairn.load(path, **objects).resume(96)
    assert drop_seconds(actual.metrics[-1]) == drop_seconds(expected.metrics[-1])
    del objects["position"]  # which evaluation does not need
    assert cairn.load(path, **objects).evaluate(2) == expected.evaluate(2)
    with pytest.raises(cairn.InputError, match="method is <local>:LocalBonus"):
        cairn.load(path, method=VisitCountBonus)


def test_importable_objects_are_stored_by_name(forget_objects):
    method = (VisitCountBonus, "dqn")
    run = cairn.explore(ChainEnv, method, 32, config=CONFIG, position=get_position)
    assert (run.config.method, run.config.position) == (
        "user_code:VisitCountBonus+dqn",
        "user_code:get_position",
    )
    forget_objects()
    assert main(["resume", str(run.path), "--steps", "64"]) == 0


def test_stored_name_cannot_call_a_function(forget_objects):
    run = cairn.explore(ChainEnv, "random", 8, config=CONFIG)
    forget_objects()
    config = run.config.model_copy(update={"env": "<factory> mkdir from os"})
    (run.path / "config.toml").write_text(config.to_toml())
    with pytest.raises(cairn.InputError, match="Pass it again"):
        cairn.load(run.path).evaluate(1, env_args={"path": "created"})
    assert not Path("created").exists()


def test_runs_keep_their_own_lambdas():
    always, never = (
        cairn.explore("user_code:Chain-v0", "random", 8, config=CONFIG, success=function)
        for function in (lambda: True, lambda: False)
    )
    assert [cairn.load(run.path).evaluate(1)["success"] for run in (always, never)] == [1, 0]


@pytest.mark.parametrize(
    ("make_env", "name", "arguments", "num_envs"),
    [
        (partial(gym.make, "Chain-v0"), "user_code:Chain-v0", {}, None),
        (
            partial(gym.make, "FrozenLake-v1", map_name="8x8", max_episode_steps=7),
            "FrozenLake-v1",
            {"map_name": "8x8", "max_episode_steps": 7},
            None,
        ),
        (
            lambda: gym.wrappers.TimeLimit(gym.make("Chain-v0"), 99),
            "user_code:Chain-v0",
            {},
            None,
        ),
        (partial(gym.make_vec, "CartPole-v1", 3), "CartPole-v1", {}, 3),
        (
            partial(gym.make_vec, "Chain-v0", 2, "async", {"context": "fork"}),
            "user_code:Chain-v0",
            {},
            2,
        ),
        (
            partial(gym.make_vec, "Chain-v0", 2, wrappers=[DoubledReward]),
            "<factory> Chain-v0",
            {},
            2,
        ),
        (partial(gym.vector.SyncVectorEnv, [ChainEnv] * 4), "<factory> ChainEnv", {}, 4),
    ],
)
def test_instance_is_described_by_name_and_arguments(make_env, name, arguments, num_envs):
    env = make_env()
    constructor = find_env_constructor(env)
    env.close()
    assert (constructor.name, constructor.arguments) == (name, arguments)
    assert constructor.num_envs == num_envs


def test_vector_env_sets_copies_and_is_not_needed_again(forget_objects):
    run = cairn.explore(gym.make_vec("MountainCar-v0", 3, max_episode_steps=7), "random", 30)
    forget_objects()
    assert run.config.copies == 3
    assert cairn.load(run.path).evaluate(1)["mean_steps"] == 7
    with pytest.raises(cairn.InputError, match="differs from the run's in max_episode_steps"):
        cairn.load(run.path, gym.make("MountainCar-v0", max_episode_steps=9))


def test_wrapped_instance_is_copied_and_left_alone():
    env = DoubledReward(gym.make("MountainCar-v0", max_episode_steps=5))
    assert cairn.explore(env, "random", 20, config=CONFIG).summary["best_return"] == -10
    assert not hasattr(env.unwrapped, "state")


def test_check_accepts_objects(monkeypatch):
    monkeypatch.setattr("cairn.env_checker.ROLLOUT_STEPS", 30)
    monkeypatch.setattr("cairn.env_checker.RESET_COUNT", 1)
    monkeypatch.setattr("cairn.env_checker.BONUS_TRAINING_STEPS", 64)
    facts = cairn.check(
        gym.make("Chain-v0"),
        config=CONFIG,
        method=VisitCountBonus,
        position=lambda env: env.state,
        success=lambda: False,
    ).facts
    assert facts["Success"] == ["<local>:lambda"]
    assert "reports show coverage" in facts["A run"]
    assert "VisitCountBonus gave" in facts["Bonus"][0]


def make_uncopyable_env():
    env = ChainEnv()
    env.lock = threading.Lock()
    return env


def make_mixed_vector_env():
    return gym.vector.SyncVectorEnv(
        [partial(gym.make, "FrozenLake-v1", is_slippery=value) for value in (True, False)]
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"env": 3}, "not a Gymnasium environment"),
        ({"env": make_uncopyable_env()}, "cannot be copied"),
        ({"env": ChainEnv(), "env_args": {"size": 3}}, "cannot be applied to an instance"),
        ({"env": make_mixed_vector_env()}, "differ in their ids"),
        (
            {"env": gym.wrappers.vector.ClipReward(gym.make_vec("Chain-v0"), 0, 1)},
            "vector wrapper ClipReward",
        ),
        ({"env": gym.vector.VectorEnv()}, "does not say how to build"),
        ({"method": dict}, "not a bonus"),
        ({"method": get_position}, "not a method"),
        ({"method": (VisitCountBonus, "cairn")}, "Unknown method"),
        ({"position": lambda: 0}, "function of one argument"),
        ({"position": 3}, "not a function"),
        ({"success": lambda state: True}, "has the parameter 'state'"),
        ({"watch": True}, "`watch` needs a function"),
        ({"callbacks": [lambda: None]}, "`callbacks` needs a function"),
        ({"config": 3}, "not a configuration"),
        ({"env_args": ["size"]}, "env_args"),
        ({"demos": "demo.npz"}, "not a list"),
        ({"out": 3}, "not a path"),
        ({"eval_every": -1}, "eval_every"),
    ],
)
def test_unusable_argument_is_refused_before_the_run(arguments, message):
    with pytest.raises(cairn.InputError, match=message):
        cairn.explore(
            **{"env": ChainEnv, "method": "random", "steps": 8, "config": CONFIG} | arguments
        )
    assert not Path("runs").exists()


def test_notebook_summary_escapes_text():
    run = cairn.explore(
        lambda: ChainEnv(), "random", 1000, config=CONFIG, out="<b>&", success=lambda: True
    )
    html = run._repr_html_()
    assert "<th>steps</th><td>1,000</td>" in html
    assert "&lt;b&gt;&amp;" in html
    assert not any(tag in html for tag in ("<b>", "<lambda>", "<local>"))
