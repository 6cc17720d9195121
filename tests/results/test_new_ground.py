"""A wider prior is trusted only where no peak can be hiding."""

import pickle
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from scipy import stats
from scipy.special import logsumexp

import marglik as ml
from marglik.results.live_model import LiveModel
from marglik.results.reweighting.widths import widths_of
from tests.results import made
from tests.results.test_reweight import assert_agrees, codes, declined

pytestmark = pytest.mark.filterwarnings("error")

T = np.random.default_rng(0).random(60)
CHANNELS = np.arange(100.0)


def two_signals(frequency):
    y = 2 * np.sin(2 * np.pi * 20 * T) + 2.8 * np.sin(2 * np.pi * 80 * T)
    return stats.norm.logpdf(y, 2 * np.sin(2 * np.pi * frequency[:, None] * T)).sum(axis=1)


def two_lines(centre):
    """With no noise, so that the floor between them has no minor peaks."""

    def line(at):
        return 4 * np.exp(-0.5 * ((CHANNELS - at) / 2) ** 2)

    return stats.norm.logpdf(line(20) + 2 * line(80), line(centre[:, None])).sum(axis=1)


def log_z(log_l, low, high):
    grid = np.linspace(low, high, 20_001)
    return logsumexp(log_l(grid)) - np.log(len(grid))


@cache
def run(log_l, prior=ml.Uniform(1, 50)):  # noqa: B008
    return ml.evidence(ml.Model({"x": prior}, lambda p: log_l(p["x"]), vectorized=True), rng=0)


@pytest.mark.parametrize("log_l", [two_signals, two_lines])
def test_a_higher_peak_past_the_old_prior_is_never_trusted_away(log_l, tmp_path):
    result = run(log_l)
    assert_agrees(result, log_z(log_l, 1, 50))
    assert log_z(log_l, 1, 100) > result.log_z + 40
    result.save(tmp_path / "run.mlk")
    for each in (result, ml.load(tmp_path / "run.mlk")):
        wider = declined(each, {"x": ml.Uniform(1, 100)})
        assert codes(wider) & {"prior_past_peaks", "prior_past_plateau"}
        assert_agrees(each.with_prior({"x": ml.Uniform(10, 30)}), log_z(log_l, 10, 30))


def test_the_tail_of_an_unbounded_prior_is_new_ground_too():
    declined(run(two_lines, ml.Normal(20, 4)), {"x": ml.Normal(20, 40)})


def test_a_sweep_and_its_plot_stop_there_and_say_why():
    (sweep,) = run(two_signals).sensitivity()
    assert sweep.factors[sweep.trusted].max() == 1
    assert sweep.factors[sweep.trusted].min() < 0.05
    assert "any wider needs a new run: that ground was never searched" in sweep.explain()
    ax = ml.report.plot_sensitivity(sweep)
    assert "more than one peak" in " ".join(ax.texts[-1].get_text().split())
    assert np.isnan(ax.lines[0].get_ydata()[sweep.factors > 1]).all()


def test_only_the_side_that_falls_may_be_widened():
    def log_l(x):
        return np.maximum(stats.norm.logpdf(x, 5, 0.2), np.where(x > 5, -60, -np.inf))

    result = made.sampled(
        ml.Model({"x": ml.Uniform(0, 10)}, lambda p: log_l(p["x"]), vectorized=True), scale=0.05
    )
    assert_agrees(result.with_prior({"x": ml.Uniform(-10, 10)}), -np.log(20))
    assert "prior_past_plateau" in codes(declined(result, {"x": ml.Uniform(0, 20)}))


@pytest.mark.parametrize(
    ("diagnostics", "is_live", "code"),
    [
        ({"n_peaks": 2}, True, "prior_past_peaks"),
        ({"n_peaks": 2, "second_peak_drop": 100.0}, True, "assumes_no_new_mode"),
        ({"n_peaks": 1}, False, "prior_past_search"),
    ],
)
def test_what_the_search_met_counts(diagnostics, is_live, code):
    result = replace(made.gaussian_result(), diagnostics=diagnostics)
    result = result if is_live else replace(result, live=LiveModel())
    (sweep,) = result.sensitivity(factors=[0.8, 10])
    assert sweep.trusted.tolist() == [True, code == "assumes_no_new_mode"]
    if not sweep.trusted.all():
        assert codes(declined(result, {"mu": ml.Normal(0, 10)})) == {code}


