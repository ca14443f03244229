"""The run directory: which file holds what, and the order of writes that keeps it consistent."""

import json
import re
from collections.abc import Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock, Timeout

from cairn.core.checkpointable import StateDict, explain_load_errors, load_dataclass
from cairn.core.errors import InputError
from cairn.data.graph_summary import GraphSummary
from cairn.training.agent import AgentState
from cairn.training.chunks import ChunkStore
from cairn.training.config import RunConfig, read_toml
from cairn.training.exports import summarize, write_graphml
from cairn.training.history import RunHistory
from cairn.training.migrations import (
    FORMAT_VERSION,
    upgrade_checkpoint,
    upgrade_config,
    upgrade_shard,
)
from cairn.training.recording import list_running_chunks
from cairn.training.storage import (
    explain_write_errors,
    read_data,
    sync_path,
    write_data,
    write_text,
)

WRITER_THREAD_COUNT = 4  # each mostly waits for the disk
_LOCK_NAME = ".lock"
_FIRST_SAVE_FILES = {
    _LOCK_NAME,
    "checkpoint",
    "summary.json",
    "summary.json.draft",
    "config.toml.draft",
}


class Checkpoint(NamedTuple):
    history: RunHistory
    agent: AgentState
    envs: StateDict | None
    """The environments' states, if they can be restored."""


@dataclass(frozen=True)
class RunDirectory:
    path: Path

    @property
    def report_path(self) -> Path:
        return self.path / "report.html"

    @property
    def _config_path(self) -> Path:
        return self.path / "config.toml"

    @property
    def _state_path(self) -> Path:
        return self.path / "checkpoint" / "state.pt"

    @property
    def _shard_directory(self) -> Path:
        return self.path / "checkpoint" / "parts"

    @cached_property
    def chunk_store(self) -> ChunkStore:
        return ChunkStore(self.path / "checkpoint" / "episodes")

    def require_unused(self) -> None:
        """A run that was stopped in its very first save has taken no step, and may be replaced."""
        is_unstarted = (self.path / _LOCK_NAME).exists() and not (
            self.path / "metrics.jsonl"
        ).exists()
        names = {path.name for path in self.path.glob("*")}
        if self.path.is_file() or names - (_FIRST_SAVE_FILES if is_unstarted else {_LOCK_NAME}):
            raise InputError(
                f"{self.path} already exists and is not an empty directory. "
                "Choose another --out, or continue a run with `cairn resume`."
            )

    def has_run(self) -> bool:
        return self._config_path.is_file()

    def require_no_run(self) -> None:
        if self.has_run():
            raise InputError(f"{self.path} already holds a run. Choose another --out.")

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Be the directory's only writer."""
        lock = FileLock(self.path / _LOCK_NAME, blocking=False)
        try:
            with explain_write_errors(self.path):
                self.path.mkdir(parents=True, exist_ok=True)
                (self.path / _LOCK_NAME).touch()
            lock.acquire()
        except Timeout:
            raise InputError(f"Another process is writing {self.path}. Wait for it.") from None
        except OSError as error:
            raise InputError(
                f"Cannot write to {self.path}: {error.strerror}. Use another directory."
            ) from None
        try:
            yield
        finally:
            lock.release()

    def read_config(self) -> RunConfig:
        if not self.has_run():
            raise InputError(
                f"{self.path} holds no run. Give a directory that `cairn explore` wrote."
            )
        # Not resolved: that would import a bonus of the run's choosing.
        return RunConfig.parse(upgrade_config(read_toml(self._config_path)))

    def write_config(self, config: RunConfig) -> None:
        write_text(self._config_path, config.to_toml())

    def save(self, checkpoint: Checkpoint) -> None:
        """Until the new state file is in place, the previous checkpoint stays complete."""
        history, agent, envs = checkpoint
        version = {"format": FORMAT_VERSION}
        paths = {name: self._shard_directory / f"{name}.pt" for name in agent.shards}
        new_shards = {
            path: version | agent.shards[name] for name, path in paths.items() if not path.exists()
        }
        state = {"history": asdict(history), "agent": vars(replace(agent, shards={})), "envs": envs}
        chunks = history.archive.list_chunks() if history.archive else []
        chunks += list_running_chunks(envs["copies"] if envs else [])
        chunk_paths = self.chunk_store.list_uncommitted_paths(chunks)
        self._shard_directory.mkdir(parents=True, exist_ok=True)
        try:
            with ThreadPoolExecutor(WRITER_THREAD_COUNT) as pool:
                list(pool.map(write_data, new_shards, new_shards.values()))
                list(pool.map(sync_path, {*chunk_paths, *(path.parent for path in chunk_paths)}))
            sync_path(self._shard_directory)
            write_data(self._state_path, version | state | {"shards": list(agent.shards)})
        except Exception:
            for path in new_shards:
                path.unlink(missing_ok=True)
            raise
        sync_path(self._state_path.parent)  # or a crash could keep the old state without its shards
        self.delete_other_shards(agent.shards)
        self.chunk_store.commit(chunks)
        write_text(
            self.path / "summary.json", json.dumps(version | summarize(history), indent=2) + "\n"
        )

    def export_graph(self, history: RunHistory, graph_summary: GraphSummary) -> None:
        write_graphml(history, graph_summary, self.path / "map.graphml")

    def delete_other_shards(self, names: Collection[str]) -> None:
        for path in self._shard_directory.glob("*"):
            if path.stem not in names:
                path.unlink()

    def load(self, with_shards: bool = False) -> Checkpoint:
        state = self._read_state()
        with explain_load_errors(self._state_path):
            state = upgrade_checkpoint(state, self.read_config().method)
            history = load_dataclass(RunHistory, state["history"])
            shards = {
                name: upgrade_shard(read_data(self._shard_directory / f"{name}.pt"), history.spaces)
                for name in (state["shards"] if with_shards else ())
            }
            return Checkpoint(
                history, AgentState(**state["agent"] | {"shards": shards}), state["envs"]
            )

    def load_without_lock(self) -> Checkpoint:
        """With its shards, which a running run deletes when it saves; hence one retry."""
        try:
            return self.load(with_shards=True)
        except InputError:
            return self.load(with_shards=True)

    def _read_state(self) -> StateDict:
        state = read_data(self._state_path)
        version = state.get("format") if isinstance(state, dict) else None
        if not isinstance(version, int) or version < 1:
            raise InputError(
                f"{self._state_path} is not a Cairn checkpoint. Restore it from a copy."
            )
        if version > FORMAT_VERSION:
            raise InputError(
                f"{self.path} has format {version}, and this Cairn reads formats up to "
                f"{FORMAT_VERSION}. Upgrade Cairn."
            )
        return state


def to_file_name(text: str) -> str:
    return re.sub(r"[^\w.+-]+", "-", text).strip("-.")


def find_unused_directory(config: RunConfig) -> Path:
    """An unused path under `runs/`, named after the environment, method and seed."""
    name = "-".join(map(to_file_name, (Path(config.env).name, config.method)))
    path = first_path = Path("runs", f"{name}-{config.seed}")
    suffix = 1
    while path.exists():
        suffix += 1
        path = first_path.with_name(f"{first_path.name}.{suffix}")
    return path
