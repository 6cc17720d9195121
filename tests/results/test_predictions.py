import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import marglik as ml
from tests.results import made
from tests.results.polynomials import compared, fitted, model, posterior, predicted, simulated

pytestmark = pytest.mark.filterwarnings("error")

DATA, AT = simulated(), np.array([-3.0, 0.2, 5.0])
# Four standard errors, in sds, of a mean and of the end of an interval from 4,000 draws.
MEAN_SDS, END_SDS = 0.07, 0.18


def assert_normal(prediction, mean, sd):
    assert (np.abs(prediction.mean - mean) < MEAN_SDS * sd).all()
    np.testing.assert_allclose(prediction.sd, sd, rtol=0.05)
    for level in (0.68, 0.95):
        misses = prediction.interval(level) - np.array(stats.norm.interval(level, mean, sd))
        assert (np.abs(misses) < END_SDS * sd).all()


@pytest.mark.parametrize(("ready_made", "exact"), [(True, True), (False, True), (False, False)])
def test_the_mean_and_new_observations_match_the_closed_form(ready_made, exact):
    result, (mean, sd) = fitted(DATA, ready_made=ready_made, exact=exact), predicted(DATA, 1, AT)
    assert_normal(result.predict(list(AT)), mean, sd)
    x = {"t": AT, "dy": 0.3} if ready_made else AT
    assert_normal(result.predict(x, observations=True), mean, np.hypot(sd, 0.3))
    assert_normal(result.predict(), *predicted(DATA, 1, DATA[0]))


def test_many_rows_go_in_blocks():
    at = np.linspace(-2, 2, 700)
    assert_normal(fitted(DATA).predict(pd.DataFrame({"t": at})), *predicted(DATA, 1, at))


def test_a_function_for_one_point_gets_a_dict_of_arrays():
    line = ml.Model(
        {"a": ml.Normal(0, 1)},
        lambda p: -0.5 * (p["a"] - 2) ** 2,
        predict=lambda p, x: p["a"] * x["t"],
    )
    prediction = ml.evidence(line, rng=0).predict({"t": [1.0, 2.5]})
    assert_normal(prediction, np.array([1, 2.5]), np.array([1, 2.5]) * 0.5**0.5)
    assert list(prediction.to_frame()) == ["t", "mean", "sd", "low", "median", "high"]
    assert "97.5%" in str(prediction)


@pytest.mark.parametrize("ready_made", [True, False])
def test_a_comparison_averages_over_its_models(ready_made):
    data = simulated((1, 2, 0.4))
    table = compared(data, ready_made=ready_made)
    shares = np.array(list(table.probabilities.values()))
    assert shares.min() > 0.1
    means, sds = np.array([predicted(data, degree, AT) for degree in (1, 2)]).swapaxes(0, 1)
    mean = shares @ means
    sd = np.sqrt(shares @ (sds**2 + (means - mean) ** 2))
    prediction = table.predict(AT)
    assert (np.abs(prediction.mean - mean) < MEAN_SDS * sd).all()
    np.testing.assert_allclose(prediction.sd, sd, rtol=0.05)
    below = shares @ stats.norm.cdf(prediction.interval(0.68)[:, None], means, sds)
    np.testing.assert_allclose(below, [[0.16] * 3, [0.84] * 3], atol=0.025)

    row, (centre, covariance) = table.coefficients().loc["c[2]"], posterior(*data, 2)
    spread = covariance[2, 2] ** 0.5
    assert row["probability"] == pytest.approx(shares[1])
    assert row["mean"] == pytest.approx(shares[1] * centre[2], abs=MEAN_SDS * spread)
    assert row["mean_if_present"] == pytest.approx(centre[2], abs=MEAN_SDS * spread)
    assert row["sd_if_present"] == pytest.approx(spread, rel=0.05)


