"""Hierarchical models whose evidence is known, and those that must not be trusted."""

import numpy as np
import pytest
from scipy import stats

import marglik as ml
from benchmarks.hierarchies import tuning, varied


@pytest.mark.parametrize(
    ("case", "modes"),
    [
        (tuning.crossed(60, 12), 1),
        (tuning.counts_on_a_walk(80), 1),
        (tuning.centred_funnel(), 1),
        (tuning.counts(1500), 1),
        (varied.varying_slopes(35, 30), 1),
        (tuning.horseshoe(40), 1),
        (varied.spatial_field(10), 1),
        (varied.two_signs(70), 2),
    ],
)
def test_a_hierarchy_gets_its_exact_evidence(case, modes):
    result = ml.evidence(case.model(), tol=0.03, rng=0)
    assert result.trusted
    assert abs(result.log_z - case.exact()) < 3.5 * result.log_z_error < 0.12
    assert result.n_calls < 300_000
    assert result.diagnostics["n_peaks"] == modes


@pytest.mark.filterwarnings("ignore::marglik.UntrustedResultWarning")
def test_more_modes_than_were_fitted_are_not_trusted():
    def log_likelihood(p):  # Each of six signs is free, which makes 64 modes.
        return stats.norm.logpdf(p["x"][:, :6] ** 2, 2, 0.1).sum(axis=1)

    def gradient(p):
        return {"x": 200 * p["x"] * (2 - p["x"] ** 2) * (np.arange(70) < 6)}

    prior = {"x": ml.Normal(0, 1, shape=70)}
    model = ml.Model(prior, log_likelihood, gradient=gradient, vectorized=True)
    result = ml.evidence(model, rng=0, effort="quick")
    assert "modes_unsettled" in {caveat.code for caveat in result.warnings}
    assert not result.trusted
