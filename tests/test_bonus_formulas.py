"""Each bonus against analytically derived values. Known functions replace the networks."""

import numpy as np
import pytest
import torch
from factories import (
    compute_episode_bonuses,
    make_bonus,
    make_observations,
    make_transition,
    make_vector_spaces,
)
from grid_envs import make_dataset
from hypothesis import given
from hypothesis import strategies as st

from cairn.bonuses import bottleneck, comparator, ecr, ecr_map, pseudo_count
from cairn.bonuses.dynamics import DYNAMICS_FEATURE_SIZE
from cairn.core.statistics import ReturnScale, RunningMoments
from cairn.data.transition import Transition
from cairn.training.migrations.format_5_agents import upgrade_normalizer

FOUR_TRANSITIONS = make_transition([0, 1, 2, 3], [1, 1, 4, 0], action=[0, 1, 0, 1])


def get_vectors(observations):
    return torch.tensor(observations["vector"])


def encode_one_hot(observations):
    return torch.eye(DYNAMICS_FEATURE_SIZE)[get_vectors(observations)[:, 0].long()]


def test_count_bonus_is_inverse_square_root_of_visit_count():
    bonuses = compute_episode_bonuses(make_bonus("count", code="table"), [0, 1, 1, 2, 1, 1])
    assert bonuses == pytest.approx([1, 2**-0.5, 1, 3**-0.5, 0.5])


def test_simhash_hamming_distance_is_proportional_to_angle():
    bonus = make_bonus("count", make_vector_spaces(size=2), bits=4096)
    a, b = bonus.compute_simhash(make_observations([(1000, 0), (500, 866)]))
    assert np.mean(a != b) == pytest.approx(1 / 3, abs=0.02)
    assert compute_episode_bonuses(make_bonus("count"), [0, 0.5, 0.5001, 1]) == pytest.approx(
        [1, 2**-0.5, 1]
    )


def test_pseudo_count_of_empirical_distribution_equals_count():
    assert pseudo_count.compute_pseudo_count(np.log(2 / 10), np.log(3 / 11)) == pytest.approx(2)
    assert pseudo_count.compute_pseudo_count(-5000.0, -5000 + np.log(1.25)) == pytest.approx(4)


def test_pseudo_count_bonus():
    # With one symbol of 8 levels, N is the previous visit count plus the prior's 1/8.
    bonuses = compute_episode_bonuses(make_bonus("pseudo-count"), [0, 1, 1, -1, 1])
    assert bonuses == pytest.approx((np.array([0, 1, 0, 2]) + 1 / 8 + 0.01) ** -0.5)


def test_density_model_sums_to_one():
    model = pseudo_count.ContextModel(np.array([[-1, 0, 1], [-1, -1, 0]]), levels=2)
    for row in np.random.default_rng(0).integers(2, size=(9, 3)):
        model.update_counts(row)
    saved, total = {k: np.copy(v) for k, v in model.state_dict().items()}, 0
    for row in np.ndindex(2, 2, 2):
        model.load_state_dict({key: value.copy() for key, value in saved.items()})
        total += np.exp(model.update_counts(np.array(row))[0])
    assert total == pytest.approx(1)


def test_icm_reward_and_loss():
    icm = make_bonus("icm")
    icm.feature_encoder.forward = lambda observations: get_vectors(observations).expand(
        -1, DYNAMICS_FEATURE_SIZE
    )
    icm.forward_model = lambda before, action: before + 1
    # The errors are 0, 1, 1 and 4 times a vector of length 1.
    assert icm.reward(FOUR_TRANSITIONS).tolist() == [0, 0.5, 0.5, 8]
    icm.inverse_model.layers.forward = lambda codes: torch.zeros(len(codes), 2)
    assert icm.compute_loss(FOUR_TRANSITIONS).item() == pytest.approx(
        10 * (0.8 * np.log(2) + 0.2 * 2.25)
    )


def patch_prediction_error(bonus):
    """Patch the networks so that the prediction error equals the observation."""
    for network, factor in ((bonus.predictor, 3), (bonus.target, 2)):
        network[0].encode = lambda frames, vectors: vectors
        network[1].forward = lambda features, factor=factor: factor * features
    return bonus