def test_a_second_peak_off_the_axes_counts():
    def log_l(p):
        distances = np.square(p["x"][:, None] - np.array([[2, 2], [8, 8], [15, 15]])).sum(axis=2)
        return logsumexp(np.log([2, 1, 100]) - distances / 0.5, axis=1)

    result = ml.evidence(ml.Model({"x": ml.Uniform(0, 10, shape=2)}, log_l, vectorized=True), rng=0)
    assert result.landscape.has_one_peak
    assert "prior_past_peaks" in codes(declined(result, {"x": ml.Uniform(0, 20, shape=2)}))


@pytest.mark.parametrize("seed", range(40))
def test_a_louder_signal_past_the_prior_is_never_trusted_away(seed):
    """With no word from a search, and few draws on the peak."""
    rng = np.random.default_rng(seed)
    t, loudness = rng.random(40), 10 ** rng.uniform(0.3, 1)
    shapes = [
        lambda at: np.sin(2 * np.pi * at * t),
        lambda at: np.sin(2 * np.pi * at * t / 8),
        lambda at: np.exp(-0.5 * ((100 * t - at) / 4) ** 2),
        lambda at: 1 / (1 + ((100 * t - at) / 4) ** 2),
    ]
    signal = shapes[seed % 4]
    y = rng.normal(signal(rng.uniform(10, 40)) + 2 * signal(rng.uniform(65, 90)), 1 / loudness)

    def log_l(p):
        return -0.5 * np.square(loudness * (y - signal(p["x"][:, None]))).sum(axis=1)

    model = ml.Model({"x": ml.Uniform(1, 50)}, log_l, vectorized=True)
    declined(made.weighed(model, rng.normal(size=(3000, 1))), {"x": ml.Uniform(1, 100)})


@pytest.mark.parametrize(
    "prior", [ml.Normal(0, 0.7), ml.Normal(0, 1.5), ml.Normal(1, 3), ml.Uniform(-12, 9)], ids=repr
)
def test_a_log_variance_may_level_off_where_the_variance_vanishes(prior):
    def log_l(x):
        return -25 * (np.log(0.1 + np.exp(x)) + 1.1 / (0.1 + np.exp(x)))

    assert run(log_l, prior).landscape.falls["x"].all()


def test_a_pickled_result_can_still_be_widened():
    result = pickle.loads(pickle.dumps(made.gaussian_result()))
    assert_agrees(result.with_prior({"mu": ml.Normal(0, 10)}), made.gaussian_log_z(10))


def test_a_closed_form_with_two_peaks_is_not_widened():
    model = ml.Model(
        {"x": ml.Uniform(1, 50)},
        lambda p: two_signals(p["x"]),
        vectorized=True,
        exact_log_z=log_z(two_signals, 1, 50),
        exact_draws=lambda n, rng: run(two_signals).draws(n, rng),
    )
    assert "prior_past_peaks" in codes(declined(ml.evidence(model), {"x": ml.Uniform(1, 100)}))


def test_a_likelihood_whose_data_have_changed_is_not_consulted():
    datum = [1.0]
    model = ml.Model(
        {"x": ml.Normal(0, 1)}, lambda p: -50 * (p["x"] - datum[0]) ** 2, vectorized=True
    )
    result = made.sampled(model, 1, 0.1)
    datum[0] = 0.0
    assert result.landscape is None


