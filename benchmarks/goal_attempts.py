"""Records whether each attempt at a frontier goal truly arrived. The agent never sees this."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from ground_truth import NEAR_UNITS, FloorGrid

from cairn.networks.goal_q_network import FIRST_FRONTIER_GOAL
from cairn.training.trainer import Callback, Trainer


@dataclass
class Attempt:
    start_step: int
    """The run's step count when it began."""
    episode_id: int
    goal_step_id: tuple[int, int]
    first_step: int
    last_step: int = 0
    is_cut: bool = True
    """Whether the episode ended before the agent arrived or gave up."""


class AttemptRecorder(Callback):
    def __init__(self) -> None:
        self._attempts: list[Attempt] = []
        self._running: dict[int, Attempt] = {}

    def before_step(self, trainer: Trainer) -> None:
        for env_index, state in enumerate(trainer.actor.delegate.controller.goal_states):
            attempt = self._running.get(env_index)
            if not attempt and state.goal_id < FIRST_FRONTIER_GOAL:
                continue
            episode = trainer.envs._episodes[env_index]
            if not attempt:
                goal = trainer.learner.delegate.goal_step_ids[
                    state.goal_id - FIRST_FRONTIER_GOAL
                ].tolist()
                attempt = Attempt(
                    trainer.history.steps, episode.episode_id, (*goal,), episode.steps
                )
                self._running[env_index] = attempt
            attempt.last_step = episode.steps
            if state.goal_id < FIRST_FRONTIER_GOAL:
                attempt.is_cut = False
                self._attempts.append(self._running.pop(env_index))

    def after_step(self, trainer: Trainer, transition, ended) -> None:
        for env_index in self._running.keys() & np.flatnonzero(transition.ended).tolist():
            self._attempts.append(self._running.pop(env_index))

    def score_attempts(self, trainer: Trainer) -> list[dict]:
        """Return a row per finished attempt, with its least true walking distance to the goal."""
        history = trainer.get_checkpoint().history
        paths, floor = {e.episode_id: e.path for e in history.episodes}, FloorGrid(history.floor)

        @lru_cache(maxsize=512)
        def compute_goal_distances(episode_id: int, step: int) -> np.ndarray:
            return floor.compute_distances(paths[episode_id][None, step])[:, 0]

        rows = []
        for attempt in self._attempts:
            path = paths[attempt.episode_id][attempt.first_step : attempt.last_step + 1]
            distances = compute_goal_distances(*attempt.goal_step_id)[floor.find_nearest(path)]
            outcome = {"start_distance": distances[0], "min_distance": distances.min()}
            rows.append(vars(attempt) | outcome | {"arrived": bool(distances.min() < NEAR_UNITS)})
        return rows
