"""Go-Explore (Ecoffet et al., 2019): archive states, restore a rare one, and act randomly.

A cell is a frame, downsampled until small changes vanish. The archive keeps the best trajectory
to each. Nothing is trained, so the actor owns the archive.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import cv2
import numpy as np
import torch
from pydantic import Field
from scipy.special import softmax

from cairn.algorithms.base import Actor, Algorithm, Extras, Learner, Shards
from cairn.core.checkpointable import StateDict, load_dataclass
from cairn.core.settings import NonNegativeFloat, PositiveInt, Settings, UnitFloat
from cairn.core.spaces import Spaces
from cairn.data.transition import Transition
from cairn.policies.open_loop import TrajectoryPolicy

NOTE = "The method go-explore restores the simulator's state, so its returns are not a policy's."
CELL_BYTES = 12_000  # an estimate for a simulator state and its trajectory


class GoExploreSettings(Settings):
    cell_shape: tuple[PositiveInt, PositiveInt] = (8, 11)
    """Rows and columns of a cell."""
    levels: PositiveInt = Field(14, le=256)
    """Grey levels, and bins per unit of a vector's values."""
    rollout_steps: PositiveInt = 100
    patience_steps: PositiveInt = 15
    """A rollout times out after this many steps without a cell as rare as its first."""
    repeat: UnitFloat = 0.9
    """The probability of repeating the previous action."""
    rarity_power: NonNegativeFloat = 1.0
    best_share: UnitFloat = 0.5
    """The fraction of rollouts that is reserved for the cells of the highest score."""
    max_cells: PositiveInt = 50_000

    def estimate_bytes(self, spaces: Spaces, steps: int) -> int:
        return min(self.max_cells, steps) * CELL_BYTES


@dataclass
class Cell:
    simulator_state: Any
    score: float
    actions: np.ndarray
    """From the start of the episode."""
    visit_count: int = 0
    """In rollouts."""


@dataclass
class Rollout:
    score: float
    actions: list[int]
    remaining_steps: int
    visited_keys: set[bytes]
    start_key: bytes
    steps_since_rare_cell: int = 0

    def is_better_than(self, cell: Cell) -> bool:
        return (self.score, -len(self.actions)) > (cell.score, -len(cell.actions))


def compute_selection_probabilities(
    visit_counts: np.ndarray, scores: np.ndarray, rarity_power: float, best_fraction: float
) -> np.ndarray:
    """Without `best_fraction`, the few cells after a new reward are outnumbered by all others."""
    logits = -rarity_power * np.log1p(visit_counts)
    best_logits = np.where(scores == scores.max(), logits, -np.inf)
    return (1 - best_fraction) * softmax(logits) + best_fraction * softmax(best_logits)


