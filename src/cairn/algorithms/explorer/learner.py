"""The explorer's learner. Each iteration trains the encoders, rebuilds the graph, samples goals,
trains the Q network on relabeled rewards, and rebuilds the outcome model.
"""

from copy import deepcopy
from dataclasses import replace
from math import ceil

import numpy as np
import torch

from cairn.algorithms.base import Extras, Learner, Shards
from cairn.algorithms.explorer.actor import ExplorerUpdate
from cairn.algorithms.explorer.best_policy import BestPolicyTracker
from cairn.algorithms.explorer.config import MAX_ITERATION_MULTIPLIER, ExplorerSettings
from cairn.algorithms.explorer.eviction import select_retained_episodes
from cairn.algorithms.explorer.goal_set import GoalSet, make_goal_set
from cairn.algorithms.explorer.ppo_locomotion import PPOLocomotionLearner
from cairn.algorithms.explorer.relabeling import relabel_rewards
from cairn.algorithms.explorer.rotation import find_rotation_actions
from cairn.algorithms.explorer.summaries import summarize_graph
from cairn.algorithms.explorer.tabular_model import TabularModel
from cairn.algorithms.explorer.task_reward import (
    find_success_rule,
    find_success_step,
    relabel_episode,
)
from cairn.core.checkpointable import StateDict, load_dataclass
from cairn.core.spaces import Spaces
from cairn.core.success import SuccessRule
from cairn.data.dataset import TrajectoryDataset
from cairn.data.episodes import Episode, EpisodeBuffer
from cairn.data.graph_summary import GraphSummary
from cairn.data.transition import Transition
from cairn.graph.landmarks import build_graph
from cairn.graph.outcomes import choose_horizons, compute_outcome_tables
from cairn.networks.goal_q_network import (
    EXPLORE_GOAL,
    FIRST_FRONTIER_GOAL,
    TASK_GOAL,
    ExplorerNetwork,
    QTrainingData,
)
from cairn.networks.optimization import copy_weights
from cairn.networks.state_encoder import Embeddings
from cairn.policies.action_table import ActionTable
from cairn.policies.goal_conditioned import RecurrentGoalPolicy

FIRST_UPDATE_MULTIPLIER = 2  # of the gradient steps, since the networks start untrained
# After this many, an iteration gets longer by `round_steps`. Growing sooner is faster, but
# renews the frontier too seldom to cover a large maze.
ITERATIONS_PER_GROWTH = 10
SUBGOAL_UPDATE_FRACTION = 0.6  # of `locomotion_updates`
SUCCESS_FRACTION = 0.1  # of `stored_frames`, reserved for the latest of the best episodes
MAX_SPARSE_REWARD_FRACTION = 0.15  # of the steps
FINAL_FIT_NOTE = (
    "The run stopped within its random phase of `bootstrap_steps`, so its map and its policy "
    "were fitted once, to random steps. Resume it to return and explore."
)
_POLICY_ATTRIBUTES = (
    "network",
    "has_task_goal",
    "has_dense_rewards",
    "is_rotation_action",
    "action_table",
)


