import numpy as np
import pandas as pd
import pytest

import marglik as ml
from marglik.models import regression, regressions

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(RNG.uniform(1, 2, (24, 3)), columns=["y", "x", "z"]).assign(
    group=np.resize(["a", "b", "c"], 24), level=np.resize([4, 6, 8], 24)
)


def log_z(table, formula):
    return regression(table, formula).exact_log_z


@pytest.mark.parametrize(
    "name",
    [
        "body mass",
        "M.F",
        "mass (kg)",
        "größe",
        "class",
        "C",
        "log",
        "2nd try",
        "z-score",
        "z z",
        "%fat",
    ],
)
@pytest.mark.parametrize("spelling", ["{}", "`{}`"])
def test_any_name_can_be_used_bare_or_in_backticks(name, spelling):
    table, written = TABLE.rename(columns={"x": name}), spelling.format(name)
    model = regression(table, f"y ~ {written} + z + log({written}):C(group)")
    assert model.exact_log_z == pytest.approx(log_z(TABLE, "y ~ x + z + log(x):group"))
    assert name in ml.evidence(model, rng=0).to_frame().index


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("Y ~ X", "y ~ x"),
        ("y ~ . - level", "y ~ x + z + group"),
        ("y ~ C(level)", "y ~ C(group, contr.treatment('b'))"),
        ("y ~ poly(x, degree=2, raw=True)", "y ~ x + {x**2}"),
        ("y ~ (x + z)^2", "y ~ x * z"),
        ("y ~ x * z - x:z", "(y) ~ x + z"),
        ("y ~ I(x - x.mean()) + sqrt(z)", "y ~ scale(x) + np.power(z, 5e-1)"),
        ("y ~ I(group == 'a')", "y ~ I(level < 5)"),
        ("log(y) ~ . - level - group", "log(y) ~ x + z"),
    ],
)
def test_spellings_of_one_model(one, other):
    assert log_z(TABLE, one) == pytest.approx(log_z(TABLE, other))


def test_a_name_that_is_also_an_expression_needs_backticks():
    table = TABLE.assign(**{"x+z": TABLE["level"]})
    assert log_z(table, "y ~ x+z") == log_z(TABLE, "y ~ x + z")
    assert log_z(table, "y ~ `x+z`") == log_z(TABLE, "y ~ level")


def test_categories_ignore_spacing_and_point_out_case():
    spaced = np.resize(
        ["New York", "b", "c", "New\u00a0York", "b ", "c", "New  York", "b", "c"], 24
    )
    assert log_z(TABLE.assign(group=spaced), "y ~ group") == pytest.approx(
        log_z(TABLE, "y ~ group")
    )
    model = regression(TABLE.assign(group=np.resize(["m", "F", "M", "M."], 24)), "y ~ group")
    assert "In 'group', 'M', 'M.', 'm' count as different categories." in model.notes


def test_dates_are_days():
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(TABLE["level"], "D")
    table = TABLE.assign(day=days.dt.strftime("%d %b %Y"))
    assert log_z(TABLE.assign(wait=days - days[0]), "y ~ wait") == log_z(table, "y ~ day")
    assert log_z(table, "y ~ day") == pytest.approx(log_z(TABLE, "y ~ level"))


def test_every_model_uses_the_rows_that_all_can():
    gappy = TABLE.assign(z=TABLE["z"].mask(TABLE["group"] == "c"), unused=np.nan)
    models = regressions(gappy, ["y ~ group", "y ~ z"])
    assert models["y ~ group"].exact_log_z == log_z(TABLE[TABLE["group"] != "c"], "y ~ group")
    assert "Dropped 8 of 24 rows" in models["y ~ group"].notes[0]
    with pytest.raises(ml.InputError, match="different data"):
        ml.compare({"a": regression(gappy, "y ~ group"), "b": regression(gappy, "y ~ z")})


@pytest.mark.parametrize(
    ("formulas", "message"),
    [
        (["y ~ x", "log(y) ~ x"], "different responses"),
        (["y ~ x + z", "y~z+x"], "the same model"),
        (["y ~ weight"], "no column 'weight'"),
        (["y ~ x + x^2"], r"I\(x\^2\)"),
        (["y ~ x + log(x)**2"], r"I\(log\(x\)\^2\)"),
        (["y ~ x + x:x"], r"I\(x\^2\)"),
        (["y ~ x * x"], r"I\(x\^2\)"),
        (["y - z ~ x"], r"I\(y - z\)"),
        (["y ~ x - z"], "no z to remove"),
        (["y = x"], "response ~ predictors"),
        (["~ x"], "response ~ predictors"),
        (["y + z ~ x"], "one response"),
        (["y ~ x | z"], "one list"),
        (["y | z ~ x"], "one response"),
        (["y ~ x + y"], "response among its predictors"),
        (["y ~ x +* z"], "Cannot use the formula"),
        (["y ~ (x"], "Cannot use the formula"),
        (["y ~ nonsense(x)"], r"nonsense\(x\)"),
        (["y ~ 0"], "no terms"),
        (["y ~ log(x - 1.5)"], "not a finite number on row"),
        (["y ~ fixed"], "'fixed' is constant"),
        (["y ~ same"], "'same' is constant"),
        (["fixed ~ x"], "'fixed' is constant"),
        (["y ~ x + z + total"], "'total' duplicates what is in 'x', 'z'"),
        (["y ~ group + level"], "collinear"),
        (["y ~ name"], "'name' has 24 different values"),
        (["y ~ dirty"], "row 3 has the text 'n.d.'"),
        (["y ~ group * poly(x, 7)"], "Too few rows"),
        (["group ~ x"], "--family logistic"),
        (["y ~ slopes"], "Rename"),
        ([], "at least one formula"),
    ],
)
def test_the_cause_is_named(formulas, message):
    table = TABLE.assign(
        fixed=0.1,
        same="a",
        total=TABLE["x"] + 2 * TABLE["z"],
        name=[f"plot {at}" for at in range(24)],
        dirty=TABLE["x"].astype(str).mask(TABLE.index == 3, "n.d."),
        slopes=TABLE["x"],
    )
    with pytest.raises(ml.InputError, match=message):
        regressions(table, formulas)


def test_a_dot_over_too_many_columns_is_refused():
    with pytest.raises(ml.InputError, match="stands for 1,499 columns"):
        regression(np.eye(4, 1500), "column1 ~ .")


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [(("y ~ x", TABLE), "first argument"), ((TABLE[["x"]].values, TABLE["y"].values), "by name")],
)
def test_arguments_in_other_libraries_order_are_explained(arguments, advice):
    with pytest.raises(ml.InputError, match=advice):
        regression(*arguments)
