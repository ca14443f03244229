"""Reproduces the observations of an episode that was recorded as actions."""

from collections.abc import Iterator

import numpy as np

from cairn.core.errors import InputError
from cairn.envs.vector_env import VectorEnv
from cairn.training.archive import EpisodeArchive
from cairn.training.chunks import ChunkStore
from cairn.training.raw_observations import LeafReader, compute_checksum
from cairn.training.recording import Recording, get_first_row_action, to_columns


def replay_recording(
    envs: VectorEnv, archive: EpisodeArchive, recording: Recording, store: ChunkStore
) -> Iterator[list[np.ndarray]]:
    """Yield one row at a time, with the columns of a recording that holds observations.

    `envs` has one environment. Exhaust the iterator, which then checks the last observation.
    """
    leaf_reader = LeafReader(archive.observation_space.to_space())
    [actions] = store.read(recording.chunks[0])
    result = envs.reset_single(recording.reset_key or 0)
    if recording.reset_key is None:
        assert archive.start_observation
        envs.restore_simulator_states({0: archive.start_state})
        yield store.read(archive.start_observation)
    else:
        yield to_columns(
            get_first_row_action(envs.spaces), 0.0, leaf_reader.copy_leaves(result.observation)
        )
    checksum = None
    for step, action in enumerate(actions.tolist(), start=1):
        transition, _ = envs.step(np.array([action]))
        [result] = envs.step_results
        leaves = leaf_reader.copy_leaves(result.observation)
        yield to_columns(action, result.reward, leaves)
        if step == len(actions):
            checksum = compute_checksum(leaves)
        elif transition.ended[0]:
            break
    if checksum != recording.checksum:
        raise InputError(
            "Replaying an episode's actions gave other observations than in training. The "
            "environment has changed, or has randomness outside `np_random` and `save_state`."
        )
