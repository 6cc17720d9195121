"""The mixture's likelihood, priors and inputs, without running an engine."""

import numpy as np
import pytest
from scipy import special, stats

import marglik as ml
from marglik.models import mixture


def clusters(d, n=60):
    rng = np.random.default_rng(0)
    rows = 4 * rng.normal(size=(3, d))[rng.integers(3, size=n)] + rng.normal(size=(n, d))
    return 100 + rows.round(1) * np.geomspace(0.5, 20, d)


def prior_draws(model, n, width=1.0):
    latent = width * np.random.default_rng(1).normal(size=(n, model.space.ndim))
    values = model.space.values(latent)
    return latent, {**values, **model.derived_of(values)}


def components_at(values, i, k, d):
    sds = np.broadcast_to(values["sds"][i].reshape(-1, d), (k, d))
    below = np.zeros((k, d, d))
    if "correlations" in values:
        below[(..., *np.tril_indices(d, -1))] = values["correlations"][i]
    covariances = (np.eye(d) + below + below.mT) * sds[:, :, None] * sds[:, None, :]
    weights = values["weights"][i] if k > 1 else np.ones(1)
    return weights, values["means"][i].reshape(k, d), covariances


@pytest.mark.parametrize(("d", "correlated"), [(1, True), (2, True), (4, True), (3, False)])
@pytest.mark.parametrize("k", [1, 3])
@pytest.mark.parametrize("variances", ["free", "common"])
def test_likelihood_is_the_plain_sum_over_components(d, correlated, k, variances):
    rows = clusters(d)
    model = mixture(rows, k, variances=variances, correlated=correlated, rounding=0)
    latent, values = prior_draws(model, 4)
    for i, log_l in enumerate(model.evaluate(latent)):
        terms = [
            np.log(weight) + stats.multivariate_normal(mean, covariance).logpdf(rows)
            for weight, mean, covariance in zip(*components_at(values, i, k, d), strict=True)
        ]
        assert log_l == pytest.approx(special.logsumexp(terms, axis=0).sum())


@pytest.mark.parametrize("d", [1, 5])
@pytest.mark.parametrize("width", [10, 100, 10_000])
@pytest.mark.parametrize("rounding", [0, None, 30])
def test_far_out_draws_give_numbers(d, width, rounding):
    for variance in (None, ml.LogNormal(0, 10)):
        model = mixture(clusters(d), 3, variance=variance, concentration=0.1, rounding=rounding)
        latent = width * np.random.default_rng(2).normal(size=(500, model.space.ndim))
        assert (model.evaluate(latent) < 1e4).all()


def test_correlations_are_uniform_whatever_the_column_order():
    correlations = prior_draws(mixture(clusters(4), 1), 5000)[1]["correlations"][:, 0]
    for pair in correlations.T:
        assert stats.kstest((1 + pair) / 2, stats.beta(2, 2).cdf).pvalue > 1e-4


def test_a_mean_picked_at_random_has_the_stated_prior():
    model = mixture(clusters(3), 4, mean=ml.Normal([1, 2, 3], [5, 0.1, 30]))
    means = prior_draws(model, 5000)[1]["means"]
    picked = means[np.arange(5000), np.random.default_rng(3).integers(4, size=5000)]
    standardised = (picked - [1, 2, 3]) / [5, 0.1, 30]
    assert np.cov(standardised.T) == pytest.approx(np.eye(3), abs=4 * np.sqrt(2 / 5000))
    assert all(stats.kstest(column, "norm").pvalue > 1e-4 for column in standardised.T)


def test_clusters_on_a_grid_do_not_tie_in_the_ordering():
    corners, rng = np.array([[0, 0], [0, 10], [10, 0], [10, 10]]), np.random.default_rng(4)
    model = mixture(np.repeat(corners, 50, axis=0) + rng.normal(size=(200, 2)), 4)
    step = {"mean_along": np.array([[0.0, 1, 2, 3]]), "mean_across": np.zeros((1, 4, 1))}
    means = model.derived_of(model.space.values(np.zeros((1, model.space.ndim))) | step)["means"]
    direction = (means[0, 1] - means[0, 0]) / np.linalg.norm(means[0, 1] - means[0, 0])
    assert np.diff(np.sort(corners @ direction)).min() > 3


@pytest.mark.parametrize("d", [1, 3])
def test_units_change_the_likelihood_by_their_jacobian_alone(d):
    units = np.array([1e-9, 3, 1e12])[:d]
    model, other = mixture(clusters(d), 3), mixture((clusters(d) - 7) * units, 3)
    latent, _ = prior_draws(model, 20)
    assert other.evaluate(latent) == pytest.approx(
        model.evaluate(latent) - 60 * np.log(units).sum()
    )


def test_simulated_rows_have_the_mixture_mean():
    model = mixture(clusters(2, n=5000), 3)
    _, values = prior_draws(model, 1)
    point = {name: values[name][0] for name in model.space.names}
    rows = model.simulate(point, np.random.default_rng(5))
    assert rows.shape == model.data.shape
    error = rows.mean(axis=0) - values["weights"][0] @ values["means"][0]
    assert (np.abs(error) < 4 * stats.sem(rows)).all()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"components": 0}, "from 1 to 30"),
        ({"variances": "same"}, '"free" or "common"'),
        ({"rounding": [1, 1, 1]}, "each of the 2 columns"),
        ({"concentration": 0}, "above 0"),
        ({"variance": ml.Normal(1, 1)}, "allows negative"),
        ({"mean": ml.Uniform(0, 1)}, "must be Normal"),
        ({"data": [0, 1, 0, 1], "components": 3}, "2 differ, for 3"),
        ({"data": clusters(1) * [1, 1.8] + [0, 32]}, "exactly dependent"),
        ({"data": clusters(21)}, "up to 20 columns"),
    ],
)
def test_bad_input_names_its_cause(arguments, message):
    with pytest.raises(ml.InputError, match=message):
        mixture(**{"data": clusters(2), "components": 2, **arguments})