def test_rnd_reward_is_squared_error_on_normalized_observations():
    rnd = patch_prediction_error(make_bonus("rnd"))
    assert rnd.reward(FOUR_TRANSITIONS).tolist() == [1, 1, 16, 0]
    # The mean is 1 and the standard deviation 0.5, so 4 normalizes to 6 and is clipped to 5.
    rnd.observation_normalizer.add(make_observations([0.5, 1.5]))
    assert rnd.reward(FOUR_TRANSITIONS) == pytest.approx([0, 0, 25, 4], rel=1e-3)


def test_rnd_target_network_is_frozen():
    rnd = make_bonus("rnd")
    before = [[p.clone() for p in net.parameters()] for net in (rnd.target, rnd.predictor)]
    rnd.update(FOUR_TRANSITIONS)
    assert all(map(torch.equal, before[0], rnd.target.parameters(), strict=True))
    assert not any(map(torch.equal, before[1], rnd.predictor.parameters(), strict=True))


def test_noveld_rewards_novelty_increase_on_first_visit():
    noveld = patch_prediction_error(make_bonus("noveld"))
    assert compute_episode_bonuses(noveld, [1, 2, 0.5, 2, 1, 4]) == [1.5, 0, 0, 0, 3.5]
    assert compute_episode_bonuses(noveld, [1, 2]) == [1.5]


def test_disagreement_is_ensemble_prediction_variance():
    bonus = make_bonus("disagreement", members=3)
    bonus.feature_encoder.forward = get_vectors
    for factor, member in enumerate(bonus.ensemble):
        member.forward = lambda before, action, factor=factor: factor * before
    assert bonus.reward(FOUR_TRANSITIONS) == pytest.approx(np.array([0, 1, 4, 9]) * 2 / 3)


def test_e3b_counts_one_hot_codes_and_resets_each_episode():
    e3b = make_bonus("e3b")
    e3b.feature_encoder.forward = encode_one_hot
    for _ in range(2):
        assert compute_episode_bonuses(e3b, [0, 1, 1, 1, 0]) == pytest.approx(
            [10, 1 / 1.1, 1 / 2.1, 1 / 1.1]
        )


def test_e3b_equals_direct_inversion():
    e3b = make_bonus("e3b", make_vector_spaces(size=DYNAMICS_FEATURE_SIZE))
    e3b.feature_encoder.forward = get_vectors
    codes = np.random.default_rng(0).normal(size=(200, DYNAMICS_FEATURE_SIZE))
    covariance = 0.1 * np.eye(DYNAMICS_FEATURE_SIZE) + codes[:-1].T @ codes[:-1]
    expected = codes[-1] @ np.linalg.inv(covariance) @ codes[-1]
    assert compute_episode_bonuses(e3b, codes)[-1] == pytest.approx(expected, rel=1e-4)


def test_bottleneck_reward_is_kl_divergence():
    ones = torch.ones(1, 64)
    assert bottleneck.compute_kl_divergence(0 * ones, ones).item() == 0
    assert bottleneck.compute_kl_divergence(ones, ones).item() == 32
    assert bottleneck.compute_kl_divergence(
        torch.zeros(1, 1), 2 * torch.ones(1, 1)
    ).item() == pytest.approx(0.80685, abs=1e-5)
    bonus = make_bonus("bottleneck")
    bonus.encode_posterior = lambda o: (get_vectors(o).expand(-1, 64), ones)
    assert bonus.reward(FOUR_TRANSITIONS).tolist() == [32, 32, 512, 0]
    # The untrained head predicts 0, so the loss is the mean squared return plus beta KL.
    assert bonus.compute_loss(make_transition([0], [1], reward=3)).item() == pytest.approx(
        9 + 0.032
    )


def test_bottleneck_predicts_returns_within_each_episode():
    bonus = make_bonus("bottleneck")
    steps = make_transition([0] * 4, [0] * 4, episode=[1, 1, 1, 2], reward=[0, 0, 1, 5])
    assert bonus.compute_returns(steps) == pytest.approx([0.88454, 0.9405, 1, 5], abs=1e-5)


