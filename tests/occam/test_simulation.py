import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy import stats

import marglik as ml
from marglik.occam import BinaryRegression, simulate, tabulate


def gaussian(sd, closed_form=False):
    """One datum: a N(0, sd) mean, plus unit noise."""

    def build(y):
        exact = stats.norm.logpdf(y, 0, np.hypot(sd, 1)) if closed_form else None
        return ml.Model(
            {"mean": ml.Normal(0, sd)},
            lambda p: -0.5 * (y - p["mean"]) ** 2 - 0.5 * np.log(2 * np.pi),
            vectorized=True,
            simulate=lambda p, rng: rng.normal(p["mean"]),
            exact_log_z=exact,
        )

    return build


def test_recovery_and_entropy_match_closed_forms():
    models = {"narrow": gaussian(1, True), "wide": gaussian(5, True)}
    study = simulate(models, draws=150, example=0.0, rng=0)
    recovery, variances = study.recovery, {"narrow": 2, "wide": 26}
    crossing = np.sqrt(np.log(13) / (1 / 2 - 1 / 26))
    for (name, variance), other in zip(variances.items(), ["wide", "narrow"], strict=True):
        predictive = stats.norm(0, np.sqrt(variance))
        rate, error = recovery.rate.loc[name, "wide"], recovery.rate_error.loc[name, "wide"]
        assert abs(rate - 2 * predictive.sf(crossing)) < 4 * error < 0.17
        bits = predictive.entropy() / np.log(2)
        assert abs(study.entropy[name] - bits) < 4 * study.entropy_error[name] < 0.5
        ratio = variance / variances[other]
        miss = recovery.log_bayes_factor.loc[name, other] - (ratio - 1 - np.log(ratio)) / 2
        assert abs(miss) < 4 * recovery.log_bayes_factor_error.loc[name, other]
    ax = study.plot(Figure().add_subplot())
    assert [line.get_ydata()[:-1].mean() for line in ax.lines] == pytest.approx([1, 1], abs=0.15)
    assert "150 data sets" in repr(study)


def test_runs_are_right_and_workers_change_no_bit():
    models = {"narrow": gaussian(1), "wide": gaussian(5)}
    here, there = (simulate(models, draws=2, rng=3, workers=n) for n in (None, 2))
    assert here.trusted
    assert here.data_sets == there.data_sets
    np.testing.assert_array_equal(here.log_z, there.log_z)
    exact = stats.norm.logpdf(here.data_sets, 0, np.sqrt([[2], [26]]))
    assert (abs(here.log_z - exact) < 4 * here.log_z_error + 1e-9).all()


def test_listed_models_can_be_simulated():
    models = {
        "coins": BinaryRegression(np.empty((4, 0)), ml.Normal(0, 1)),
        "slope": BinaryRegression([-2, -1, 1, 2], ml.Normal(3, 1)),
    }
    table, study = tabulate(models), simulate(models, draws=3, rng=0)
    rows = [table.row(data) for data in study.data_sets]
    exact = np.log([table.evidence[name][rows] for name in models])
    assert (abs(study.log_z - exact) < 4 * study.log_z_error + 1e-4).all()
    rng, model = np.random.default_rng(0), models["slope"].given(None)
    drawn = [model.simulate({"w0": 0.5}, rng) for _ in range(400)]
    assert np.mean(drawn, axis=0) == pytest.approx([0.269, 0.378, 0.622, 0.731], abs=0.1)


def test_constraints_shape_the_draws_and_forbidden_data_lose():
    def sign(side):
        return lambda y: ml.Model(
            {"x": ml.Uniform(-1, 1)},
            lambda p: np.where(np.sign(p["x"]) == y, 0, -np.inf),
            vectorized=True,
            constraint=lambda p: side * p["x"] > 0,
            simulate=lambda p, rng: np.sign(p["x"]),
        )

    study = simulate({"up": sign(1), "down": sign(-1)}, draws=2, effort="quick", rng=0)
    assert study.data_sets == (1, 1, -1, -1)
    np.testing.assert_array_equal(study.recovery.rate, np.eye(2))
    assert (study.recovery.rate_error.to_numpy() > 0.1).all()
    assert study.recovery.log_bayes_factor.loc["up", "down"] == np.inf


def test_the_simulator_gets_a_point_in_the_form_that_the_likelihood_does():
    def atoms(y):
        prior = {"peaks": ml.Atoms({"x": ml.Uniform(1, 2)}, count={3: 1.0})}
        return ml.Model(prior, np.sum, simulate=lambda p, rng: p["peaks"]["x"], exact_log_z=0)

    def cube(y):
        return ml.Model.from_unit_cube(
            np.sum, lambda u: u + 1, 3, simulate=lambda x, rng: x, exact_log_z=0
        )

    drawn = np.array(simulate({"atoms": atoms, "cube": cube}, draws=2, rng=0).data_sets)
    assert drawn.shape == (4, 3)
    assert (abs(drawn - 1.5) < 0.5).all()


def test_a_model_without_parameters_may_forbid_data():
    models = ml.occam.example_models()
    study = simulate({name: models[name] for name in ("eight", "count")}, draws=10, rng=0)
    assert study.trusted
    assert study.entropy["eight"] == pytest.approx(3)
    assert [caveat.code for caveat in study.warnings] == ["forbidden_data_sets"]


def test_untrusted_runs_are_counted():
    with pytest.warns(ml.UntrustedResultWarning, match="4 of the 4"):
        study = simulate({"a": gaussian(1), "b": gaussian(50)}, draws=2, max_calls=300, rng=0)
    assert not study.trusted
    assert (study.recovery.undecided == 1).all()


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (gaussian(1)(0.0), "takes a data set"),
        (lambda y: 3, "must return a Model"),
        (lambda y: ml.Model({}, lambda p: 0), "simulate="),
        (lambda y: len(y), "example="),
        (lambda y: ml.Model({}, lambda p: 0, simulate=lambda p, rng: 1 / 0), "ZeroDivision"),
    ],
)
def test_bad_models_are_refused(model, message):
    with pytest.raises(ml.MarglikError, match=message):
        simulate({"m": model}, draws=2)
