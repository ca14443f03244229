"""The Gymnasium spec that a dataset carries, so that its environment can be built again."""

from dataclasses import replace

import gymnasium as gym

from cairn.envs.floor import WithPosition


def serialize_spec(env: gym.Env) -> str | None:
    """None unless `gym.make` rebuilds `env` from the result, and that holds no private argument."""
    while isinstance(env, WithPosition):
        env = env.env
    spec = env.spec
    if not (spec and spec.id in gym.registry) or spec.additional_wrappers:
        return None
    # A dataset is made to be shared, and a string may be a path or a token.
    defaults = gym.registry[spec.id].kwargs
    given = [value for key, value in spec.kwargs.items() if repr(value) != repr(defaults.get(key))]
    if not all(isinstance(value, int | float | None) for value in given):
        return None
    try:
        return replace(spec, vector_entry_point=None).to_json()
    except TypeError, ValueError:  # the entry point or an argument is a Python object
        return None
