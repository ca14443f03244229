"""The reachability and belief encoders, the greedy cover and the landmark graph."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from factories import CPU
from grid_envs import make_dataset
from hypothesis import given
from hypothesis import strategies as st

from cairn.core.actions import NO_ACTION, ActionFactors
from cairn.core.encoders import to_tensors
from cairn.core.spaces import Spaces
from cairn.data.dataset import TrajectoryDataset
from cairn.graph.landmarks import DISTANCE_SCALES, build_graph, choose_distance_scale
from cairn.graph.outliers import reassign_outliers
from cairn.graph.settings import GraphSettings
from cairn.graph.shortcuts import match_sequences
from cairn.networks.belief import RecurrentBeliefEncoder
from cairn.networks.contrastive import compute_info_nce, normalize
from cairn.networks.cover import find_greedy_cover, find_nearest, find_nearest_locally
from cairn.networks.reachability import FRAME_EMBEDDING_SIZE
from cairn.networks.settings import NetworkSettings
from cairn.networks.state_encoder import Embeddings, StateEncoder
from cairn.networks.static_noise import swap_static_noise

SIMILARITY_TOLERANCE = 0.02  # of a similarity in bfloat16


def sample_unit_vectors(seed, count):
    return normalize(torch.randn(count, 4, generator=torch.Generator().manual_seed(seed)))


def test_info_nce_matches_analytic_values():
    assert compute_info_nce(torch.eye(2), torch.eye(2).flip(0)) == pytest.approx(
        math.log(1 + math.e**10)
    )
    same = normalize(torch.ones(8, 3))
    assert compute_info_nce(same, same) == pytest.approx(math.log(8))


@given(st.integers(0, 99), st.integers(1, 200))
def test_find_nearest_matches_brute_force(seed, count):
    vectors, centers = sample_unit_vectors(seed, 50), sample_unit_vectors(seed + 100, count)
    index, similarity = find_nearest(vectors, centers)
    similarities = (vectors @ centers.T).numpy()
    assert similarity == pytest.approx(similarities[np.arange(50), index], abs=1e-5)
    assert similarity == pytest.approx(similarities.max(1), abs=SIMILARITY_TOLERANCE)


def test_local_nearest_search_matches_global_search(monkeypatch):
    monkeypatch.setattr("cairn.networks.cover.MAX_CANDIDATE_CENTERS", 100)
    monkeypatch.setattr("cairn.networks.cover.GROUP_ROWS", 50)
    angles = torch.rand(2000, generator=torch.Generator().manual_seed(0)) * 2 * math.pi
    belief_embeddings, centers = torch.stack([angles.cos(), angles.sin()], 1), np.arange(0, 2000, 5)
    vectors = normalize(torch.cat([belief_embeddings, sample_unit_vectors(0, 2000) / 5], 1))
    index, similarity = find_nearest_locally(vectors, centers, belief_embeddings)
    assert similarity == pytest.approx((vectors * vectors[centers[index]]).sum(1), abs=1e-5)
    assert similarity == pytest.approx(
        find_nearest(vectors, vectors[centers])[1], abs=SIMILARITY_TOLERANCE
    )


@given(st.integers(0, 99), st.integers(1, 2500), st.floats(0.5, 0.95))
def test_greedy_cover_is_complete_and_separated(seed, count, similarity):
    vectors = sample_unit_vectors(seed, count)
    centers = vectors[find_greedy_cover(vectors, similarity, 10_000, np.random.default_rng(seed))]
    assert (vectors @ centers.T).amax(1).min() >= similarity - SIMILARITY_TOLERANCE
    assert (centers @ centers.T).triu(1).max() < similarity + SIMILARITY_TOLERANCE


def test_greedy_cover_respects_size_limit():
    assert (
        len(find_greedy_cover(sample_unit_vectors(0, 500), 0.99, 20, np.random.default_rng(0)))
        == 20
    )


def test_edges_are_counted_once_per_episode():
    trajectories = [np.repeat(trajectory, 3) for trajectory in ([0, 1, 0, 1, 2], [0, 1], [3])]
    dataset = make_dataset(*trajectories)
    state_ids = np.concatenate(trajectories)
    embeddings = Embeddings(*[torch.eye(4)[state_ids]] * 3)
    graph = build_graph(dataset, embeddings, GraphSettings(), np.random.default_rng(0))
    order = state_ids[graph.step_indices].argsort()
    assert graph.episode_counts[order].tolist() == [2, 2, 1, 1]
    edge_counts = graph.edge_counts.toarray()[np.ix_(order, order)]
    assert edge_counts.tolist() == [[0, 2, 0, 0], [1, 0, 1, 0], [0, 0, 0, 0], [0, 0, 0, 0]]


def test_online_embeddings_match_batch_embeddings():
    torch.manual_seed(0)
    rng = np.random.default_rng(0)
    dataset = make_dataset(rng.integers(256, size=40), rng.integers(256, size=75))
    state_encoder = StateEncoder(Spaces(1, (12, 12, 1), 2), NetworkSettings())
    _, stored, _ = state_encoder.fit(dataset, 3, 3, rng)
    recurrent_state = state_encoder.belief.get_initial_state(1)
    for step_index in np.arange(40, 115)[:, None]:
        previous_state = recurrent_state
        inputs = to_tensors(dataset.get_observations(step_index), CPU)
        previous_actions = torch.as_tensor(dataset.previous_action[step_index])
        online, recurrent_state = state_encoder(*inputs, previous_actions, recurrent_state)
        assert (online.frame_embedding * stored.frame_embedding[step_index]).sum() > 0.999
        assert (online.belief_embedding * stored.belief_embedding[step_index]).sum() > 0.999
    recomputed_state = state_encoder.recompute_recurrent_state(dataset, stored.frame_embedding, 1)
    assert (
        torch.cosine_similarity(recomputed_state.flatten(), previous_state.flatten(), dim=0) > 0.999
    )


def test_belief_embedding_separates_aliased_corridors():
    # Frames 1 and 2 are distinct doors, 3 and 4 their rooms, and 0 both corridors in between.
    trajectories = [[door] * 4 + [0] * 36 + [door + 2] * 10 for door in (1, 2)]
    dataset, frame_embeddings = (
        make_dataset(*trajectories),
        torch.eye(FRAME_EMBEDDING_SIZE)[np.concatenate(trajectories)],
    )
    torch.manual_seed(0)
    belief = RecurrentBeliefEncoder(ActionFactors((2,)), NetworkSettings())
    belief.fit(dataset, frame_embeddings, np.ones(100), 100, np.random.default_rng(0))
    belief_embeddings = belief.compute_beliefs(dataset, frame_embeddings).belief_embedding
    assert belief_embeddings[35] @ belief_embeddings[36] > 0.95
    assert belief_embeddings[35] @ belief_embeddings[85] < 0.8


def test_distance_scale_increases_only_for_similar_embeddings():
    rng = np.random.default_rng(0)
    embeddings = torch.tensor(rng.normal(size=(300, 64)))
    assert choose_distance_scale(normalize(embeddings), rng) == 1
    # The cosine distances are about 1 / (1 + 3.5²) = 0.075.
    assert choose_distance_scale(normalize(embeddings + 3.5), rng) == 4
    assert choose_distance_scale(normalize(embeddings * 0 + 1), rng) == DISTANCE_SCALES[-1]


def test_tabular_graph_adds_landmark_for_new_observation():
    trajectories = [[0, 1] * 20, [0, 1] * 19 + [0, 2]]
    identical = normalize(torch.ones(80, 4))  # all embeddings are identical
    rng = np.random.default_rng(0)
    graph = build_graph(
        make_dataset(*trajectories),
        Embeddings(identical, identical, identical),
        GraphSettings(),
        rng,
    )
    assert sorted(graph.episode_counts) == [1, 2, 2]
    assert (
        len(
            build_graph(make_dataset(range(80)), Embeddings(*[identical] * 3), GraphSettings(), rng)
        )
        == 1
    )


@given(st.integers(0, 99))
def test_outlier_is_reassigned_and_inliers_are_unchanged(seed):
    rng = np.random.default_rng(seed)
    trajectories = [np.arange(300).repeat(3)] * 4
    expected = np.concatenate(trajectories)
    outlier_index, assignments = 900 + 3 * rng.integers(20, 100), expected.copy()
    assignments[outlier_index : outlier_index + 3] += 180
    similarities, step_indices = rng.random(len(expected)), 3 * np.arange(300)
    similarities[step_indices] = 1
    actual = reassign_outliers(
        make_dataset(*trajectories), assignments, similarities, step_indices, rng
    )
    assert np.abs(actual - expected).max() <= 5
    assert np.mean(actual == expected) > 0.99


@pytest.mark.parametrize("corner", [(0, 0), (7, 13), (20, 26)])
@pytest.mark.parametrize("levels", [2, 256])
def test_static_noise_is_swapped_and_recurring_pattern_is_kept(corner, levels):
    rng = np.random.default_rng(0)
    first, second = rng.integers(256, size=(2, 128, 30, 40, 3), dtype=np.uint8)
    tv = np.s_[:, corner[0] : corner[0] + 10, corner[1] : corner[1] + 14]
    key = np.s_[:, :4, -4:]
    first[tv] = second[tv] = rng.integers(levels, size=first[tv].shape) * (255 // (levels - 1))
    first[key] = second[key] = rng.choice([0, 200], (128, 1, 1, 1))
    swapped = swap_static_noise(first, second, np.arange(128))
    assert np.mean(swapped[tv] == np.roll(second, -1, axis=0)[tv]) > 0.97
    assert (swapped[key] == second[key]).all()
    swapped[tv] = second[tv]
    assert np.mean(swapped == second) > 0.999


def test_noise_swap_skips_identical_frames_and_single_group_batches():
    frames = np.random.default_rng(0).integers(256, size=(16, 12, 12, 3), dtype=np.uint8)
    assert (swap_static_noise(frames, frames, np.arange(16)) == frames).all()
    moved = np.concatenate([frames[:, :4], 255 - frames[:, 4:]], axis=1)
    assert (swap_static_noise(frames, moved, np.zeros(16)) == moved).all()


def test_shortcut_requires_matching_sequence():
    trajectory = np.array([*range(30), *range(5, 25), *range(30, 45), 2, *range(45, 60)])
    pairs = match_sequences(torch.eye(60)[trajectory], 0.8)
    assert pairs.tolist() == [[i, i + 25] for i in range(5, 25)]
    assert np.diff(match_sequences(torch.eye(2)[[0] * 40], 0.8)).min() == 6


def test_missing_demonstration_actions_are_inferred():
    rng = np.random.default_rng(0)
    actions = np.repeat(rng.integers(2, size=(9, 3)), 20, axis=1)
    trajectories = 128 + np.cumsum(np.hstack([np.zeros((9, 1)), 4 * actions - 2]), axis=1)
    episodes = [
        replace(episode, actions=episode_actions)
        for episode, episode_actions in zip(
            make_dataset(*trajectories).episodes, actions, strict=True
        )
    ]
    dataset = TrajectoryDataset([*episodes, replace(episodes[0], actions=np.full(60, NO_ACTION))])
    torch.manual_seed(0)
    state_encoder = StateEncoder(Spaces(1, (12, 12, 1), 2), NetworkSettings())
    dataset, _, _ = state_encoder.fit(dataset, 150, 1, rng)
    assert np.mean(dataset.action[-61:-1] == actions[0]) > 0.75
    assert (dataset.previous_action[-60:] == dataset.action[-61:-1]).all()
