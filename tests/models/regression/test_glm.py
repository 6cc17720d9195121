import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import marglik as ml
from marglik.models import regression, regressions
from marglik.models._regression import glm
from marglik.models._regression.links import LINKS
from marglik.tables import read_table

MEANS = {"logistic": special.expit, "probit": special.ndtr, "poisson": np.exp}
STATED = {"Intercept": ml.Normal(0, 2), "slopes": ml.Normal(0, 2)}


def sample(family, n=40, seed=0):
    rng = np.random.default_rng(seed)
    x, z = rng.normal(size=(2, n))
    mean = MEANS[family](0.8 * x - 0.3)
    y = rng.poisson(mean) if family == "poisson" else rng.binomial(1, mean)
    return pd.DataFrame({"y": y, "x": x, "z": z})


def on_a_grid(table, family, exposure=1.0):
    """log Z of y ~ x under STATED."""
    axis, step = np.linspace(-10, 10, 201, retstep=True)
    intercept, slope = (each.reshape(-1, 1) for each in np.meshgrid(axis, axis))
    mean = MEANS[family](intercept + slope * table["x"].to_numpy()) * np.asarray(exposure)
    law = stats.poisson(mean) if family == "poisson" else stats.bernoulli(mean)
    log_prior = stats.norm.logpdf(np.hstack([intercept, slope]), 0, 2).sum(axis=1)
    return special.logsumexp(law.logpmf(table["y"]).sum(axis=1) + log_prior) + 2 * np.log(step)


def assert_near(result, log_z, slack=1e-3):
    assert result.trusted
    assert abs(result.log_z - log_z) < 4 * result.log_z_error + slack


@pytest.mark.parametrize("family", MEANS)
def test_each_family_against_a_grid(family):
    table = sample(family)
    model = regression(table, "y ~ x", family=family, prior=STATED)
    assert_near(ml.evidence(model, rng=0), on_a_grid(table, family))
    assert not model.notes


def test_exposure():
    table = sample("poisson").assign(hours=np.linspace(0.5, 2, 40))
    model = regression(table, "y ~ . - z", family="poisson", prior=STATED, exposure="hours")
    assert_near(ml.evidence(model, rng=0), on_a_grid(table, "poisson", table["hours"]))


def test_separation_leaves_a_finite_evidence_and_a_note():
    table = sample("logistic").assign(y=lambda t: (t["x"] > 0).astype(int))
    model = regression(table, "y ~ x", family="logistic", prior=STATED)
    assert_near(ml.evidence(model, rng=0), on_a_grid(table, "logistic"), slack=0.005)
    assert "'x' (separation)" in model.notes[0]


@pytest.mark.parametrize("family", MEANS)
def test_a_category_with_no_events_is_named(family):
    table = sample(family, 90).assign(site=np.resize(["a", "b", "c"], 90))
    table.loc[table["site"] == "c", "y"] = 0
    notes = regression(table, "y ~ x + site", family=family).notes
    assert any("by 'site[T.c]' (separation)" in note for note in notes)


@pytest.mark.parametrize("family", MEANS)
def test_units_and_order_do_not_matter(family):
    table = sample(family)
    changed = table.assign(x=1e6 * table["x"] + 3e7, z=-1e-5 * table["z"])
    one = ml.evidence(regression(table, "y ~ x * z", family=family), tol=0.02, rng=0)
    other = ml.evidence(regression(changed, "y ~ z * x", family=family), tol=0.02, rng=1)
    assert abs(one.log_z - other.log_z) < 4 * np.hypot(one.log_z_error, other.log_z_error)


@pytest.mark.parametrize("labels", [("no", "yes"), ("control", "case"), (False, True), (1, 2)])
def test_two_outcomes_in_any_spelling(labels):
    table = sample("logistic")
    spelt = table.assign(y=np.array(labels)[table["y"]])
    assert (regression(spelt, "y ~ x", family="logistic").data == table["y"]).all()


