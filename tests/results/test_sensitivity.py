import numpy as np
import pytest
from scipy import stats
from scipy.optimize import brentq

import marglik as ml
from tests.results import made
from tests.results.made import gaussian_log_z, gaussian_result, null_result

pytestmark = pytest.mark.filterwarnings("error")


def lindley(datum, **options):
    results = {"effect": gaussian_result(datum=datum), "null": null_result(datum)}
    return ml.Comparison(results, **options)


def turning_sd(datum, log_odds=0.0):
    null = stats.norm.logpdf(datum, 0, 0.1)
    return brentq(lambda sd: gaussian_log_z(sd, datum) + log_odds - null, 1, 1e7)


@pytest.mark.parametrize("datum", [0.3, 0.45])
def test_lindleys_turning_point_from_a_loaded_comparison(datum, tmp_path):
    lindley(datum).save(tmp_path / "run.mlk")
    (sweep,) = ml.load(tmp_path / "run.mlk").sensitivity()
    (turn,) = sweep.turning_points
    assert turn.winner == "null"
    assert abs(turn.factor - turning_sd(datum)) < 4 * turn.factor_error < 0.05 * turn.factor
    assert turn.prior.arguments["sd"] == pytest.approx(turn.factor)
    assert '"null" takes the lead at' in sweep.explain()
    exact = gaussian_log_z(sweep.factors, datum)
    assert (np.abs(sweep.log_z["effect"] - exact) < 4 * sweep.log_z_error["effect"])[
        sweep.trusted
    ].all()


def test_the_turning_point_respects_the_model_prior():
    (turn,) = lindley(0.3, model_prior=[3, 1]).sensitivity()[0].turning_points
    assert abs(turn.factor - turning_sd(0.3, np.log(3))) < 4 * turn.factor_error
    assert turn.log_bayes_factor == pytest.approx(-np.log(3), abs=1e-3)


def test_narrowing_a_losers_prior_can_make_it_win():
    (sweep,) = lindley(0.2).sensitivity()
    assert [(turn.winner, turn.factor < 1) for turn in sweep.turning_points] == [("effect", True)]


def test_a_nested_model_that_tends_to_a_tie_never_takes_the_lead():
    for seed in range(5):
        results = {"effect": gaussian_result(datum=0.09, seed=seed), "null": null_result(0.09)}
        (sweep,) = ml.Comparison(results).sensitivity()
        assert not sweep.turning_points
        assert "at worst ties" in sweep.explain()


def test_a_shared_prior_changes_in_every_model_unless_one_is_picked():
    wide, sharp = gaussian_result(noise=0.2), gaussian_result(noise=0.1)
    comparison = ml.Comparison({"wide": wide, "sharp": sharp})
    (together,) = comparison.sensitivity(factors=[1, 10])
    (alone,) = comparison.sensitivity("mu", model=comparison.best, factors=[1, 10])
    assert abs(np.diff(together.log_bayes_factor)) < 0.05
    assert np.diff(alone.log_bayes_factor) == pytest.approx(-1.8, abs=0.05)


def test_a_sweep_stops_where_the_draws_give_out():
    sensitivity = gaussian_result(noise=5.0).sensitivity()
    (sweep,) = sensitivity
    assert not sweep.trusted[-1]
    assert sweep.factors[sweep.trusted].max() < 4
    assert "needs a new run" in " ".join(str(sensitivity).split())
    assert len(sensitivity.to_frame()) == len(sweep.factors)


def test_a_dependent_prior_is_swept_while_its_function_is_at_hand():
    (sweep,) = made.mixed_result().sensitivity("effect", factors=[0.7])
    exact = stats.multivariate_normal([0, 0], 1 + 1.49 * np.eye(2)).logpdf([1, 2]) + np.log(2)
    assert sweep.trusted.all()
    assert abs(sweep.log_z["mixed"][0] - exact) < 4 * sweep.log_z_error["mixed"][0]


def test_what_cannot_be_swept_is_named(tmp_path):
    made.mixed_result().save(tmp_path / "run.mlk")
    sensitivity = ml.load(tmp_path / "run.mlk").sensitivity(factors=[0.5])
    assert "mean" in [sweep.parameter for sweep in sensitivity]
    assert '"effect"' in " ".join(sensitivity.skipped)
    assert "no posterior draws" in made.cut_short().sensitivity().skipped[0]


def test_an_attribute_of_atoms_is_swept():
    (sweep,) = made.atoms_result().sensitivity("peaks.a", factors=[0.5])
    assert (
        abs(sweep.log_z["atoms"][0] - made.amplitudes_log_z(0.5))
        < 4 * sweep.log_z_error["atoms"][0]
    )


@pytest.mark.parametrize(
    "options", [{"parameter": "nu"}, {"model": "x"}, {"factors": [0, 1]}, {"factors": "wide"}]
)
def test_bad_requests_are_refused(options):
    with pytest.raises(ml.InputError):
        lindley(0.3).sensitivity(**options)
