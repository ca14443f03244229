"""A vectorized environment: several instances of one Gymnasium environment, stepped together."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import Any, Protocol, Self

import gymnasium as gym
import numpy as np

from cairn.core.errors import InputError
from cairn.core.spaces import Spaces
from cairn.core.success import NO_FLAG
from cairn.data.observations import to_images, view_as_bytes
from cairn.data.preprocessing.actions import ActionCodec, AgentAction
from cairn.data.preprocessing.calibration import Calibration
from cairn.data.preprocessing.encoding import Encoding
from cairn.data.preprocessing.observations import ObservationReader
from cairn.data.transition import Transition
from cairn.envs.episode_stats import EpisodeStats, RunningEpisode
from cairn.envs.floor import FloorPlan
from cairn.envs.pool import EnvPool
from cairn.envs.runner import EnvFactory, ResetKey, StepResult

DEFAULT_MAX_EPISODE_STEPS = 20_000
RECORDING_KEY = "recording"  # of a saved simulator state


class StepRecorder(Protocol):
    """Receives the environments' own observations, which the next call may overwrite."""

    def begin_episode(self, env_index: int, result: StepResult) -> None: ...

    def add_step(
        self, actions: list[AgentAction], results: list[StepResult], episodes: list[RunningEpisode]
    ) -> None: ...

    def end_episode(self, env_index: int, stats: EpisodeStats) -> None: ...

    def get_state(self, env_index: int) -> Any: ...

    def set_state(self, env_index: int, state: Any) -> None: ...


