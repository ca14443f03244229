"""The rule that gives a run its verdict."""

from dataclasses import dataclass
from enum import Enum
from typing import Literal

SOLVED_RATE = 0.8
SOLVED_LOWER_BOUND = 0.6  # of the rate's interval, which takes six episodes or more
NORMAL_QUANTILE = 1.96  # for a 95% interval


class Status(Enum):
    SOLVED = "Solved"
    UNRELIABLE = "Found but unreliable"
    EXPLORING = "Still exploring"
    STALLED = "Stalled"


@dataclass(frozen=True)
class SuccessEstimate:
    """How often the run's policy succeeded in a sample of episodes."""

    source: Literal["evaluation", "task", "training"]
    success_count: int
    episode_count: int
    running_count: int = 0
    """Those of `episode_count` that have not ended, and count as failures."""
    step: int = 0
    """The step count of an evaluation."""
    may_understate: bool = False
    """Whether `evaluate` may run better weights, newer or older, than these episodes had."""

    @property
    def rate(self) -> float:
        return self.success_count / self.episode_count

    @property
    def interval(self) -> tuple[float, float]:
        """The Wilson score interval. SciPy's takes a second to import."""
        weight = NORMAL_QUANTILE**2 / self.episode_count
        variance = self.rate * (1 - self.rate) / self.episode_count
        half_width = (NORMAL_QUANTILE**2 * variance + weight**2 / 4) ** 0.5
        center = self.rate + weight / 2
        return max(center - half_width, 0) / (1 + weight), (center + half_width) / (1 + weight)


@dataclass(frozen=True)
class Trend:
    """A metric's maximum over the first half of the run, and over all of it."""

    metric: str
    midpoint: float | None
    """None if the first half did not log it."""
    final: float
    min_growth: float
    """As a fraction of `midpoint`."""

    @property
    def is_growing(self) -> bool:
        if self.midpoint is None:
            return True
        return self.final - self.midpoint > self.min_growth * abs(self.midpoint)


@dataclass(frozen=True)
class Evidence:
    is_success_known: bool
    """False where success is undefined or was not recorded."""
    is_found: bool
    """Whether an episode succeeded or, where that was not recorded, a step was rewarded."""
    estimate: SuccessEstimate | None = None
    trends: tuple[Trend, ...] = ()
    measures_exploration: bool = True
    """Whether `trends` holds more than returns."""


@dataclass(frozen=True)
class Verdict:
    status: Status
    is_provisional: bool = False
    """Whether the evidence is compatible with a better status."""


def decide_verdict(evidence: Evidence) -> Verdict:
    if evidence.is_found:
        if not (estimate := evidence.estimate):
            return Verdict(Status.UNRELIABLE, is_provisional=True)
        lower_bound, upper_bound = estimate.interval
        if estimate.rate >= SOLVED_RATE and lower_bound >= SOLVED_LOWER_BOUND:
            return Verdict(Status.SOLVED)
        return Verdict(Status.UNRELIABLE, upper_bound >= SOLVED_RATE or estimate.may_understate)
    if not evidence.trends or any(trend.is_growing for trend in evidence.trends):
        return Verdict(Status.EXPLORING, is_provisional=not evidence.is_success_known)
    is_certain = evidence.is_success_known and evidence.measures_exploration
    return Verdict(Status.STALLED, is_provisional=not is_certain)
