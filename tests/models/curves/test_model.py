import re

import numpy as np
import pandas as pd
import pytest

import marglik as ml
from marglik.errors import InputError, PriorError
from marglik.models import curve, curves

X = np.linspace(0.2, 6, 30)
NOISE = np.random.default_rng(0).normal(size=len(X))
DATA = pd.DataFrame({"x": X, "y": 5 * np.exp(-0.7 * X) + 0.1 * NOISE, "dy": 0.1})

SHAPES = {
    "line(x)": (1 + 2 * X, {"slope": 2, "intercept": 1}),
    "polynomial(x, 2)": (X**2, {"b2": 1}),
    "exponential(x) + constant": (2 + 5 * np.exp(-0.7 * X), {"k": 0.7, "c": 2}),
    "growth(x)": (2 ** (X / 2), {"doubling_time": 2}),
    "saturation(x)": (8 * (1 - np.exp(-X)), {"a": 8, "k": 1}),
    "power_law(x)": (3 * X**-0.5, {"exponent": -0.5, "prefactor": 3}),
    "michaelis_menten(x)": (9 * X / (1.5 + X), {"Vmax": 9, "K": 1.5}),
    "hill(x)": (9 * X**3 / (8 + X**3), {"n": 3, "K": 2}),
    "logistic(x)": (7 - 5 / (1 + np.exp(-(X - 3) / 0.4)), {"midpoint": 3, "a": -5}),
    "gaussian(x)": (1 + 4 * np.exp(-2 * (X - 2) ** 2), {"centre": 2, "area": 5.013}),
    "sinusoid(x) + line(x)": (X + 2 * np.sin(4 * X), {"period": np.pi / 2, "amplitude": 2}),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_each_named_shape_recovers_its_parameters(shape):
    mean, truth = SHAPES[shape]
    model = curve({"x": X, "y": mean + 0.1 * NOISE}, f"y ~ {shape}", errors=0.1)
    result = ml.evidence(model, tol=0.05, effort="quick", rng=0)
    table = result.to_frame()
    assert result.trusted
    assert not result.warnings
    for name, value in truth.items():
        assert abs(table["mean"][name] - value) < 3.5 * table["sd"][name] < abs(value) / 3


@pytest.mark.parametrize("shape", SHAPES)
def test_default_priors_follow_the_units(shape):
    y, points = SHAPES[shape][0] + 0.1 * NOISE, []
    for data in ({"x": X, "y": y}, {"x": 1e3 * X, "y": 1e-9 * y}):
        model = curve(data, f"y ~ {shape}")
        points.append(model.evaluate(model.space.sample(20, np.random.default_rng(0))))
    np.testing.assert_allclose(points[1] + len(X) * np.log(1e-9), points[0], rtol=1e-6)


def test_a_missing_prior_stops_the_run_with_the_best_fit_and_a_flag():
    with pytest.raises(PriorError) as caught:
        curve(DATA, "y ~ a * exp(-x / tau) + c", prior={"c": 0})
    found = re.findall(r'--prior "(\w+)=(\w+)\(.*\)" +# best fit (\S+)', str(caught.value))
    assert [each[:2] for each in found] == [("a", "Normal"), ("tau", "LogUniform")]
    assert [float(each[2]) for each in found] == pytest.approx([5, 1 / 0.7], rel=0.05)


def test_a_best_fit_is_offered_for_a_line_and_none_for_what_is_undefined():
    with pytest.raises(PriorError, match=r"best fit 2\n"):
        curve({"x": X, "y": 2 * X}, "y ~ a * x")
    with pytest.raises(PriorError, match="best fit not found"):
        curve(DATA, "y ~ a * log(-exp(k * x))")


def test_a_guess_may_be_given():
    model = curve(DATA, "y ~ exponential(x, 2)", errors="dy")
    result = ml.evidence(model, start={"k": [0.7, 3], "a1": 4}, tol=0.05, effort="quick", rng=0)
    assert result.trusted
    assert result.fit.chi_squared < NOISE @ NOISE


def test_the_best_fit_that_is_offered_finds_a_frequency():
    t = np.sort(np.random.default_rng(0).uniform(0, 100, 60))
    with pytest.raises(PriorError, match=r'"w=.*best fit 1\.3\b'):
        curve({"t": t, "y": np.sin(1.3 * t + 2)}, "y ~ a * sin(w * t + phi)")


@pytest.mark.parametrize(
    ("formula", "options", "words"),
    [
        ("log(y) ~ line(x)", {}, "must be a column as it is"),
        ("y ~ line(t)", {}, "'t' is not one"),
        ("y ~ line(y)", {}, "is the response"),
        ("y ~ line(dy)", {}, "same in every row"),
        ("y ~ hill(x - 1)", {}, "values of 0 or more"),
        ("y ~ polynomial(x)", {}, "n from 0 to 15"),
        ("y ~ line(x)", {"prior": {"sd": 1}}, "parameters are c, slope, noise_sd"),
        ("y ~ line(x)", {"prior": {"noise_sd": ml.Normal(0, 1)}}, "must be positive"),
        ("y ~ line(x)", {"prior": {"slope": ml.Integer(0, 3)}}, "continuous"),
        ("y ~ line(x)", {"noise": "scatter"}, "needs the column of errors"),
        ("y ~ line(x)", {"noise": "cauchy"}, "Choose from"),
        ("y ~ line(x)", {"noise": "poisson"}, "needs counts"),
        ("y ~ line(x)", {"errors": -1}, "one positive number"),
        ("y ~ a * log(x - 0.2)", {"prior": {"a": ml.Normal(0, 1)}}, "row 0, where x is 0.2"),
    ],
)
def test_bad_input_is_refused_with_its_cause(formula, options, words):
    with pytest.raises(InputError, match=words):
        curve(DATA, formula, **options)


def test_a_curve_through_every_point_cannot_infer_the_noise():
    with pytest.raises(InputError, match="3 parameters for 3 rows"):
        curve(DATA[:3], "y ~ hill(x)")


def test_rivals_share_the_rows_that_are_complete_for_all():
    data = DATA.assign(z=np.where(X > 1, X, np.nan))
    models = curves(data, ["y ~ line(x)", "y ~ line(z)"], errors="dy", noise=["errors", "scatter"])
    assert list(models)[:2] == ["y ~ line(x) [errors]", "y ~ line(x) [scatter]"]
    assert {len(model.data) for model in models.values()} == {(X > 1).sum()}


def test_a_curve_with_no_parameters_has_its_likelihood():
    result = ml.evidence(curve(DATA, "y ~ 5 * exp(-0.7 * x)", errors="dy"))
    assert result.log_z == pytest.approx(-NOISE @ NOISE / 2 - 15 * np.log(2 * np.pi * 0.01))
    assert result.predict([0.0]).mean == pytest.approx([5])


def test_a_saved_result_predicts_the_same(tmp_path):
    model = curve(DATA, "y ~ exponential(x, 2)", errors="dy", noise="scatter")
    result = ml.evidence(model, tol=0.05, effort="quick", rng=0)
    result.save(tmp_path / "fit.mlk")
    rows = {"x": [1.0, 2.5], "dy": 0.3}
    before, after = (
        each.predict(rows, observations=True) for each in (result, ml.load(tmp_path / "fit.mlk"))
    )
    np.testing.assert_array_equal(before.interval(), after.interval())
    assert before.mean == pytest.approx(5 * np.exp(-0.7 * np.array([1, 2.5])), abs=0.1)
    assert before.sd == pytest.approx([0.3, 0.3], rel=0.1)


def test_a_run_on_workers_resumes_and_belongs_to_its_priors(tmp_path):
    options = {"tol": 0.05, "effort": "quick", "rng": 0}
    model, path = curve(DATA, "y ~ exponential(x)"), tmp_path / "run.ckpt"
    there = ml.evidence(model, workers=2, checkpoint=path, **options)
    assert there.log_z == ml.evidence(model, **options).log_z
    other = curve(DATA, "y ~ exponential(x)", prior={"a": ml.Normal(0, 3)})
    with pytest.raises(InputError, match="another model"):
        ml.evidence(other, checkpoint=path, **options)


def test_a_prior_that_the_data_press_on_is_named():
    model = curve(DATA, "y ~ exponential(x)", prior={"k": ml.Uniform(1, 5)}, errors="dy")
    (caveat,) = ml.evidence(model, rng=0).warnings
    assert caveat.code == "presses_on_prior"
    assert '"k"' in caveat.cause


def test_a_density_may_not_beat_poisson_by_being_narrower_than_a_count():
    data = {"y": np.random.default_rng(0).poisson(0.05, 200)}
    with pytest.warns(ml.UntrustedResultWarning, match="noise_finer_than_counts"):
        table = ml.compare(curves(data, "y ~ constant", noise=["inferred", "poisson"]), rng=0)
    assert table["y ~ constant [poisson]"].trusted
