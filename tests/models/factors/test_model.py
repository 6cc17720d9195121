"""The factor model's likelihood, priors and inputs, without running an engine."""

import mpmath
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import marglik as ml
from marglik.models import factor_analysis
from marglik.models._factors.likelihood import Scatter

FREE = np.nan


def table(n=40, p=5, seed=0):
    rng = np.random.default_rng(seed)
    rows = rng.normal(size=(n, 2)) @ rng.normal(size=(2, p)) + rng.normal(size=(n, p))
    return pd.DataFrame(3 + rows * np.geomspace(0.1, 30, p), columns=list("abcdefgh"[:p]))


def prior_draws(model, n, seed=1, width=1.0):
    latent = width * np.random.default_rng(seed).normal(size=(n, model.space.ndim))
    return latent, model.space.values(latent)


def covariance_at(values, i):
    loadings = values["loadings"][i] if "loadings" in values else np.zeros((1, 1))
    variance = values["factor_variance"][i] if "factor_variance" in values else 1
    return np.diag(values["noise"][i]) + variance * loadings @ loadings.T


@pytest.mark.parametrize("k", [0, 1, 3, 5])
@pytest.mark.parametrize("n", [3, 40])
def test_likelihood_is_that_of_the_rows(k, n):
    rows = table(n)
    model = factor_analysis(rows, k, mean=3, factor_variance=ml.Gamma(2, rate=1))
    latent, values = prior_draws(model, 5)
    plain = [stats.multivariate_normal([3] * 5, covariance_at(values, i)) for i in range(5)]
    assert model.evaluate(latent) == pytest.approx([each.logpdf(rows).sum() for each in plain])


@pytest.mark.parametrize("given", [False, True])
def test_an_unknown_mean_is_integrated_out_exactly(given):
    rows = table(n=6)
    centre, sd = (np.arange(5.0), np.full(5, 2.0)) if given else (rows.mean(), rows.std())
    model = factor_analysis(rows, 2, mean=ml.Normal(centre, 2) if given else None)
    latent, values = prior_draws(model, 3)
    for i, log_l in enumerate(model.evaluate(latent)):
        joint = np.kron(np.eye(6), covariance_at(values, i))
        joint += np.kron(np.ones((6, 6)), np.diag(sd**2))
        plain = stats.multivariate_normal(np.tile(centre, 6), joint)
        assert log_l == pytest.approx(plain.logpdf(rows.to_numpy().ravel()))


@pytest.mark.parametrize("small", [1e-3, 1e-6, 1e-10, 1e-16, 1e-300])
@pytest.mark.parametrize("how_many", [1, 3])
def test_noise_near_zero_keeps_its_accuracy(small, how_many):
    rng = np.random.default_rng(2)
    scatter, loadings = Scatter(rng.normal(size=(6, 6)) * 10, 600), rng.normal(size=(6, 3))
    noise = np.where(np.arange(6) < how_many, small, 0.5)
    with mpmath.workdps(50):
        exact_loadings, root = mpmath.matrix(loadings), mpmath.matrix(scatter.root)
        covariance = mpmath.diag(noise) + exact_loadings * exact_loadings.T
        product = root.T * covariance**-1 * root
        log_det = mpmath.log(mpmath.det(2 * mpmath.pi * covariance))
        exact = float(-(600 * log_det + sum(product[i, i] for i in range(6))) / 2)
    assert scatter.log_likelihood(noise[None], loadings[None]) == pytest.approx(exact, rel=1e-7)


@pytest.mark.parametrize("width", [1, 10, 100, 10_000])
def test_far_out_draws_never_beat_a_perfect_fit(width):
    rows = table().to_numpy()
    priors = {"noise": ml.Gamma(0.1, rate=1), "factor_variance": ml.LogNormal(0, 15)}
    best = stats.multivariate_normal(np.zeros(5), rows.T @ rows / 40).logpdf(rows).sum()
    for model in (factor_analysis(rows, 3, mean=0), factor_analysis(rows, 3, mean=0, **priors)):
        assert (model.evaluate(prior_draws(model, 3000, width=width)[0]) < best).all()


PATTERNS = {
    "free": np.full((5, 3), FREE),
    "square": np.full((5, 5), FREE),
    "triangular": np.tril(np.full((5, 3), FREE)),
    "mixed": np.array([[FREE, FREE, 2]] * 2 + [[FREE, FREE, FREE]] + [[0, 0, FREE]] * 2),
}


@pytest.mark.parametrize("pattern", PATTERNS.values(), ids=PATTERNS)
def test_removing_the_rotation_leaves_the_prior_on_covariances_alone(pattern):
    sd = np.array([1, 2, 0.5, 3, 1.5])
    model = factor_analysis(table(), loadings=pattern, loading_sd=sd, factor_variance=1)
    ours = prior_draws(model, 10_000)[1]["loadings"]
    plain = np.random.default_rng(3).normal(size=ours.shape) * sd[:, None]
    plain = np.where(np.isnan(pattern), plain, pattern)
    for i, j in zip(*np.triu_indices(5), strict=True):
        products = [(each[:, i] * each[:, j]).sum(axis=1) for each in (ours, plain)]
        assert stats.ks_2samp(*products, method="asymp").pvalue > 1e-4


@pytest.mark.parametrize("pattern", PATTERNS.values(), ids=PATTERNS)
def test_loadings_map_back_to_their_latents(pattern):
    model = factor_analysis(table(), loadings=pattern)
    latent, values = prior_draws(model, 20)
    assert model.space.to_latent(values, np.random.default_rng(0)) == pytest.approx(latent)