@pytest.mark.parametrize(
    ("y", "options", "message"),
    [
        ([0, 1, 2, 1], {"family": "logistic"}, "has 3: 0"),
        (["yes", "Yes", "no", "no"], {"family": "probit"}, "'Yes', 'no', 'yes'"),
        ([1, 1, 1, 1], {"family": "logistic"}, "constant"),
        ([1, -2, 3, 0], {"family": "poisson"}, "is -2 on row 1"),
        ([1, 2, 3.5, 0], {"family": "poisson"}, "is 3.5 on row 2"),
        ([1, 2, 3, 0], {"family": "poisson", "exposure": "x"}, "positive, but is not on row 0"),
        ([1, 2, 3, 0], {"exposure": "x"}, "only to the poisson"),
        ([1, 2, 3, 0], {"family": "gamma"}, "'gaussian', 'logistic'"),
    ],
)
def test_a_response_that_does_not_suit_the_family(y, options, message):
    with pytest.raises(ml.InputError, match=message):
        regression({"y": y, "x": [0, 1, 2, 4]}, "y ~ x", **options)


@pytest.mark.parametrize("family", MEANS)
def test_derivatives_match_differences(family):
    link, eta, y, step = LINKS[family], np.linspace(-6, 4, 21), np.arange(21) % 2, 1e-5
    above, below = (
        np.array([link.log_terms(at, y), *link.derivatives(at, y)])
        for at in (eta + step, eta - step)
    )
    differences = (above - below)[:4] / (2 * step)
    np.testing.assert_allclose(link.derivatives(eta, y), differences, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize(
    ("family", "prior"),
    [
        ("logistic", {"x": ml.Normal(0, 0.01)}),
        ("probit", None),
        ("poisson", {"x": ml.Cauchy(0, 0.01)}),
    ],
)
def test_summarised_rows_agree_with_whole_ones_over_the_posterior(family, prior, monkeypatch):
    """With a heavy-tailed predictor, a rare category with no events, and a prior that fights."""
    table = sample(family, 8000).assign(z=lambda t: np.exp(2 * t["z"]), rare=np.arange(8000) < 6)
    table.loc[table["rare"], "y"] = 0
    fast = regression(table, "y ~ x + z + rare", family=family, prior=prior)
    assert fast.log_likelihood.rows.n_summarised > 7000
    monkeypatch.setattr(glm, "SUMMARISE_ABOVE_ROWS", np.inf)
    whole = regression(table, "y ~ x + z + rare", family=family, prior=prior)
    result = ml.evidence(fast, tol=0.05, rng=0)
    draws = result.draws(300, rng=0)
    assert result.trusted
    assert np.abs(fast.evaluate_values(draws) - whole.evaluate_values(draws)).mean() < 1e-3


def test_rows_stay_whole_when_a_prior_could_push_the_posterior_away():
    table = sample("poisson", 8000)
    prior = {"Intercept": ml.Normal(0, 1), "x": ml.Uniform(0, 0.2)}
    model = regression(table, "y ~ x", family="poisson", prior=prior)
    log_l = model.evaluate_values({"Intercept": np.zeros(1), "x": np.array([0.2])})
    assert log_l[0] == pytest.approx(stats.poisson.logpmf(table["y"], np.exp(table["x"] / 5)).sum())


def test_pima(data_file):
    smaller = "diabetes ~ scale(npreg) + scale(glu) + scale(bmi) + scale(ped)"
    models = regressions(
        read_table(data_file("pima.csv")),
        [smaller, f"{smaller} + scale(age)"],
        family="logistic",
        prior={"Intercept": ml.Normal(0, 10), "slopes": ml.Normal(0, 10)},
    )
    results = ml.compare(models, rng=0).results.values()
    for result, log_z in zip(results, (-257.233, -259.856), strict=True):
        assert_near(result, log_z, slack=0.002)