def train_bottleneck(bonus, reward_scale):
    """Return the bonuses over updates whose largest reward is 0, then grows, then shrinks."""
    bonuses = []
    for rewards in [[0, 0, 0, 0], [0, 1, 0, 0.5], [0, -4, 0, 2], [0, 1, 0, 0]] * 3:
        bonus.update(
            make_transition([0, 1, 2, 3], [1, 2, 3, 4], reward=reward_scale * np.array(rewards))
        )
        bonuses.append(bonus.reward(FOUR_TRANSITIONS))
    return np.array(bonuses)


@pytest.mark.parametrize("reward_scale", [1000, 0.001])
def test_bottleneck_is_invariant_to_the_reward_scale(reward_scale):
    expected = train_bottleneck(make_bonus("bottleneck"), 1)
    bonuses = train_bottleneck(make_bonus("bottleneck"), reward_scale)
    assert bonuses == pytest.approx(expected, rel=1e-4)
    assert train_bottleneck(make_bonus("bottleneck"), 0) != pytest.approx(expected, rel=1e-2)


def test_bottleneck_leaves_unit_rewards_unchanged():
    bonus = make_bonus("bottleneck")
    for rewards in [0, 0], [0, 1], [-1, 0], [0, 0]:
        assert bonus.normalize_rewards(np.float32(rewards)).tolist() == rewards


def test_bottleneck_loads_a_state_without_a_reward_scale():
    original, loaded = make_bonus("bottleneck"), make_bonus("bottleneck")
    original.normalize_rewards = lambda rewards: rewards  # as in version 0.8.1
    train_bottleneck(original, 1000)
    del original.normalize_rewards
    state = original.state_dict()
    del state["max_abs_reward"]
    upgraded = upgrade_normalizer({"bonus": state, "_figures": {}}, is_user_bonus=False)
    loaded.load_state_dict(upgraded["bonus"])
    assert (loaded.reward(FOUR_TRANSITIONS) == original.reward(FOUR_TRANSITIONS)).all()
    loaded.normalize_rewards(np.float32([1000]))
    codes = torch.ones(1, bottleneck.LATENT_SIZE)
    assert 1000 * loaded.head(codes).item() == pytest.approx(original.head(codes).item(), rel=1e-4)


def patch_exact_matching(bonus):
    bonus.is_fitted, bonus.embed_observations = True, encode_one_hot
    bonus.compute_reachability = lambda left, right: (left @ right.mT).numpy()
    return bonus


@given(st.lists(st.floats(0, 1), min_size=1, max_size=9), st.floats(0, 100))
def test_percentile_ignores_unused_slots(values, rank):
    padded = np.array([[*values, 7.0, -7.0]])
    assert ecr.compute_row_percentiles(padded, np.array([len(values)]), rank) == pytest.approx(
        np.percentile(values, rank)
    )


def test_ecr_reward_uses_ninetieth_percentile():
    bonus = patch_exact_matching(make_bonus("ecr"))

    def compute_reward(similarities):
        bonus.memory_sizes[0] = len(similarities)
        bonus.compute_reachability = lambda *_: np.array([[[*similarities, 1]]])
        return 0.03 * bonus.reward(make_transition([0], [1]))[0]  # the paper's alpha

    assert compute_reward([]) == pytest.approx(0.015)
    assert compute_reward(np.linspace(0, 1, 11)) == pytest.approx(-0.012)
    assert compute_reward([1] + [0] * 199) == pytest.approx(0.015)


def test_ecr_stores_novel_embeddings_and_resets_each_episode():
    bonus = patch_exact_matching(make_bonus("ecr", percentile=100, memory_size=3))
    for _ in range(2):
        assert compute_episode_bonuses(bonus, [0, 0, 1, 0, 1, 2]) == [-0.5, 0.5, -0.5, -0.5, 0.5]
    assert bonus.reward(make_transition([2], [3], truncated=True)) == 0
    assert bonus.memory_sizes.tolist() == [3]