def test_every_rotation_of_the_loadings_is_one_point():
    model = factor_analysis(table(), 3)
    assert model.space.ndim == 5 * 3 - 3 + 5
    latent, values = prior_draws(model, 20)
    values["loadings"] = values["loadings"] @ stats.ortho_group.rvs(3, random_state=0)
    assert model.space.to_latent(values, np.random.default_rng(0)) == pytest.approx(latent)


def test_a_factor_left_out_of_the_fit_is_anchored_too():
    groups = np.kron(np.eye(3), np.full((4, 1), 0.8))
    covariance = groups @ groups.T + 0.36 * np.eye(12)
    model = factor_analysis(covariance=covariance, factors=2, n=400, divisor="n", mean="known")
    modes = np.array([groups[:, pair] for pair in ([0, 1], [0, 2], [1, 2])])
    latent = model.space.to_latent({"loadings": modes, "noise": np.ones((3, 12))}, None)
    assert np.abs(latent).max() < 3  # A diagonal at zero would be infinitely far out.


def test_a_covariance_matrix_is_as_good_as_the_rows():
    rows = table()
    sums = rows.T @ rows
    for mean, matrices in {
        "estimated": {"n-1": rows.cov(), "n": rows.cov(ddof=0), 1: 39 * rows.cov().to_numpy()},
        "known": {"n": sums / 40, 1: sums},
    }.items():
        model = factor_analysis(rows, 1, mean=0 if mean == "known" else mean)
        latent, _ = prior_draws(model, 5)
        for divisor, matrix in matrices.items():
            other = factor_analysis(covariance=matrix, factors=1, n=40, divisor=divisor, mean=mean)
            assert other.evaluate(latent) == pytest.approx(model.evaluate(latent))


@pytest.mark.parametrize(
    "structure", [{"factors": 2}, {"loadings": [{"a": 1, "b": None}, ["c", "d", "e"]]}]
)
def test_units_change_the_likelihood_by_their_jacobian_alone(structure):
    units = np.array([1e-9, 3, 1e12, 1, 0.5])
    model = factor_analysis(table(), **structure)
    other = factor_analysis((table() - 100) * units, **structure)
    latent, _ = prior_draws(model, 20)
    assert other.evaluate(latent) == pytest.approx(
        model.evaluate(latent) - 40 * np.log(units).sum()
    )


def test_a_structure_by_names_is_the_same_as_by_array():
    array = np.array([[1, 0], [FREE, 0], [0, FREE], [0, FREE], [0, 0]])
    frame = pd.DataFrame(array, index=list("abcde")).iloc[::-1]
    model = factor_analysis(table(), loadings=array)
    latent, values = prior_draws(model, 5)
    assert list(values) == ["loadings", "factor_variance_1", "noise"]
    assert (values["loadings"][:, ~np.isnan(array)] == array[~np.isnan(array)]).all()
    for form in ([{"a": 1, "b": None}, ["c", "d"]], frame):
        assert factor_analysis(table(), loadings=form).evaluate(latent) == pytest.approx(
            model.evaluate(latent)
        )


@pytest.mark.parametrize("n", [4, 40])
def test_simulated_sums_average_to_the_mock(n):
    model, rng = factor_analysis(table(n), 2), np.random.default_rng(4)
    _, values = prior_draws(model, 1)
    point = {name: value[0] for name, value in values.items()}
    sums = np.array([model.simulate(point, rng) for _ in range(1000)])
    assert (np.abs(sums.mean(axis=0) - model.mock_of(values)[0]) < 4 * stats.sem(sums)).all()


MATRIX = {"data": None, "covariance": np.eye(3), "n": 50, "divisor": "n", "mean": "known"}
IMPOSSIBLE = np.array([[1, 0.9, -0.9], [0.9, 1, 0.9], [-0.9, 0.9, 1]])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"factors": 6}, "0 to 5 factors"),
        ({"factors": 1.5}, "whole number of factors"),
        ({"columns": ["a"]}, "from 2 to 200 variables"),
        ({"data": table().assign(total=lambda t: t.d + t.e)}, "'d', 'e', 'total' are exactly"),
        ({"loadings": [["a", "z"]]}, "no column 'z'"),
        ({"loadings": [1, 1]}, "needs 5 finite rows"),
        ({"loadings": [0] * 5}, "Factor 1 has no variables"),
        ({"loadings": [["a"], ["a"]], "factors": None}, "outnumber"),
        ({"loadings": [["a"], ["b"]]}, "describes 2"),
        ({"noise": ml.Normal(1, 1)}, "allows negative"),
        ({"noise": ml.LogNormal([0, 0], 1)}, "one number, or 5"),
        ({"loading_sd": 0}, "above 0"),
        ({"factor_variance": -1}, "above 0"),
        ({"mean": [0, 0]}, "each of the 5 variables"),
        ({"data": table().cov()}, "like a covariance matrix"),
        ({"n": 40}, "describe a covariance"),
        ({**MATRIX, "n": None}, "needs n"),
        ({**MATRIX, "divisor": None}, "which divisor"),
        ({**MATRIX, "mean": None}, "which mean"),
        ({**MATRIX, "covariance": IMPOSSIBLE}, "not a covariance matrix"),
    ],
)
def test_bad_input_names_its_cause(arguments, message):
    with pytest.raises(ml.InputError, match=message):
        factor_analysis(**{"data": table(), "factors": 1, **arguments})
