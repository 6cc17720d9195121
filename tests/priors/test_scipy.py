import subprocess
import sys

import numpy as np
import pytest
from scipy import special, stats

from marglik.priors.base import as_prior

Z = np.linspace(-4.5, 4.5, 61)
FAR = np.linspace(-60, 60, 241)[:, None]


class Parabola(stats.rv_continuous):
    def _cdf(self, x):
        return x**3


CLASSIC = [
    stats.laplace(1, 2),
    stats.gamma(2, loc=5),
    stats.beta(2, 3, loc=-1, scale=4),
    stats.weibull_max(2),
    stats.pareto(1.5),
    stats.triang(0.3),
    stats.skewnorm(4),
    stats.exponnorm(1.5),
    stats.vonmises(2),
    stats.rv_histogram(([1, 0, 3], [0, 1, 2, 3.0]), density=True),
    Parabola(a=0, b=1)(),
    stats.geom(0.2),
    stats.binom(20, 0.3),
    stats.nbinom(3, 1e-4),
    stats.dlaplace(0.5, loc=3),
    stats.zipf(4),
]


@pytest.mark.parametrize("distribution", CLASSIC, ids=lambda each: repr(as_prior(each)))
def test_classic(distribution):
    prior = as_prior(distribution)
    x = prior.from_latent(Z[:, None])
    np.testing.assert_allclose(x, distribution.ppf(special.ndtr(Z)), rtol=1e-7, atol=1e-8)
    far = prior.from_latent(FAR)
    assert np.abs(far).max() < 1e300
    assert (np.diff(far) >= 0).all()


@pytest.mark.parametrize(
    "distribution",
    [
        stats.Normal(mu=1, sigma=2),
        stats.Normal(),
        stats.Uniform(a=1, b=2),
        stats.exp(stats.Normal()),
        stats.truncate(2 * stats.Normal() + 1, lb=0),
        stats.make_distribution(stats.gamma)(a=2),
        stats.Mixture(
            [stats.Normal(mu=-2, sigma=1), stats.Normal(mu=3, sigma=1)], weights=[0.4, 0.6]
        ),
        stats.Binomial(n=10, p=0.3),
    ],
    ids=repr,
)
def test_new_style(distribution):
    prior = as_prior(distribution)
    x = prior.from_latent(Z[:, None])
    np.testing.assert_allclose(x, distribution.icdf(special.ndtr(Z)), rtol=1e-7, atol=1e-8)
    density = distribution.pmf(x) if prior.is_discrete else distribution.pdf(x)
    np.testing.assert_allclose(np.exp(prior.log_density(x)), density)
    assert np.abs(prior.from_latent(FAR)).max() < 1e300


@pytest.mark.parametrize(
    "distribution",
    [stats.multivariate_normal([1, 2], [[2, 1], [1, 1]]), stats.dirichlet([1, 2, 3])],
)
def test_multivariate(distribution):
    prior = as_prior(distribution)
    x = prior.from_latent(np.array([[0.3, -1.0]]))
    assert prior.log_density(x)[0] == pytest.approx(distribution.logpdf(x[0]))


def test_where_scipy_gives_out_the_limit_is_reported():
    prior = as_prior(stats.exponnorm(1.5))
    assert prior.beyond_limit(np.array([[3.0], [15.0]]))[:, 0].tolist() == [False, True]


def test_scipy_stats_is_not_imported_for_those_who_do_not_use_it():
    code = (
        "import sys, marglik as ml\n"
        "ml.Model({'a': ml.Gamma(2, rate=1), 'b': lambda p: ml.Beta(p['a'], 1)}, lambda p: 0.0)\n"
        "sys.exit('scipy.stats' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
