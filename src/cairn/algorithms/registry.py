"""The methods that `--method` can name."""

from cairn.algorithms.base import Algorithm
from cairn.algorithms.dqn import DQN
from cairn.algorithms.explorer.algorithm import EXPLORER
from cairn.algorithms.go_explore import GO_EXPLORE
from cairn.algorithms.goal_space.td3_her import TD3_HER
from cairn.algorithms.intrinsic_reward import pair_with_bonus
from cairn.algorithms.model_free import ModelFreeAlgorithm
from cairn.algorithms.ppo import PPO
from cairn.algorithms.random import HELD_RANDOM, RANDOM
from cairn.algorithms.recurrent_ppo import RECURRENT_PPO
from cairn.bonuses.registry import BONUSES, find_bonus
from cairn.core.errors import InputError

ALGORITHMS: dict[str, Algorithm | ModelFreeAlgorithm] = {
    "cairn": EXPLORER,
    "go-explore": GO_EXPLORE,
    "random": RANDOM,
    "held-random": HELD_RANDOM,
    "ppo": PPO,
    "recurrent-ppo": RECURRENT_PPO,
    "dqn": DQN,
    "td3-her": TD3_HER,
}
SUMMARIES = {name: algorithm.summary for name, algorithm in ALGORITHMS.items()}
SUMMARIES |= {name: summary for name, (_, summary) in BONUSES.items()}


def normalize_method_name(name: str) -> str:
    """Case and surrounding spaces do not matter, except in the name of a user's class."""
    return name.strip() if ":" in name else name.strip().lower()


def find_algorithm(method: str) -> Algorithm:
    """`method` is a name in SUMMARIES or a user's `module:Class`. A bonus may end in +LEARNER."""
    if algorithm := ALGORITHMS.get(method):
        return algorithm if isinstance(algorithm, Algorithm) else pair_with_bonus(algorithm, None)
    bonus, plus, base_name = method.partition("+")
    base = ALGORITHMS.get(base_name if plus else "ppo")
    if (bonus not in BONUSES and ":" not in bonus) or not isinstance(base, ModelFreeAlgorithm):
        raise InputError(
            f"Unknown method {method!r}. Choose one of: {', '.join(SUMMARIES)}; "
            "or your own bonus as module:Class. A bonus may end in +dqn or +recurrent-ppo."
        )
    return pair_with_bonus(base, find_bonus(bonus))
