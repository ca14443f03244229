"""Factories for synthetic transitions and seeded bonuses."""

from itertools import pairwise

import numpy as np
import torch

from cairn.bonuses.registry import find_bonus
from cairn.core.devices import seed_torch
from cairn.core.spaces import NO_FRAME, Spaces
from cairn.data.transition import Transition

CPU = torch.device("cpu")


def make_vector_spaces(num_envs=1, size=1, num_actions=2):
    return Spaces(num_envs, NO_FRAME, num_actions, size)


def make_observations(vectors):
    """Return one observation per row of `vectors`. A scalar becomes a vector of size 1."""
    vectors = np.array(vectors, np.float32).reshape(len(vectors), -1)
    observations = make_vector_spaces(size=vectors.shape[1]).blank(len(vectors))
    observations["vector"] = vectors
    return observations


def make_transition(states, next_states, **fields):
    """Return a transition with one row per environment. Omitted `fields` are zero."""
    dtypes = {"episode": int, "first": bool, "action": int, "reward": np.float32}
    dtypes |= {"terminated": bool, "truncated": bool}
    rows = {
        name: np.full(len(states), fields.get(name, 0), dtype) for name, dtype in dtypes.items()
    }
    env_indices = np.array(fields.get("copy", range(len(states))))
    return Transition(
        copy=env_indices,
        observation=make_observations(states),
        next_observation=make_observations(next_states),
        **rows,
    )


def compute_episode_bonuses(bonus, states, **fields):
    """Return the intrinsic rewards of environment 0 for one episode through `states`."""
    return [
        float(
            bonus.reward(make_transition([state], [next_state], first=step_index == 0, **fields))[0]
        )
        for step_index, (state, next_state) in enumerate(pairwise(states))
    ]


def make_bonus(name, spaces=None, **settings):
    bonus_type, rng = find_bonus(name), np.random.default_rng(0)
    with seed_torch(rng):
        return bonus_type(
            spaces or make_vector_spaces(), bonus_type.get_settings_type().parse(settings), rng, CPU
        )
