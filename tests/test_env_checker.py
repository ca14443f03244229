"""`cairn check`."""

from pathlib import Path

import numpy as np
import pytest
from user_code import ChainEnv, PointEnv

import cairn
from cairn.cli.main import main


@pytest.fixture(autouse=True)
def _reduce_check_steps(monkeypatch):
    monkeypatch.setattr("cairn.env_checker.ROLLOUT_STEPS", 100)


def test_valid_env_is_described_without_writing_files(capsys):
    assert main(["check", "user_code:Point-v0", "--position", "user_code:get_position"]) == 0
    text = capsys.readouterr().out
    for fact in ("2 numbers", "continuous, on 2 axes", "steps/s", "same observation", "None found"):
        assert fact in text
    assert not list(Path().iterdir())


class UnseededEnv(PointEnv):
    def step(self, action):
        return super().step(np.random.default_rng().uniform(-1, 1, 2))


class ConstantEnv(ChainEnv):
    def step(self, action):
        return 0, 0, False, False, {}


@pytest.mark.parametrize(
    ("env", "expected_message"),
    [(UnseededEnv, "will not repeat"), (ConstantEnv, "never changed")],
)
def test_env_faults_are_reported(env, expected_message):
    [actual] = cairn.check(env).problems
    assert expected_message in actual


def test_random_layout_is_distinguished_from_random_heading(monkeypatch):
    monkeypatch.setattr("cairn.env_checker.MAX_ROLLOUT_SECONDS", 1000)
    assert "memory per episode" in cairn.check("MiniGrid-MultiRoom-N6-v0").facts["Layout"][0]
    fixed = cairn.check("MiniGrid-MultiRoom-N6-v0", env_args={"layout_seed": 0})
    assert "one map" in fixed.facts["Layout"][0]
    facts = cairn.check("doom-maze").facts
    assert "random heading" in facts["Starts"][0]
    assert "one map" in facts["Layout"][0]


class ConstantBonus(cairn.Bonus):
    def reward(self, transition):
        return np.ones(len(transition))


@pytest.mark.parametrize(
    ("method", "decreases"), [("rnd", True), ("count", True), (f"{__name__}:ConstantBonus", False)]
)
def test_check_detects_whether_bonus_decreases_on_repeated_steps(method, decreases):
    diagnosis = cairn.check("user_code:Chain-v0", method=method)
    assert "unseen ones" in diagnosis.facts["Bonus"][0]
    assert bool(diagnosis.problems) != decreases
