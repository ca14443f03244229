"""The contract of every bonus, including user-defined ones."""

from pathlib import Path

import numpy as np
import pytest
import torch
from factories import make_bonus, make_transition, make_vector_spaces

import cairn
from cairn.bonuses.normalizer import IntrinsicRewardNormalizer
from cairn.bonuses.registry import BONUSES
from cairn.training.run_directory import RunDirectory

pytestmark = pytest.mark.usefixtures("no_reports")
EPISODIC = [name for name, (bonus_type, _) in BONUSES.items() if bonus_type.episodic]
LEARNERS = {
    "ppo": {"rollout_steps": 12, "epochs": 1},
    "dqn": {"warm_up_steps": 40, "steps_per_update": 40, "batch_size": 8, "replay_steps": 150},
}
CORRIDOR = {"episode_steps": 30}


def make_tiny_config(bonus, learner):
    settings = {"update_steps": 64} | ({"refit_updates": 1} if bonus.startswith("ecr") else {})
    agent = {"learner": LEARNERS[learner], "bonus": settings}
    return {"copies": 4, "threads": 1, "frame_size": [12, 12], "agent": agent}


def load_weights(run):
    return list(RunDirectory(run.path).load().agent.learner["learner"]["network"].values())


def get_last_metrics(run):
    return run.metrics[-1] | {"seconds": 0}


@pytest.mark.parametrize(
    ("learner", "observation"), [("ppo", "image"), ("dqn", "vector"), ("ppo", "dict")]
)
@pytest.mark.parametrize("bonus", [*BONUSES, "user_code:VisitCountBonus"])
def test_bonus_is_nonzero_and_resumes_exactly(bonus, learner, observation):
    options = {
        "config": make_tiny_config(bonus, learner),
        "env_args": CORRIDOR | {"observation": observation},
    }
    uninterrupted = cairn.explore("corridor", f"{bonus}+{learner}", 400, **options)
    resumed = cairn.explore("corridor", f"{bonus}+{learner}", 200, **options).resume(400)
    assert uninterrupted.metrics[-1]["bonus"] != 0
    assert get_last_metrics(resumed) == get_last_metrics(uninterrupted)
    assert all(map(torch.equal, load_weights(resumed), load_weights(uninterrupted), strict=True))
    assert (resumed.summary["restored_at"], resumed.summary["resumed_at"]) == ([200], [])


@pytest.mark.parametrize("bonus", BONUSES)
def test_method_runs_with_defaults_and_saves_all_settings(bonus):
    run = cairn.explore("user_code:Chain-v0", bonus, 2048, config={"threads": 1})
    assert run.metrics[-1]["bonus"] != 0
    assert run.config.agent["bonus"]["weight"] > 0
    assert "entropy_weight = " in (run.path / "config.toml").read_text()


def make_frozen_bonus(name, num_envs):
    bonus = make_bonus(name, make_vector_spaces(num_envs, size=8))
    bonus.is_fitted = True
    if name.startswith("ecr"):  # the untrained network maps all observations to similar embeddings
        bonus.embed_observations = lambda o: torch.nn.functional.normalize(
            torch.tensor(o["vector"]).repeat(1, 8)
        )
    return bonus


@pytest.mark.parametrize("name", EPISODIC)
def test_episode_start_clears_episodic_memory_of_one_env_only(name):
    states = np.random.default_rng(0).normal(size=(2, 8))[[0, 1, 1, 1] * 2 + [1] * 8]

    def compute_bonuses(reset_step):
        bonus = make_frozen_bonus(name, num_envs=2)
        steps = [
            make_transition(
                [states[t]] * 2, [states[t + 1]] * 2, first=[t in (0, reset_step), t == 0]
            )
            for t in range(len(states) - 1)
        ]
        return np.array([bonus.reward(transition) for transition in steps]).T

    (uninterrupted, other_env), (restarted, other_env_after_reset) = (
        compute_bonuses(None),
        compute_bonuses(4),
    )
    assert other_env_after_reset.tolist() == other_env.tolist()
    assert restarted[4:7] == pytest.approx(restarted[:3], rel=0.05)
    assert restarted[4:7].sum() > uninterrupted[4:7].sum()


