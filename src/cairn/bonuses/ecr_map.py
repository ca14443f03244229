"""Episodic curiosity whose memory is a graph of landmarks.

Each environment tracks its current landmark. Creating a landmark is rewarded. Every step has a
penalty, which is larger near an old landmark.
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from pydantic import Field

from cairn.bonuses.comparator import (
    EMBEDDING_SIZE,
    ComparatorBonus,
    ComparatorSettings,
    get_memory_entry_bytes,
)
from cairn.core.settings import PositiveInt
from cairn.core.spaces import Spaces
from cairn.data.graph_summary import GraphSummary
from cairn.data.observations import to_images
from cairn.data.transition import Transition

STEP_REWARD, LANDMARK_REWARD, IDLE_REWARD = -0.02, 0.2, -0.05
IDLE_DISTANCE = 0.2
IDLE_AGE_STEPS = 5
DEBOUNCE_STEPS = 3  # consecutive steps that must agree on a change of landmark
MIN_LANDMARK_RATE, MAX_LANDMARK_RATE = 0.025, 0.04  # per step
NEW_LANDMARK = -1


class MapECRSettings(ComparatorSettings):
    max_landmarks: PositiveInt = Field(128, le=10_000)
    """Per episode."""
    adapt_steps: PositiveInt = 50_000
    """Steps between adjustments of the distance threshold for a new landmark."""

    def estimate_bytes(self, spaces: Spaces, steps: int) -> int:
        memory_bytes = spaces.copies * self.max_landmarks * get_memory_entry_bytes(spaces)
        return memory_bytes + super().estimate_bytes(spaces, steps)


@dataclass
class EpisodeMap:
    """One episode's landmark graph, built from the distances d = 1 - R."""

    episode_id: int = 0
    step_count: int = 0
    creation_steps: list[int] = field(default_factory=lambda: [0])
    """The step at which each landmark was created."""
    neighbors: list[list[int]] = field(default_factory=lambda: [[]])
    current_landmark: int = 0
    candidate: int = 0
    candidate_step_count: int = 0

    def record_step(
        self,
        distance: np.ndarray,
        new_threshold: float,
        loop_threshold: float,
        can_add_landmark: bool = True,
    ) -> float:
        """Localize by the `distance` to every landmark, and return the reward."""
        self.step_count += 1
        candidate = self._find_candidate(
            distance[: len(self.creation_steps)], new_threshold, loop_threshold
        )
        if candidate != self.candidate:
            self.candidate, self.candidate_step_count = candidate, 0
        self.candidate_step_count += 1
        is_confirmed = self.candidate_step_count >= DEBOUNCE_STEPS
        if is_confirmed and candidate == NEW_LANDMARK and can_add_landmark:
            self.creation_steps.append(self.step_count)
            self.neighbors.append([])
            self._move_to_landmark(len(self.creation_steps) - 1)
            return STEP_REWARD + LANDMARK_REWARD
        if is_confirmed and candidate not in (NEW_LANDMARK, self.current_landmark):
            self._move_to_landmark(candidate)
        is_old = self.step_count - self.creation_steps[self.current_landmark] > IDLE_AGE_STEPS
        is_idle = is_old and distance[self.current_landmark] < IDLE_DISTANCE
        return STEP_REWARD + IDLE_REWARD * is_idle

    def _find_candidate(
        self, distance: np.ndarray, new_threshold: float, loop_threshold: float
    ) -> int:
        nearest_neighbor = min(
            [self.current_landmark, *self.neighbors[self.current_landmark]], key=distance.item
        )
        if distance[nearest_neighbor] < new_threshold:
            return nearest_neighbor
        # Loop closure needs a much closer match, because of perceptual aliasing.
        nearest = int(distance.argmin())
        if distance[nearest] < loop_threshold:
            return nearest
        return NEW_LANDMARK if distance[nearest] >= new_threshold else self.current_landmark

    def _move_to_landmark(self, landmark: int) -> None:
        if landmark not in self.neighbors[self.current_landmark]:
            self.neighbors[self.current_landmark].append(landmark)
            self.neighbors[landmark].append(self.current_landmark)
        self.current_landmark, self.candidate_step_count = landmark, 0


def adapt_threshold(new_threshold: float, landmarks_per_step: float) -> float:
    """Adjust the threshold for a new landmark, to keep `landmarks_per_step` within its bounds."""
    if landmarks_per_step < MIN_LANDMARK_RATE:
        return 0.95 * new_threshold
    if landmarks_per_step > MAX_LANDMARK_RATE:
        return 1 - 0.9 * (1 - new_threshold)
    return new_threshold