def test_persistent_ecr_gives_no_novelty_reward_for_repeated_episode():
    bonus = patch_exact_matching(make_bonus("ecr-persistent", make_vector_spaces(num_envs=2)))
    assert compute_episode_bonuses(bonus, [0, 1, 2, 3]) == [0.5] * 3
    assert compute_episode_bonuses(bonus, [0, 1, 2, 3]) == [-0.5] * 3
    assert bonus.reward(make_transition([3, 3], [4, 4])).tolist() == [0.5, 0.5]
    assert bonus.memory_sizes.tolist() == [4]


@given(st.lists(st.integers(2, 80), min_size=1, max_size=6))
def test_reachability_pairs_stay_within_an_episode(lengths):
    dataset = make_dataset(*map(range, lengths))
    first, second = comparator.sample_positive_pairs(dataset, 5, np.random.default_rng(0))
    episodes = dataset.episode[np.hstack([first, second])]
    assert (episodes == episodes[:, :1]).all()
    assert set((second - first).ravel()) <= {1, 2, 3, 4, 5}


def test_reachability_labels_exclude_intermediate_distances():
    close, far = comparator.label_pairs(np.array([[30]]), np.array([[30, 25, 36, 55, 4]]), 5, 5)
    assert close.ravel().tolist() == [False, True, False, False, False]
    assert far.ravel().tolist() == [False, False, False, False, True]


def test_landmark_requires_three_consecutive_novel_steps():
    bonus = patch_exact_matching(make_bonus("ecr-map"))
    assert compute_episode_bonuses(bonus, [0, 1, 1, 1]) == pytest.approx([-0.02, -0.02, 0.18])
    assert compute_episode_bonuses(bonus, [0, 1, 1, 0, 1, 1, 0, 0]) == pytest.approx(
        [-0.02] * 5 + [-0.07] * 2
    )
    assert bonus.maps[0].creation_steps == [0]


def test_revisit_closes_loop_in_graph_summary():
    bonus = patch_exact_matching(make_bonus("ecr-map"))
    compute_episode_bonuses(bonus, [0, 1, 1, 1, 2, 2, 2, 3, 3, 3, 0, 0], episode=7)
    bonus.reward(make_transition([0], [0], truncated=True))
    assert bonus.maps[0].neighbors == [[1, 3], [0, 2], [1, 3], [2, 0]]
    assert bonus.get_graph_summary().step_ids.tolist() == [[7, 0], [7, 3], [7, 6], [7, 9]]


@given(st.lists(st.lists(st.sampled_from([0, 0.7, 1, 1]), min_size=8, max_size=8), max_size=20))
def test_episode_map_stays_connected(rows):
    graph = ecr_map.EpisodeMap()
    for row in np.repeat(rows, 3, axis=0):
        graph.record_step(row, 0.9, 0.6, can_add_landmark=len(graph.creation_steps) < 8)
    assert all(min(neighbors) < node for node, neighbors in enumerate(graph.neighbors) if node)


def test_landmark_threshold_adapts_to_insertion_rate():
    rates = (0.024, 0.03, 0.041)
    assert [ecr_map.adapt_threshold(0.9, rate) for rate in rates] == pytest.approx(
        [0.855, 0.9, 0.91]
    )


def test_return_scale_is_std_of_discounted_returns():
    scale, sums = ReturnScale(2, discount=0.5), []
    for rewards in [(1, 0), (0, 0), (0, 2)]:
        scale.add(np.arange(2), np.array(rewards))
        sums.append(scale.sums.tolist())
    assert sums == [[1, 0], [0.5, 0], [0.25, 2]]
    assert scale.scale == pytest.approx(np.std(sums))


@given(st.lists(st.lists(st.floats(-9, 9), min_size=1, max_size=5), min_size=1, max_size=5))
def test_running_moments_match_full_batch_moments(batches):
    moments = RunningMoments()
    for batch in batches:
        moments.add(np.array(batch))
    rows = np.concatenate(batches)
    assert (moments.mean, moments.variance) == pytest.approx((rows.mean(), rows.var()), abs=1e-9)


def test_transitions_slice_and_concatenate():
    assert Transition.join([FOUR_TRANSITIONS[:1], FOUR_TRANSITIONS[3:]]).action.tolist() == [0, 1]
