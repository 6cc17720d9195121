"""Each family, with weights, offsets and known errors, against SciPy's own densities."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import marglik as ml
from marglik.models import g_prior, regression, regressions

RNG = np.random.default_rng(0)
X, TRIALS = RNG.normal(size=30), RNG.integers(1, 9, 30)
TABLE = pd.DataFrame({"x": X + 1, "n": TRIALS, "w": RNG.integers(0, 4, 30)}).assign(
    hits=RNG.binomial(TRIALS, special.expit(X)),
    count=RNG.negative_binomial(2, 2 / (2 + TRIALS * np.exp(X / 2))),
    rank=np.digitize(X + RNG.logistic(size=30), [-1, 1]),
    y=X + RNG.standard_t(3, 30),
)
SLOPE, LINE = {"x": ml.Normal(0, 1)}, {"Intercept": ml.Normal(0, 2), "x": ml.Normal(0, 1)}


def line(p):
    return p["Intercept"][:, None] + np.outer(p["x"], TABLE["x"])


def binomial(p):
    return stats.binom.logpmf(TABLE["hits"], TRIALS, special.expit(line(p)))


def negative_binomial(p):
    size = 1 / p["dispersion"][:, None]
    return stats.nbinom.logpmf(TABLE["count"], size, size / (size + TRIALS * np.exp(line(p))))


def student(p):
    return stats.t.logpdf(TABLE["y"], p["noise_df"][:, None], line(p), p["noise_sd"][:, None])


def ordinal(p):
    cuts = np.pad(p["cutpoints"], ((0, 0), (1, 1)), constant_values=(-np.inf, np.inf))
    eta, rank = np.outer(p["x"], TABLE["x"]), TABLE["rank"].to_numpy()
    return np.log(special.expit(cuts[:, rank + 1] - eta) - special.expit(cuts[:, rank] - eta))


CASES = [
    (binomial, "hits ~ x", {"family": "binomial", "trials": "n", "prior": LINE}),
    (binomial, "cbind(hits, n - hits) ~ x", {"family": "binomial", "prior": LINE}),
    (binomial, "hits | trials(n) ~ x", {"family": "logistic", "prior": LINE}),
    (negative_binomial, "count ~ x + offset(log(n))", {"family": "negbin", "prior": LINE}),
    (negative_binomial, "count ~ x", {"family": "negbin", "exposure": "n", "prior": LINE}),
    (student, "y ~ x", {"family": "student-t", "prior": LINE | {"noise_sd": ml.HalfNormal(2)}}),
    (ordinal, "rank ~ x", {"family": "ordinal", "prior": SLOPE | {"cutpoints": ml.Normal(0, 2)}}),
]


def prior_draws(model, n=20):
    return model.space.values(0.5 * np.random.default_rng(0).normal(size=(n, model.space.ndim)))


@pytest.mark.parametrize(("terms", "formula", "options"), CASES)
def test_the_likelihood_is_scipy_s(terms, formula, options):
    model = regression(TABLE, formula, **options)
    values = prior_draws(model)
    np.testing.assert_allclose(model.evaluate_values(values), terms(values).sum(axis=1), rtol=1e-9)


@pytest.mark.parametrize(("terms", "formula", "options"), [CASES[at] for at in (0, 3, 5, 6)])
def test_the_evidence_is_a_plain_model_s(terms, formula, options):
    model = regression(TABLE, formula, **options)

    def log_likelihood(p):
        with np.errstate(all="ignore"):
            return np.nan_to_num(terms(p).sum(axis=1), nan=-np.inf)

    plain = ml.evidence(ml.Model(model.prior, log_likelihood, vectorized=True), tol=0.03, rng=0)
    ours = ml.evidence(model, tol=0.03, rng=1)
    assert ours.trusted
    assert abs(ours.log_z - plain.log_z) < 4 * np.hypot(ours.log_z_error, plain.log_z_error)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ x", {}),
        ("y ~ x", {"errors": "n"}),
        ("y ~ x + (1 | n)", {}),
        ("y ~ x", {"family": "student-t"}),
        ("hits ~ x", {"family": "probit", "trials": "n"}),
        ("count ~ x", {"family": "poisson", "exposure": "n"}),
        ("rank ~ x + (1 | n)", {"family": "ordinal"}),
    ],
)
def test_a_weight_repeats_its_row(formula, options):
    weighted = regression(TABLE, formula, weights="w", **options)
    repeated = regression(TABLE.loc[TABLE.index.repeat(TABLE["w"])], formula, **options)
    points = 0.3 * np.random.default_rng(0).normal(size=(5, weighted.space.ndim))
    np.testing.assert_allclose(weighted.evaluate(points), repeated.evaluate(points), rtol=1e-6)
    assert weighted.exact_log_z == pytest.approx(repeated.exact_log_z)


def test_weights_under_the_g_prior():
    repeated = g_prior(TABLE.loc[TABLE.index.repeat(TABLE["w"])], ["y ~ x"])
    pd.testing.assert_frame_equal(
        g_prior(TABLE, ["y ~ x"], weights="w").to_frame(), repeated.to_frame()
    )


def test_known_errors_against_the_closed_form():
    models = regressions(TABLE, ["y ~ x", "y ~ 0"], errors="n", prior=LINE)
    noise, y = np.diag(np.square(TRIALS)), TABLE["y"]
    covariance = noise + 4 + np.outer(TABLE["x"], TABLE["x"])
    for model, own in zip(models.values(), (covariance, noise), strict=True):
        expected = stats.multivariate_normal(cov=own).logpdf(y)
        assert ml.compare({"model": model}, rng=0)["model"].log_z == pytest.approx(expected)


def test_the_order_of_levels_and_their_cutpoints():
    words = np.array(["low", "Medium", "high"])[TABLE["rank"]]
    odd = np.array(["z", "a", "m"])[TABLE["rank"]]
    ordered = pd.Categorical(odd, ["z", "a", "m"], ordered=True)
    for column, levels in [(words, None), (ordered, None), (odd, ["z", "a", "unused", "m"])]:
        model = regression(TABLE.assign(rank=column), "rank ~ x", family="ordinal", levels=levels)
        assert (model.data == TABLE["rank"]).all()
    values = prior_draws(model)
    derived = model.derived_of(values)
    own = {"x": derived["x"], "cutpoints": np.column_stack([derived["z|a"], derived["a|m"]])}
    np.testing.assert_allclose(model.evaluate_values(values), ordinal(own).sum(axis=1))


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("hits ~ x", {"family": "binomial"}, "--trials"),
        ("n ~ x", {"family": "binomial", "trials": "hits"}, "no fewer than the successes"),
        ("y ~ x", {"trials": "n"}, "applies only"),
        ("y ~ x", {"weights": "share"}, "--errors"),
        ("y ~ x", {"errors": "w"}, "must be positive"),
        ("y ~ x", {"errors": "n", "prior": {"noise_sd": 1}}, "noise is known"),
        ("count ~ x", {"family": ["gaussian", "poisson"]}, "cannot be compared"),
        ("word ~ x", {"family": "ordinal"}, "--levels"),
        ("word ~ x", {"family": "ordinal", "levels": ["a", "b"]}, "leave out 'c'"),
        ("I(y > 1) ~ x", {"family": "student-t"}, "in most rows"),
        ("count ~ x", {"family": "poisson", "prior": {"dispersion": ml.HalfNormal(1)}}, "no such"),
    ],
)
def test_the_cause_is_named(formula, options, message):
    table = TABLE.assign(share=0.5, word=np.resize(["a", "b", "c"], 30))
    with pytest.raises(ml.MarglikError, match=message):
        regressions(table, [formula], **options)


@pytest.mark.parametrize(("family", "response"), [("negbin", "count"), ("ordinal", "rank")])
def test_many_coefficients_come_with_their_gradient(family, response):
    table = pd.concat([TABLE] * 20).assign(g=np.random.default_rng(0).integers(0, 70, 600))
    model = regression(table, f"{response} ~ x + C(g)", family=family)
    points, step = np.random.default_rng(0).normal(size=(2, 100, model.space.ndim)) / 9
    above, below = (model.space.values(points + each * step) for each in (1e-5, -1e-5))
    gradient = model.gradient_of(model.space.values(points))
    moves = sum((gradient[n] * (above[n] - below[n])).reshape(100, -1).sum(axis=1) for n in above)
    expected = model.evaluate_values(above) - model.evaluate_values(below)
    np.testing.assert_allclose(moves, expected, rtol=1e-5, atol=1e-10)
