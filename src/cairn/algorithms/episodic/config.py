"""The settings of the table `agent.episodic`."""

from cairn.algorithms.ppo import PPOSettings
from cairn.core.settings import NonNegativeFloat, PositiveFloat, PositiveInt


class EpisodicSettings(PPOSettings):
    learning_rate: PositiveFloat = 1e-3
    epochs: PositiveInt = 3
    entropy_weight: NonNegativeFloat = 0.04
    task_weight: NonNegativeFloat = 4.0
    """The reward for a success."""
    novelty_weight: NonNegativeFloat = 0.05
    """The standard deviation of the bonus. It falls to a tenth as the success rate rises to 1."""
    imitation_weight: NonNegativeFloat = 0.3
    """Of the loss on the last steps of successful episodes."""
