"""Tests whether something beside the observation and the action determines a step's outcome."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass

import numpy as np

MIN_KEY_COUNT = 8
MIN_STANDARD_ERRORS = 3.0


@dataclass(frozen=True)
class Agreement:
    """For each key, the fraction of its pairs of steps that had the same outcome."""

    within_groups: np.ndarray
    across_groups: np.ndarray

    def depends_on_group(self, min_difference: float) -> bool:
        differences = self.within_groups - self.across_groups
        if len(differences) < MIN_KEY_COUNT:
            return False
        standard_error = differences.std() / len(differences) ** 0.5
        return bool(differences.mean() > max(min_difference, MIN_STANDARD_ERRORS * standard_error))


def measure_agreement(counts: Iterable[tuple[Hashable, Hashable, Hashable, int]]) -> Agreement:
    """From (key, group, outcome, count) rows. A key needs pairs of both kinds to be included."""
    tables: dict[Hashable, Counter[tuple[Hashable, Hashable]]] = defaultdict(Counter)
    for key, group, outcome, count in counts:
        tables[key][group, outcome] += count
    fractions = []
    for table in tables.values():
        by_group, by_outcome = Counter[Hashable](), Counter[Hashable]()
        for (group, outcome), count in table.items():
            by_group[group] += count
            by_outcome[outcome] += count
        pairs_within, equal_within = _count_pairs(by_group.values()), _count_pairs(table.values())
        pairs_across = _count_pairs([table.total()]) - pairs_within
        if pairs_within and pairs_across:
            equal_across = _count_pairs(by_outcome.values()) - equal_within
            fractions.append((equal_within / pairs_within, equal_across / pairs_across))
    return Agreement(*np.reshape(fractions, (-1, 2)).T)


def _count_pairs(group_sizes: Iterable[int]) -> int:
    return sum(size * (size - 1) // 2 for size in group_sizes)
