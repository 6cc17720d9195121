from itertools import combinations, pairwise

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, special, stats

import marglik as ml
from marglik.models._changepoints.kinds import default_kind
from marglik.models.series import typical_noise

pytestmark = pytest.mark.filterwarnings("ignore::marglik.UntrustedResultWarning")

COUNT = {0: 0.4, 1: 0.3, 2: 0.2, 3: 0.1}
TIMES = np.array([0, 1, 1, 2.5, 3, 7, 8, 9, 9.5])
COUNTS = np.array([1, 0, 2, 1, 6, 9, 5, 2, 3])
LEVELS = np.array([0.1, -0.4, 0.3, 0.2, 2.2, 1.6, 2.5, 0.9, 1.2])
ANSWERS = np.array([0, 0, 1, 0, 0, 1, 1, 1, 0])
ERRORS = np.linspace(0.3, 0.7, 9)


def poisson_segment(rows):
    rate = np.linspace(0, 40, 2001)
    density = stats.poisson.pmf(COUNTS[rows, None], rate).prod(0) * stats.gamma.pdf(
        rate, 2, scale=2
    )
    return np.log(integrate.simpson(density, x=rate))


def known_noise_segment(rows):
    covariance = np.diag(ERRORS[rows] ** 2) + 4
    return stats.multivariate_normal(np.ones(rows.sum()), covariance).logpdf(LEVELS[rows])


def unknown_noise_segment(rows):
    shape = np.eye(rows.sum()) * typical_noise(LEVELS, 1) ** 2 + 4
    return stats.multivariate_t(np.ones(rows.sum()), shape, df=2).logpdf(LEVELS[rows])


def yes_no_segment(rows):
    yes, size = ANSWERS[rows].sum(), rows.sum()
    return stats.betabinom(size, 1, 1).logpmf(yes) - np.log(special.comb(size, yes))


SERIES = {
    "yes or no": (yes_no_segment, {"values": ANSWERS, "kind": "categories"}),
    "counts": (
        poisson_segment,
        {"values": COUNTS, "kind": "counts", "level_prior": ml.Gamma(2, rate=0.5)},
    ),
    "known noise": (
        known_noise_segment,
        {"values": LEVELS, "noise": ERRORS, "level_prior": ml.Normal(1, 2)},
    ),
    "unknown noise": (unknown_noise_segment, {"values": LEVELS, "level_prior": ml.Normal(1, 2)}),
}


def enumerated(segment):
    """The log evidence of each count, times its prior, by listing every partition."""
    place = np.unique(TIMES, return_inverse=True)[1]
    n = place.max() + 1
    known = {(a, b): segment((place >= a) & (place < b)) for a, b in combinations(range(n + 1), 2)}
    by_count = []
    for k, prior in COUNT.items():
        partitions = [(0, *cuts, n) for cuts in combinations(range(1, n), k)]
        weights = np.diff(partitions).prod(axis=1)
        terms = [sum(known[ends] for ends in pairwise(edges)) for edges in partitions]
        by_count.append(special.logsumexp(terms, b=prior * weights / weights.sum()))
    return np.array(by_count)


def shares(result, counts):
    found = result.count_probabilities("changes")
    return np.array([found.get(k, 0) for k in counts])


def codes(result):
    return [caveat.code for caveat in result.warnings]


@pytest.mark.parametrize("case", SERIES)
def test_a_series_is_summed_exactly(case):
    segment, options = SERIES[case]
    by_count = enumerated(segment)
    result = ml.evidence(ml.models.changepoints(TIMES, count=COUNT, **options), rng=0)
    assert result.log_z == pytest.approx(special.logsumexp(by_count), abs=1e-4)
    assert result.log_z_error == 0
    assert shares(result, COUNT) == pytest.approx(special.softmax(by_count), abs=0.001)


@pytest.mark.parametrize("case", [*SERIES, "events"])
def test_the_likelihood_averages_to_the_evidence_over_the_prior(case):
    options = SERIES[case][1] if case in SERIES else {}
    model = ml.models.changepoints(TIMES, count=COUNT, **options)
    points = model.space.sample(100_000, np.random.default_rng(0))
    ratios = np.exp(model.evaluate(points) - model.exact_log_z)
    assert ratios.mean() == pytest.approx(1, abs=4 * stats.sem(ratios))


def test_event_times_against_quadrature():
    events, length = np.array([0.3, 0.5, 0.9, 1.1, 1.2, 1.6, 2.0, 6.5, 9.1]), 10.0

    def segment(n, exposure):
        return special.factorial(n) / (1 + exposure) ** (n + 1)

    s = (np.arange(100_000) + 0.5) * length / 100_000
    before = np.searchsorted(events, s)
    one = 6 * s * (length - s) / length**2 * segment(before, s) * segment(9 - before, length - s)
    exact = np.log(0.5 * segment(9, length) + 0.5 * one.mean())
    model = ml.models.changepoints(
        events[::-1], window=(0, length), count=range(2), level_prior=ml.Exponential(mean=1)
    )
    assert 0 < model.exact_log_z_error < 0.002
    assert model.exact_log_z == pytest.approx(exact, abs=4 * model.exact_log_z_error + 1e-4)


