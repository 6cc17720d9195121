"""Predictions, averages over models and the check of fit."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import marglik as ml
from marglik.models import all_subsets, g_prior, jzs, regression, regressions
from marglik.models._regression.predictor import restore

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(RNG.normal(size=(90, 4)), columns=["x", "z", "u", "v"]).assign(
    g=np.resize(["a", "b", "c"], 90),
    dose=RNG.choice([0.5, 1, 2], 90),
    id=np.repeat(range(301, 311), 9),
    n=RNG.integers(1, 9, 90),
    day=pd.Timestamp("2024-01-01") + pd.to_timedelta(RNG.integers(0, 300, 90), "D"),
    band=lambda t: pd.cut(t["z"], 3),
)
ETA = TABLE["x"] / 2 + (TABLE["g"] == "b") / 3
TABLE = TABLE.assign(
    y=ETA + RNG.normal(size=90),
    grouped=ETA + RNG.normal(size=10)[TABLE["id"] - 301] + RNG.normal(size=90),
    heavy=ETA + RNG.standard_t(3, 90),
    hit=RNG.binomial(1, special.expit(ETA)),
    hits=RNG.binomial(TABLE["n"], special.expit(ETA)),
    count=RNG.poisson(TABLE["n"] * np.exp(ETA)),
    clumped=RNG.negative_binomial(2, 2 / (2 + 5 * np.exp(ETA))),
    rank=np.digitize(ETA + RNG.logistic(size=90), [-1, 0, 1]) * 2 + 1,
)


def run(formula, table=TABLE, **options):
    return ml.evidence(regression(table, formula, **options), tol=0.1, rng=0)


def some_values(model):
    values = model.space.values(0.3 * np.random.default_rng(1).normal(size=(3, model.space.ndim)))
    if "noise_sd" in values:
        values["noise_sd"] = np.array([0.7, 1.0, 2.0])
    return values, values | model.derived_of(values)


FAMILIES = [
    ("y ~ x * g + offset(z)", {}),
    ("y ~ x", {"errors": "n"}),
    ("y ~ x", {"prior": {"noise_variance": 2}}),
    ("heavy ~ x", {"family": "student-t"}),
    ("hit ~ x", {"family": "probit"}),
    ("cbind(hits, n - hits) ~ x", {"family": "binomial"}),
    ("count ~ x", {"family": "poisson", "exposure": "n"}),
    ("clumped ~ x", {"family": "negbin"}),
    ("rank ~ x", {"family": "ordinal"}),
]


@pytest.mark.parametrize(("formula", "options"), FAMILIES)
def test_the_predicted_noise_is_the_likelihood_s(formula, options):
    model = regression(TABLE, formula, **options)
    (values, p), predictor = some_values(model), model.predict
    x = {**predictor.noise_inputs, **predictor.inputs}
    noise = predictor.noise(p, x, predictor(p, x))
    terms = (noise.logpmf if hasattr(noise, "logpmf") else noise.logpdf)(model.data)
    np.testing.assert_allclose(terms.sum(axis=1), model.evaluate_values(values))


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ poly(x, 2) + bs(z, df=4) + I(center(u)^2) + scale(v):g",
        "y ~ C(dose, Sum) * x + day + band + np.maximum(z, 0)",
        "y ~ 0 + C((x > 0) + (z > 0)) + {u * v} + I(g == 'a') + log(dose)",
        "y ~ x + (x | id) + (1 | id:g) + (0 + g || dose)",
    ],
)
def test_a_few_rows_are_predicted_as_they_were_fitted_even_from_a_file(formula, tmp_path):
    model = regression(TABLE, formula)
    values, p = some_values(model)
    rows = [7, 2, 50]
    x = {name: column[rows] for name, column in model.predict.inputs.items()}
    expected = model.mock_of(values)[:, rows]
    np.testing.assert_allclose(model.predict(p, x), expected, rtol=1e-5, atol=1e-6)
    if "|" not in formula:
        (result := ml.evidence(model, rng=0)).save(tmp_path / "run.mlk")
        loaded = ml.load(tmp_path / "run.mlk").predict(TABLE.iloc[rows])
        np.testing.assert_allclose(loaded.mean, result.predict().mean[rows], atol=0.02)


def test_a_line_against_the_closed_form():
    prior = {"Intercept": ml.Normal(0, 2), "x": ml.Normal(0, 2), "noise_sd": 1}
    result, columns = run("y ~ x", prior=prior), np.column_stack([np.ones(90), TABLE["x"]])
    covariance, new = np.linalg.inv(columns.T @ columns + np.eye(2) / 4), np.array([1, 8])
    mean, variance = new @ covariance @ columns.T @ TABLE["y"], new @ covariance @ new
    for observations in (False, True):
        law = stats.norm(mean, np.sqrt(variance + observations))
        found = result.predict({"x": 8}, observations=observations).interval(0.68)
        np.testing.assert_allclose(found.ravel(), law.interval(0.68), atol=0.08 * law.std())
    fit = np.linalg.lstsq(columns, TABLE["y"])
    assert result.fit.chi_squared == pytest.approx(fit[1][0], abs=1e-3)
    assert result.best_fit()["x"] == pytest.approx(fit[0][1], abs=1e-3)


@pytest.mark.parametrize("use_jzs", [False, True])
def test_a_new_group_has_the_spread_of_the_groups(use_jzs):
    formula = "grouped ~ x + (1 | id)"
    result = jzs(TABLE, [formula], rng=0).results[formula] if use_jzs else run(formula)
    found = result.predict({"x": 0, "id": ["new", "new", "other", "303"]})
    p = result.draws(20_000, rng=0)
    spread = np.sqrt(p["Intercept"].var() + np.square(p["sd(id)"]).mean())
    assert found.mean[0] == found.mean[1]
    np.testing.assert_allclose(found.sd[:3], spread, rtol=0.08)
    rows = TABLE[TABLE["id"] == 303]
    assert found.mean[3] == pytest.approx((rows["grouped"] - rows["x"] / 2).mean(), abs=0.25)
    assert found.sd[3] == pytest.approx(1 / 3, rel=0.2)
    assert not result.fit.is_poor


@pytest.mark.parametrize("options", [{}, {"conjugate": True}, {"g": 9}, {"jzs": True}])
def test_the_average_over_all_subsets_is_that_over_the_listed_models(options):
    ranking = all_subsets(TABLE[:20], "y ~ x + z + u + v", rng=0, **options)
    names = ranking.to_frame().index
    if "jzs" in options:
        listed = jzs(TABLE[:20], names, rng=0)
    elif "g" in options:
        listed = g_prior(TABLE[:20], names, **options)
    else:
        listed = ml.compare(regressions(TABLE[:20], names, **options), rng=0)
    one, other = ranking.coefficients(), listed.coefficients()
    gaps = (one - other.loc[one.index]).abs()
    assert (gaps["probability"] < 0.005).all()
    assert (gaps[["mean", "sd"]].max(axis=1) < 0.06 * one["sd"]).all()
    one, other = (each.predict(TABLE[-3:], observations=True) for each in (ranking, listed))
    np.testing.assert_allclose(one.mean, other.mean, atol=0.03)
    np.testing.assert_allclose(one.sd, other.sd, rtol=0.05)


@pytest.mark.parametrize(("formula", "options"), [FAMILIES[at] for at in (3, 4, 5, 6, 7, 8)])
def test_the_true_family_fits_and_its_intervals_cover(formula, options):
    result = run(formula, **options)
    assert not result.fit.is_poor
    low, high = result.predict(observations=True).interval(0.9)
    assert np.mean((low <= result.data) & (result.data <= high)) > 0.82


def test_a_wrong_form_is_announced_at_the_top():
    table = TABLE.assign(y=TABLE["y"] + (TABLE["x"] + 1) ** 2)
    for ranking in (
        ml.compare(regressions(table, ["y ~ 1", "y ~ x"]), rng=0),
        all_subsets(table, "y ~ x + z", g="n"),
        jzs(table, ["y ~ x"]),
    ):
        assert "poor_fit" in ranking.summary().splitlines()[0]


def test_the_check_counts_a_row_as_often_as_its_weight():
    counted = TABLE.groupby(["g", "rank"]).size().rename("w").reset_index()
    counted["w"] *= np.where(counted["rank"] == 7, 12, 1)
    assert not run("rank ~ g", counted, family="ordinal", weights="w").fit.is_poor
    assert run("rank ~ g", counted, weights="w").fit.is_poor


def test_rows_that_cannot_be_predicted():
    result = run("y ~ log(dose) + g * I(x > 0)", TABLE[(TABLE["g"] != "c") | (TABLE["x"] > 0)])
    found = result.predict({"dose": [1, 0, np.nan], "g": " b", "x": -1})
    assert np.isfinite(found.mean).tolist() == [True, False, False]
    for g, message in [("d", "'g' is 'd' in a new row"), ("c", "combination of categories")]:
        with pytest.raises(ml.InputError, match=message):
            result.predict({"dose": 1, "g": g, "x": -1})
    with pytest.raises(ml.InputError, match="a category that the data lack"):
        run("y ~ C(round(x))").predict([40])


def test_a_formula_that_looks_at_other_rows_says_that_it_cannot_predict():
    model = regression(TABLE, "y ~ I(x - x.mean())")
    assert model.predict is None
    assert "center()" in model.notes[-1]


@pytest.mark.parametrize("code", ["print(1)", "np.load('a')", "_column0_.to_csv('a')", "I.__doc__"])
def test_a_saved_formula_is_only_arithmetic(code):
    state = regression(TABLE, "y ~ x").predict.state()
    with pytest.raises(ValueError, match="its formula has"):
        restore(state | {"terms": [["1"], [code]]})


@pytest.mark.parametrize(
    ("formula", "options"), [*FAMILIES[:3], ("y ~ day + C(dose)", {}), ("y ~ 0 + x", {})]
)
def test_least_squares_gives_the_best_fit_that_a_climb_finds(formula, options, monkeypatch):
    result = run(formula, **options)
    solved = result.best_fit()
    monkeypatch.setattr(type(result.predictor), "exact_best_fit", lambda *_: None)
    assert solved == pytest.approx(result.best_fit(), rel=1e-3, abs=1e-5)