class VectorEnv:
    """Auto-resets each environment within the step that ends its episode, and masks actions.

    Of `info`, only the success flag and the action mask are read.

    Args:
        threads: The number of worker threads; None gives each environment a process.
        max_episode_steps: None leaves an environment's own time limit in force.
        timeout: Seconds for each call on the environments; None adapts it to their speed.
        reset_options: The `options` of every `reset`.
        success: `module:function` that gives the success flag, in place of `info`.
        seed: For the global random generators of worker processes during construction.
    """

    def __init__(
        self,
        factory: EnvFactory,
        *,
        num_envs: int,
        threads: int | None,
        frame_size: tuple[int, int],
        max_episode_steps: int | None = None,
        timeout: float | None = None,
        success: str = "",
        reset_options: Mapping[str, Any] | None = None,
        seed: int = 0,
        encoding: Encoding | None = None,
    ) -> None:
        self.encoding = encoding = encoding or Encoding()
        options: Any = {"threads": threads, "frame_size": frame_size, "timeout": timeout}
        options |= {"max_episode_steps": max_episode_steps, "success": success, "seed": seed}
        self._make_single = partial(
            VectorEnv, factory, num_envs=1, reset_options=reset_options, **options
        )
        self._pool = pool = EnvPool(factory, num_envs, threads, timeout, success, reset_options)
        try:
            seeds = dict(enumerate(_generate_seeds(np.random.SeedSequence(seed), num_envs)))
            pool.build({0: seeds.pop(0)})
            self.description = env = pool.call_one(0, "describe", encoding.is_basic)
            self.reader = reader = ObservationReader(
                env.observation_space, frame_size, encoding, env.is_stacked
            )
            self.action_codec = ActionCodec(env.action_space, encoding)
            if not reader.frame_readers:
                pool.call_one(0, "enable_rendering")
            pool.build(seeds)
        except BaseException:
            with suppress(Exception):
                self.close()
            raise
        self.spaces = make_spaces(num_envs, reader, self.action_codec)
        self.notes = [*reader.notes, *self.action_codec.notes, *filter(None, [env.protocol])]
        """What a user should know about how the environment is read."""
        self.is_restorable = env.is_restorable
        self.has_processes = pool.has_processes
        self.flag_name: str | None = success or None
        """The source of the success flag, once there has been one."""
        self.observation = self.spaces.blank(num_envs)
        """The current observation of each environment."""
        self.image = to_images(self.observation[:1])[0]
        """The current image of environment 0, at full size."""
        self.step_image = self.image
        """The same directly after the last step, before any reset."""
        self.step_results: list[StepResult] = []
        self.reset_results: dict[int, StepResult] = {}
        """Of the last `reset`, until the next step."""
        self.loaded_states: list[dict[str, Any]] = []
        """The simulator states of `load_state_dict`, until `start_recording`."""
        self._recorder: StepRecorder | None = None
        self.calibration: Calibration | None = None
        self._max_episode_steps = max_episode_steps or max(
            env.time_limit or 0, DEFAULT_MAX_EPISODE_STEPS
        )
        self._raw_observations: list[Any] = []  # kept only during calibration
        self._episodes = [RunningEpisode(0) for _ in range(num_envs)]
        self._next_episode_id = 0
        self.is_consistent = False
        """Whether every environment has taken the same number of steps."""

    @property
    def is_first_frame(self) -> bool:
        """Whether `image` is the first of its episode."""
        return self._episodes[0].steps == 0

    def open_single(self) -> VectorEnv:
        """Build a separate `VectorEnv` with `num_envs=1` and the same encoding."""
        return self._make_single(encoding=self.encoding)

    def get_floor_plan(self) -> FloorPlan | None:
        """`reset` must have been called."""
        return self._pool.call_one(0, "get_floor_plan")

    def get_own_definition(self) -> tuple[gym.Space, str | None]:
        """See `EnvRunner.get_own_definition`."""
        return self._pool.call_one(0, "get_own_definition")

    def start_recording(self, recorder: StepRecorder, uses_reset_keys: bool) -> None:
        """Call it between `reset` or `load_state_dict` and the first step."""
        self._recorder = recorder
        if uses_reset_keys:
            self._pool.call("enable_reset_keys", dict.fromkeys(range(self.spaces.copies), ()))
        for env_index, result in self.reset_results.items():
            recorder.begin_episode(
                env_index, result if uses_reset_keys else result._replace(reset_key=None)
            )
        for env_index, saved in enumerate(self.loaded_states):
            recorder.set_state(env_index, saved.get(RECORDING_KEY))
        self.loaded_states = []

    def to_image(self, raw_observation: Any) -> np.ndarray:
        """What `image` would be for one of the environment's own observations, unrendered."""
        rows = self.spaces.blank(1)
        image = self.reader.read([raw_observation], rows)
        return to_images(rows)[0] if image is None else image.copy()

    def reset_single(self, key: ResetKey) -> StepResult:
        """With `num_envs=1`, repeat the reset that had `key`."""
        self.reset(np.random.SeedSequence(0))
        resets = self._pool.call(
            "reset", {0: (key,)}, partial(self._write_observations, self.observation)
        )
        self._begin_episodes(resets)
        return resets[0]

    def reset(self, seed: np.random.SeedSequence, first_episode_id: int = 0) -> None:
        """Begins `calibration`, if the scale of the observations is not yet known."""
        num_envs, self.is_consistent = self.spaces.copies, False
        self._rng = np.random.default_rng(seed)
        self._next_episode_id, self.observation = first_episode_id, self.spaces.blank(num_envs)
        results = self._pool.reset_all(
            _generate_seeds(seed, num_envs), partial(self._write_observations, self.observation)
        )
        self._begin_episodes(results)
        self.reset_results, self.is_consistent = results, True
        if self.encoding.value_ranges is None:
            self._raw_observations = deepcopy(
                [results[env_index].observation for env_index in range(num_envs)]
            )
            if self.reader.needs_calibration(self._raw_observations):
                self.calibration = Calibration(self.reader, num_envs)
            else:
                self.encoding = replace(self.encoding, value_ranges={})

    def step(self, actions: np.ndarray) -> tuple[Transition, list[EpisodeStats]]:
        """Take one action in every environment. Also returns the episodes that this ended.

        `actions` are [envs] indices or, in a continuous space, [envs, action_size] floats.
        An illegal action is replaced by a random legal one, which the transition then holds.
        """
        current_observation, episodes = self.observation, list(self._episodes)
        num_envs, next_observation = (
            len(current_observation),
            self.spaces.blank(len(current_observation)),
        )
        codec = self.action_codec
        if actions.ndim == 1:
            actions = self.spaces.action_factors.resample_illegal(
                actions, current_observation["illegal_actions"], self._rng
            )
            if codec.continuous_size and not self.calibration:
                self._add_note(codec.grid_note)
        actions, continuous_actions = codec.complete_actions(actions)
        agent_actions = (continuous_actions if codec.continuous_size else actions).tolist()
        requests = {i: (codec.decode(action),) for i, action in enumerate(agent_actions)}
        self.is_consistent = False
        by_index = self._pool.call(
            "step", requests, partial(self._write_observations, next_observation)
        )
        results: list[StepResult] = [by_index[env_index] for env_index in range(num_envs)]
        raw_next_observations = (
            deepcopy([result.observation for result in results]) if self.calibration else []
        )
        terminated = np.array([result.terminated for result in results])
        transition = Transition(
            copy=np.arange(num_envs),
            episode=np.array([episode.episode_id for episode in episodes]),
            first=np.array([episode.steps == 0 for episode in episodes]),
            observation=current_observation,
            action=actions,
            reward=np.array([result.reward for result in results], np.float32),
            next_observation=next_observation,
            terminated=terminated,
            truncated=self._compute_truncations(results) & ~terminated,
            success_flag=np.array(
                [r.success_flag[1] if r.success_flag else NO_FLAG for r in results], np.int8
            ),
            continuous_action=continuous_actions,
        )

        ended, observation = np.flatnonzero(transition.ended).tolist(), next_observation.copy()
        self.step_image, self.step_results, self.reset_results = self.image, results, {}
        for env_index in ended:  # the reset may write to the same buffer
            result = results[env_index]
            results[env_index] = result._replace(observation=deepcopy(result.observation))
        resets = self._pool.call(
            "reset", dict.fromkeys(ended, (None,)), partial(self._write_observations, observation)
        )
        for episode, result in zip(episodes, results, strict=True):
            self._record_step(episode, result)
        ended_stats = [episodes[env_index].to_stats(complete=True) for env_index in ended]
        if recorder := self._recorder:
            recorder.add_step(agent_actions, results, episodes)
            for env_index, stats in zip(ended, ended_stats, strict=True):
                recorder.end_episode(env_index, stats)
                recorder.begin_episode(env_index, resets[env_index])
        self._begin_episodes(resets)
        self.observation, self.is_consistent = observation, True
        if self.calibration:
            self.calibration.add(transition, self._raw_observations, raw_next_observations)
            self._raw_observations = [
                deepcopy(resets[env_index].observation) if env_index in resets else raw
                for env_index, raw in enumerate(raw_next_observations)
            ]
        return transition, ended_stats

    def finish_calibration(self) -> list[Transition]:
        """Fix the scale of the observations, and return the steps so far in that scale."""
        assert self.calibration
        ranges, transitions = self.calibration.finish()
        self.reader.read(self._raw_observations, self.observation)
        self.encoding = replace(self.encoding, value_ranges=ranges)
        self.calibration, self._raw_observations = None, []
        return transitions

    def get_running_episode(self, index: int) -> EpisodeStats:
        """The statistics of one environment's running episode."""
        return self._episodes[index].to_stats(complete=False)

    def get_running_episodes(self) -> list[EpisodeStats]:
        """The episodes that `step` has not returned."""
        return [episode.to_stats(complete=False) for episode in self._episodes if episode.steps]

    def state_dict(self) -> dict[str, Any] | None:
        """What `load_state_dict` needs to carry on exactly; None if that cannot be done."""
        if not (self.is_restorable and self.is_consistent):
            return None
        return {
            "copies": [
                self.save_simulator_state(env_index, with_process=True)
                | {"played": vars(self.get_running_episode(env_index))}
                for env_index in range(self.spaces.copies)
            ],
            "observation": self.observation,
            "serial": self._next_episode_id,
            "rng": self._rng.bit_generator.state,
        }

    def load_state_dict(self, state: dict[str, Any]) -> set[int]:
        """After `reset`, go back to a saved state. Returns the running episodes' ids."""
        self._pool.call("load_state", {i: (saved,) for i, saved in enumerate(state["copies"])})
        for env_index, saved in enumerate(state["copies"]):
            stats = EpisodeStats(**saved["played"])
            path = [(x, y) for x, y in stats.path.tolist()]
            self._episodes[env_index] = RunningEpisode(
                stats.episode_id,
                stats.steps,
                stats.total_reward,
                path,
                is_flagged=stats.is_flagged,
                earlier_steps=saved["steps"] - stats.steps,
            )
        self.observation, self._next_episode_id = state["observation"], state["serial"]
        self._rng.bit_generator.state = state["rng"]
        self.loaded_states = state["copies"]
        return {episode.episode_id for episode in self._episodes}

    def save_simulator_state(self, index: int, with_process: bool = False) -> dict[str, Any]:
        """What `restore_simulator_states` needs to come back to this point of the episode."""
        episode, illegal = self._episodes[index], self.observation["illegal_actions"][index]
        saved = self._pool.call_one(index, "save_state", with_process)
        saved |= {
            "steps": episode.earlier_steps + episode.steps,
            "total_reward": episode.total_reward,
        }
        if self._recorder:
            saved[RECORDING_KEY] = self._recorder.get_state(index)
        return saved | ({"illegal_actions": illegal.copy()} if illegal.any() else {})

    def restore_simulator_states(self, bookmarks: dict[int, Any]) -> list[EpisodeStats]:
        """Restore `bookmarks`, keyed by environment index, and return the episodes that this ends.

        Their observations go stale, apart from the action masks.
        """
        ended, self.is_consistent = [], False
        positions = self._pool.call("load_state", {i: (saved,) for i, saved in bookmarks.items()})
        for env_index, saved in bookmarks.items():
            previous = self._episodes[env_index]
            if previous.steps:
                ended.append(previous.to_stats(complete=True))
            episode_id = self._allocate_episode_id() if previous.steps else previous.episode_id
            episode = RunningEpisode(
                episode_id, total_reward=saved["total_reward"], earlier_steps=saved["steps"]
            )
            episode.add_position(positions[env_index])
            self._episodes[env_index] = episode
            self.observation["illegal_actions"][env_index] = saved.get("illegal_actions", False)
            if self._recorder:
                self._recorder.set_state(env_index, saved.get(RECORDING_KEY))
        self.is_consistent = True
        return ended

    def close(self) -> None:
        self._pool.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: object, error: BaseException | None, trace: object) -> None:
        try:
            self.close()
        except Exception:
            if error is None:  # else closing failed because of it, and would hide the cause
                raise

    def _write_observations(self, out: np.ndarray, results: dict[int, StepResult]) -> None:
        """Write `results` to their rows of `out`. Threads call this concurrently."""
        rows = self.spaces.blank(len(results))
        image = self.reader.read([result.observation for result in results.values()], rows)
        for row, result in enumerate(results.values()):
            if result.action_mask is not None:
                rows["illegal_actions"][row] = self._read_mask(result)
        view_as_bytes(out)[list(results)] = view_as_bytes(rows)
        if first := results.get(0):
            image = first.image if image is None else image
            # Environments may reuse their buffer.
            self.image = (to_images(rows[:1])[0] if image is None else image).copy()

    def _read_mask(self, result: StepResult) -> np.ndarray | bool:
        illegal = self.action_codec.read_mask(result.action_mask)
        if not np.logical_and.reduceat(illegal, self.spaces.action_factors.offsets).any():
            return illegal
        if result.terminated or result.truncated:
            return False
        raise InputError("The action mask allows no action, though the episode has not ended.")

    def _compute_truncations(self, results: Iterable[StepResult]) -> np.ndarray:
        limit, truncated = self._max_episode_steps, []
        for episode, result in zip(self._episodes, results, strict=True):
            is_at_limit = episode.earlier_steps + episode.steps + 1 >= limit
            truncated.append(result.truncated or is_at_limit)
            if is_at_limit and not (result.truncated or result.terminated):
                self._add_note(
                    f"Episodes are truncated after {limit:,} steps, by `max_episode_steps`."
                )
        return np.array(truncated)

    def _add_note(self, note: str) -> None:
        if note not in self.notes:
            self.notes.append(note)

    def _record_step(self, episode: RunningEpisode, result: StepResult) -> None:
        episode.steps += 1
        episode.total_reward += result.reward
        episode.add_position(result.position)
        if result.terminated:
            episode.final_reward = float(np.float32(result.reward))  # as in a transition
        if result.success_flag:
            self.flag_name = result.success_flag[0]
            episode.is_flagged |= result.success_flag[1]

    def _begin_episodes(self, resets: dict[int, StepResult]) -> None:
        for env_index in sorted(resets):  # so that episode ids do not depend on timing
            self._episodes[env_index] = RunningEpisode(self._allocate_episode_id())
            self._episodes[env_index].add_position(resets[env_index].position)

    def _allocate_episode_id(self) -> int:
        self._next_episode_id += 1
        return self._next_episode_id - 1


def make_spaces(copies: int, reader: ObservationReader, codec: ActionCodec) -> Spaces:
    factors = codec.factors
    factor_sizes = factors.sizes if len(factors.sizes) > 1 else ()
    return Spaces(
        copies,
        reader.frame_shape,
        factors.action_count,
        reader.vector_size,
        factor_sizes,
        codec.continuous_size,
        reader.goal_size,
        reader.goal_offsets,
    )


def _generate_seeds(seed: np.random.SeedSequence, num_envs: int) -> list[int]:
    return (seed.generate_state(num_envs) >> 1).tolist()  # some engines take signed 32-bit seeds