@pytest.mark.usefixtures("_polynomials_are_ready_made")
def test_a_ready_made_model_predicts_from_a_file(tmp_path):
    table = compared(DATA)
    table.save(tmp_path / "a.mlk")
    ml.load(tmp_path / "a.mlk").save(tmp_path / "b.mlk")
    loaded = ml.load(tmp_path / "b.mlk")
    assert loaded.predict(observations=True).to_csv() == table.predict(observations=True).to_csv()
    assert loaded.to_json() == table.to_json()


def test_a_function_is_not_saved_and_says_so(tmp_path):
    result = fitted(DATA, ready_made=False)
    result.save(tmp_path / "run.mlk")
    for copy in (ml.load(tmp_path / "run.mlk"), pickle.loads(pickle.dumps(result))):
        assert copy.fit == result.fit
        with pytest.raises(ml.InputError, match="not saved"):
            copy.predict(AT)


def test_a_new_prior_changes_the_prediction():
    narrow = fitted(DATA, 0).with_prior({"c": ml.Normal(1, 0.03, shape=1)})
    assert narrow.predict([0.0]).sd == pytest.approx((30 / 0.09 + 0.03**-2) ** -0.5, rel=0.06)


def test_a_missing_input_gives_an_empty_row_and_names_stay_text():
    rows = pd.DataFrame({"t": [0.5, None], "=note": ["=1+1", "b"], "mean": [1, 2], "dy": 0.1})
    lines = fitted(DATA).predict(rows, observations=True).to_csv().splitlines()
    assert lines[0].startswith("t,'=note,mean (input),dy,mean,")
    assert lines[1].startswith("0.5,'=1+1,1,0.1,")
    assert lines[2] == ",b,2,0.1,,,,,"


@pytest.mark.parametrize(
    ("x", "message"),
    [
        ({"time": [1], "dy": [1]}, 'need "t"'),
        ({"t": [1]}, 'new observations, the new rows need "dy"'),
        ({"t": ["soon"], "dy": [1]}, "'t' must hold numbers"),
        ({"t": [1, 2], "dy": [1, 2, 3]}, "one length"),
        ({"t": [], "dy": []}, "no rows"),
        ({"t": [1], "dy": [-1]}, "not positive"),
    ],
)
def test_bad_rows_are_refused(x, message):
    with pytest.raises(ml.InputError, match=message):
        fitted(DATA).predict(x, observations=True)


def test_what_a_model_lacks_is_named():
    with pytest.raises(ml.InputError, match="predict="):
        made.gaussian_result().predict([1])
    with pytest.raises(ml.InputError, match="simulate="):
        fitted(DATA, ready_made=False, simulate=None).predict(AT, observations=True)
    with pytest.raises(ml.InputError, match="level"):
        fitted(DATA).predict(AT).interval(68)


def test_intervals_cover_new_data():
    rng, inside = np.random.default_rng(0), []
    for seed in range(150):
        truth = rng.normal(0, 3, 2)
        result = ml.evidence(model(*simulated(truth, n=4, seed=seed)), rng=seed)
        prediction = result.predict({"t": [1.5], "dy": [0.3]}, observations=True)
        new = rng.normal(truth @ [1, 1.5], 0.3)
        inside.append([low < new < high for low, high in map(prediction.interval, (0.68, 0.95))])
    misses = np.mean(inside, axis=0).ravel() - [0.68, 0.95]
    assert (np.abs(misses) < 3 * np.sqrt(np.array([0.68 * 0.32, 0.95 * 0.05]) / 150)).all()


def test_derived_quantities_come_from_a_finished_run():
    result = made.gaussian_result().with_prior({"mu": ml.Normal(0, 0.9)})
    doubled = result.with_derived(lambda p: {"twice": 2 * p["mu"]}, vectorized=True)
    for each in (doubled, doubled.with_prior({"mu": ml.Normal(0, 0.8)})):
        frame = each.to_frame(level=0.68)
        np.testing.assert_allclose(frame.loc["twice"], 2 * frame.loc["mu"])
    assert frame.loc["mu", "high"] - frame.loc["mu", "low"] == pytest.approx(0.198, abs=0.008)
    with pytest.raises(ml.InputError, match="already names"):
        result.with_derived(lambda p: {"mu": p["mu"]})
