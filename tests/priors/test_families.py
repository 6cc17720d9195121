"""Invariants that every prior shares, and each family against SciPy."""

import json
import math

import cloudpickle
import numpy as np
import pytest
from scipy import special, stats

import marglik as ml
from marglik.priors.base import as_prior
from marglik.priors.spec import from_spec, to_spec

COVARIANCE = [[2.0, 0.9], [0.9, 1.0]]
TWINS = [
    (ml.Normal(1, 2), stats.norm(1, 2)),
    (ml.LogNormal(np.log(3), 0.5), stats.lognorm(0.5, scale=3)),
    (ml.Uniform(-1, 3), stats.uniform(-1, 4)),
    (ml.Angle(), stats.uniform(0, 2 * np.pi)),
    (ml.LogUniform(0.1, 50), stats.loguniform(0.1, 50)),
    (ml.Exponential(mean=3), stats.expon(scale=3)),
    (ml.HalfNormal(2), stats.halfnorm(scale=2)),
    (ml.HalfCauchy(2), stats.halfcauchy(0, 2)),
    (ml.Cauchy(1, 2), stats.cauchy(1, 2)),
    (ml.Gamma(2.5, rate=4), stats.gamma(2.5, scale=0.25)),
    (ml.Gamma(1.5, rate=0.25), stats.chi2(3, scale=2)),
    (ml.InverseGamma(3, scale=5), stats.invgamma(a=3, scale=5)),
    (ml.Chi(3, 2), stats.chi(3, scale=2)),
    (ml.Chi(2, 3), stats.rayleigh(scale=3)),
    (ml.Beta(2, 5), stats.beta(2, 5)),
    (ml.StudentT(4, 1, 2), stats.t(4, 1, 2)),
    (ml.TruncatedNormal(1, 2, 0, 7), stats.truncnorm(-0.5, 3, 1, 2)),
    (ml.TruncatedNormal(1, 2, high=0), stats.truncnorm(-np.inf, -0.5, 1, 2)),
    (ml.Integer(-2, 5), stats.randint(-2, 6)),
    (ml.Poisson(3.5), stats.poisson(3.5)),
    (ml.Categorical([0.2, 0, 0.8]), stats.rv_discrete(values=([0, 1, 2], [0.2, 0, 0.8]))),
]
CONTINUOUS_VECTORS = [
    ml.MultivariateNormal([1, -1], COVARIANCE),
    ml.Dirichlet([0.5, 2, 3]),
    ml.Simplex(4),
    ml.Simplex(3, solid=True),
    ml.Ordered(ml.Gamma(2, rate=1), 4),
    ml.Ordered(stats.logistic(), 3),
    ml.Ball(1),
    ml.Ball(3, 2.0),
    ml.Sphere(2),
    ml.Sphere(4),
    ml.Hemisphere(2),
    ml.Hemisphere(3),
    ml.LKJ(2, 0.7),
    ml.LKJ(4, 2.5),
]
ARRAYS = [
    ml.Normal([0, 1, 2], 1, shape=(2, 3)),
    ml.Gamma([0.5, 2, 2], rate=[[1], [2]]),
    ml.Dirichlet([1, 2, 3], shape=2),
    ml.Dirichlet([1.0]),
    ml.Ordered(ml.Uniform(0, 1), 3, shape=2),
    ml.MultivariateNormal(0, COVARIANCE, shape=3),
    ml.Categorical(values=[5, 1, 2.5], shape=2),
    ml.Permutation(4),
    ml.LKJ(3, 1, shape=2),
    ml.LKJ(1, 1),
    as_prior(stats.weibull_min([1.5, 3], scale=2)),
    as_prior(stats.binom(10, 0.3, loc=2)),
    as_prior(stats.laplace(1, 2)).expanded(3),
]
EVERY = [own for own, _ in TWINS] + CONTINUOUS_VECTORS + ARRAYS


def latents(prior, n=200):
    return np.random.default_rng(0).normal(size=(n, prior.n_latent))


@pytest.mark.parametrize(("own", "theirs"), TWINS, ids=[repr(own) for own, _ in TWINS])
def test_matches_scipy_and_scipy_is_accepted_in_its_place(own, theirs):
    z = latents(own)
    x = theirs.ppf(special.ndtr(z[:, 0]))
    log_density = theirs.logpmf if own.is_discrete else theirs.logpdf
    tried = np.concatenate([x, [-30, -0.5, 0.5, 7.5]])
    for prior in own, as_prior(theirs):
        np.testing.assert_allclose(prior.from_latent(z), x, rtol=1e-9)
        np.testing.assert_allclose(prior.log_density(tried), log_density(tried), rtol=1e-9)
        outside = np.isnan(prior.to_latent(tried)[:, 0])
        np.testing.assert_array_equal(outside, log_density(tried) == -np.inf)


