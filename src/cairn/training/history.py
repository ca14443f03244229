"""What a run has recorded, apart from the agent's state. Reports are drawn from it."""

from dataclasses import dataclass, field, replace

from cairn.core.spaces import Spaces
from cairn.core.success import SuccessRule
from cairn.data.graph_summary import GraphSummary
from cairn.data.preprocessing.encoding import Encoding
from cairn.data.space_codec import EnvSpaces
from cairn.data.transition import Transition
from cairn.envs.episode_stats import EpisodeStats
from cairn.envs.floor import FloorPlan
from cairn.training.archive import EpisodeArchive
from cairn.training.video import EpisodeVideo


@dataclass
class RunHistory:
    spaces: Spaces
    env_spaces: EnvSpaces | None = None
    """None if they were not stored; the environment then has to supply them."""
    encoding: Encoding = field(default_factory=Encoding)
    env_digest: str | None = None
    """Of the maze file, if the environment is one."""
    steps: int = 0
    seconds: float = 0.0
    first_reward_step: int | None = None
    """The step count at the first positive reward."""
    first_flag_step: int | None = None
    """The step count when the success flag was first set."""
    success_rule: SuccessRule = field(default_factory=SuccessRule)
    has_success_history: bool = True
    """Whether the outcomes of episodes were recorded from the run's start."""
    resumed_at: list[int] = field(default_factory=list)
    """Step counts at which the running episodes were truncated and new ones begun."""
    restored_at: list[int] = field(default_factory=list)
    """Step counts at which the run was resumed exactly, from the environments' saved states."""
    uses_restore: bool = False
    """Whether the method explores by restoring the simulator, so that returns are no policy's."""
    notes: list[str] = field(default_factory=list)
    """What the user should know, such as how the environment was read."""
    end_note: str | None = None
    """The one of `notes` that holds only until the run is resumed."""
    metrics: list[dict[str, int | float]] = field(default_factory=list)
    episodes: list[EpisodeStats] = field(default_factory=list)
    demonstrations: list[EpisodeStats] = field(default_factory=list)
    """Their paths are NaN where a file has no positions."""
    floor: FloorPlan | None = None
    graph_summary: GraphSummary | None = None
    video: EpisodeVideo | None = None
    archive: EpisodeArchive | None = None
    """The episodes that can be exported; None until a run of an earlier format is resumed."""

    @property
    def success_criterion(self) -> str | None:
        return self.success_rule.criterion if self.has_success_history else None

    def add_transition(
        self, transition: Transition, ended: list[EpisodeStats], flag_name: str | None
    ) -> None:
        self.steps += len(transition)
        if self.first_reward_step is None and (transition.reward > 0).any():
            self.first_reward_step = self.steps
        if self.first_flag_step is None and (transition.success_flag > 0).any():
            self.first_flag_step = self.steps
        update_success_rule(self.success_rule, transition, ended, flag_name)
        self.episodes += [replace(episode, end_step=self.steps) for episode in ended]

    def find_first_success_step(self) -> int | None:
        """By the present rule, which a later reward can change."""
        rule = self.success_rule
        if not self.success_criterion:
            return None
        if rule.flag_name:
            return self.first_flag_step
        successes = (e for e in self.episodes if rule.is_success(e.length, e.final_reward, False))
        return next((episode.end_step for episode in successes), None)


def update_success_rule(
    rule: SuccessRule, transition: Transition, ended: list[EpisodeStats], flag_name: str | None
) -> None:
    rule.flag_name = flag_name or rule.flag_name
    rule.add_steps(transition.reward[~transition.terminated])
    for episode in ended:
        rule.add_episode(episode.length, episode.final_reward)