class MapECR(ComparatorBonus):
    settings: MapECRSettings
    episodic = True

    def setup(self) -> None:
        super().setup()
        shape = (self.spaces.copies, self.settings.max_landmarks)
        self.maps = [EpisodeMap() for _ in range(self.spaces.copies)]
        self.new_landmark_threshold, self.loop_closure_threshold = 0.9, 0.6
        self._observations = self.spaces.blank(*shape)
        self._embeddings = torch.zeros(*shape, EMBEDDING_SIZE, device=self.device)
        self._new_landmark_count = self._counted_steps = 0
        self._largest_graph: dict[str, np.ndarray] | None = None

    def reward(self, transition: Transition) -> np.ndarray:
        if len(starts := transition[transition.first]):
            for env_index, episode_id in zip(starts.copy, starts.episode.tolist(), strict=True):
                self.maps[env_index] = EpisodeMap(episode_id)
            self._observations[starts.copy, 0] = starts.observation
            self._embeddings[starts.copy, 0] = self.embed_observations(starts.observation)
        env_indices, observations = transition.copy, transition.next_observation
        embeddings = self.embed_observations(observations)
        distances = (
            1 - self.compute_reachability(embeddings[:, None], self._embeddings[env_indices])[:, 0]
        )
        rewards = np.zeros(len(transition))
        for row, (env_index, ended) in enumerate(zip(env_indices, transition.ended, strict=True)):
            graph, num_landmarks = self.maps[env_index], len(self.maps[env_index].creation_steps)
            can_add_landmark = self.is_fitted and num_landmarks < self.settings.max_landmarks
            rewards[row] = graph.record_step(
                distances[row],
                self.new_landmark_threshold,
                self.loop_closure_threshold,
                can_add_landmark,
            )
            if len(graph.creation_steps) > num_landmarks:
                self._observations[env_index, num_landmarks] = observations[row]
                self._embeddings[env_index, num_landmarks] = embeddings[row]
                self._new_landmark_count += 1
            if ended:
                self._update_largest_graph(env_index)
        return rewards * self.is_fitted

    def update(self, transitions: Transition) -> dict[str, float]:
        self._counted_steps += len(transitions)
        metrics = {}
        if self._counted_steps >= self.settings.adapt_steps:
            rate = self._new_landmark_count / self._counted_steps
            threshold = adapt_threshold(self.new_landmark_threshold, rate)
            if threshold != self.new_landmark_threshold:
                self.new_landmark_threshold, self.loop_closure_threshold = threshold, threshold / 2
            self._new_landmark_count = self._counted_steps = 0
            metrics = {"landmarks_per_step": rate, "landmark_distance": self.new_landmark_threshold}
        return metrics | super().update(transitions)

    def recompute_embeddings(self) -> None:
        for env_index, graph in enumerate(self.maps):
            used_slots = slice(len(graph.creation_steps))
            self._embeddings[env_index, used_slots] = self.embed_observations(
                self._observations[env_index, used_slots]
            )

    def get_graph_summary(self) -> GraphSummary | None:
        """Return the largest graph of any episode."""
        return GraphSummary(**self._largest_graph) if self._largest_graph else None

    def _update_largest_graph(self, env_index: int) -> None:
        graph, num_landmarks = self.maps[env_index], len(self.maps[env_index].creation_steps)
        if num_landmarks >= (len(self._largest_graph["step_ids"]) if self._largest_graph else 2):
            edges = np.array(
                [
                    (source, target)
                    for source, neighbors in enumerate(graph.neighbors)
                    for target in neighbors
                ]
            )
            graph_summary = GraphSummary(
                step_ids=np.array([(graph.episode_id, step) for step in graph.creation_steps]),
                thumbnails=to_images(self._observations[env_index, :num_landmarks].copy()),
                visit_counts=np.ones(num_landmarks),
                edges=edges,
                edge_counts=np.ones(len(edges), int),
            )
            self._largest_graph = vars(graph_summary)

    def save(self) -> dict[str, Any]:
        return super().save() | {"maps": list(map(vars, self.maps))}

    def load(self, state: dict[str, Any]) -> None:
        super().load(state | {"maps": [EpisodeMap(**plain) for plain in state["maps"]]})
