"""The four claims behind Cairn, each as a rule that a run either meets or does not."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from cairn.core.errors import InputError
from cairn.experiments.compare import run_study
from cairn.experiments.trials import plan_trials
from cairn.report.comparison import Finding, TrialResult, write_comparison
from cairn.training.coverage import CoverageTracker, split_into_phases
from cairn.training.history import RunHistory
from cairn.training.user_callbacks import Watch

ENV = "doom-maze-large"
METHODS = ("ppo", "icm", "ecr", "ecr-persistent", "cairn")
STEPS = 200_000
EPISODES = 10
PHASE_COUNT = 6  # with the default budget, each is about two episodes per environment

MAX_START_COVERAGE = 0.25
MIN_RATIO = 1.25
DECLINE_FRACTION = 0.7  # of the peak
MIN_ROUTE_OVERLAP = 0.5
MAX_STALLED_GAIN = 0.02  # coverage gained in the last third


@dataclass(frozen=True)
class CoverageStats:
    """Coverage statistics of one run, as fractions of the floor."""

    total: float
    peak: float
    """The highest coverage within one phase."""
    last: float
    """The coverage of the last phase."""
    late_gain: float
    overlap: float
    """Mean intersection over union of the cells of successive episodes in the last phase."""
    reach: float
    """The mean coverage of one episode of the last phase."""


def compute_coverage_stats(history: RunHistory) -> CoverageStats:
    assert history.floor
    coverage_tracker, cell_count = CoverageTracker(history.floor), len(history.floor.cells)
    visits = [
        [coverage_tracker.get_visited_cells(episode) for episode in phase if episode.complete]
        for phase in split_into_phases(history.episodes, PHASE_COUNT)
    ]
    visits = [phase for phase in visits if phase] or [[set()]]
    covered: list[set] = [set().union(*phase) for phase in visits]
    total = len(set().union(*covered))
    overlaps = [len(a & b) / max(len(a | b), 1) for a, b in pairwise(visits[-1])]
    return CoverageStats(
        total=total / cell_count,
        peak=max(map(len, covered)) / cell_count,
        last=len(covered[-1]) / cell_count,
        late_gain=(total - len(set().union(*covered[: 2 * len(covered) // 3]))) / cell_count,
        overlap=float(np.mean(overlaps or [1])),
        reach=float(np.mean([len(cells) for cells in visits[-1]])) / cell_count,
    )


@dataclass(frozen=True)
class Claim:
    method: str
    statement: str
    rule: str
    reported_fields: tuple[str, ...]
    """The fields of `CoverageStats` to show beside the verdict."""
    holds: Callable[[CoverageStats, CoverageStats], bool]
    """Takes the method's statistics, and PPO's with the same seed."""


CLAIMS = (
    Claim(
        "ppo",
        "PPO stays near the start.",
        f"Its total coverage is under {MAX_START_COVERAGE}.",
        ("total", "peak", "last", "reach"),
        lambda run, _: run.total < MAX_START_COVERAGE,
    ),
    Claim(
        "icm",
        "ICM explores at first, then shrinks back.",
        f"Its peak phase covers {MIN_RATIO} times PPO's or more, and its last at most "
        f"{DECLINE_FRACTION} of that peak.",
        ("peak", "last"),
        lambda run, ppo: (
            run.peak >= MIN_RATIO * ppo.peak and run.last <= DECLINE_FRACTION * run.peak
        ),
    ),
    Claim(
        "ecr",
        "ECR collapses onto one lucrative route.",
        f"In the last phase one episode reaches {MIN_RATIO} times as many cells as PPO's or "
        f"more, and successive episodes overlap by {MIN_ROUTE_OVERLAP} or more.",
        ("reach", "overlap"),
        lambda run, ppo: run.reach >= MIN_RATIO * ppo.reach and run.overlap >= MIN_ROUTE_OVERLAP,
    ),
    Claim(
        "ecr-persistent",
        "ECR with a persistent buffer clears nearby regions in turn, then stalls at the start.",
        f"Its total is {MIN_RATIO} times its peak phase's or more, its last third adds under "
        f"{MAX_STALLED_GAIN}, and its last phase covers under {MIN_RATIO} times PPO's.",
        ("total", "peak", "late_gain", "last"),
        lambda run, ppo: (
            run.total >= MIN_RATIO * run.peak
            and run.late_gain < MAX_STALLED_GAIN
            and run.last < MIN_RATIO * ppo.last
        ),
    ),
    Claim(
        "cairn",
        "Cairn keeps returning to what it found.",
        f"Its last phase covers more than {DECLINE_FRACTION} of its total, and {MIN_RATIO} times "
        "PPO's or more.",
        ("total", "last"),
        lambda run, ppo: (
            run.last > DECLINE_FRACTION * run.total and run.last >= MIN_RATIO * ppo.last
        ),
    ),
)


def evaluate_claims(results: dict[str, list[TrialResult]]) -> list[Finding]:
    stats_by_method = {
        name: [compute_coverage_stats(o.history) for o in runs] for name, runs in results.items()
    }

    def format_evidence(method: str, fields: tuple[str, ...]) -> str:
        by_seed = {
            f: ", ".join(f"{getattr(c, f):.3f}" for c in stats_by_method[method]) for f in fields
        }
        return "; ".join(f"{name.replace('_', ' ')} {values}" for name, values in by_seed.items())

    findings = []
    for claim in CLAIMS:
        held = list(
            map(claim.holds, stats_by_method[claim.method], stats_by_method["ppo"], strict=True)
        )
        evidence = format_evidence(claim.method, claim.reported_fields)
        findings.append(Finding(claim.statement, claim.rule, sum(held), len(held), evidence))
    return findings


def run_detachment(
    out: Path, seeds: int, jobs: int, watch: Watch | None, **overrides: Any
) -> list[Finding]:
    trials = plan_trials({"env": ENV, "steps": STEPS}, METHODS, seeds, EPISODES, out, **overrides)
    with trials[0].config.model_copy(update={"copies": 1}).open_envs() as envs:
        envs.reset(np.random.SeedSequence(0))
        floor = envs.get_floor_plan()
    if not (floor and len(floor.cells)):
        raise InputError("The claims are about coverage. Give an environment with a floor plan.")
    with run_study(out, trials, jobs, watch) as results:
        findings = evaluate_claims(results)
        write_comparison(results, out, findings, PHASE_COUNT)
    return findings
