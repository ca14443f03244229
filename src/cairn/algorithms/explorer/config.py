"""The explorer's settings. The defaults suit a first-person world in which no step is fatal."""

from typing import Annotated, Literal

from pydantic import Field

from cairn.algorithms.episodic.config import EpisodicSettings
from cairn.algorithms.goal_space.config import GoalSpaceSettings
from cairn.core.settings import NonNegativeFloat, PositiveInt, UnitFloat
from cairn.core.spaces import NO_FRAME, Spaces
from cairn.graph.settings import GraphSettings
from cairn.networks.settings import NetworkSettings
from cairn.policies.goal_conditioned import SamplingSettings

MAX_ITERATION_MULTIPLIER = 4  # times `round_steps`
WORKING_BYTES = 9000  # per stored step, for its embeddings, rewards and landmark during an update
# Per action column: the subgoal policy's last layer with its optimizer, and its batch of outputs.
ACTION_COLUMN_BYTES = 1_200_000

Exponent = Annotated[float, Field(ge=0, le=30)]  # more could overflow a float


def has_coordinates(spaces: Spaces) -> bool:
    """Whether the graph lies in the observation's own coordinates, and not in learned ones."""
    return spaces.frame_shape == NO_FRAME and bool(spaces.goal_size or spaces.action_size)


class ExplorerSettings(SamplingSettings, NetworkSettings, GraphSettings):
    scope: Literal["auto", "run", "episode"] = "auto"
    """Of the memory: one graph for the run, or none where each episode has its own layout."""
    bootstrap_steps: PositiveInt = 16_000
    """Random steps before the first update."""
    round_steps: PositiveInt = 16_000
    """The minimum steps of an iteration. Later ones take up to four times as many."""
    stored_frames: PositiveInt = 160_000
    """Beyond this, the segments with the fewest rare landmarks are evicted."""
    recent_share: UnitFloat = 0.0
    """The fraction of them for the newest episodes. Evicting all failures would hide every risk."""
    view_updates: PositiveInt = 120
    """Gradient steps per update, for the reachability encoder."""
    place_updates: PositiveInt = 180
    """The same for the recurrent belief."""
    locomotion_updates: PositiveInt = 250
    """The same for the Q network, for each `round_steps` of the iteration. The subgoal policy
    takes a fixed fraction of them per iteration."""
    locomotion: Literal["q", "ppo"] = "q"
    """What pursues frontier goals: the outcome model with the Q network, or PPO."""
    targets: PositiveInt = Field(128, le=1000)
    """Frontier goals per iteration."""
    min_goal_episodes: float = Field(2, ge=1)
    """A goal is moved to the nearest landmark whose surroundings so many episodes visited."""
    target_powers: tuple[tuple[Exponent, Exponent], ...] = Field(((6, 0), (3, 8)), min_length=1)
    """The exponents of rarity and of depth in a goal's probability, used in rotation."""
    depth: Literal["map", "time"] = "map"
    """A landmark's distance from the start, or the earliest step at which it was reached."""
    surrounding_hops: int = Field(12, ge=0, le=1000)
    """Of the lazy random walk over which visit counts are averaged."""
    visits_per_target: NonNegativeFloat = 0.1
    """The visits that a goal counts as when the next is sampled."""
    remembered_targets: int = Field(0, ge=0, le=1000)
    """This many earlier goals count as a visit each, whether they were reached or not."""
    task_share: UnitFloat = 0.5
    """The fraction of episodes that pursue the task once its reward is known."""
    goal_timeout_steps: PositiveInt = 45
    """Without progress, after which a frontier goal is abandoned."""
    explore_timeout_steps: PositiveInt = 50
    """Among well-visited landmarks, after which the next goal is selected. It is longer after a
    failed attempt."""
    stuck_steps: PositiveInt = 16
    """Among recent landmarks, after which random actions are mixed in."""
    try_untried: bool = True
    """Whether a repeated observation gets an action that was never tried on it."""
    goal_space: GoalSpaceSettings = GoalSpaceSettings.parse({})
    """In place of the settings above, where `has_coordinates`."""
    episodic: EpisodicSettings = EpisodicSettings()
    """In their place for the scope "episode"."""

    def estimate_bytes(self, spaces: Spaces, steps: int) -> int:
        if has_coordinates(spaces):
            return self.goal_space.estimate_bytes(spaces, steps)
        buffer_frames = self.stored_frames + (MAX_ITERATION_MULTIPLIER + 1) * self.round_steps
        frame_count = min(max(buffer_frames, self.bootstrap_steps), steps)
        network_bytes = spaces.action_factors.column_count * ACTION_COLUMN_BYTES
        return frame_count * self.get_running_step_bytes(spaces) + network_bytes

    def get_running_step_bytes(self, spaces: Spaces) -> int:
        return 0 if has_coordinates(spaces) else spaces.dtype.itemsize + WORKING_BYTES
