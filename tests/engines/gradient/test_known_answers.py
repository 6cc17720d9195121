"""Hierarchical models whose evidence is known, from the benchmark's families."""

import pytest

import marglik as ml
from benchmarks.hierarchies import tuning


@pytest.mark.parametrize("case", [tuning.crossed(60, 6), tuning.counts(100)])
def test_a_hierarchy_gets_its_exact_evidence(case):
    result = ml.evidence(case.model(), tol=0.02, rng=0)
    assert result.trusted
    assert abs(result.log_z - case.exact()) < 4 * result.log_z_error < 0.1
    assert result.n_calls < 200_000
