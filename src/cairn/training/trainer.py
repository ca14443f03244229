"""The training loop of every method. It knows no algorithm."""

import logging
import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from copy import deepcopy
from dataclasses import dataclass, replace

import numpy as np

from cairn.algorithms.base import HasGraph, RestoresSimulator
from cairn.algorithms.registry import find_algorithm
from cairn.core.checkpointable import explain_load_errors
from cairn.core.errors import InputError, describe_exception
from cairn.data.space_codec import EnvSpaces
from cairn.data.transition import Transition
from cairn.envs.episode_stats import EpisodeStats
from cairn.envs.vector_env import VectorEnv
from cairn.training.agent import AgentState, make_actor, make_learner, parse_agent_settings
from cairn.training.config import RunConfig
from cairn.training.consistency import compute_env_digest
from cairn.training.demonstrations import add_demonstrations, read_demonstrations
from cairn.training.history import RunHistory
from cairn.training.interrupts import StopRequest, UpdateAborted, defer_interrupts
from cairn.training.memory import require_memory, reserve_memory
from cairn.training.run_directory import Checkpoint

LONG_UPDATE_SECONDS = 0.5

logger = logging.getLogger("cairn")
logger.addHandler(logging.NullHandler())


@dataclass(frozen=True)
class TrainingStatus:
    stage: str
    steps: int
    total_steps: int
    seconds: float
    first_reward_step: int | None
    metrics: dict[str, float]
    success_criterion: str | None = None
    first_success_step: int | None = None
    evaluation: dict[str, float] | None = None
    """The latest row of metrics with a periodic evaluation."""


ProgressDisplay = Callable[[Callable[[], TrainingStatus]], AbstractContextManager[object]]
"""Receives a function that returns the status, from any thread, and stays open during training."""


def find_last_evaluation(history: RunHistory) -> dict[str, float] | None:
    return next((row for row in reversed(history.metrics) if "eval_steps" in row), None)


class Callback:
    """The trainer calls these in the order of its callbacks."""

    def on_training_start(self, trainer: Trainer) -> None:
        pass

    def before_step(self, trainer: Trainer) -> None:
        """The actions have been selected, and not yet taken."""

    def after_step(
        self, trainer: Trainer, transition: Transition, ended: list[EpisodeStats]
    ) -> None:
        """Any update that the step made due has run. Setting `trainer.should_stop` ends the run."""

    def before_update(self, trainer: Trainer) -> None:
        pass

    def on_training_end(self, trainer: Trainer) -> None:
        """Also called after a failure or a signal."""


