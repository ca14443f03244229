"""Breaks a stall with random actions.

An environment is stalled when the similarity between its belief embedding and its anchor has
reached no new minimum for STALL_TIMEOUT_STEPS steps.
"""

import numpy as np

from cairn.core.arrays import Array, get_namespace, select_rows
from cairn.networks.belief import BELIEF_EMBEDDING_SIZE
from cairn.policies.action_repeat import make_repeat_state, repeat_actions
from cairn.policies.base import PolicyState

NEW_ANCHOR_SIMILARITY = 0.6
STALL_TIMEOUT_STEPS = 15
RECOVERY_STEPS = 6  # one random step would be undone by the next


def make_stall_state(batch_size: int) -> PolicyState:
    return {
        "anchor": np.zeros((batch_size, BELIEF_EMBEDDING_SIZE), np.float32),
        "min_similarity": np.ones(batch_size),
        "stalled_steps": np.zeros(batch_size, int),
        "recovery_steps": np.zeros(batch_size, int),
        "recovery_repeat": make_repeat_state(batch_size),
    }


def recover_from_stalls(
    actions: Array,
    belief_embedding: Array,
    state: PolicyState,
    action_count: int,
    rng: np.random.Generator,
) -> Array:
    """`actions`, with repeated random ones in the rows that are stalled. Updates `state`."""
    xp, similarity = get_namespace(actions), (belief_embedding * state["anchor"]).sum(1)
    is_new_minimum = similarity < state["min_similarity"]
    stalled_steps = xp.where(is_new_minimum, 0, state["stalled_steps"] + 1)
    is_stalled = stalled_steps >= STALL_TIMEOUT_STEPS
    has_new_anchor = is_stalled | (similarity < NEW_ANCHOR_SIMILARITY)
    state["anchor"] = select_rows(has_new_anchor, belief_embedding, state["anchor"])
    state["min_similarity"] = xp.where(
        has_new_anchor, 1, xp.minimum(similarity, state["min_similarity"])
    )
    state["stalled_steps"] = xp.where(has_new_anchor, 0, stalled_steps)
    state["recovery_steps"] = xp.where(is_stalled, RECOVERY_STEPS, state["recovery_steps"] - 1)
    random_actions = rng.integers(action_count, size=actions.shape[0])
    random_actions = repeat_actions(random_actions, state["recovery_repeat"], RECOVERY_STEPS, rng)
    return xp.where(state["recovery_steps"] > 0, random_actions, actions)
