"""Every legal action can be taken, and no other."""

import itertools

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete, MultiBinary, MultiDiscrete, Text
from hypothesis import given
from hypothesis import strategies as st
from toy_envs import LADDER_CONFIG, ChordEnv, MaskedEnv

import cairn
from cairn.core.actions import ActionFactors
from cairn.data.preprocessing.actions import ActionCodec

pytestmark = pytest.mark.usefixtures("no_reports")


@pytest.mark.parametrize(
    ("space", "count"),
    [
        (Discrete(3, start=-1), 3),
        (Discrete(100, start=27, dtype=np.int8), 100),
        (Discrete(300), 300),
        (MultiDiscrete([2, 3], start=[1, 1]), 6),
        (MultiDiscrete([100, 20], np.int8, start=[27, -9]), 2000),
        (MultiBinary([2, 2]), 16),
        (MultiBinary(12), 4096),
        (Box(-2, 1, (2,)), 9),
        (Box(-1, 1, (2, 3)), 729),
        (Box(250, 255, (2,), np.uint8), 36),
    ],
)
def test_indices_map_one_to_one_onto_the_space(space, count):
    codec = ActionCodec(space)
    actions = [codec.decode(index) for index in range(codec.factors.action_count)]
    assert len(actions) == len({np.asarray(action).tobytes() for action in actions}) == count
    assert all(map(space.contains, actions))
    assert codec.encode(actions).tolist() == list(range(count))


@pytest.mark.parametrize("space", [Box(0, np.inf, (1,)), Discrete(10**9), Text(3)])
def test_actions_that_cannot_be_indexed_are_refused(space):
    with pytest.raises(cairn.InputError, match="Wrap the environment"):
        ActionCodec(space)


@given(st.lists(st.integers(1, 4), min_size=1, max_size=3), st.integers(0, 99))
def test_factored_operations_equal_those_over_all_combinations(sizes, seed):
    factors = ActionFactors(tuple(sizes))
    scores = torch.tensor(np.random.default_rng(seed).normal(size=(1, sum(sizes))))
    joint = torch.stack([sum(row) for row in itertools.product(*scores[0].split(sizes))])
    actions, repeated = torch.arange(len(joint)), scores.expand(len(joint), -1)
    torch.testing.assert_close(factors.gather(repeated, actions), joint)
    torch.testing.assert_close(factors.encode(actions).double() @ scores[0], joint)
    torch.testing.assert_close(factors.reduce(torch.logsumexp, scores)[0], joint.logsumexp(0))
    log_probabilities = factors.gather(factors.log_softmax(repeated), actions)
    torch.testing.assert_close(log_probabilities, joint.log_softmax(0))
    loss = factors.compute_cross_entropy(repeated, actions) * len(sizes)
    torch.testing.assert_close(loss, -log_probabilities.mean())
    assert factors.select_best(scores.numpy()) == joint.argmax().item()


@pytest.mark.parametrize(
    ("space", "mask", "expected"),
    [
        (Discrete(3, start=5), np.int8([1, 0, 1]), {(5,), (7,)}),
        (MultiDiscrete([2, 3]), [True, False, False, True, True], {(0, 1), (0, 2)}),
        (MultiDiscrete([20, 20]), (np.arange(20) == 3, np.arange(20) < 2), {(3, 0), (3, 1)}),
        (MultiBinary(2), np.array([False, True]), {(0, 0), (0, 1)}),
        (MultiBinary(3), np.int8([0, 1, 2]), {(0, 1, 0), (0, 1, 1)}),
    ],
)
def test_a_mask_leaves_exactly_its_legal_actions(space, mask, expected):
    codec, rng = ActionCodec(space), np.random.default_rng(0)
    proposed = rng.integers(codec.factors.action_count, size=100)
    actions = codec.factors.resample_illegal(
        proposed, np.tile(codec.read_mask(mask), (100, 1)), rng
    )
    assert {tuple(np.ravel(codec.decode(action)).tolist()) for action in actions} == expected


def test_a_mask_of_the_wrong_size_is_refused():
    with pytest.raises(cairn.InputError, match="has 2 values"):
        ActionCodec(Discrete(3)).read_mask([True, True])


@pytest.mark.parametrize("method", ["random", "held-random", "go-explore", "rnd+dqn"])
def test_no_method_takes_a_masked_action(method):
    """`MaskedEnv` raises on one."""
    run = cairn.explore(MaskedEnv, method, 2200, config={"copies": 4})
    assert run.summary["first_success_step"]
    assert run.evaluate(2)["episodes"] == 2


@pytest.mark.parametrize("env", [MaskedEnv, ChordEnv])
def test_the_explorer_learns_masked_and_combined_actions(env):
    run = cairn.explore(env, steps=2400, config=LADDER_CONFIG, env_args={"height": 4})
    assert run.evaluate(10)["success"] >= 0.9


@pytest.mark.parametrize("env", [MaskedEnv, ChordEnv])
@pytest.mark.parametrize(
    ("method", "learner"),
    [
        ("ppo", {}),
        (
            "dqn",
            {"warm_up_steps": 500, "epsilon_steps": 2000, "target_steps": 100, "discount": 0.8},
        ),
    ],
)
def test_the_learners_learn_masked_and_combined_actions(method, learner, env):
    config = {"copies": 8, "agent": {"learner": learner | {"learning_rate": 2e-3}}}
    run = cairn.explore(env, method, 4000, config=config, env_args={"height": 3})
    assert run.evaluate(10)["mean_steps"] <= 6
