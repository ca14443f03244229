"""PPO, DQN and the replay buffer."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from factories import CPU, make_transition, make_vector_spaces
from hypothesis import given
from hypothesis import strategies as st

import cairn
from cairn.algorithms import dqn, ppo
from cairn.algorithms.model_free import RewardWeights
from cairn.core.returns import compute_gae
from cairn.core.spaces import Spaces
from cairn.data import replay_buffer as replay
from cairn.training.run_directory import RunDirectory

FALSE, TRUE = np.array([False]), np.array([True])
TASK_HEAD = 1 - ppo.BONUS_HEAD


def test_gae_before_termination():
    ends, zeros = np.array([False, False, True]), np.zeros(3)
    result = compute_gae(np.array([0, 0, 1.0]), zeros, zeros, ends, ends, 0.99, 0.95)
    assert result == pytest.approx([0.88454, 0.9405, 1], abs=1e-5)


@pytest.mark.parametrize(("terminated", "expected"), [(FALSE, 10), (TRUE, 1)])
def test_truncation_bootstraps_and_termination_does_not(terminated, expected):
    one = np.ones(1)
    assert compute_gae(one, 0 * one, 10 * one, terminated, TRUE, 0.9, 0.95) == expected
    next_q = torch.tensor([10.0])
    assert dqn.compute_td_target(torch.ones(1), next_q, torch.tensor(terminated), 0.9) == expected


def test_clipped_ratio_has_zero_gradient():
    ratio = torch.tensor([1.5], requires_grad=True)
    objective = ppo.compute_clipped_objective(ratio, torch.ones(1), clip=0.1)
    objective.backward()
    assert (objective.item(), ratio.grad.item()) == pytest.approx((1.1, 0))
    assert ppo.compute_clipped_objective(ratio, -torch.ones(1), clip=0.1).item() == -1.5


def compute_ppo_advantages(steps, bonuses, episodic=True, truncate_after_step=None):
    """Return advantages [steps, heads] for a critic whose value equals the observation."""
    settings = ppo.PPOSettings(rollout_steps=len(steps), gae_lambda=0.95)
    actor, learner = (
        component_type(make_vector_spaces(), settings, np.random.default_rng(0), CPU)
        for component_type in (ppo.PPOActor, ppo.PPOLearner)
    )
    learner.reward_weights, learner.is_bonus_episodic = RewardWeights(task=1, bonus=0.5), episodic
    actor.policy.network.forward = learner.network.forward = lambda _, vectors, *__: (
        torch.zeros(len(vectors), 2),
        vectors.repeat(1, 2),
    )
    for step_index, (transition, bonus) in enumerate(zip(steps, bonuses, strict=True)):
        actor.select_actions(transition.observation)
        extras = actor.record_transition(transition) | {"bonus": np.array([bonus])}
        learner.add_transition(transition, extras)
        if step_index == truncate_after_step:
            actor.truncate_episodes()
            learner.truncate_episodes()
    assert learner.is_update_due()
    return learner.compute_advantages(ppo.stack_rollout(learner.rollout))[:, 0]


@pytest.mark.parametrize("end_flags", [{"truncated": True}, {}])
def test_ppo_bootstraps_from_final_observation_not_reset_observation(end_flags):
    steps = [
        make_transition([0], [2], **end_flags),
        make_transition([7], [0], first=True, terminated=True),
    ]
    result = compute_ppo_advantages(steps, [0, 0], truncate_after_step=None if end_flags else 0)
    assert result[:, TASK_HEAD] == pytest.approx([1.98, -7])


def test_bonus_raises_earlier_advantages_in_bonus_head_only():
    result = compute_ppo_advantages([make_transition([0], [0])] * 8, [0, 0, 0, 0, 0, 2, 0, 0])
    assert result[:, ppo.BONUS_HEAD] == pytest.approx([*0.9405 ** np.arange(5, -1, -1), 0, 0])
    assert not result[:, TASK_HEAD].any()


@pytest.mark.parametrize(("episodic", "expected"), [(True, 0), (False, 0.9405)])
def test_only_lifelong_bonus_propagates_across_episode_end(episodic, expected):
    steps = [
        make_transition([0], [0], terminated=True),
        make_transition([0], [0], first=True, reward=1),
    ]
    assert compute_ppo_advantages(steps, [0, 2], episodic)[0] == pytest.approx([0, expected])


def test_epsilon_greedy():
    settings = dqn.DQNSettings(epsilon_steps=1_000_000)
    actor = dqn.DQNActor(make_vector_spaces(), settings, np.random.default_rng(0), CPU)
    actor.step_count = 500_000
    actor.policy.network.forward = lambda *_: torch.eye(2)[[1] * 20_000]
    greedy = np.mean(actor.select_actions(make_transition([0], [0]).observation) == 1)
    assert actor.policy.epsilon == pytest.approx(0.505)
    assert greedy == pytest.approx(1 - 0.505 + 0.505 / 2, abs=0.01)


@given(
    lengths=st.lists(st.integers(1, 6), min_size=2, max_size=12),
    capacity=st.integers(1, 30),
    depth=st.integers(1, 4),
)
def test_replay_buffer_returns_original_frame_stacks_after_checkpoint(lengths, capacity, depth):
    spaces = make_vector_spaces(num_envs=2)
    buffer = replay.ReplayBuffer(spaces, capacity, depth)
    # PPO's actor reports the stacks that a frame-stacking policy acts on.
    actor = ppo.PPOActor(spaces, ppo.PPOSettings(frame_stack=depth), np.random.default_rng(0), CPU)
    actor.policy.network.forward = lambda *_: (torch.zeros(2, 2), torch.zeros(2, 2))
    # Step t of episode e observes 10 e + t. Environment 1 runs the episodes in reverse order.
    episodes = [[(10 * e + t, t == 0, t == n - 1) for t in range(n)] for e, n in enumerate(lengths)]
    expected_stacks, saved_shards = {}, {}
    for step_index, rows in enumerate(zip(sum(episodes, []), sum(episodes[::-1], []), strict=True)):  # noqa: RUF017
        before, first, last = np.transpose(rows)
        transition_ids = [2 * step_index, 2 * step_index + 1]
        transition = make_transition(before, before + 1, first=first, terminated=last)
        actor.select_actions(transition.observation)
        extras = actor.record_transition(transition)
        stacks = extras["stack"], extras["next_stack"]
        expected_stacks |= {
            transition_id: [s["vector"][env_index].tolist() for s in stacks]
            for env_index, transition_id in enumerate(transition_ids)
        }
        buffer.add(replace(transition, action=np.array(transition_ids)), np.zeros(2))
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(replay, "BLOCK_ROWS", 3)
            shards = buffer.get_shards().items()
        saved_shards = {
            n: saved_shards.get(n, p | {"observations": p["observations"].copy()})
            for n, p in shards
        }

    loaded = replay.ReplayBuffer(spaces, capacity, depth)
    loaded.load_state_dict(buffer.state_dict())
    loaded.load_shards(saved_shards)
    batch = loaded.sample(300, np.random.default_rng(0))
    for transition_id, stack, next_stack in zip(
        batch.action, batch.stack, batch.next_stack, strict=True
    ):
        assert [stack["vector"].tolist(), next_stack["vector"].tolist()] == expected_stacks[
            transition_id
        ]
        assert len({*stack["vector"] // 10, *next_stack["vector"] // 10}) == 1
    assert len(set(batch.action)) == min(len(expected_stacks), capacity + capacity % 2)


def test_replay_buffer_stores_each_stacked_frame_once():
    spaces = Spaces(32, (84, 84, 1), 4)
    arrays = vars(replay.ReplayBuffer(spaces, 100_000, stack_size=4)).values()
    actual_bytes = sum(array.nbytes for array in arrays if isinstance(array, np.ndarray))
    assert actual_bytes == pytest.approx(0.707e9, rel=0.01)
    assert dqn.DQNSettings(frame_stack=4).estimate_bytes(spaces, 10**6) == pytest.approx(
        actual_bytes, rel=0.01
    )


@pytest.mark.parametrize("method", ["ppo", "dqn"])
def test_nature_cnn_has_published_size_and_rejects_small_frames(method, no_reports):
    config = {"copies": 2, "agent": {"learner": {"network": "nature"}}}
    with pytest.raises(cairn.InputError, match=r"frame_size=\(30, 40\) is too small.*Raise it"):
        cairn.explore("treasure-hunt", method, 64, config=config)
    config["agent"]["learner"] |= {"frame_stack": 4}
    run = cairn.explore("treasure-hunt", method, 64, config=config | {"frame_size": [84, 84]})
    weights = RunDirectory(run.path).load().agent.learner["learner"]["network"]
    assert sum(w.numel() for name, w in weights.items() if "encoder" in name) == 1_684_128


def test_ppo_learns_cartpole():
    run = cairn.explore("CartPole-v1", "ppo", 50_000, config={"threads": 1})
    assert run.evaluate(10)["mean_return"] > 150  # a random policy scores 22


@pytest.mark.parametrize("stack", [1, 2])
def test_dqn_learns_short_corridor(stack):
    learner = {"epsilon_steps": 3000, "warm_up_steps": 500, "target_steps": 250, "discount": 0.9}
    config = {"threads": 1, "agent": {"learner": learner | {"frame_stack": stack}}}
    arguments = {"side": 2, "observation": "cell"}
    run = cairn.explore("corridor", "dqn", 6000, config=config, env_args=arguments)
    assert run.evaluate(10)["mean_steps"] < 6  # optimal: 4 steps; random policy: 40