class Trainer:
    def __init__(
        self, config: RunConfig, envs: VectorEnv, checkpoint: Checkpoint | None = None
    ) -> None:
        require_memory(config, envs)
        config.require_position()
        config.require_restorable(envs)
        self.config, self.envs = config, envs
        self.history = history = checkpoint.history if checkpoint else RunHistory(envs.spaces)
        if history.spaces.copies != config.copies:
            raise InputError(
                f"The run was made with copies={history.spaces.copies}. Set that again."
            )
        self.should_stop = False
        self.max_update_seconds = 0.0
        self._start_time = time.monotonic() - history.seconds
        self._last_update_seconds = math.inf
        self._state_before_update: AgentState | None = None
        self._is_consistent = True  # whether the agent's state matches the environments'
        self._callbacks: Sequence[Callback] = ()
        self._stop_request = StopRequest()

        seeds, state = config.spawn_seeds(history.steps), checkpoint.agent if checkpoint else None
        self.learner = make_learner(
            config, envs.spaces, np.random.default_rng(seeds.learner), state
        )
        self.actor = make_actor(config, envs.spaces, np.random.default_rng(seeds.actor), state)
        self._restorer = self.actor if isinstance(self.actor, RestoresSimulator) else None
        self._calibration_rng = np.random.default_rng(seeds.calibration)
        fixed_names = set(find_algorithm(config.method).fixed_settings)
        self._fixed_settings = parse_agent_settings(config, state).model_dump(include=fixed_names)

        envs.reset(
            seeds.env, max((episode.episode_id + 1 for episode in history.episodes), default=0)
        )
        if checkpoint:
            self._resume(checkpoint)
        else:
            history.floor, history.uses_restore = envs.get_floor_plan(), self._restorer is not None
        self.actor.apply_update(self.learner.get_actor_update())
        history.env_digest = history.env_digest or compute_env_digest(config)
        history.env_spaces = EnvSpaces.from_description(envs.description)
        if envs.calibration:
            read_demonstrations(config.demos, envs)  # refuses a bad file before the run starts
        elif history.encoding.value_ranges is None:
            self._finish_calibration()

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._start_time

    def train(self, callbacks: Sequence[Callback]) -> None:
        """Run until the budget is spent. The callbacks are told of the end, however it comes."""
        self._callbacks = callbacks
        with defer_interrupts() as self._stop_request:
            self.add_notes(self.envs.notes)
            for callback in callbacks:
                callback.on_training_start(self)
            try:
                with reserve_memory():
                    self._run_steps()
            except UpdateAborted:
                pass
            except SystemExit as error:
                self._end_training()
                raise RuntimeError(f"The run was ended by {describe_exception(error)}.") from error
            except Exception:
                # A scheduler sends its signal to the environments' processes too, which then fail.
                if not self._stop_request.is_set():
                    self._end_training()
                    raise
            self._end_training()

    def get_status(self) -> TrainingStatus:
        history = self.history
        return TrainingStatus(
            stage=self.learner.stage,
            steps=history.steps,
            total_steps=self.config.steps,
            seconds=self.seconds,
            first_reward_step=history.first_reward_step,
            metrics=history.metrics[-1] if history.metrics else {},
            success_criterion=history.success_criterion,
            first_success_step=history.find_first_success_step(),
            evaluation=find_last_evaluation(history),
        )

    def get_checkpoint(self) -> Checkpoint:
        history, envs = self.history, self.envs
        if isinstance(self.learner, HasGraph) and not self._state_before_update:
            history.graph_summary = self.learner.get_graph_summary() or history.graph_summary
        episodes = [*history.episodes, *envs.get_running_episodes()]
        return Checkpoint(
            replace(history, seconds=self.seconds, episodes=episodes),
            self._state_before_update or self._get_agent_state(),
            envs.state_dict() if self._is_consistent and not envs.calibration else None,
        )

    def allow_abort(self) -> AbstractContextManager[None]:
        """A signal aborts the block. For a callback's long work that changes no state."""
        return self._stop_request.allow_abort()

    def add_notes(self, notes: Iterable[str]) -> None:
        for note in notes:
            if note not in self.history.notes:
                self.history.notes.append(note)
                logger.warning(note)

    def _run_steps(self) -> None:
        history, envs = self.history, self.envs
        self._update_if_due()  # one that a signal aborted
        while history.steps < self.config.steps and not self.should_stop:
            if self._stop_request.is_set():
                return
            transition, ended = self._step()
            self._update_if_due()
            self.add_notes([*envs.notes, *self.learner.get_notes()])
            for callback in self._callbacks:
                callback.after_step(self, transition, ended)
        if envs.calibration:
            self._finish_calibration()
        with self._stop_request.allow_abort():
            history.end_note = self.learner.finish()
        self.add_notes([*self.learner.get_notes(), *filter(None, [history.end_note])])

    def _step(self) -> tuple[Transition, list[EpisodeStats]]:
        envs, history, self._is_consistent = self.envs, self.history, False
        if restorer := self._restorer:
            history.episodes += envs.restore_simulator_states(
                restorer.select_restores(envs.observation, envs.save_simulator_state)
            )
        # An actor that restores the simulator cannot be handed steps later, so it acts at once.
        is_deferred = envs.calibration is not None and not restorer
        if is_deferred:
            actions = self._calibration_rng.integers(envs.spaces.actions, size=envs.spaces.copies)
        else:
            actions = self.actor.select_actions(envs.observation)
        for callback in self._callbacks:
            callback.before_step(self)
        transition, ended = envs.step(actions)
        history.add_transition(transition, ended, envs.flag_name)
        if not is_deferred:
            self.learner.add_transition(transition, self.actor.record_transition(transition))
        if envs.calibration and envs.calibration.is_complete:
            self._finish_calibration()
        self._is_consistent = True
        return transition, ended

    def _update_if_due(self) -> None:
        if not self.learner.is_update_due():
            return
        for callback in self._callbacks:
            callback.before_update(self)
        with self._guard_update():
            self.actor.apply_update(self.learner.run_update())

    @contextmanager
    def _guard_update(self) -> Iterator[None]:
        """If the block fails or is aborted, checkpoints hold the state from before it.

        Copying that state would slow short updates, so after those they hold the partial result.
        """
        was_consistent, start_time = self._is_consistent, time.monotonic()
        if self.learner.is_long_update_due() or self._last_update_seconds > LONG_UPDATE_SECONDS:
            state = self._get_agent_state()  # no update changes a shard
            self._state_before_update = replace(
                state, actor=deepcopy(state.actor), learner=deepcopy(state.learner)
            )
        else:
            self._is_consistent = False
        with self._stop_request.allow_abort():
            yield
        self._state_before_update, self._is_consistent = None, was_consistent
        self._last_update_seconds = time.monotonic() - start_time
        self.max_update_seconds = max(self.max_update_seconds, self._last_update_seconds)

    def _get_agent_state(self) -> AgentState:
        shards = self.actor.get_shards() | self.learner.get_shards()
        return AgentState(
            self.actor.state_dict(), self.learner.state_dict(), self._fixed_settings, shards
        )

    def _resume(self, checkpoint: Checkpoint) -> None:
        history, envs = self.history, self.envs
        with explain_load_errors("The checkpoint"):
            for component in (self.actor, self.learner):
                component.load_shards(checkpoint.agent.shards)
        if history.end_note:
            history.notes.remove(history.end_note)
            history.end_note = None
        if checkpoint.envs and envs.is_restorable:
            running_ids = envs.load_state_dict(checkpoint.envs)
            history.episodes = [e for e in history.episodes if e.episode_id not in running_ids]
            history.restored_at.append(history.steps)
        else:
            for component in (self.actor, self.learner):
                component.truncate_episodes()
            history.resumed_at.append(history.steps)

    def _finish_calibration(self) -> None:
        """Hand the agent what had to wait for the scale of the observations."""
        envs, history = self.envs, self.history
        transitions = envs.finish_calibration() if envs.calibration else []
        history.encoding = envs.encoding
        history.demonstrations = add_demonstrations(self.config.demos, envs, self.learner)
        for transition in [] if self._restorer else transitions:
            self.actor.select_actions(transition.observation)  # for its state; the step is past
            self.learner.add_transition(transition, self.actor.record_transition(transition))

    def _end_training(self) -> None:
        if self.envs.calibration and self.history.steps:
            self._finish_calibration()
        for callback in self._callbacks:
            callback.on_training_end(self)
