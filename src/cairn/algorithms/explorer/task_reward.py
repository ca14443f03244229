"""The reward of the explorer's task goal: the environment's reward, or else a success indicator.

The environment's reward identifies the goal poorly where success only ends a step cost, or where
intermediate steps have higher rewards.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from cairn.algorithms.explorer.goal_set import NEAR_BEST_FRACTION
from cairn.core.success import SuccessRule
from cairn.data.episodes import Episode
from cairn.data.transition import Transition

MAX_STEP_COST = 0.1  # as a fraction of the goal's reward, for rewards that mark the goal


def find_success_rule(
    finished: Sequence[Episode], running: Sequence[Episode]
) -> SuccessRule | None:
    """Return the rule for relabeling, or None if no episode succeeded or the rewards suffice."""
    # Demonstrations have negative IDs.
    finished = [episode for episode in finished if not episode.is_demonstration]
    episodes = [*finished, *running]
    rule = SuccessRule("flag" if any(episode.has_flag for episode in episodes) else None)
    step_rewards = np.concatenate([e.rewards[: len(e.rewards) - e.terminated] for e in episodes])
    rule.add_steps(step_rewards)
    for episode in finished:
        rule.add_episode(len(episode.rewards), _get_final_reward(episode))
    success_steps = [find_success_step(rule, episode) for episode in episodes]
    if all(step is None for step in success_steps):
        return None

    episode_returns = np.array([episode.rewards.clip(min=0).sum() for episode in episodes])
    min_goal_reward = min(
        0 if step is None else episode.rewards[step]
        for episode, step, episode_return in zip(
            episodes, success_steps, episode_returns, strict=True
        )
        if episode_return >= NEAR_BEST_FRACTION * episode_returns.max()
    )
    step_cost = -np.median(step_rewards) if len(step_rewards) else 0
    return None if 0 <= step_cost < MAX_STEP_COST * min_goal_reward else rule


def find_success_step(rule: SuccessRule, episode: Episode) -> int | None:
    if rule.flag_name:
        return episode.flagged_step
    length = len(episode.rewards)
    return length - 1 if rule.is_success(length, _get_final_reward(episode), False) else None


def relabel_episode(rule: SuccessRule | None, episode: Episode) -> Episode:
    """With a `rule`, the rewards become 1 at the step of the success and 0 elsewhere."""
    if rule is None or episode.is_demonstration:
        return episode
    is_success_step = np.arange(len(episode.rewards)) == find_success_step(rule, episode)
    return replace(episode, rewards=is_success_step.astype(np.float32))


def relabel_transition(rule: SuccessRule | None, transition: Transition) -> Transition:
    """Relabel while acting, where only a success that does not end the episode matters."""
    if rule is None:
        return transition
    return replace(transition, reward=(transition.success_flag > 0).astype(np.float32))


def _get_final_reward(episode: Episode) -> float | None:
    return float(episode.rewards[-1]) if episode.terminated else None
