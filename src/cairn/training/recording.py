"""Records the running episode of every environment, since any of them may be the first success."""

import shutil
from array import array
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple

import numpy as np

from cairn.core.checkpointable import StateDict, load_dataclass
from cairn.core.spaces import Spaces
from cairn.data.preprocessing.actions import AgentAction
from cairn.envs.episode_stats import EpisodeStats, RunningEpisode
from cairn.envs.runner import ResetKey, StepResult
from cairn.envs.vector_env import RECORDING_KEY, VectorEnv
from cairn.training.chunks import Chunk, ChunkStore
from cairn.training.raw_observations import LeafReader, compute_checksum

MAX_BUFFERED_BYTES = 64 * 10**6  # in memory, over all running episodes
MAX_RUNNING_BYTES = 8 * 10**9  # on disk, likewise
MAX_FREE_SPACE_FRACTION = 0.5
ARRAY_OVERHEAD_BYTES = 250  # of a buffered leaf, with its share of the row's other objects


@dataclass(frozen=True)
class Recording:
    """Holds either an episode's observations, or what a replay needs to reproduce them."""

    chunks: list[Chunk]
    """A row is an agent action, its reward and each leaf of the observation that followed; the
    first row has only an observation. For a replay there are only the actions."""
    first_step: int = 0
    """The step of the episode at which the recording begins."""
    checksum: int | None = None
    """For a replay: of the last observation."""
    reset_key: ResetKey | None = None
    """For a replay: what the reset drew from. Without it, the archive's start state applies."""
    raw_bytes: int = 0
    """The size of the episode in a dataset."""


@dataclass
class ObservationBuffer:
    first_step: int = 0
    chunks: list[Chunk] = field(default_factory=list)
    rows: list[tuple[Any, ...]] = field(default_factory=list)


@dataclass
class ActionBuffer:
    actions: array[Any]
    reset_key: ResetKey | None = None
    last_result: StepResult | None = None


class Ended[BufferT](NamedTuple):
    stats: EpisodeStats
    """Not `complete` for a running episode that has just reported success."""
    buffer: BufferT


class EpisodeRecorder[BufferT]:
    """`VectorEnv` calls it within `step`, where it must not fail; so it writes no file there."""

    def __init__(self, envs: VectorEnv, leaf_reader: LeafReader, store: ChunkStore) -> None:
        self._leaf_reader, self._store = leaf_reader, store
        self._row_bytes = envs.reader.raw_bytes + 16 + 8 * envs.spaces.action_size
        self._first_action = get_first_row_action(envs.spaces)
        self.buffers: dict[int, BufferT] = {}
        """By environment index. An episode that cannot be recorded has none."""
        self.ended: list[Ended[BufferT]] = []
        """Until the caller removes them, which it must do before the next step."""
        self._flagged_indices: set[int] = set()

    def add_step(
        self, actions: list[AgentAction], results: list[StepResult], episodes: list[RunningEpisode]
    ) -> None:
        for env_index, (result, episode) in enumerate(zip(results, episodes, strict=True)):
            self._append(env_index, actions[env_index], result, episode)
            if not episode.is_flagged:
                self._flagged_indices.discard(env_index)
            elif env_index not in self._flagged_indices:
                self._flagged_indices.add(env_index)
                # The success must be in the next checkpoint, even if its episode continues.
                if buffer := self.buffers.get(env_index):
                    self.ended.append(Ended(episode.to_stats(complete=False), buffer))

    def end_episode(self, env_index: int, stats: EpisodeStats) -> None:
        self._flagged_indices.discard(env_index)
        if buffer := self.buffers.pop(env_index, None):
            self.ended = [ended for ended in self.ended if ended.buffer is not buffer]
            self.ended.append(Ended(stats, buffer))

    def begin_episode(self, env_index: int, result: StepResult) -> None:
        raise NotImplementedError

    def get_state(self, env_index: int) -> Any:
        """Plain data that is saved with the environment's simulator state."""
        raise NotImplementedError

    def set_state(self, env_index: int, state: Any) -> None:
        """`state` is None if the simulator state was saved without a recording."""
        raise NotImplementedError

    def to_recording(self, buffer: BufferT) -> Recording | None:
        """None if it holds no step. The caller must release the recording's chunks."""
        raise NotImplementedError

    def release(self, buffer: BufferT) -> None:
        pass

    def write_full_buffers(self) -> None:
        pass

    def _append(
        self, env_index: int, action: AgentAction, result: StepResult, episode: RunningEpisode
    ) -> None:
        raise NotImplementedError


