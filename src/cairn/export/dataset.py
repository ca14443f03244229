"""Writes a run's recorded episodes as a Minari dataset."""

import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.spaces import Dict, Text, Tuple

from cairn.core.errors import InputError
from cairn.data.preprocessing.actions import ActionCodec
from cairn.data.preprocessing.observations import format_path, iterate_leaves
from cairn.data.space_codec import deserialize_space
from cairn.envs.registry import EnvSource
from cairn.envs.vector_env import VectorEnv
from cairn.training.archive import ArchivedEpisode, EpisodeArchive
from cairn.training.consistency import require_same_file, require_same_spaces
from cairn.training.evaluation import open_run_env
from cairn.training.history import RunHistory
from cairn.training.raw_observations import LeafReader
from cairn.training.replay import replay_recording
from cairn.training.run_directory import RunDirectory
from cairn.training.storage import explain_write_errors

MAX_ID_BYTES = 200  # file systems limit a name to 255
MAX_PADDING_FACTOR = 2  # HDF5 pads each array to whole blocks
ARRAY_OVERHEAD_BYTES = 6000


def export_dataset(
    run_directory: RunDirectory, env: EnvSource | None, dataset_id: str, successful_only: bool
) -> Path:
    """Holds one episode in memory at a time. The dataset appears only once it is complete."""
    if not (find_spec("minari") and find_spec("h5py")):
        raise InputError("Minari is missing. Install it: pip install 'cairn-rl[export]'.")
    from minari.namespace import create_namespace, list_local_namespaces

    config, history = run_directory.read_config(), run_directory.load().history
    episodes = _select_episodes(run_directory, history, successful_only)
    assert history.archive
    _require_supported_space(history.archive.observation_space.to_space())
    root, path = _resolve_dataset_path(dataset_id)
    _require_free_space(root, history.archive, episodes)
    with ExitStack() as stack:
        envs = None
        if any(episode.recording.checksum is not None for episode in episodes):
            require_same_file(config, history)
            config = config.model_copy(update={"copies": 1, "position": "", "success": ""})
            envs = stack.enter_context(open_run_env(config, history, env))
            require_same_spaces(history, envs)
        with explain_write_errors(path):
            # Minari lists no hidden directory, so not even a killed export leaves a dataset.
            temporary_path = Path(
                stack.enter_context(tempfile.TemporaryDirectory(prefix=".cairn-", dir=root)), "new"
            )
            temporary_path.mkdir()
            writer = _DatasetWriter(run_directory, history, envs)
            writer.write(temporary_path / "data", dataset_id, config.method, episodes)
            namespace = dataset_id.rpartition("/")[0]
            if namespace and namespace not in list_local_namespaces():
                create_namespace(namespace)
            _require_unused(path)  # again; and `rename` replaces no directory that has content
            temporary_path.rename(path)
    return path


class _DatasetWriter:
    def __init__(
        self, run_directory: RunDirectory, history: RunHistory, envs: VectorEnv | None
    ) -> None:
        assert history.archive
        assert history.env_spaces
        self._archive: EpisodeArchive = history.archive
        self._history, self._envs, self._store = history, envs, run_directory.chunk_store
        self._observation_space = self._archive.observation_space.to_space()
        self._leaf_spaces = LeafReader(self._observation_space).spaces
        self._action_space = deserialize_space(history.env_spaces.action_space)
        self._action_codec = ActionCodec(self._action_space, history.encoding)

    def write(
        self, data_path: Path, dataset_id: str, method: str, episodes: list[ArchivedEpisode]
    ) -> None:
        """`minari.create_dataset_from_buffers` would write straight to the final path."""
        import minari
        from minari.dataset.minari_storage import MinariStorage

        history, env_spec = self._history, self._archive.env_spec
        storage = MinariStorage.new(
            data_path,
            self._observation_space,
            self._action_space,
            EnvSpec.from_json(env_spec) if env_spec else None,
            jpeg_encoding=False,
        )
        storage.update_episodes(map(self._make_buffer, episodes))
        storage.update_episode_metadata(map(self._make_episode_metadata, episodes))
        kind = "Trajectories across simulator restores" if history.uses_restore else "Episodes"
        storage.update_metadata(
            {
                "dataset_id": dataset_id,
                "minari_version": minari.__version__,
                "algorithm_name": method,
                "description": f"{kind} from {history.steps:,} steps of training with Cairn.",
                "success_criterion": history.success_rule.criterion,
            }
        )

    def _make_buffer(self, episode: ArchivedEpisode) -> Any:
        from minari.data_collector import EpisodeBuffer

        columns = zip(*self._read_blocks(episode), strict=True)
        agent_actions, rewards, *leaves = map(np.concatenate, columns)
        actions = [self._action_codec.decode(action) for action in agent_actions[1:].tolist()]
        is_last = np.arange(len(actions)) == len(actions) - 1
        is_terminated = episode.outcome.final_reward is not None
        parts = dict(zip(self._leaf_spaces, leaves, strict=True))
        return EpisodeBuffer(
            observations=_nest_leaves(self._observation_space, parts),
            actions=np.array(actions, self._action_space.dtype),
            rewards=rewards[1:],
            terminations=is_last & is_terminated,
            truncations=is_last & (not is_terminated),
            infos={},
        )

    def _make_episode_metadata(self, episode: ArchivedEpisode) -> dict[str, Any]:
        return {
            "is_success": episode.outcome.is_success(self._history.success_rule),
            "run_episode_id": episode.episode_id,
            "first_step": episode.recording.first_step,
        }

    def _read_blocks(self, episode: ArchivedEpisode) -> Iterator[list[np.ndarray]]:
        if episode.recording.checksum is None:
            return map(self._store.read, episode.recording.chunks)
        assert self._envs
        return replay_recording(self._envs, self._archive, episode.recording, self._store)


