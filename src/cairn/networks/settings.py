"""The architecture and the training of the explorer's networks."""

from pydantic import Field

from cairn.core.settings import NonNegativeFloat, PositiveFloat, PositiveInt, Settings, UnitFloat

ARCHITECTURE_SETTINGS = ("encoder_channels", "hidden_size", "fixed_camera", "clock_groups")


class NetworkSettings(Settings):
    encoder_channels: PositiveInt = Field(16, le=256)
    """Of the first convolution; the second has twice as many."""
    hidden_size: PositiveInt = Field(256, le=4096)
    """Of the Q network."""
    fixed_camera: bool = False
    """Whether the background stays where it is in the frame. It is then subtracted."""
    clock_groups: int = Field(0, ge=0, le=64)
    """Above 0, frame embeddings ignore what depends only on the episode's elapsed time."""
    near_steps: PositiveInt = 7
    """Frames up to this many steps apart get similar embeddings."""
    reachability_learning_rate: PositiveFloat = 5e-3
    reachability_batch_size: int = Field(256, ge=64, le=8192)
    belief_learning_rate: PositiveFloat = 5e-3
    belief_batch_size: PositiveInt = Field(512, le=8192)
    q_learning_rate: PositiveFloat = 2e-3
    q_batch_size: PositiveInt = Field(512, le=8192)
    discount: UnitFloat = 0.8
    """Per N_STEP steps."""
    caution: NonNegativeFloat = 0.1
    """The weight of the conservative Q-learning (CQL) term."""
