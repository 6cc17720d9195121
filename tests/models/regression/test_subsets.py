import json

import numpy as np
import pandas as pd
import pytest

import marglik as ml
from marglik.models import all_subsets, regressions
from marglik.models._regression.api import g_prior
from marglik.tables import read_table

RNG = np.random.default_rng(3)
TABLE = pd.DataFrame(RNG.normal(size=(25, 3)), columns=["a", "b", "c"]).assign(
    group=np.resize(["u", "v", "w"], 25), y=lambda t: t["a"] + 0.4 * t["b"] + RNG.normal(size=25)
)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"width": 0.5, "prior": {"noise_sd": ml.HalfCauchy(1)}},
        {"conjugate": True},
        {"prior": {"noise_sd": 1}},
        {"prior": {"b": ml.Normal(0, 1)}},
    ],
)
def test_subsets_agree_with_their_formulas_taken_one_at_a_time(options):
    ranking = all_subsets(TABLE, "y ~ a * group + b", **options)
    rows = ranking.to_frame()
    assert len(rows) == 10  # The interaction comes only with both its parts.
    one_by_one = ml.compare(regressions(TABLE, rows.index, **options), rng=0)
    np.testing.assert_allclose(rows["log_z"], [one_by_one[n].log_z for n in rows.index], atol=1e-6)
    assert ranking.best == one_by_one.best
    with_b = sum(share for name, share in one_by_one.probabilities.items() if "b" in name)
    assert ranking.inclusion_probabilities["b"] == pytest.approx(with_b)


def test_a_prior_by_size():
    uniform = all_subsets(TABLE, "y ~ a + b + c").to_frame()["probability"]
    by_size = all_subsets(TABLE, "y ~ a + b + c", model_prior="by-size").to_frame()["probability"]
    ratio = by_size / uniform
    assert ratio["y ~ 1"] / ratio["y ~ a + c"] == pytest.approx(3)


def test_the_g_prior_gives_bayes_factors_and_estimates_but_no_log_z():
    formulas = ["y ~ 1", "y ~ a", "y ~ a + group"]
    ranking = g_prior(TABLE, formulas, g=100)
    proper = ml.compare(regressions(TABLE, formulas, conjugate=True, width=2), rng=0)
    design = np.column_stack([np.ones(25), TABLE["a"]])
    fitted, (residual,), *_ = np.linalg.lstsq(design, TABLE["y"])
    unexplained = residual / (25 * TABLE["y"].var(ddof=0))
    expected = 11.5 * np.log(101) - 12 * np.log1p(100 * unexplained)
    assert ranking.to_frame().loc["y ~ a", "log_bayes_factor_vs_intercept"] == pytest.approx(
        expected
    )
    assert ranking.best == proper.best == "y ~ a"
    assert ranking.estimates.loc["a", "mean"] == pytest.approx(fitted[1] * 100 / 101)
    drawn = proper["y ~ a"].to_frame().loc[["Intercept", "a"]]
    np.testing.assert_allclose(ranking.estimates["sd"], drawn["sd"], rtol=0.08)
    np.testing.assert_allclose(ranking.estimates["mean"], drawn["mean"], atol=0.02)

    assert "log_z" not in ranking.to_frame()
    assert "log Z" not in ranking.summary().splitlines()[0]
    assert {row["log_z"] for row in json.loads(json.dumps(ranking.to_json()))["models"]} == {None}


def test_other_families_run_each_subset():
    table = TABLE.assign(hit=TABLE["y"] > 0)
    ranking = all_subsets(table, "hit ~ a + c", family="probit", tol=0.03, rng=0)
    assert ranking.trusted
    assert len(ranking.results) == 4
    assert ranking.inclusion_probabilities["a"] > 0.5 > ranking.inclusion_probabilities["c"]


@pytest.mark.parametrize(
    ("n_terms", "options", "message"),
    [
        (23, {}, "limit is 22"),
        (11, {"family": "logistic"}, "limit is 1,024"),
        (2, {"g": -1}, "positive"),
        (2, {"g": 5, "family": "logistic"}, "gaussian"),
        (2, {"model_prior": "flat"}, "by-size"),
    ],
)
def test_refusals(n_terms, options, message):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(40, n_terms))).add_prefix("x")
    with pytest.raises(ml.InputError, match=message):
        all_subsets(table.assign(y=np.arange(40) % 2), "y ~ .", **options)


def test_us_crime(data_file):
    crime = read_table(data_file("uscrime.csv"))
    terms = [name if name == "So" else f"log({name})" for name in crime.columns[:-1]]
    ranking = all_subsets(crime, f"log(y) ~ {' + '.join(terms)}", g=47)
    best = " + ".join(f"log({name})" for name in ["M", "Ed", "Po1", "NW", "U2", "Ineq", "Prob"])
    assert (len(ranking), ranking.best) == (2**15, f"log(y) ~ {best}")
    factor = ranking.to_frame(1)["log_bayes_factor_vs_intercept"].item()
    assert factor == pytest.approx(24.55728, abs=1e-5)
    included = [ranking.inclusion_probabilities[f"log({name})"] for name in ("M", "Ed", "NW")]
    assert included == pytest.approx([0.8504, 0.9776, 0.6793], abs=1e-4)
