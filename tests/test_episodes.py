"""The episode buffer and dataset. No training sample crosses an episode boundary."""

import numpy as np
import pytest
import torch
from grid_envs import make_dataset
from hypothesis import given
from hypothesis import strategies as st

from cairn.core.actions import NO_ACTION, ActionFactors
from cairn.core.spaces import Spaces
from cairn.data.dataset import TrajectoryDataset
from cairn.data.samplers import WeightedSampler
from cairn.networks.belief import RecurrentBeliefEncoder
from cairn.networks.reachability import FRAME_EMBEDDING_SIZE, ReachabilityEncoder
from cairn.networks.settings import NetworkSettings
from cairn.policies.action_repeat import make_repeat_state, repeat_actions

lengths = st.lists(st.integers(2, 80), min_size=1, max_size=6)


def test_flat_index_of_two_episodes():
    dataset = make_dataset([1, 2, 3], [4, 5], rewards=[[0, 7], [9]], terminated=True)
    assert dataset.step.tolist() == [0, 1, 2, 0, 1]
    assert dataset.reward.tolist() == [0, 0, 7, 0, 9]
    assert dataset.previous_action.tolist() == [NO_ACTION, 1, 1, NO_ACTION, 1]
    assert dataset.is_terminal.tolist() == [False, False, True, False, True]
    assert dataset.get_observations(np.array([4, 0]))["frame"][:, 0, 0, 0].tolist() == [5, 1]
    assert dataset.get_step_ids(np.array([4])).tolist() == [[11, 1]]
    assert dataset.find_steps(np.array([[11, 1], [10, 2]])).tolist() == [4, 2]


def test_noop_steps_are_skipped_unless_rewarded_or_final():
    [episode] = make_dataset([1, 1, 1, 2, 2, 2, 3, 3], rewards=[[0, 0, 0, 0, 5, 0, 0]]).episodes
    episode.actions[:] = range(7)
    dataset = TrajectoryDataset([episode], skip_noops=True)
    assert dataset.action.tolist() == [2, 4, 5, 6, NO_ACTION]
    assert dataset.reward.tolist() == [0, 0, 5, 0, 0]
    assert dataset.get_observations(np.arange(5))["frame"][:, 0, 0, 0].tolist() == [1, 2, 2, 3, 3]
    assert dataset.get_step_ids(np.arange(5))[:, 1].tolist() == [2, 4, 5, 6, 7]
    assert dataset.find_steps(np.array([[10, 0], [10, 3], [10, 7]])).tolist() == [0, 1, 4]


@given(lengths, st.integers(-100, 100))
def test_shift_is_clipped_to_episode(lengths, steps):
    dataset = make_dataset(*map(range, lengths))
    shifted = dataset.shift(np.arange(len(dataset)), steps)
    assert (dataset.episode[shifted] == dataset.episode).all()
    last = np.array(lengths)[dataset.episode] - 1
    assert (dataset.step[shifted] == np.clip(dataset.step + steps, 0, last)).all()


def test_reachability_encoder_trains_on_near_pairs_within_episode():
    dataset = make_dataset(range(20), range(20, 22), range(22, 25), range(25, 60))
    encoder, batches = (
        ReachabilityEncoder(Spaces(1, (12, 12, 1), 2), NetworkSettings(near_steps=7)),
        [],
    )
    encode = encoder.encode

    def record_and_encode(observations):
        batches.append(observations["frame"][:, 0, 0, 0].copy())
        return encode(observations)

    encoder.encode = record_and_encode
    encoder.fit(dataset, np.ones(len(dataset)), 4, np.random.default_rng(0))
    first, second = np.hstack([batch.astype(int).reshape(2, -1) for batch in batches])
    assert (dataset.episode[first] == dataset.episode[second]).all()
    assert set(second - first) == set(range(1, 8))


def test_belief_encoder_predicts_frames_within_episode(monkeypatch):
    dataset = make_dataset(range(3), range(45), range(5), range(33))
    frame_embeddings = torch.eye(FRAME_EMBEDDING_SIZE)[dataset.episode]
    belief, pairs = RecurrentBeliefEncoder(ActionFactors((2,)), NetworkSettings()), []
    # Identity networks pass the episode index through to the loss.
    monkeypatch.setattr(belief, "forward", lambda v, _, state: (v.repeat(1, 1, 2), state))
    monkeypatch.setattr(belief.projection, "forward", lambda lstm_output: lstm_output[:, :32])
    monkeypatch.setattr(
        belief.future_encoder, "forward", lambda frame_embedding: frame_embedding[:, :32]
    )
    monkeypatch.setattr(belief, "run_gradient_steps", lambda loss, *_: loss())
    monkeypatch.setattr("cairn.networks.belief.compute_info_nce", lambda *pair: pairs.append(pair))
    belief.fit(dataset, frame_embeddings, np.ones(len(dataset)), 1, np.random.default_rng(0))
    [(anchors, positives)] = pairs
    assert anchors.argmax(1).tolist() == positives.argmax(1).tolist()
    assert set(anchors.argmax(1).tolist()) == {0, 1, 2, 3}


def test_weighted_sampler_matches_weights():
    samples = WeightedSampler(np.array([0, 1, 0, 3, 0]), np.random.default_rng(0)).draw(20_000)
    assert np.bincount(samples, minlength=5) / 20_000 == pytest.approx(
        [0, 0.25, 0, 0.75, 0], abs=0.01
    )


def test_action_repeats_are_zipf_distributed_and_capped():
    state, rng = make_repeat_state(1), np.random.default_rng(0)
    _, repeat_counts = np.unique(
        [repeat_actions(np.array([t]), state, 8, rng) for t in range(10_000)], return_counts=True
    )
    assert repeat_counts.max() == 8
    assert np.mean(repeat_counts == 1) == pytest.approx(6 / np.pi**2, abs=0.02)