class GoExploreActor(Actor):
    transient_attributes = ("_archive",)

    def __init__(
        self, spaces: Spaces, settings: GoExploreSettings, rng: np.random.Generator, _: torch.device
    ) -> None:
        self._spaces, self._settings, self.rng = spaces, settings, rng
        self._archive: dict[bytes, Cell] = {}
        self.rollouts: dict[int, Rollout] = {}
        self.reached_keys: dict[int, bytes] = {}
        """The cells that the last step led to, by environment index."""
        self.best = Cell(None, -np.inf, self._to_array([]))
        """Its simulator state is that of the start."""
        self.step_count = 0

    def select_restores(
        self, observations: np.ndarray, save_state: Callable[[int], Any]
    ) -> dict[int, Any]:
        if not self._archive:
            self.best.simulator_state = save_state(0)
            self._archive[self._compute_key(observations[0])] = Cell(
                save_state(0), 0, self.best.actions
            )
        for env_index, key in self.reached_keys.items():
            self._update_archive(key, self.rollouts[env_index], partial(save_state, env_index))
        self.reached_keys = {}
        idle_indices = [
            index
            for index in range(len(observations))
            if index not in self.rollouts or not self.rollouts[index].remaining_steps
        ]
        if not idle_indices:
            return {}
        settings, keys, cells = self._settings, list(self._archive), list(self._archive.values())
        probabilities = compute_selection_probabilities(
            np.array([cell.visit_count for cell in cells]),
            np.array([cell.score for cell in cells]),
            settings.rarity_power,
            settings.best_share,
        )
        restores, choices = {}, self.rng.choice(len(cells), len(idle_indices), p=probabilities)
        for env_index, choice in zip(idle_indices, choices, strict=True):
            key, cell = keys[choice], cells[choice]
            self.rollouts[env_index] = Rollout(
                cell.score, cell.actions.tolist(), settings.rollout_steps, {key}, key
            )
            restores[env_index] = cell.simulator_state
            cell.visit_count += 1
        return restores

    def get_best_trajectory(self) -> tuple[Any, np.ndarray]:
        return self.best.simulator_state, self.best.actions

    def select_actions(self, observations: np.ndarray) -> np.ndarray:
        actions = self.rng.integers(self._spaces.actions, size=len(observations))
        is_repeated = self.rng.random(len(actions)) < self._settings.repeat
        for env_index, rollout in self.rollouts.items():
            if is_repeated[env_index] and rollout.remaining_steps < self._settings.rollout_steps:
                actions[env_index] = rollout.actions[-1]
        return actions

    def record_transition(self, transition: Transition) -> Extras:
        self.step_count += len(transition)
        ended = transition.ended
        for env_index, rollout in self.rollouts.items():
            rollout.score += float(transition.reward[env_index])
            rollout.actions.append(int(transition.action[env_index]))
            rollout.remaining_steps = 0 if ended[env_index] else rollout.remaining_steps - 1
            if rollout.is_better_than(self.best):
                self.best.score, self.best.actions = rollout.score, self._to_array(rollout.actions)
            if not ended[env_index]:
                self.reached_keys[env_index] = self._compute_key(
                    transition.next_observation[env_index]
                )
        return {"best_actions": self.best.actions}

    def get_metrics(self) -> dict[str, float]:
        return {"archive_cells": len(self._archive), "archive_score": self.best.score}

    def truncate_episodes(self) -> None:
        self.rollouts, self.reached_keys = {}, {}

    def state_dict(self) -> StateDict:
        rollouts = {index: vars(rollout) for index, rollout in self.rollouts.items()}
        return super().state_dict() | {"best": vars(self.best), "rollouts": rollouts}

    def load_state_dict(self, state: StateDict) -> None:
        super().load_state_dict(state)
        self.best = load_dataclass(Cell, state["best"])
        self.rollouts = {
            index: load_dataclass(Rollout, r) for index, r in state["rollouts"].items()
        }

    def get_shards(self) -> Shards:
        archive = {"keys": list(self._archive), "cells": list(map(vars, self._archive.values()))}
        return {f"archive-{self.step_count}": archive}

    def load_shards(self, shards: Shards) -> None:
        archive = shards[f"archive-{self.step_count}"]
        cells = (load_dataclass(Cell, cell) for cell in archive["cells"])
        self._archive = dict(zip(archive["keys"], cells, strict=True))

    def _update_archive(self, key: bytes, rollout: Rollout, save_state: Callable[[], Any]) -> None:
        archive, cell = self._archive, self._archive.get(key)
        if cell is None and len(archive) >= self._settings.max_cells:
            del archive[max(archive, key=lambda other: archive[other].visit_count)]
        if cell is None or rollout.is_better_than(cell):
            # A higher score makes the cell worth exploring anew; a shorter trajectory does not.
            visit_count = cell.visit_count if cell and cell.score == rollout.score else 0
            cell = archive[key] = Cell(
                save_state(), rollout.score, self._to_array(rollout.actions), visit_count
            )
        cell.visit_count += key not in rollout.visited_keys
        rollout.visited_keys.add(key)
        start_cell = archive.get(rollout.start_key, cell)
        is_rare = key != rollout.start_key and cell.visit_count <= start_cell.visit_count
        rollout.steps_since_rare_cell = 0 if is_rare else rollout.steps_since_rare_cell + 1
        if rollout.steps_since_rare_cell >= self._settings.patience_steps:
            rollout.remaining_steps = 0

    def _compute_key(self, observation: np.ndarray) -> bytes:
        frame, levels = observation["frame"], self._settings.levels
        key = np.floor(observation["vector"] * levels).astype(np.int32).tobytes()
        if frame.size:
            grey = frame.mean(2, dtype=np.float32)
            small = cv2.resize(grey, self._settings.cell_shape[::-1], interpolation=cv2.INTER_AREA)
            key += (small * (levels / 256)).astype(np.uint8).tobytes()
        return key

    def _to_array(self, actions: list[int]) -> np.ndarray:
        return np.array(actions, np.min_scalar_type(-self._spaces.actions))


class GoExploreLearner(Learner):
    """Without restores, all that Go-Explore can do is replay its best trajectory."""

    stage = "restore and explore"

    def __init__(self, spaces: Spaces, *_: Any) -> None:
        self._spaces = spaces
        self.best_actions = np.zeros(0, int)

    def add_transition(self, transition: Transition, extras: Extras) -> None:
        self.best_actions = extras["best_actions"]

    def get_evaluation_policy(self, rng: np.random.Generator) -> TrajectoryPolicy:
        return TrajectoryPolicy(self._spaces, self.best_actions, rng)

    def get_notes(self) -> list[str]:
        return [NOTE]


GO_EXPLORE = Algorithm(
    "Restores the simulator to rare states, and acts randomly from there",
    GoExploreSettings,
    GoExploreActor,
    GoExploreLearner,
    restores_simulator=True,
)