class ObservationRecorder(EpisodeRecorder[ObservationBuffer]):
    """Copies every observation, so it asks nothing of the environment."""

    def __init__(self, envs: VectorEnv, leaf_reader: LeafReader, store: ChunkStore) -> None:
        super().__init__(envs, leaf_reader, store)
        num_envs = envs.spaces.copies
        buffered_row_bytes = self._row_bytes + ARRAY_OVERHEAD_BYTES * len(leaf_reader.spaces)
        self._max_row_count = MAX_BUFFERED_BYTES // (num_envs * buffered_row_bytes)
        existing_directory = next(path for path in store.directory.parents if path.exists())
        free_bytes = MAX_FREE_SPACE_FRACTION * shutil.disk_usage(existing_directory).free
        self._max_episode_bytes = min(MAX_RUNNING_BYTES, free_bytes) / num_envs

    def begin_episode(self, env_index: int, result: StepResult) -> None:
        self.buffers[env_index] = ObservationBuffer(
            rows=[self._make_row(self._first_action, result)]
        )

    def get_state(self, env_index: int) -> StateDict | None:
        buffer = self.buffers.get(env_index)
        if not buffer:
            return None
        self._write_rows(buffer)
        return asdict(Recording(buffer.chunks, buffer.first_step))

    def set_state(self, env_index: int, state: StateDict | None) -> None:
        self.buffers.pop(env_index, None)
        if state:
            recording = load_dataclass(Recording, state)
            self._store.retain(recording.chunks)
            self.buffers[env_index] = ObservationBuffer(recording.first_step, recording.chunks)

    def to_recording(self, buffer: ObservationBuffer) -> Recording | None:
        self._write_rows(buffer)
        if sum(chunk.row_count for chunk in buffer.chunks) < 2:
            return None
        self._store.retain(buffer.chunks)
        raw_bytes = sum(chunk.raw_bytes for chunk in buffer.chunks)
        return Recording(list(buffer.chunks), buffer.first_step, raw_bytes=raw_bytes)

    def release(self, buffer: ObservationBuffer) -> None:
        self._store.release(buffer.chunks)

    def write_full_buffers(self) -> None:
        for buffer in self.buffers.values():
            if len(buffer.rows) >= self._max_row_count:
                self._write_rows(buffer)

    def _append(
        self, env_index: int, action: AgentAction, result: StepResult, episode: RunningEpisode
    ) -> None:
        if env_index not in self.buffers:  # resumed from a checkpoint that has no recording
            self.buffers[env_index] = ObservationBuffer(episode.earlier_steps + episode.steps)
        self.buffers[env_index].rows.append(self._make_row(action, result))

    def _make_row(self, action: AgentAction, result: StepResult) -> tuple[Any, ...]:
        return action, result.reward, *self._leaf_reader.copy_leaves(result.observation)

    def _write_rows(self, buffer: ObservationBuffer) -> None:
        if not buffer.rows:
            return
        chunks = buffer.chunks
        chunks.append(self._store.write(list(zip(*buffer.rows, strict=True))))
        buffer.rows = []
        # The end of an episode is the part that shows its success.
        while len(chunks) > 2 and sum(c.stored_bytes for c in chunks) > self._max_episode_bytes:
            buffer.first_step += chunks[0].row_count
            self._store.release([chunks.pop(0)])


class ActionRecorder(EpisodeRecorder[ActionBuffer]):
    """Keeps actions only, from a reset that has a key, or from a simulator state that has them."""

    def __init__(self, envs: VectorEnv, leaf_reader: LeafReader, store: ChunkStore) -> None:
        super().__init__(envs, leaf_reader, store)
        spaces = envs.spaces
        self._type_code = "f" if spaces.action_size else np.min_scalar_type(spaces.actions - 1).char

    def begin_episode(self, env_index: int, result: StepResult) -> None:
        if result.reset_key is not None:
            self.buffers[env_index] = ActionBuffer(array(self._type_code), result.reset_key)

    def get_state(self, env_index: int) -> bytes | None:
        buffer = self.buffers.get(env_index)
        return buffer.actions.tobytes() if buffer else None

    def set_state(self, env_index: int, state: bytes | None) -> None:
        self._flagged_indices.discard(env_index)
        self.buffers.pop(env_index, None)
        if state is not None:
            self.buffers[env_index] = ActionBuffer(array(self._type_code, state))

    def to_recording(self, buffer: ActionBuffer) -> Recording | None:
        if not buffer.last_result:
            return None
        actions: Any = np.reshape(buffer.actions, (-1, *np.shape(self._first_action)))
        return Recording(
            [self._store.write([actions])],
            checksum=compute_checksum(
                self._leaf_reader.copy_leaves(buffer.last_result.observation)
            ),
            reset_key=buffer.reset_key,
            raw_bytes=(len(actions) + 1) * self._row_bytes,
        )

    def _append(
        self, env_index: int, action: AgentAction, result: StepResult, episode: RunningEpisode
    ) -> None:
        if buffer := self.buffers.get(env_index):
            buffer.actions.extend(action if isinstance(action, list) else [action])
            buffer.last_result = result


def get_first_row_action(spaces: Spaces) -> AgentAction:
    """A placeholder with the shape of an action, since no action precedes the first observation."""
    return [0.0] * spaces.action_size or 0


def to_columns(action: AgentAction, reward: float, leaves: Sequence[np.ndarray]) -> list[Any]:
    """The columns of a chunk with one row."""
    return [np.array([value]) for value in (action, reward, *leaves)]


def list_running_chunks(saved_envs: Sequence[Mapping[str, Any]]) -> list[Chunk]:
    """The chunks that the environments' saved simulator states refer to."""
    states = (saved.get(RECORDING_KEY) for saved in saved_envs)
    return [Chunk(**c) for state in states if isinstance(state, dict) for c in state["chunks"]]
