"""The JZS priors, against R's BayesFactor 0.9.12-4.4 on an unbalanced design."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import marglik as ml
from marglik.models import all_subsets, jzs

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {"id": np.repeat(range(8), 6), "a": np.resize(list("pqr"), 48), "b": np.resize(list("uv"), 48)}
)
TABLE["x"], TABLE["z"], NOISE = RNG.normal(size=(3, 48))
TABLE["y"] = np.resize([0, 0.4, 0.9], 48) + TABLE["x"] / 2 + RNG.normal(size=8)[TABLE["id"]] + NOISE
TABLE = TABLE.drop(index=[0, 2, 9])


def log_factor(null, formula, table=TABLE, **options):
    ranking = jzs(table, [null, formula], rng=0, **options)
    assert ranking.trusted
    row = ranking.to_frame().loc[formula]
    return row["log_bayes_factor_vs_reference"], row["log_bayes_factor_vs_reference_error"]


@pytest.mark.parametrize(
    ("null", "formula", "scales", "expected", "its_error"),
    [
        ("y ~ 0", "y ~ 1", None, -1.23682, 0),
        ("y ~ 0", "y ~ 1 where Intercept > 0", None, -0.69562, 0),
        ("y ~ 0", "y ~ 1 where Intercept < 0", None, -2.50290, 0),
        ("y ~ 1", "y ~ b", None, -0.56749, 0),
        ("y ~ 1", "y ~ b", {"t": "wide"}, -0.79577, 0),
        ("y ~ 1", "y ~ b where u > v", None, -1.92287, 0),
        ("y ~ 1", "y ~ a", None, 1.46778, 0),
        ("y ~ 1", "y ~ a", {"fixed": "wide"}, 1.34755, 0),
        ("y ~ 1", "y ~ x * z", None, 4.68817, 0),
        ("y ~ 1", "y ~ x + z", {"continuous": 1}, 5.50183, 0),
        ("y ~ 1", "y ~ (1 | id)", None, 5.63492, 0),
        ("y ~ 1", "y ~ a * b", None, -0.39581, 0.009),
        ("y ~ 1", "y ~ a * x", None, 7.91224, 0.004),
        ("y ~ 1", "y ~ a + (1 | id)", None, 10.94502, 0.006),
        ("y ~ 1", "y ~ a + (a | id)", None, 8.87506, 0.003),
    ],
)
def test_the_bayes_factor_is_r_s(null, formula, scales, expected, its_error):
    found, error = log_factor(null, formula, scales=scales)
    assert abs(found - expected) < 4 * np.hypot(error, its_error) + 5e-4


def test_a_paired_test_against_the_noncentral_t():
    before, gaps = np.random.default_rng(1).normal(0.6, 1, (2, 12))
    table = pd.DataFrame(
        {
            "y": [*before, *(before + gaps)],
            "when": np.repeat(["t0", "t1"], 12),
            "id": [*range(12)] * 2,
        }
    ).sample(frac=1, random_state=0)
    t, (sizes, step) = stats.ttest_1samp(gaps, 0).statistic, np.linspace(-2, 4, 601, retstep=True)
    heights = stats.nct.pdf(t, 11, sizes * np.sqrt(12)) * stats.cauchy.pdf(sizes, 0, 2**-0.5)
    expected = np.log(heights.sum() * step / stats.t.pdf(t, 11))
    assert log_factor("y ~ 1", "y ~ when", table, paired="id")[0] == pytest.approx(
        expected, abs=1e-4
    )


def test_an_order_gains_its_posterior_chance_over_a_sixth():
    draws = jzs(TABLE, ["y ~ a"], rng=0).results["y ~ a"].posterior.values
    share = np.mean((draws["a[T.q]"] > 0) & (draws["a[T.r]"] > draws["a[T.q]"]))
    found, error = log_factor("y ~ a", "y ~ a where p < q < r")
    assert abs(found - np.log(6 * share)) < 4 * np.hypot(error, 0.008)


@pytest.mark.parametrize("formula", ["y ~ x * z", "y ~ a + b + (1 | id)"])
def test_subsets_are_the_listed_formulas(formula):
    rows = all_subsets(TABLE, formula, jzs=True, rng=0).to_frame()
    listed = jzs(TABLE, rows.index, rng=1).to_frame()
    column = "log_bayes_factor_vs_intercept"
    np.testing.assert_allclose(rows[column], listed.loc[rows.index, column], atol=0.04)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ a", {"scales": {"b": 1}}, "no such term"),
        ("y ~ a", {"scales": {"fixed": "huge"}}, "ultrawide"),
        ("y ~ (x | id)", {}, "only categories vary"),
        ("y ~ x where x > 1", {}, "no units"),
        ("y ~ 0 + a", {}, "need an intercept"),
        ("y ~ a", {"paired": "id"}, "two values"),
        ("y ~ b", {"paired": "id"}, "not pairs"),
    ],
)
def test_the_cause_is_named(formula, options, message):
    with pytest.raises(ml.MarglikError, match=message):
        jzs(TABLE, ["y ~ 1", formula], **options)


@pytest.mark.parametrize("size", [0, 30])
def test_sobol_points_against_a_grid_and_within_their_error(size):
    table = TABLE.assign(y=TABLE["y"] + size * (TABLE["a"] == "p"))
    result = jzs(table, ["y ~ a + x"], rng=0).results["y ~ a + x"]
    axis, step = np.linspace(-7, 7, 141, retstep=True)
    grid = np.stack(np.meshgrid(axis, axis), -1).reshape(-1, 2)
    heights = result.live.model.evaluate(grid) + stats.norm.logpdf(grid).sum(axis=1)
    assert result.log_z_error < 0.001
    assert abs(result.log_z - special.logsumexp(heights, b=step**2)) < 4 * result.log_z_error