@pytest.mark.parametrize("prior", EVERY, ids=repr)
def test_round_trips(prior):
    z = latents(prior)
    x = prior.from_latent(z)
    assert x.shape == (len(z), *prior.shape)
    assert np.isfinite(prior.log_density(x)).all()
    back = prior.to_latent(x, np.random.default_rng(1))
    if prior.is_discrete:
        np.testing.assert_array_equal(prior.from_latent(back), x)
        assert stats.kstest(back.ravel(), "norm").pvalue > 1e-4
    else:
        np.testing.assert_allclose(back, z, atol=1e-7)
    saved = json.loads(json.dumps(to_spec(prior), allow_nan=False))
    for twin in from_spec(saved), cloudpickle.loads(cloudpickle.dumps(prior)):
        np.testing.assert_array_equal(twin.from_latent(z), x)


@pytest.mark.parametrize("prior", EVERY, ids=repr)
def test_extreme_and_empty_batches(prior):
    z = np.concatenate([60 * latents(prior, 30), np.zeros((1, prior.n_latent))])
    assert np.isfinite(prior.from_latent(z)).all()
    assert prior.beyond_limit(z).shape == z.shape
    assert not prior.beyond_limit(latents(prior)).any()
    assert prior.from_latent(z[:0]).shape == (0, *prior.shape)


@pytest.mark.parametrize("prior", CONTINUOUS_VECTORS, ids=repr)
def test_density_is_the_one_that_the_map_produces(prior):
    z, step = latents(prior, 20), 1e-5
    columns = [
        (prior.from_latent(z + shift) - prior.from_latent(z - shift)) / (2 * step)
        for shift in step * np.eye(prior.n_latent)
    ]
    jacobian = np.stack(columns, axis=-1)
    if isinstance(prior, ml.Dirichlet):  # By convention, a density in all weights but the last.
        jacobian = jacobian[:, : prior.n_latent]
    if isinstance(prior, ml.LKJ):  # And in the correlations below the diagonal.
        jacobian = jacobian[:, *np.tril_indices(prior.shape[0], -1)]
    log_stretch = 0.5 * np.linalg.slogdet(jacobian.mT @ jacobian)[1]
    expected = stats.norm.logpdf(z).sum(axis=1) - log_stretch
    np.testing.assert_allclose(prior.log_density(prior.from_latent(z)), expected, atol=1e-5)


def test_shapes_lie_where_they_should():
    def draws(prior):
        return prior.from_latent(3 * latents(prior))

    np.testing.assert_allclose(draws(ml.Simplex(4)).sum(axis=1), 1)
    np.testing.assert_allclose(np.linalg.norm(draws(ml.Sphere(3)), axis=1), 1)
    assert (draws(ml.Simplex(4, solid=True)).sum(axis=1) <= 1 + 1e-15).all()
    assert (np.linalg.norm(draws(ml.Ball(3, 2)), axis=1) < 2).all()
    assert (draws(ml.Hemisphere(3))[:, -1] > 0).all()
    assert (np.diff(draws(ml.Ordered(ml.Normal(0, 1), 5))) >= 0).all()


@pytest.mark.parametrize(
    ("prior", "z"),
    [
        (ml.Dirichlet([0.001, 1, 1]), [-1, 0]),
        (ml.Simplex(2, solid=True), [0, 9]),
        (ml.Ordered(ml.Uniform(0, 1), 2), [0, 9]),
        (ml.Ordered(ml.Normal(0, 1), 2), [1, -9]),
        (ml.Ball(2), [7, 7]),
        (ml.LKJ(2, 1), [9]),
    ],
)
def test_a_vector_that_floats_cannot_follow_is_reported(prior, z):
    assert prior.beyond_limit(np.array([z], dtype=float)).any()


def test_permutations_are_equally_likely():
    prior = ml.Permutation(4)
    _, counts = np.unique(prior.from_latent(latents(prior, 5000)), axis=0, return_counts=True)
    assert len(counts) == math.factorial(4)
    assert stats.chisquare(counts).pvalue > 1e-4


def test_every_lkj_correlation_is_the_same_beta_variable():
    prior = ml.LKJ(4, 1.5)
    matrices = prior.from_latent(latents(prior, 4000))
    for row, column in zip(*np.tril_indices(4, -1), strict=True):
        assert stats.kstest(matrices[:, row, column], stats.beta(2.5, 2.5, -1, 2).cdf).pvalue > 1e-4


