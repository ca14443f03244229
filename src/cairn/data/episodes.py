"""Collects transitions into whole episodes."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from cairn.core.checkpointable import Checkpointable, StateDict, load_dataclass, require_keys
from cairn.core.success import NO_FLAG
from cairn.data.observations import concatenate_observations
from cairn.data.transition import Transition


@dataclass(frozen=True)
class Episode:
    episode_id: int
    observations: np.ndarray
    """[steps + 1]"""
    actions: np.ndarray
    """NO_ACTION where they are not known."""
    rewards: np.ndarray
    terminated: bool
    has_flag: bool = False
    """Whether any step reported a success flag, true or false."""
    flagged_step: int | None = None
    """The index of the first step that reported success."""
    is_demonstration: bool = False

    def find_effective_steps(self) -> np.ndarray:
        """The indices of the observations from which a step changed something, and the last two."""
        is_kept = ~is_noop_transition(self.observations[:-1], self.observations[1:], self.rewards)
        return np.flatnonzero(np.append(is_kept[:-1], [True, True])[-len(self.observations) :])


@dataclass(frozen=True)
class EpisodeSegment(Episode):
    """Consecutive steps of a truncated episode, whose other steps were evicted."""

    first_step: int = 0


def get_first_step(episode: Episode) -> int:
    return episode.first_step if isinstance(episode, EpisodeSegment) else 0


def slice_episode(episode: Episode, start: int, stop: int) -> Episode:
    """Return the steps from `start` to `stop`, copied so that the others can be freed."""
    if stop - start == len(episode.actions):
        return episode
    return EpisodeSegment(
        episode.episode_id,
        episode.observations[start : stop + 1].copy(),
        episode.actions[start:stop].copy(),
        episode.rewards[start:stop].copy(),
        terminated=False,
        has_flag=episode.has_flag,
        first_step=get_first_step(episode) + start,
    )


def is_noop_transition(
    before: np.ndarray, after: np.ndarray, rewards: np.ndarray | float
) -> np.ndarray:
    """Which steps had no positive reward and left the observation unchanged."""
    is_same_frame = (before["frame"] == after["frame"]).all(axis=(1, 2, 3))
    return is_same_frame & (before["vector"] == after["vector"]).all(axis=1) & (rewards <= 0)


@dataclass
class _EpisodeBuilder:
    episode_id: int
    observations: list[np.ndarray]
    actions: list[int] = field(default_factory=list)
    rewards: list[float] = field(default_factory=list)
    has_flag: bool = False
    flagged_step: int | None = None

    def build(self, terminated: bool) -> Episode:
        observations = concatenate_observations(self.observations)
        actions, rewards = np.array(self.actions), np.array(self.rewards, np.float32)
        flags = self.has_flag, self.flagged_step
        return Episode(self.episode_id, observations, actions, rewards, terminated, *flags)


class EpisodeBuffer(Checkpointable):
    def __init__(self, finished: Sequence[Episode] = ()) -> None:
        self.finished = list(finished)
        self._builders: dict[int, _EpisodeBuilder] = {}

    def add(self, transition: Transition) -> list[tuple[int, Episode]]:
        """Returns the episodes that this finished, each with the index of its environment."""
        finished, builders, ended = [], self._builders, transition.ended
        for row, env_index in enumerate(transition.copy.tolist()):
            rows = slice(row, row + 1)
            if transition.first[row]:
                if env_index in builders:
                    self.finished.append(builders.pop(env_index).build(terminated=False))
                first = transition.observation[rows].copy()
                builders[env_index] = _EpisodeBuilder(int(transition.episode[row]), [first])
            builder = builders[env_index]
            if (flag := transition.success_flag[row]) != NO_FLAG:
                builder.has_flag = True
                if flag and builder.flagged_step is None:
                    builder.flagged_step = len(builder.actions)
            builder.observations.append(transition.next_observation[rows].copy())
            builder.actions.append(transition.action[row])
            builder.rewards.append(transition.reward[row])
            if ended[row]:
                terminated = bool(transition.terminated[row])
                finished.append((env_index, builders.pop(env_index).build(terminated)))
        self.finished += (episode for _, episode in finished)
        return finished

    def get_running_episodes(self) -> dict[int, Episode]:
        """By the index of their environment."""
        return {index: builder.build(terminated=False) for index, builder in self._builders.items()}

    def get_running_env_indices(self) -> list[int]:
        return list(self._builders)

    def truncate_episodes(self) -> None:
        self.finished += self.get_running_episodes().values()
        self._builders = {}

    def get_recent_mask(self, frame_count: float) -> np.ndarray:
        """Which finished episodes lie within the last `frame_count` frames."""
        lengths = [len(episode.observations) for episode in reversed(self.finished)]
        return np.cumsum(lengths)[::-1] <= frame_count

    def state_dict(self) -> StateDict:
        """The running episodes come last, in the order of `running_env_indices`."""
        episodes = [*self.finished, *self.get_running_episodes().values()]
        return {"episodes": list(map(vars, episodes)), "running_env_indices": list(self._builders)}

    def load_state_dict(self, state: StateDict) -> None:
        require_keys("EpisodeBuffer", state, ("episodes", "running_env_indices"))
        episodes = [
            load_dataclass(EpisodeSegment if "first_step" in episode else Episode, episode)
            for episode in state["episodes"]
        ]
        finished_count = len(episodes) - len(state["running_env_indices"])
        self.finished = episodes[:finished_count]
        self._builders = {
            env_index: _EpisodeBuilder(
                e.episode_id,
                [e.observations],
                [*e.actions],
                [*e.rewards],
                e.has_flag,
                e.flagged_step,
            )
            for env_index, e in zip(
                state["running_env_indices"], episodes[finished_count:], strict=True
            )
        }
