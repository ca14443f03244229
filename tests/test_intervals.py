"""The confidence bands of figures that compare seeds."""

from types import SimpleNamespace

import numpy as np
import pytest

from cairn.report.panels import compute_confidence_interval, plot_mean_curves


def draw_curves(key, values):
    """The axes of one method whose seeds each log one of `values` twice."""
    runs = [
        SimpleNamespace(steps=2, metrics=[{"steps": steps, key: value} for steps in (1, 2)])
        for value in values
    ]
    return plot_mean_curves({"method": runs}).axes[0]


@pytest.mark.parametrize("seed_count", [2, 3, 5, 20])
def test_the_interval_covers_the_true_mean_in_95_percent_of_studies(seed_count):
    low, high = compute_confidence_interval(
        np.random.default_rng(0).normal(7, 3, (seed_count, 20_000))
    )
    assert np.mean((low <= 7) & (high >= 7)) == pytest.approx(0.95, abs=0.005)


@pytest.mark.parametrize(
    ("key", "expected"),
    [("coverage", (0, 1)), ("cells", (0, 1.4937)), ("recent_return", (-0.4937, 1.4937))],
)
def test_a_band_stays_within_the_possible_range(key, expected):
    [band] = draw_curves(key, [0.1, 0.5, 0.9]).collections
    heights = band.get_paths()[0].vertices[:, 1]
    assert (heights.min(), heights.max()) == pytest.approx(expected, abs=1e-4)


def test_one_seed_has_no_band():
    assert not draw_curves("coverage", [0.5]).collections