def test_lkj_gives_correlation_matrices_however_far_out_and_rejects_others():
    prior = ml.LKJ(5, 0.5)
    matrices = prior.from_latent(30 * latents(prior))
    np.linalg.cholesky(matrices)
    np.testing.assert_array_equal(matrices, matrices.mT)
    assert (np.diagonal(matrices, axis1=1, axis2=2) == 1).all()
    others = [[[1, 2], [2, 1]], [[1, 0.5], [0, 1]], [[2, 0], [0, 1]], [[1, np.nan], [np.nan, 1]]]
    assert (ml.LKJ(2, 1).log_density(others) == -np.inf).all()
    assert np.isnan(ml.LKJ(2, 1).to_latent(others)).all()


def test_ordered_reaches_far_into_both_tails():
    prior = ml.Ordered(ml.Normal(0, 1), 3)
    x = np.array([[-150.0, -100, -60], [-100, 0, 100], [60, 100, 150]])
    np.testing.assert_allclose(prior.from_latent(prior.to_latent(x)), x, rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize(
    ("prior", "wider"),
    [
        (ml.Normal(np.int8(1), 2, shape=2), "Normal(mean=1, sd=6, shape=2)"),
        (ml.Uniform(0, 2), "Uniform(low=-2, high=4)"),
        (ml.LogUniform(1, 10), "LogUniform(low=0.1, high=100)"),
        (ml.Gamma(18, rate=9), "Gamma(a=2, rate=1)"),
        (ml.Ordered(ml.HalfCauchy(2), 3), "Ordered(prior=HalfCauchy(scale=6), n=3)"),
        (as_prior(stats.laplace(1, 2)), "laplace(loc=1, scale=6)"),
        (ml.Angle(), "None"),
    ],
)
def test_widened(prior, wider):
    assert repr(prior.widened(3)) == wider


INVALID = [
    ml.Uniform(1, 0),
    ml.Uniform(1, 1),
    ml.Uniform(0, np.inf),
    ml.Normal(0, 0),
    ml.Normal(np.nan, 1),
    ml.Normal("0", 1),
    ml.Normal(None, 1),
    ml.Normal([0, 1], [1, 2, 3]),
    ml.Normal([0, 1], 1, shape=3),
    ml.Normal(0, 1, shape=2.5),
    ml.LogUniform(0, 1),
    ml.Gamma(-1, rate=1),
    ml.TruncatedNormal(0, 1, 2, 1),
    ml.Integer(0.5, 3),
    ml.Categorical([1, 2, 3]),
    ml.Categorical(["a", "b"]),
    ml.Dirichlet([1, 0]),
    ml.Dirichlet(1),
    ml.MultivariateNormal([0, 0], [[1, 2], [2, 1]]),
    ml.MultivariateNormal([0, 0], [[1, 0.5], [0, 1]]),
    ml.Ordered(ml.Uniform(1, 0), 3),
    ml.Ordered(ml.Poisson(1), 3),
    ml.Sphere(1),
    ml.LKJ(0, 1),
    ml.LKJ(2, 0),
    ml.LKJ(2, [1, 2]),
    ml.Ball(2, -1),
    ml.Normal,
    (0, 1),
    3.0,
    stats.gamma,
    stats.norm(0, -1),
    stats.expon(scale=0),
    stats.uniform(0, np.inf),
    stats.weibull_min(-1),
    stats.binom(5, 2),
    stats.Normal(mu=0, sigma=-1),
    *([stats.Binomial(n=5, p=2)] if hasattr(stats, "Binomial") else []),  # new in SciPy 1.16
    stats.wishart(3, np.eye(2)),
    lambda p: ml.Normal(p["first"], 0),
    lambda p: ml.Normal(0, p["first"] + 0.1),
    lambda p: ml.Normal(p["later"], 1),
    lambda p: p["first"],
    lambda p: ml.Normal(0, 1, shape=1 + (p["first"] > 0)),
]


@pytest.mark.parametrize("entry", INVALID)
def test_an_invalid_prior_names_its_parameter(entry):
    with pytest.raises(ml.PriorError, match="'slope'"):
        ml.Model({"first": ml.Normal(0, 1), "slope": entry, "later": ml.Normal(0, 1)}, lambda p: 0)


def test_an_invalid_prior_cannot_be_used_alone():
    with pytest.raises(ml.PriorError, match="low must be below high"):
        ml.Uniform(1, 0).from_latent(np.zeros((1, 1)))


def test_a_damaged_spec_is_refused():
    with pytest.raises(ml.InputError):
        from_spec({"family": "scipy", "name": "kstest", "arguments": {}})
