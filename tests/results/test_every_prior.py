"""Saving, reweighting and sweeping hold for every kind of prior."""

import numpy as np
import pytest
from scipy import stats

import marglik as ml
from marglik.report import write_report
from tests.results import made

pytestmark = pytest.mark.filterwarnings("error")

PRIORS = [
    ml.Angle(),
    ml.Ball(2),
    ml.Beta(0.5, 2),
    ml.Categorical([0.2, 0.8], shape=2),
    ml.Cauchy(0, 1),
    ml.Dirichlet([0.3, 1, 2]),
    ml.Gamma(0.1, rate=2),
    ml.HalfCauchy(1),
    ml.Integer(0, 500),
    ml.InverseGamma(2, scale=1),
    ml.LogNormal(0, 3),
    ml.LogUniform(1e-9, 10),
    ml.MultivariateNormal([0, 1], [[1, 0.5], [0.5, 1]]),
    ml.Normal(0, 1, shape=(2, 2)),
    ml.Ordered(ml.Normal(0, 1), 3),
    ml.Permutation(3),
    ml.Poisson(3),
    ml.Sphere(3),
    ml.StudentT(3, 0, 1),
    ml.TruncatedNormal(0, 1, 0, np.inf),
    stats.weibull_min(2),
    stats.binom(5, 0.3),
]


def from_the_prior(priors, n=2000):
    """With a flat likelihood, log Z is 0 under any prior."""
    model = ml.Model(priors, lambda p: np.zeros(len(p["x0"])), vectorized=True)
    return made.weighed(model, np.random.default_rng(0).normal(size=(n, model.space.ndim)))


@pytest.mark.parametrize("prior", PRIORS, ids=lambda prior: type(prior).__name__)
def test_a_flat_likelihood_has_no_trusted_evidence_but_zero(prior, tmp_path):
    from_the_prior({"x0": prior}).save(tmp_path / "run.mlk")
    result = ml.load(tmp_path / "run.mlk")
    same = result.with_prior({"x0": prior})
    assert (same.log_z, same.warnings) == (pytest.approx(0, abs=1e-9), ())
    for sweep in result.sensitivity():
        misses = np.abs(sweep.log_z["model"]) - 4 * sweep.log_z_error["model"]
        assert (misses[sweep.trusted] < 1e-9).all()


def test_a_page_holds_them_all(tmp_path):
    result = from_the_prior({f"x{i}": prior for i, prior in enumerate(PRIORS)}, n=500)
    write_report(result, tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text("utf-8")
    assert all(f"x{i}" in page for i in range(len(PRIORS)))


def test_an_order_cannot_be_dropped():
    result = from_the_prior({"x0": ml.Ordered(ml.Normal(0, 1), 3)})
    with pytest.raises(ml.PriorError, match=r"Ordered\(prior, 3\)"):
        result.with_prior({"x0": ml.Normal(0, 1, shape=3)})


@pytest.mark.parametrize(
    "make",
    [
        lambda n, width: ml.Normal(0, width, shape=n),
        lambda n, width: ml.Ordered(ml.Normal(0, width), n),
        lambda n, width: ml.Dirichlet(np.full(n, width)),
    ],
)
def test_priors_that_differ_only_in_size_are_swept_together(make):
    priors = {"two": make(2, 1), "three": make(3, 1.0), "other": make(3, 2)}
    table = ml.Comparison({name: from_the_prior({"x0": each}) for name, each in priors.items()})
    groups = {frozenset(sweep.models) for sweep in table.sensitivity(factors=[0.9])}
    assert groups == {frozenset({"two", "three"}), frozenset({"other"})}
