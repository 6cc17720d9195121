"""Evidences with exact values, for the priors whose maps are least like a plain rescaling."""

import numpy as np
import pytest
from scipy import special, stats

import marglik as ml

COUNTS = np.array([30, 0, 12, 5])
CENTRES = np.array([-1.0, 0.5, 2.0])
WEIGHTS = np.random.default_rng(0).normal(size=(4, 4))
ORDERS = np.array([p for p in np.ndindex(4, 4, 4, 4) if len(set(p)) == 4])


def log_sinhc(k):
    return k + np.log(-np.expm1(-2 * k) / (2 * k))


def score(order):
    return WEIGHTS[np.arange(4), order].sum(axis=-1)


CASES = {
    "dirichlet": (
        ml.Dirichlet([0.5] * 4),
        lambda x: np.log(x) @ COUNTS,
        special.gammaln(COUNTS + 0.5).sum() - special.gammaln(49) - 4 * special.gammaln(0.5),
    ),
    "ordered": (
        ml.Ordered(ml.Normal(0, 2), 3),
        lambda x: stats.norm.logpdf(CENTRES, x, [0.2, 0.01, 0.1]).sum(axis=1),
        np.log(6) + stats.norm.logpdf(CENTRES, 0, np.hypot(2, [0.2, 0.01, 0.1])).sum(),
    ),
    "sphere": (ml.Sphere(3), lambda x: 50 * x[:, 0], log_sinhc(50)),
    "sphere at its tear": (ml.Sphere(3), lambda x: -50 * x[:, 2], log_sinhc(50)),
    "hemisphere": (ml.Hemisphere(3), lambda x: 50 * x[:, 0], log_sinhc(50)),
    "ball": (ml.Ball(2), lambda x: 20 * x[:, 0], np.log(special.i1(20) / 10)),
    "permutation": (ml.Permutation(4), score, special.logsumexp(score(ORDERS)) - np.log(24)),
    "vague gamma": (
        ml.Gamma(0.001, rate=0.001),
        lambda x: stats.poisson.logpmf(7, x),
        stats.nbinom.logpmf(7, 0.001, 0.001 / 1.001),
    ),
    "far gamma": (
        ml.Gamma(3, rate=2),
        lambda x: stats.poisson.logpmf(20_000, x),
        stats.nbinom.logpmf(20_000, 3, 2 / 3),
    ),
    "scipy": (stats.laplace(), lambda x: -np.abs(x), np.log(0.5)),
}


@pytest.mark.parametrize("name", CASES)
def test_evidence(name):
    prior, log_likelihood, exact = CASES[name]
    model = ml.Model({"x": prior}, lambda p: log_likelihood(p["x"]), vectorized=True)
    result = ml.evidence(model, rng=0)
    assert result.trusted
    assert result.log_z == pytest.approx(exact, abs=4 * result.log_z_error)
