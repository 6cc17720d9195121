"""Formulas as R users write them, and designs that the rows cannot fill."""

import numpy as np
import pandas as pd
import pytest

import marglik as ml
from marglik.models import all_subsets, g_prior, regression, regressions

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(RNG.normal(size=(24, 3)), columns=["y", "a", "b"]).assign(
    g=np.resize(["u", "v", "w"], 24),
    dose=np.resize([4, 6, 8], 24),
    count=lambda t: (t["a"] > 0).astype(int) + (t["b"] > 0),
    gap=lambda t: (t["a"] > 0).astype(int) - (t["b"] > 0),
    listed=lambda t: (t["g"] != "w").astype(int) + (t["a"] > 0) * (t["b"] > 0),
)
EMPTY_CELL = pd.DataFrame({"A": np.repeat(list("aabbc"), 4), "B": np.repeat(list("uvuvu"), 4)})
EMPTY_CELL["y"] = np.ravel(
    [
        [1.73, -0.42, 0.70, 0.94, 0.71, 1.05, -0.39, 0.74, 3.02, 1.80],
        [0.38, 1.61, 2.26, 1.37, 0.44, 2.54, -1.25, 0.50, -0.02, -1.19],
    ]
)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("y ~ I((a > 0) + (b > 0))", "y ~ count"),
        ("y ~ {(a > 0) - (b > 0)}", "y ~ gap"),
        ("y ~ C((a > 0) + (b > 0))", "y ~ C(count)"),
        ("y ~ I(g.isin(['u', 'v']) + (a > 0) * (b > 0))", "y ~ listed"),
        ("I((a > 0) + (b > 0)) ~ y", "count ~ y"),
        ("y ~ factor(dose)", "y ~ g"),
        ("y ~ poly(a, 2, raw=TRUE)", "y ~ a + I(a^2)"),
        ("y ~ ifelse(a > 0, a, 0)", "y ~ pmax(a, 0)"),
        ("y ~ C(g, Treatment('v'))", "y ~ g"),
        ("y ~ a * as.factor(dose)", "y ~ a * g"),
        ("y ~ factor(g, levels=c('w', 'v', 'u'))", "y ~ g"),
        ("y ~ C(g, Sum)", "y ~ g"),
        ("y ~ C(dose, Helmert) + C(count, Treatment(1))", "y ~ g + C(count)"),
        ("y ~ a + offset(b)", "I(y - b) ~ a"),
        ("y ~ offset(2 * b) + offset(a)", "I(y - 2 * b - a) ~ 1"),
        ("y ~ (a + b):(g) - offset(dose)", "I(y + dose) ~ a:g + b:g"),
    ],
)
def test_spellings_of_one_model(one, other):
    assert regression(TABLE, one).exact_log_z == pytest.approx(regression(TABLE, other).exact_log_z)


def test_a_sum_of_conditions_keeps_its_name():
    result = ml.evidence(regression(TABLE, "y ~ I((a > 0) + (b > 0))"), rng=0)
    assert "I((a > 0) + (b > 0))" in result.to_frame().index


@pytest.mark.parametrize(
    ("formula", "level"),
    [("y ~ C(g, levels=['u', 'v'])", "'w'"), ("y ~ a:factor(dose, levels=c(8, 4))", "6")],
)
def test_a_level_that_is_left_out_is_refused(formula, level):
    with pytest.raises(ml.InputError, match=f"leaves out {level}"):
        regression(TABLE, formula)


@pytest.mark.parametrize(("term", "hint"), [("Error(g)", r"\(1 \| id\)"), ("gamma(a)", "NumPy")])
def test_an_unknown_function_is_named(term, hint):
    with pytest.raises(ml.InputError, match=f"no function '{term[:-3]}'.*{hint}"):
        regression(TABLE, f"y ~ b + {term}")


def test_an_empty_cell():
    rows = g_prior(EMPTY_CELL, ["y ~ 1", "y ~ A*B"]).to_frame()
    assert rows.loc["y ~ A*B", "log_bayes_factor_vs_intercept"] == pytest.approx(0.4327, abs=1e-4)


@pytest.mark.parametrize("empty", ["au", "bv", "cw"])
def test_any_empty_cell_leaves_a_mean_for_each_other_cell(empty):
    table = TABLE.assign(A=np.repeat(list("abc"), 8), cell=lambda t: t["A"] + t["g"])
    table = table[table["cell"] != empty]
    expected, model = regression(table, "y ~ cell").exact_log_z, regression(table, "y ~ A * g")
    assert model.exact_log_z == pytest.approx(expected)
    assert any("empty" in note for note in model.notes)
    rows = all_subsets(table, "y ~ A * g").to_frame()
    assert rows.loc["y ~ A + g + A:g", "log_z"] == pytest.approx(expected)


def test_more_terms_than_rows():
    table = pd.DataFrame(np.random.default_rng(1).normal(size=(8, 10)), columns=list("yabcdefghi"))
    rows = all_subsets(table, "y ~ .").to_frame()
    assert len(rows) == 466  # those of up to six terms
    for name, model in regressions(table, rows.index[::60]).items():
        assert rows.loc[name, "log_z"] == pytest.approx(model.exact_log_z, abs=1e-6)


def test_subsets_that_too_few_rows_make_collinear_are_left_out():
    table = TABLE[:6].assign(twice=lambda t: 2 * t["a"])
    ranking = all_subsets(table, "y ~ a + twice + b + g", g="n", model_prior="by-size")
    names = ranking.to_frame().index
    assert len(names) == 12
    assert not any("a + twice" in name for name in names)