def test_coal_mining_with_greens_prior(data_file):
    model = ml.models.changepoints(
        pd.read_csv(data_file("coal_dates.csv"))["day"],
        window=(0, 40907),
        count=stats.poisson(3),
        level_prior=ml.Gamma(1, rate=200),
    )
    result = ml.evidence(model, rng=0)
    assert result.trusted
    assert result.log_z == pytest.approx(-1187.744, abs=4 * result.log_z_error + 5e-4)
    found = shares(result, range(1, 7))
    published = [0.058, 0.250, 0.296, 0.234, 0.118, 0.044]
    assert found / found.sum() == pytest.approx(published, abs=0.002)


def test_many_events_a_day_are_not_taken_for_bursts():
    days = np.random.default_rng(0).integers(0, 40, 1500).astype("datetime64[D]")
    result = ml.evidence(ml.models.changepoints(days), rng=0)
    assert result.count_probabilities("changes")[0] > 0.5


def steps(seed, n=300):
    return np.repeat([0, 3, 1], n // 3) + np.random.default_rng(seed).normal(size=n)


def test_steps_are_found_whatever_the_units():
    times, values = np.arange(300.0), steps(0)
    plain = ml.evidence(ml.models.changepoints(times, values), rng=0)
    scaled = ml.evidence(ml.models.changepoints(2e9 + 60 * times, 5 - 1e-6 * values), rng=0)
    assert plain.trusted
    assert plain.count_probabilities("changes")[2] > 0.8
    assert scaled.log_z == pytest.approx(plain.log_z - 300 * np.log(1e-6), abs=1e-4)
    assert shares(scaled, range(5)) == pytest.approx(shares(plain, range(5)), abs=0.001)
    likely = [c.mean["time"] for c in plain.components("changes") if c.probability > 0.5]
    assert likely == pytest.approx([99.5, 199.5], abs=3)


def test_a_limit_on_the_count_that_binds_hard_is_still_exact():
    values = 1000 * np.repeat([0, 1, 0, 2], 25) + np.random.default_rng(0).normal(size=100)
    model = ml.models.changepoints(values=values, noise=1, count=0, level_prior=ml.Normal(0, 1000))
    exact = stats.multivariate_normal(np.zeros(100), np.eye(100) + 1e6).logpdf(values)
    assert model.exact_log_z == pytest.approx(exact, rel=1e-6)


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        (np.random.default_rng(0).poisson(np.repeat([0.3, 40], 50)), "counts"),
        (np.random.default_rng(0).normal(900, 150, 100).round(), "levels"),
        (np.random.default_rng(0).normal(900, 3, 100).round(), "levels"),
        (steps(0), "levels"),
        (np.random.default_rng(0).normal(20, np.repeat([0.3, 5], [75, 225])).round(), "levels"),
    ],
)
def test_whole_numbers_are_counts_only_if_they_scatter_as_counts(values, kind):
    assert default_kind(values, None) == kind


def test_independent_noise_raises_no_warning():
    for seed in range(10):
        assert not codes(ml.evidence(ml.models.changepoints(values=steps(seed, 150)), rng=0))


def test_a_wandering_level_is_not_reported_as_steps():
    walk = np.random.default_rng(0).normal(size=400).cumsum()
    result = ml.evidence(ml.models.changepoints(values=walk), rng=0)
    assert {"correlated_noise", "gradual_change"} & set(codes(result))
    assert not result.trusted


def test_overdispersed_counts_are_not_trusted():
    counts = np.random.default_rng(0).negative_binomial(5, 0.2, 300)
    result = ml.evidence(ml.models.changepoints(values=counts, kind="counts"), rng=0)
    assert "excess_scatter" in codes(result)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "needs the times"),
        ({"times": [1, 1, 2]}, "3 different times"),
        ({"times": [1, 2, np.nan]}, "element 2"),
        ({"times": ["a", "b", "c"]}, "must be numbers"),
        ({"times": [1, 2, 3], "values": [1, 2]}, "3 times but 2 values"),
        ({"times": [1, 2, 3], "window": (2, 5)}, "1 of the 3 events"),
        ({"times": [1, 2, 3], "kind": "counts"}, "need values"),
        ({"times": [1, 2, 3], "level_prior": ml.Normal(0, 1)}, "Gamma"),
        ({"values": [1, 2.5, 3], "kind": "counts"}, "2.5"),
        ({"values": [4, 4, 4]}, "Every value is 4"),
        ({"values": [1, 2, 3], "noise": 0}, "above 0"),
        ({"values": [1, 2, 3], "window": (0, 4)}, "applies to events"),
        ({"values": [0, 1, 0], "kind": "categories", "level_prior": ml.Normal(0, 1)}, "applies"),
        ({"values": np.arange(300) // 3, "kind": "categories"}, "100 categories"),
        ({"values": [1, 2, 3], "kind": "steps"}, "one of"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises(ml.InputError, match=message):
        ml.models.changepoints(**options)
