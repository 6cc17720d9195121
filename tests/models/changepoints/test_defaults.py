"""Ordinary data that are not steps in Gaussian noise get the right count, or are not trusted."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import marglik as ml
from benchmarks.changepoints import CASES

pytestmark = pytest.mark.filterwarnings("ignore::marglik.UntrustedResultWarning")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def fit(values=None, **options):
    model = ml.models.changepoints(values=values, **options)
    return model, ml.evidence(model, rng=0)


def count(result):
    shares = result.count_probabilities("changes")
    return max(shares, key=shares.get)


def codes(result):
    return [caveat.code for caveat in result.warnings]


def assert_changes(times, values=None, within=0, **options):
    model, result = fit(values, **options)
    assert (count(result), codes(result)) == (len(times), [])
    summary = model.summarise(result)
    assert [each.start for each in summary.segments[1:]] == pytest.approx(times, abs=within)
    return summary


def case(name, rng):
    data = CASES[name][1](rng)
    return fit(**data if isinstance(data, dict) else {"values": data})[1]


@pytest.mark.parametrize(
    ("file", "times"),
    [
        ("binary_series", [100]),
        ("rounded_readings", []),
        ("step_between_quiet_segments", [200, 250]),
    ],
)
def test_files_with_ties_or_uneven_noise(file, times):
    assert_changes(times, pd.read_csv(Path(__file__).parent / "data" / f"{file}.csv")["v"])


@pytest.mark.parametrize(
    "name",
    [
        "yes/no, 0.2, 0.7, 0.2",
        "rounded, sd 0.3, step of 1",
        "rounded, quiet then noisy",
        "noise differs 1,000-fold",
        "spiked, steps of 2 sd",
        "spiked upward, steps of 2 sd",
        "spiked, no step, 16 values",
        "Poisson, spiked, 4 to 7",
        "Student's t(3), no step",
        "log-normal, tripled",
        "dry on 30% of days, no step",
        "overdispersed, mean 40, no step",
        "overdispersed, 10 to 20",
    ],
)
def test_noise_of_other_kinds(name, rng):
    result = case(name, rng)
    assert (count(result), codes(result)) == (CASES[name][0], [])


@pytest.mark.parametrize(
    ("name", "code"),
    [
        ("trend of 4 sd", "gradual_change"),
        ("season", "gradual_change"),
        ("correlation 0.8", "correlated_noise"),
        ("yes/no in streaks", "correlated_noise"),
        ("events, growing rate", "gradual_change"),
        ("events, in clusters of 3", "clustered_events"),
    ],
)
def test_what_steps_cannot_describe_is_named(name, code, rng):
    result = case(name, rng)
    assert code in codes(result)
    assert not result.trusted


def test_the_spikes_in_a_well_log_are_outliers(data_file):
    model, result = fit(pd.read_csv(data_file("well_log.csv"))["y"])
    summary = model.summarise(result)
    assert {202, 203, 238, 659} <= set(summary.outliers)
    assert not [
        each for each in summary.changes if 185 < each.time < 250 and each.probability > 0.2
    ]
    assert {179, 255, 281, 311, 343, 402, 412, 422, 432} <= {s.start for s in summary.segments}


@pytest.mark.parametrize("spike", [12, -999, 9.97e36])
def test_a_spike_of_any_size_changes_neither_the_count_nor_the_means(spike, rng):
    values = rng.normal(np.repeat([0, 3], 100))
    values[40] = spike
    summary = assert_changes([100], values, within=1)
    assert 40 in summary.outliers
    assert summary.segments[0].level == pytest.approx(0, abs=0.3)


def test_spikes_that_all_point_up_are_not_skewed_noise(rng):
    values = rng.normal(size=1000) + (rng.random(1000) < 0.1) * rng.uniform(6, 40, 1000)
    assert "skewed" not in ml.models.changepoints(values=values, max_count=5).notes[0]


def test_without_outliers_a_spike_is_two_changes(rng):
    values = rng.normal(size=200)
    values[40] = 30
    assert count(fit(values, outliers=False)[1]) == 2


@pytest.mark.parametrize(
    ("size", "first", "length", "by"), [(12_000, 5000, 8, 3.5), (40_000, 777, 6, -6)]
)
def test_a_short_stretch_in_a_long_series(size, first, length, by, rng):
    values = rng.normal(size=size)
    values[first : first + length] += by
    assert_changes([first, first + length], values, within=1)


@pytest.mark.parametrize(("size", "burst", "length"), [(20_000, 100, 1e-4), (300, 25, 1e-9)])
def test_a_burst_of_events(size, burst, length):
    rng = np.random.default_rng(2)
    times = np.append(rng.random(size), 0.4 + rng.random(burst) * length)
    model, result = fit(times=times)
    assert (count(result), codes(result)) == (2, [])
    assert model.summarise(result).segments[1].rows == pytest.approx(burst, rel=0.1)


def test_a_burst_too_small_to_pay_for_two_changes_is_named(rng):
    result = fit(times=np.append(rng.random(1000), 0.3 + rng.random(10) * 1e-5))[1]
    assert (count(result), codes(result), result.trusted) == (0, ["clustered_events"], False)


@pytest.mark.parametrize("noise", [0, 0.1])
@pytest.mark.parametrize("levels", [np.arange(46) % 2, np.arange(46)])
def test_45_clean_steps(levels, noise, rng):
    result = fit(rng.normal(np.repeat(levels, 12), noise))[1]
    assert (count(result), codes(result)) == (45, [])


@pytest.mark.parametrize("limit", [{"max_count": 30}, {"count": range(11)}, {"count": 3}])
def test_a_count_at_its_limit_is_the_only_cause_named(limit, rng):
    result = fit(rng.normal(np.repeat(np.arange(46), 10), 0.1), **limit)[1]
    assert codes(result) == ["count_at_limit"]
    assert not result.trusted


def test_a_limit_that_the_data_only_reach_is_no_fault():
    assert fit(np.repeat([0, 4], 50) + np.sin(np.arange(100) ** 2), max_count=1)[1].trusted


def test_a_log_scale_keeps_log_z_that_of_the_values(rng):
    values = rng.lognormal(size=400)
    plain, scaled = (ml.models.changepoints(values=each) for each in (values, 1000 * values))
    assert "skewed" in plain.notes[0]
    assert scaled.exact_log_z == pytest.approx(plain.exact_log_z - 400 * np.log(1000), abs=1e-4)
    assert plain.exact_log_z == pytest.approx(stats.lognorm(1).logpdf(values).sum() - 5, abs=5)


def test_a_result_is_saved_and_its_prior_on_the_count_changed(rng, tmp_path):
    values = rng.normal(np.repeat([0, 1], 40))
    fit(values)[1].save(tmp_path / "result.mlk")
    other = ml.models.changepoints(values=values, count=range(3))
    changed = ml.load(tmp_path / "result.mlk").with_prior(other.prior)
    assert changed.log_z == pytest.approx(other.exact_log_z, abs=0.01)


@pytest.mark.parametrize(
    ("name", "least", "most"),
    [
        ("trend of 1.5 sd", 15, 20),
        ("ramp, then level", 18, 20),
        ("level, then ramp", 15, 20),
        ("Gaussian, step of 0.6 sd", 0, 3),
    ],
)
def test_how_many_of_twenty_gentle_changes_are_untrusted(name, least, most):
    results = [case(name, np.random.default_rng(seed)) for seed in range(20)]
    assert least <= sum(not each.trusted for each in results) <= most
