"""The recorded episodes that a run keeps, and which of them it evicts."""

import hashlib
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from cairn.core.success import SuccessRule
from cairn.envs.episode_stats import EpisodeOutcome, EpisodeStats
from cairn.training.chunks import Chunk, ChunkStore
from cairn.training.raw_observations import RawSpace
from cairn.training.recording import Recording


class Capacity(NamedTuple):
    episode_count: int
    raw_bytes: int


SUCCESS_CAPACITY = Capacity(2000, 10**9)
OTHER_CAPACITY = Capacity(1000, 250 * 10**6)
FILL_AFTER_EVICTION = 0.9  # so that not every new episode causes an eviction
MAX_CANDIDATES = 100


@dataclass(frozen=True)
class ArchivedEpisode:
    episode_id: int
    total_reward: float
    outcome: EpisodeOutcome
    recording: Recording
    is_candidate: bool
    """Whether some success rule would make it the run's first success."""


@dataclass
class EpisodeArchive:
    observation_space: RawSpace
    env_spec: str | None
    """As JSON, if `gym.make` can build the environment from it."""
    episodes: dict[int, ArchivedEpisode] = field(default_factory=dict)
    """By id, in the order in which they succeeded or ended."""
    start_state: dict[str, Any] | None = None
    """Of the simulator, where all trajectories of a method that restores it begin."""
    start_observation: Chunk | None = None

    def list_chunks(self) -> list[Chunk]:
        chunks = [chunk for episode in self.episodes.values() for chunk in episode.recording.chunks]
        return chunks + list(filter(None, [self.start_observation]))


class ArchiveWriter:
    """Keeps the first success, the latest ones, and a uniform sample of the other episodes.

    `rule` changes during a run, so episodes are classified anew at each eviction, and candidates
    for the first success are evicted last.
    """

    def __init__(self, archive: EpisodeArchive, rule: SuccessRule, store: ChunkStore) -> None:
        self._episodes, self._rule, self._store = archive.episodes, rule, store
        self._max_sample_key = b"\xff" * 9  # above every key
        store.retain(archive.list_chunks())
        self._recount()

    def find_first_success(self) -> ArchivedEpisode | None:
        return next((e for e in self._candidates.values() if self._is_success(e)), None)

    def accepts(self, stats: EpisodeStats) -> bool:
        """False for an episode that the next eviction would remove, which need not be written."""
        return (
            stats.episode_id in self._episodes
            or stats.outcome.is_success(self._rule)
            or _get_sample_key(stats.episode_id) < self._max_sample_key
            or self._is_candidate(stats.outcome)
        )

    def add(self, stats: EpisodeStats, recording: Recording) -> None:
        """Takes over the references to the chunks, and replaces a prefix of the same episode."""
        is_candidate = self._is_candidate(stats.outcome)
        if prefix := self._episodes.get(stats.episode_id):
            is_candidate |= prefix.is_candidate
            self._store.release(prefix.recording.chunks)
            self._count(prefix, -1)
            if not prefix.outcome.is_flagged:  # else it keeps its rank among the successes
                del self._episodes[stats.episode_id]
        self._episodes[stats.episode_id] = episode = ArchivedEpisode(
            stats.episode_id, stats.total_reward, stats.outcome, recording, is_candidate
        )
        if is_candidate:
            self._candidates[stats.episode_id] = episode
        self._count(episode, 1)
        is_success = self._is_success(episode)
        if not _fits(self._usage[is_success], SUCCESS_CAPACITY if is_success else OTHER_CAPACITY):
            self._evict(is_success)

    def _evict(self, is_success: bool) -> None:
        episodes = [e for e in self._episodes.values() if self._is_success(e) == is_success]
        candidates = sorted((e for e in episodes if e.is_candidate), key=_get_candidate_rank)
        candidates = candidates[:MAX_CANDIDATES]
        if is_success:
            ranked = [episodes[0], *candidates, *reversed(episodes)]
        else:
            ranked = candidates + sorted(episodes, key=lambda e: _get_sample_key(e.episode_id))
        capacity, raw_bytes = SUCCESS_CAPACITY if is_success else OTHER_CAPACITY, 0
        evicted_keys = []
        for index, episode in enumerate({e.episode_id: e for e in ranked}.values()):
            raw_bytes += episode.recording.raw_bytes
            if index and not _fits(Capacity(index + 1, raw_bytes), capacity, FILL_AFTER_EVICTION):
                del self._episodes[episode.episode_id]
                self._store.release(episode.recording.chunks)
                evicted_keys += [_get_sample_key(episode.episode_id)] * (not episode.is_candidate)
        if not is_success:
            self._max_sample_key = min([self._max_sample_key, *evicted_keys])
        self._recount()

    def _recount(self) -> None:
        self._candidates = {key: e for key, e in self._episodes.items() if e.is_candidate}
        self._usage = dict.fromkeys((False, True), Capacity(0, 0))
        for episode in self._episodes.values():
            self._count(episode, 1)

    def _count(self, episode: ArchivedEpisode, sign: int) -> None:
        is_success = self._is_success(episode)
        count, raw_bytes = self._usage[is_success]
        self._usage[is_success] = Capacity(
            count + sign, raw_bytes + sign * episode.recording.raw_bytes
        )

    def _is_success(self, episode: ArchivedEpisode) -> bool:
        return episode.outcome.is_success(self._rule)

    def _is_candidate(self, outcome: EpisodeOutcome) -> bool:
        """A rule that accepts an episode also accepts one as short with a final reward as high."""
        earlier = (episode.outcome for episode in self._candidates.values())
        if self._rule.flag_name:
            return outcome.is_flagged and not any(other.is_flagged for other in earlier)
        return outcome.final_reward is not None and not any(
            other.final_reward is not None
            and other.final_reward >= outcome.final_reward
            and other.length <= outcome.length
            for other in earlier
        )


def _fits(usage: Capacity, capacity: Capacity, fill: float = 1.0) -> bool:
    return all(used <= fill * limit for used, limit in zip(usage, capacity, strict=True))


def _get_candidate_rank(episode: ArchivedEpisode) -> float:
    return -(episode.outcome.final_reward or 0)


def _get_sample_key(episode_id: int) -> bytes:
    """The episodes with the lowest keys are a uniform sample, and no generator is drawn from."""
    return hashlib.blake2b(str(episode_id).encode(), digest_size=8).digest()