def _select_episodes(
    run_directory: RunDirectory, history: RunHistory, successful_only: bool
) -> list[ArchivedEpisode]:
    path, rule = run_directory.path, history.success_rule
    if not history.archive:
        raise InputError(
            f"{path} has no episodes: an earlier release or record_episodes = false records none. "
            "With record_episodes = true, resume it with a larger --steps, or start a new run."
        )
    episodes = list(history.archive.episodes.values())
    if not episodes:
        raise InputError(f"{path} has no recorded episode. Train for longer, or start a new run.")
    if not successful_only:
        return episodes
    if successes := [episode for episode in episodes if episode.outcome.is_success(rule)]:
        return successes
    if not rule.criterion:
        raise InputError(
            f"Success is undefined in {path}. Leave out --successful-only, "
            "or start a run with --success MODULE:FUNCTION."
        )
    raise InputError(
        f"{path} has no recorded successful episode. "
        "Leave out --successful-only, or train for longer with `cairn resume`."
    )


def _require_supported_space(space: gym.Space) -> None:
    supported_paths = LeafReader(space).spaces
    for path, _ in iterate_leaves(space):
        if path not in supported_paths:
            raise InputError(
                f"Minari cannot store {format_path(path)}, whose space is not Box, Discrete, "
                "MultiDiscrete, MultiBinary or Text. Wrap the environment to convert or remove it."
            )
    if isinstance(space, Dict):
        for key in space:
            if not isinstance(key, str) or "/" in key or key in ("", "."):
                raise InputError(
                    f"Minari cannot store the observation key {key!r}. "
                    "Wrap the environment so that its keys are names without a slash."
                )
    if isinstance(space, Dict | Tuple):
        for part in space.values() if isinstance(space, Dict) else space:
            _require_supported_space(part)


def _resolve_dataset_path(dataset_id: str) -> tuple[Path, Path]:
    """Minari's root directory, and the unused path of the dataset within it."""
    from minari.dataset.minari_dataset import DATASET_ID_RE
    from minari.storage import get_dataset_path

    match = DATASET_ID_RE.fullmatch(dataset_id)
    namespaces = dataset_id.split("/")[:-1]
    # Minari takes any directory that contains `data` for a dataset, and hides those beside it.
    is_valid = match and match["version"] and not {"", "data"} & set(namespaces)
    if not is_valid or len(os.fsencode(dataset_id)) > MAX_ID_BYTES:
        raise InputError(
            f"{dataset_id!r} is not a dataset id. Give NAME-v0 or NAMESPACE/NAME-v0, of letters, "
            "digits, - and _. A namespace has two characters or more, and is not `data`."
        )
    try:
        root = get_dataset_path().absolute()
    except OSError as error:
        raise InputError(
            f"Cannot create {error.filename}: {error.strerror}. Set MINARI_DATASETS_PATH."
        ) from None
    _require_unused(path := root / dataset_id)
    for parent in path.parents[: len(namespaces)]:
        if parent.is_file() or (parent / "data").exists():
            raise InputError(f"{parent} is a file or a dataset. Choose another namespace.")
    return root, path


def _require_unused(path: Path) -> None:
    if path.exists(follow_symlinks=False):
        raise InputError(f"The dataset {path} already exists. Choose another name or version.")


def _require_free_space(
    root: Path, archive: EpisodeArchive, episodes: list[ArchivedEpisode]
) -> None:
    """HDF5 can crash the process when a write fails."""
    array_count = 4 + len(LeafReader(archive.observation_space.to_space()).spaces)
    required_bytes = sum(
        MAX_PADDING_FACTOR * episode.recording.raw_bytes + array_count * ARRAY_OVERHEAD_BYTES
        for episode in episodes
    )
    if required_bytes > (free_bytes := shutil.disk_usage(root).free):
        raise InputError(
            f"The dataset may need {required_bytes / 1e6:,.1f} MB, and {root} has "
            f"{free_bytes / 1e6:,.1f} MB free. Free some space, or set MINARI_DATASETS_PATH."
        )


def _nest_leaves(space: gym.Space, leaves: Mapping[tuple, np.ndarray], path: tuple = ()) -> Any:
    if isinstance(space, Dict):
        return {key: _nest_leaves(part, leaves, (*path, key)) for key, part in space.items()}
    if isinstance(space, Tuple):
        return tuple(_nest_leaves(part, leaves, (*path, i)) for i, part in enumerate(space))
    if isinstance(space, Text):
        return leaves[path].tolist()
    # An environment may return another dtype than it declares, such as float64 for float32.
    with np.errstate(invalid="ignore", over="ignore"):
        declared = leaves[path].astype(space.dtype, copy=False)
    is_lossless = declared is leaves[path] or np.array_equal(declared, leaves[path])
    return declared if is_lossless else leaves[path]
