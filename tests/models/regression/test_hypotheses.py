"""A hypothesis gains its posterior chance over its prior chance."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import marglik as ml
from marglik.models import regression

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame({"x": RNG.normal(size=60), "dose": np.resize(["low", "mid", "high"], 60)})
TABLE["y"] = 2 * TABLE["x"] + np.resize([0, 0.3, 0.6], 60) + RNG.normal(size=60)


@pytest.mark.parametrize(("where", "bound", "sign"), [("x > 2", 2, 1), ("0 > x", 0, -1)])
def test_one_side_against_the_closed_form_even_far_from_the_data(where, bound, sign):
    prior, x = {"x": ml.Normal(0, 3), "noise_sd": 1}, TABLE["x"]
    precision = x @ x + 1 / 9
    gain = stats.norm.logcdf(sign * (x @ TABLE["y"] / precision - bound) * np.sqrt(precision))
    gain -= stats.norm.logcdf(-sign * bound / 3)
    free = regression(TABLE, "y ~ 0 + x", prior=prior).exact_log_z
    result = ml.compare([regression(TABLE, f"y ~ 0 + x where {where}", prior=prior)], rng=0)
    (found,) = result.results.values()
    assert abs(found.log_z - free - gain) < 4 * found.log_z_error + 1e-3


def test_an_order_of_levels_against_counting_draws():
    free = regression(TABLE, "y ~ x + dose")
    draws = free.derived_of(free.exact_draws(100_000, np.random.default_rng(0)))
    low, mid = draws["dose[T.low]"], draws["dose[T.mid]"]
    share = np.mean((low < mid) & (mid < 0))
    draws = free.derived_of(free.space.values(RNG.normal(size=(200_000, free.space.ndim))))
    low, mid = draws["dose[T.low]"], draws["dose[T.mid]"]
    expected = free.exact_log_z + np.log(share / np.mean((low < mid) & (mid < 0)))
    result = ml.evidence(regression(TABLE, "y ~ x + dose where low < mid < high"), rng=0)
    assert result.trusted
    assert abs(result.log_z - expected) < 4 * np.hypot(result.log_z_error, 0.007)


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ x * dose where dose[low] < dose[mid] and dose[high] >= dose[mid]",
        "y ~ x * C(dose, Sum) where high > 'mid', mid > low",
    ],
)
def test_levels_are_compared_on_average_whatever_the_contrasts(formula):
    model = regression(TABLE, formula)
    points = np.random.default_rng(0).normal(size=(200, model.space.ndim))
    fitted, means = model.mock_of(model.space.values(points)), []
    for _, rows in TABLE.groupby("dose", sort=False):
        line = np.polyfit(rows["x"], fitted[:, rows.index].T, 1)
        means.append(np.polyval(line, TABLE["x"].mean()))
    assert (model.allows(points) == (np.diff(means, axis=0) > 0).all(axis=0)).all()


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ("x = 0", "takes inequalities"),
        ("z > 0", "'z' is not one coefficient"),
        ("dose > 0", r"dose\[low\]"),
        ("1 > 0", "must compare"),
        ("low < mid < high < low", "contradict"),
        ("2 < x < 1", "contradict"),
        ("Intercept > 0", "already knows"),
    ],
)
def test_the_cause_is_named(where, message):
    with pytest.raises(ml.MarglikError, match=message):
        regression(TABLE, f"y ~ x + dose where {where}")
