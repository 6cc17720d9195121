"""Over many cheap runs, the misses are of the size that the error bars say."""

import numpy as np
import pytest
from scipy import stats

import marglik as ml
from benchmarks.suite import CASES

SEEDS = 30


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("gaussian5", {}),
        ("gaussian20", {"effort": "quick", "tol": 0.1}),
        ("plateau", {"tol": 0.05}),
        ("student10_rotated", {"effort": "quick", "tol": 0.05}),
    ],
)
def test_the_error_bar_is_neither_too_small_nor_far_too_large(name, settings):
    model, exact = CASES[name].model(), CASES[name].exact()
    results = [ml.evidence(model, rng=seed, **settings) for seed in range(SEEDS)]
    misses = np.array([(each.log_z - exact) / each.log_z_error for each in results])
    assert all(each.trusted for each in results)
    assert SEEDS / 16 < misses @ misses < stats.chi2.isf(0.001, SEEDS)
    assert abs(misses.mean()) < 4 / np.sqrt(SEEDS)