@pytest.mark.parametrize(
    ("prior", "datum"),
    [
        (ml.Uniform(10, 1000), 37.0),
        (ml.Uniform(0, 50), 37.0),
        (ml.Uniform(-1000, -10), -37.0),
        (ml.LogUniform(10, 1e5), 37.0),
    ],
)
def test_a_flat_prior_keeps_its_sign_and_closes_in_on_the_posterior(prior, datum):
    result = ml.evidence(made.gaussian(prior, datum, 0.05), rng=0)
    (width,), (sweep,) = widths_of(result), result.sensitivity(factors=[0.01, 0.1, 1, 10])
    for factor in (0.01, 0.1, 3, 10):
        ends = width.at(factor).from_latent([[-8.0], [8.0]])
        assert (np.sign(ends) == np.sign(datum)).all()
        assert ends[0] < datum < ends[1]
    assert sweep.trusted.all()
    exact = result.log_z - np.log(sweep.factors)
    assert (np.abs(sweep.log_z["gaussian"] - exact) < 4 * sweep.log_z_error["gaussian"]).all()


@pytest.mark.parametrize("prior", [stats.beta(2, 2, 1, 3), ml.Ordered(ml.Uniform(1, 4), 2)])
def test_other_positive_priors_stay_positive(prior):
    (width,) = widths_of(made.sampled(ml.Model({"x": prior}, lambda p: 0.0), n=200))
    low, high = width.at(10).from_latent(np.outer([-8, 8], np.ones(width.prior.n_latent)))
    assert low.min() > 0
    assert high.max() - low.min() == pytest.approx(30, rel=1e-3)


def test_the_summary_says_what_the_search_covered():
    result = replace(made.gaussian_result(), diagnostics={"smallest_basin": 2.04e-4})
    for shown in (result, ml.Comparison({"a": result, "b": made.null_result()})):
        assert "less than about 1 part in 4,900 of" in " ".join(str(shown).split())
    assert "basin" not in str(made.null_result())


def broad_line(width, louder_at):
    """A line at 25, whose wing is still falling at 50, and perhaps a louder one further on."""
    x = np.arange(-100.0, 500.0, 4)

    def line(at):
        return np.exp(-0.5 * ((x - at) / width) ** 2)

    def log_l(centre):
        return -2 * np.square(line(25) + 2 * line(louder_at) - line(centre[:, None])).sum(axis=1)

    model = ml.Model({"x": ml.Uniform(1, 50)}, lambda p: log_l(p["x"]), vectorized=True)
    return made.sampled(model, scale=0.2, n=4000), log_l


@pytest.mark.parametrize("width", [8, 10, 14, 20, 40])
@pytest.mark.parametrize("high", [400, 1e5])
def test_a_louder_line_that_gives_no_sign_inside_the_old_prior(width, high):
    result, log_l = broad_line(width, louder_at=300)
    assert log_z(log_l, 1, 400) > result.log_z + 10
    declined(result, {"x": ml.Uniform(1, high)})


@pytest.mark.parametrize("width", [8, 10, 14])
def test_a_wing_that_has_begun_to_level_off_stops_a_sweep_and_a_loaded_result(width):
    result = pickle.loads(pickle.dumps(broad_line(width, louder_at=300)[0]))
    assert codes(declined(result, {"x": ml.Uniform(1, 400)})) == {"prior_past_plateau"}


def test_a_broad_line_is_widened_where_the_new_ground_is_seen_to_be_empty():
    result, log_l = broad_line(20, louder_at=1e6)
    assert_agrees(result.with_prior({"x": ml.Uniform(1, 150)}), log_z(log_l, 1, 150))


def test_only_the_user_s_own_prior_takes_the_likelihood_off_its_ground():
    asked = []

    def log_l(p):
        asked.append(p["x"].max())
        if asked[-1] > 1:
            raise ValueError("out of the table")
        return -200 * (p["x"] - 0.5) ** 2

    result = made.sampled(ml.Model({"x": ml.Uniform(0, 1)}, log_l, vectorized=True), scale=0.15)
    assert result.sensitivity(factors=[3])[0].trusted.all()
    assert max(asked) <= 1
    assert codes(declined(result, {"x": ml.Uniform(0, 3)})) == {"prior_past_search"}