@pytest.mark.parametrize("bonus", BONUSES)
def test_raw_bonuses_are_independent_of_rollout_length(bonus, monkeypatch):
    bonuses, compute_reward = [], IntrinsicRewardNormalizer.compute_intrinsic_reward
    monkeypatch.setattr(
        IntrinsicRewardNormalizer,
        "compute_intrinsic_reward",
        lambda *arguments: bonuses.append(compute_reward(*arguments)) or bonuses[-1],
    )
    monkeypatch.setattr("cairn.algorithms.ppo.run_ppo_epochs", lambda *_: {})  # freezes the policy
    for length in (4, 16):
        config = make_tiny_config(bonus, "ppo")
        config["agent"]["learner"] = {"rollout_steps": length, "epochs": 1}
        cairn.explore("corridor", bonus, 160, config=config, env_args=CORRIDOR)
    assert np.any(bonuses)
    np.testing.assert_array_equal(bonuses[:40], bonuses[40:])


def test_normalized_bonus_is_scale_invariant():
    def compute_normalized_bonus(factor):
        bonus = make_bonus("count", code="table")
        reward = bonus.reward
        bonus.reward = lambda transition: factor * reward(transition)
        normalizer = IntrinsicRewardNormalizer(bonus)
        raw = [normalizer.compute_intrinsic_reward(make_transition([0], [0]))[0] for _ in range(4)]
        assert raw[3] == factor / 2  # the raw bonus is not normalized in place
        return raw[3] * normalizer.weight

    assert compute_normalized_bonus(1000) == pytest.approx(compute_normalized_bonus(1))


@pytest.mark.parametrize("learner", LEARNERS)
def test_zero_bonus_weight_matches_learner_without_bonus(learner):
    def train_weights(method, **bonus):
        agent = {"learner": LEARNERS[learner]} | ({"bonus": bonus} if bonus else {})
        config = {"copies": 4, "agent": agent}
        arguments = {"side": 2, "observation": "cell"}
        return load_weights(
            cairn.explore("corridor", method, 600, config=config, env_args=arguments)
        )

    baseline = train_weights(learner)
    assert all(
        map(
            torch.equal,
            baseline,
            train_weights(f"user_code:VisitCountBonus+{learner}", weight=0),
            strict=True,
        )
    )
    assert not all(
        map(
            torch.equal,
            baseline,
            train_weights(f"user_code:VisitCountBonus+{learner}", weight=1),
            strict=True,
        )
    )


def test_zero_task_weight_affects_learner_but_not_metrics():
    def train_run(task_weight):
        config = {"threads": 1, "agent": {"task_weight": task_weight}}
        return cairn.explore("corridor", "ppo", 2048, config=config, env_args={"side": 2})

    zero_weight, unit_weight = train_run(0).metrics[-1], train_run(1).metrics[-1]
    assert zero_weight["recent_return"] > 0
    assert zero_weight["value_loss"] == 0 < unit_weight["value_loss"]


def test_user_bonus_solves_chain_that_ppo_does_not():
    Path("custom.toml").write_text(
        'method = "user_code:VisitCountBonus"\nthreads = 1\nsteps = 12000'
    )
    run = cairn.explore("user_code:Chain-v0", config="custom.toml")
    assert run.evaluate(10)["success"] >= 0.9
    assert run.metrics[-1]["bonus_unique_states"] == 20
    assert (
        cairn.explore("user_code:Chain-v0", "ppo", config="custom.toml").summary["best_return"] == 0
    )


@pytest.mark.parametrize("bonus", ["count", "rnd"])
def test_bonus_reaches_corridor_goal(bonus):
    config = {"threads": 1, "frame_size": [12, 12]}
    run = cairn.explore("corridor", bonus, 60_000, config=config, until_reward=True)
    assert run.summary["best_return"] == 1


def test_loading_run_does_not_import_bonus():
    run = cairn.explore("user_code:Chain-v0", "user_code:VisitCountBonus", 32)
    Path("untrusted.py").write_text("open('was_executed', 'w')")
    config = run.path / "config.toml"
    config.write_text(
        config.read_text().replace("user_code:VisitCountBonus", "untrusted:VisitCountBonus")
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(".")
        opened = cairn.load(run.path)
        opened.report()
        assert opened.config.method == "untrusted:VisitCountBonus"
        assert not Path("was_executed").exists()
        with pytest.raises(cairn.InputError, match="Cannot load"):
            opened.resume(64)
    assert Path("was_executed").exists()


def test_unserializable_state_raises_and_keeps_last_checkpoint():
    with pytest.raises(cairn.InputError, match="object cannot go into a checkpoint"):
        cairn.explore("user_code:Chain-v0", "user_code:UnserializableBonus", 1024, out="run")
    assert cairn.load("run").summary["steps"] == 1024  # saved just before the bonus's update


def test_wrong_reward_shape_raises_input_error():
    with pytest.raises(cairn.InputError, match="one finite number for each of the 32 rows"):
        cairn.explore("user_code:Chain-v0", "user_code:ScalarRewardBonus", 64)