class ExplorerLearner(Learner):
    transient_attributes = ("stage", "buffer", "_goal_set", "_graph_summary")

    def __init__(
        self,
        spaces: Spaces,
        settings: ExplorerSettings,
        rng: np.random.Generator,
        device: torch.device,
    ) -> None:
        self._spaces, self._settings, self._device, self.rng = spaces, settings, device, rng
        self.stage = "bootstrap"
        self.network = ExplorerNetwork(spaces, settings).to(device)
        uses_ppo = settings.locomotion == "ppo"
        self.ppo = PPOLocomotionLearner(spaces.action_factors, device) if uses_ppo else None
        self.buffer = EpisodeBuffer()
        self.running_env_indices: list[int] = []
        self.iteration = self.late_episode_count = 0
        self.steps_until_update = settings.bootstrap_steps
        self.metrics: dict[str, float] = {}

        self.best_policy = BestPolicyTracker()
        self.task_returns: list[float] = []
        self.task_scores: list[float] = []
        """The same episodes' returns after relabeling, which select the best policy."""
        self.goal_outcomes: list[bool] = []
        self.success_rule: SuccessRule | None = None
        self.has_task_goal = self.has_dense_rewards = False
        self.is_rotation_action = np.zeros(0, bool)
        self.tabular_model = TabularModel(spaces)
        self.action_table: StateDict = {}
        """The fields of the model's solution, if it has one."""
        self.final_fit: StateDict = {}
        """The policy of a run that stopped before its first update. Training does not use it."""

        self.active_goal_ids = np.full(spaces.copies, EXPLORE_GOAL)
        self.goal_step_ids = self.past_goal_step_ids = np.zeros((0, 2), int)
        self._goal_set: GoalSet | None = None
        self._graph_summary: GraphSummary | None = None

    def add_demonstration(self, episode: Episode) -> None:
        self.buffer.finished.append(episode)

    def add_transition(self, transition: Transition, extras: Extras) -> None:
        self.steps_until_update -= len(transition)
        self.active_goal_ids = extras["goal_ids"]
        self.tabular_model.add(transition)
        self.goal_outcomes += extras["goal_outcomes"]
        if self.ppo and extras["ppo_step"]:
            self.ppo.rollout.append(extras["ppo_step"])
        for env_index, episode in self.buffer.add(transition):
            self.late_episode_count += self.steps_until_update <= 0
            if env_index in extras["task_env_indices"]:
                self.task_returns.append(float(episode.rewards.sum()))
                self.task_scores.append(
                    float(relabel_episode(self.success_rule, episode).rewards.sum())
                )
                self._count_task_episode(episode)

    def is_update_due(self) -> bool:
        return self.is_long_update_due() or bool(self.ppo and self.ppo.is_update_due())

    def run_update(self) -> ExplorerUpdate:
        if self.is_long_update_due():
            return self._run_iteration(1 if self.iteration else FIRST_UPDATE_MULTIPLIER)
        assert self.ppo
        assert self._goal_set
        self.ppo.run_update(self._goal_set, self.rng)
        return self.get_actor_update()

    def get_actor_update(self) -> ExplorerUpdate:
        ppo_weights = copy_weights(self.ppo.network) if self.ppo else None
        weights = copy_weights(self.network)
        return ExplorerUpdate(
            weights,
            self._goal_set,
            self._graph_summary,
            self.success_rule,
            ppo_weights,
            _load_table(self.action_table),
        )

    def finish(self) -> str | None:
        """Before the first update there is no policy, so a copy of this learner trains one."""
        if self.iteration:
            return None
        self.stage, bootstrap_steps = "final fit", self._settings.bootstrap_steps
        fraction = min(1 - self.steps_until_update / bootstrap_steps, 1)
        trained = deepcopy(self)
        trained._run_iteration(FIRST_UPDATE_MULTIPLIER * fraction)
        state = trained.state_dict()
        self.final_fit = {name: state[name] for name in _POLICY_ATTRIBUTES}
        self._graph_summary = trained._graph_summary
        return FINAL_FIT_NOTE

    def get_policy_attributes(self) -> StateDict:
        """The latest trained weights, with what was inferred beside them."""
        latest = {name: getattr(self, name) for name in _POLICY_ATTRIBUTES}
        return self.final_fit or latest | {"network": self.network.state_dict()}

    def has_outcome_model(self) -> bool:
        return len(self.get_policy_attributes()["network"]["outcome_model.keys"]) > 0

    def copy_network(self, weights: StateDict) -> ExplorerNetwork:
        network = deepcopy(self.network)
        network.load_state_dict(weights)
        return network

    def get_evaluation_policy(self, rng: np.random.Generator) -> RecurrentGoalPolicy:
        attributes = self.get_policy_attributes()
        members = self.best_policy.select_ensemble(attributes["network"], self.task_scores)
        ensemble = list(map(self.copy_network, members))
        goal_id = TASK_GOAL if attributes["has_task_goal"] else EXPLORE_GOAL
        # Staying in one state may be the task where most steps are rewarded, or the safest route.
        table = _load_table(attributes["action_table"])
        has_stall_recovery = not (attributes["has_dense_rewards"] or table)
        return RecurrentGoalPolicy(
            self._spaces, self._settings, ensemble, rng, goal_id, has_stall_recovery, table
        )

    def get_metrics(self) -> dict[str, float]:
        if not self.has_task_goal:
            return dict(self.metrics)
        running = {"running_task_episodes": int((self.active_goal_ids == TASK_GOAL).sum())}
        return {"task_episodes": 0, "task_successes": 0} | self.metrics | running

    def get_graph_summary(self) -> GraphSummary | None:
        return self._graph_summary

    def truncate_episodes(self) -> None:
        self.buffer.truncate_episodes()
        self.active_goal_ids = np.full_like(self.active_goal_ids, EXPLORE_GOAL)
        if self.ppo:
            self.ppo.rollout = []

    def state_dict(self) -> StateDict:
        return super().state_dict() | {
            "running_env_indices": self.buffer.get_running_env_indices(),
            "success_rule": self.success_rule and vars(self.success_rule),
        }

    def load_state_dict(self, state: StateDict) -> None:
        # `locomotion` may have been changed since.
        ppo_state = self.ppo and (state["ppo"] or self.ppo.state_dict())
        success_rule = state["success_rule"] and load_dataclass(SuccessRule, state["success_rule"])
        super().load_state_dict(state | {"ppo": ppo_state, "success_rule": success_rule})

    def get_shards(self) -> Shards:
        episodes = self.buffer.state_dict()["episodes"]
        shards = {_get_shard_name(episode): episode for episode in episodes}
        if self._goal_set and self._graph_summary:
            graph = {
                "goal_set": self._goal_set.to_dict(),
                "graph_summary": vars(self._graph_summary),
            }
            shards[f"map-{self.iteration}"] = graph
        return shards

    def load_shards(self, shards: Shards) -> None:
        episodes = [shard for name, shard in shards.items() if name.startswith("episode-")]
        self.buffer.load_state_dict(
            {"episodes": episodes, "running_env_indices": self.running_env_indices}
        )
        if graph := shards.get(f"map-{self.iteration}"):
            self._goal_set = GoalSet.from_dict(graph["goal_set"], self._device)
            self._graph_summary = load_dataclass(GraphSummary, graph["graph_summary"])
            self.stage = "return and explore"

    def is_long_update_due(self) -> bool:
        # Waiting for half the episodes to end lets most of them run under one goal set.
        is_overdue = self.steps_until_update <= -self._settings.round_steps
        return is_overdue or 2 * self.late_episode_count >= self._spaces.copies

    def _run_iteration(self, update_multiplier: float) -> ExplorerUpdate:
        settings, network, rng = self._settings, self.network, self.rng
        self._record_iteration_results()
        running = self.buffer.get_running_episodes()
        dataset = self._make_dataset(list(running.values()))

        self.stage = "learning reachability"
        reachability_steps = ceil(update_multiplier * settings.view_updates)
        belief_steps = ceil(update_multiplier * settings.place_updates)
        dataset, embeddings, losses = network.state_encoder.fit(
            dataset, reachability_steps, belief_steps, rng
        )
        recurrent_states = {
            env_index: network.state_encoder.recompute_recurrent_state(
                dataset, embeddings.frame_embedding, index
            )
            for index, env_index in enumerate(running, len(self.buffer.finished))
        }

        self.stage = "mapping"
        active_ids = np.unique(self.active_goal_ids[self.active_goal_ids >= FIRST_FRONTIER_GOAL])
        goal_set, past_goal_step_ids = self._make_goal_set(dataset, embeddings, active_ids)
        last_indices = np.flatnonzero(dataset.remaining_steps == 0)[len(self.buffer.finished) :]
        landmarks = goal_set.graph.landmark_indices[last_indices].tolist()

        self.stage = "learning locomotion"
        if not self.iteration:  # only the bootstrap repeats actions for long enough to tell
            factors = self._spaces.action_factors
            self.is_rotation_action = find_rotation_actions(
                dataset, embeddings.frame_embedding, factors
            )
        training_data = relabel_rewards(
            dataset,
            embeddings.features,
            goal_set,
            self.is_rotation_action,
            settings.fatal_steps,
            rng,
        )
        length = min(1 + self.iteration // ITERATIONS_PER_GROWTH, MAX_ITERATION_MULTIPLIER)
        q_steps = update_multiplier * settings.locomotion_updates
        losses["locomotion_loss"] = network.q_network.fit(
            training_data, ceil(length * q_steps), rng
        )
        self.has_dense_rewards = bool(np.mean(dataset.reward != 0) > MAX_SPARSE_REWARD_FRACTION)
        losses["subgoal_loss"] = self._fit_outcome_model(
            training_data, embeddings, goal_set, ceil(q_steps * SUBGOAL_UPDATE_FRACTION)
        )

        if not goal_set.graph.metric.is_tabular:
            self.tabular_model.disable()
        table = self.tabular_model.solve(self.success_rule, self.buffer.finished)
        self.action_table = vars(table) if table else {}
        self._graph_summary = summarize_graph(dataset, goal_set)
        self._evict_episodes(dataset, training_data.weights, goal_set)
        self._goal_set, self.past_goal_step_ids = goal_set, past_goal_step_ids
        self.goal_step_ids = dataset.get_step_ids(goal_set.goal_step_indices)
        self.has_task_goal = len(goal_set.reward_indices) > 0
        self.metrics |= losses | {"landmarks": len(goal_set.graph)}
        self.iteration, self.final_fit, self.stage = self.iteration + 1, {}, "return and explore"
        self.steps_until_update, self.late_episode_count = length * settings.round_steps, 0
        return replace(
            self.get_actor_update(),
            new_goal_ids={
                old: new for new, old in enumerate(active_ids.tolist(), FIRST_FRONTIER_GOAL)
            },
            landmarks=dict(zip(running, landmarks, strict=True)),
            recurrent_states={
                index: state.cpu().numpy() for index, state in recurrent_states.items()
            },
        )

    def _fit_outcome_model(
        self, data: QTrainingData, embeddings: Embeddings, goal_set: GoalSet, step_count: int
    ) -> float:
        """Count its tables and train the subgoal policy, whose loss this returns."""
        network, dataset, graph, rng = self.network, data.dataset, goal_set.graph, self.rng
        horizons = choose_horizons(graph.landmark_indices)
        tables = compute_outcome_tables(dataset, graph, embeddings.frame_embedding, horizons, rng)
        subgoals = tables["keys"], graph.landmark_indices, horizons
        loss = network.subgoal_policy.fit(
            dataset, data.features, data.weights, *subgoals, step_count, rng
        )
        tables["subgoal_codes"] = network.subgoal_policy.encode_subgoals(tables["keys"]).detach()
        # Where most steps are rewarded, the last reward is no destination.
        task_distance = goal_set.distance[:, TASK_GOAL] * (not self.has_dense_rewards)
        network.outcome_model.load_state_dict(
            tables | {"task_distance": torch.tensor(task_distance)}
        )
        return loss

    def _count_task_episode(self, episode: Episode) -> None:
        # Without a rule for relabeling, the flag or a positive final reward marks the goal.
        rule = self.success_rule or SuccessRule("flag" if episode.has_flag else None)
        is_success = find_success_step(rule, episode) is not None
        for name, increment in (("task_episodes", 1), ("task_successes", is_success)):
            self.metrics[name] = self.metrics.get(name, 0) + increment

    def _record_iteration_results(self) -> None:
        if self.goal_outcomes:
            self.metrics["arrival_rate"] = float(np.mean(self.goal_outcomes))
        if self.task_returns:
            self.metrics["task_return"] = float(np.mean(self.task_returns))
        self.best_policy.update_best_weights(self.network, self.task_scores)
        self.goal_outcomes, self.task_returns, self.task_scores = [], [], []
        if self.ppo:
            self.ppo.rollout = []  # its goals are about to be replaced

    def _make_dataset(self, running: list[Episode]) -> TrajectoryDataset:
        rule = find_success_rule(self.buffer.finished, running)
        if (rule and rule.criterion) != (self.success_rule and self.success_rule.criterion):
            self.best_policy = BestPolicyTracker()  # its return is not comparable with later ones
        self.success_rule = rule
        episodes = [relabel_episode(rule, episode) for episode in (*self.buffer.finished, *running)]
        return TrajectoryDataset(episodes, skip_noops=True)

    def _make_goal_set(
        self, dataset: TrajectoryDataset, embeddings: Embeddings, active_ids: np.ndarray
    ) -> tuple[GoalSet, np.ndarray]:
        """It lists the goals of `active_ids` first. Also returns the next `past_goal_step_ids`."""
        settings, rng = self._settings, self.rng
        graph = build_graph(dataset, embeddings, settings, rng)
        active = dataset.find_steps(self.goal_step_ids[active_ids - FIRST_FRONTIER_GOAL])
        past = dataset.find_steps(self.past_goal_step_ids)
        goal_set = make_goal_set(
            dataset, graph, embeddings.belief_embedding, active, past, settings, rng
        )
        newest_first = np.concatenate([goal_set.goal_step_indices[len(active) :], past])
        return goal_set, dataset.get_step_ids(newest_first[: settings.remembered_targets])

    def _evict_episodes(
        self, dataset: TrajectoryDataset, weights: np.ndarray, goal_set: GoalSet
    ) -> None:
        """By sampling weight. Goals, demonstrations and the latest successes stay."""
        buffer, max_frames = self.buffer, self._settings.stored_frames
        recent = np.flatnonzero(buffer.get_recent_mask(self._settings.recent_share * max_frames))
        best = dataset.episode[goal_set.reward_indices[::-1]]
        is_latest = np.bincount(dataset.episode)[best].cumsum() <= SUCCESS_FRACTION * max_frames
        is_protected = np.isin(dataset.episode, [*recent, *best[:1], *best[is_latest]])
        is_protected[goal_set.goal_step_indices] = True
        priorities = np.where(is_protected | dataset.is_demonstration, np.inf, weights)
        buffer.finished = select_retained_episodes(
            buffer.finished, dataset, goal_set.graph, priorities, max_frames
        )


def _load_table(fields: StateDict) -> ActionTable | None:
    return load_dataclass(ActionTable, fields) if fields else None


def _get_shard_name(episode: StateDict) -> str:
    """A shard is written once, so its name must change with its steps."""
    name = f"episode-{episode['episode_id']}-{len(episode['actions'])}"
    return f"{name}-from-{episode['first_step']}" if "first_step" in episode else name
