"""Default runs against exact answers. The many-seed study is benchmarks/trust.py."""

import math

import numpy as np
import pytest
from scipy import stats

import marglik as ml
from benchmarks.suite import CASES, DataMissing
from tests.engines.importance.parts import array_model, assert_right, log_normal

PROBLEMS = [
    "far_tail",
    "plateau",
    "eggbox",
    "gaussian5",
    "gaussian20",
    "gaussian50",
    "shells10",
    "loggamma10",
    "funnel10",
    "rosenbrock10",
    "spike_and_slab20",
    "funnel10_rotated",
    "student10_rotated",
    "ill_conditioned20",
    "ill_conditioned10_box",
    "corner10",
    "label_switching8",
    "gaussian200",
    "centred_weak",
    "hierarchy_strong",
    "aliased_periods",
    "switch_year",
    "radiata_density",
    "radiata_adjusted",
    "pima",
    "pima_age",
    "galaxies2_common",
    "galaxies3_common",
    "galaxies3_free",
    "exchange2",
    "eprv3_0",
    "eprv3_1",
]


@pytest.mark.parametrize("name", PROBLEMS)
def test_suite(name):
    case = CASES[name]
    try:
        model = case.model()
    except DataMissing as missing:
        pytest.skip(str(missing))
    assert_right(ml.evidence(model, rng=0), case.exact(), case.reference_error)


@pytest.mark.parametrize(
    ("datum", "accuracy", "log_z", "mock"),
    [(2, 1, -2.2655, 1), (4, 10, -8.8447, 3.9604), (20, 1, -101.2655, 10)],
)
def test_mackays_one_gaussian(datum, accuracy, log_z, mock):
    model = ml.Model(
        {"mu": ml.Normal(0, 1)},
        lambda p: log_normal(datum, p["mu"], 1 / accuracy),
        data=datum,
        mock=lambda p: p["mu"],
    )
    result = ml.evidence(model, rng=0)
    assert_right(result, log_z, 5e-5)
    posterior_sd = (1 + accuracy**2) ** -0.5
    assert np.asarray(result.mock) == pytest.approx(mock, abs=4 * posterior_sd / 1000**0.5)


def test_thorough_effort_finds_narrow_modes():
    case = CASES["unequal_modes6"]
    assert_right(ml.evidence(case.model(), rng=0, effort="thorough"), case.exact())


def test_quick_effort_needs_few_calls_for_one_smooth_peak():
    result = ml.evidence(CASES["gaussian5"].model(), rng=0, effort="quick")
    assert_right(result, CASES["gaussian5"].exact())
    assert result.n_calls <= 5000


def test_all_120_labellings_of_a_mixture_are_counted():
    k, size, sd, prior_sd = 5, 8, 0.4, 8.0
    clusters = 4.0 * np.arange(-2, 3)[:, None] + np.linspace(-0.5, 0.5, size)

    def log_likelihood(means):
        terms = log_normal(clusters.ravel(), means[..., None], sd) - np.log(k)
        return np.logaddexp.reduce(terms, axis=1).sum(axis=1)

    cluster = stats.multivariate_normal(np.zeros(size), sd**2 * np.eye(size) + prior_sd**2)
    exact = math.lgamma(k + 1) + cluster.logpdf(clusters).sum() - k * size * np.log(k)
    result = ml.evidence(array_model(ml.Normal(0, prior_sd, shape=k), log_likelihood), rng=0)
    assert_right(result, exact)


def test_a_broad_base_under_a_peak_is_not_missed():
    def log_likelihood(x):
        return np.logaddexp(log_normal(x, 0, 0.01).sum(1), log_normal(x, 0, 0.2).sum(1))

    exact = np.logaddexp(*(40 * log_normal(0, 0, np.hypot(1, sd)) for sd in (0.01, 0.2)))
    assert_right(ml.evidence(array_model(ml.Normal(0, 1, shape=40), log_likelihood), rng=0), exact)


@pytest.mark.filterwarnings("ignore::marglik.UntrustedResultWarning")
@pytest.mark.parametrize("max_calls", [300, 2000, 10_000, 30_000])
@pytest.mark.parametrize("name", ["gaussian5", "gaussian50", "eggbox", "funnel10", "loggamma10"])
def test_a_run_cut_short_has_an_honest_error(name, max_calls):
    result = ml.evidence(CASES[name].model(), rng=0, max_calls=max_calls)
    assert result.n_calls <= max_calls
    assert np.isfinite(result.log_z_error)
    assert abs(result.log_z - CASES[name].exact()) < 4 * result.log_z_error


@pytest.mark.filterwarnings("ignore::marglik.UntrustedResultWarning")
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("name", "max_calls"), [("rosenbrock10", 60_000), ("label_switching8", 20_000)]
)
def test_a_search_squeezed_by_the_budget_is_not_trusted(name, max_calls, seed):
    result = ml.evidence(CASES[name].model(), rng=seed, max_calls=max_calls)
    assert [caveat.code for caveat in result.warnings].count("search_cut_short") == 1
    assert abs(result.log_z - CASES[name].exact()) < 4 * result.log_z_error


@pytest.mark.filterwarnings("ignore::marglik.UntrustedResultWarning")
@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("max_calls", [1000, 3000, 10_000])
@pytest.mark.parametrize("name", ["mackay_free", "aliased_periods"])
def test_the_error_of_a_cut_search_allows_for_a_far_higher_mode(name, max_calls, seed):
    result = ml.evidence(CASES[name].model(), rng=seed, max_calls=max_calls)
    assert abs(result.log_z - CASES[name].exact()) < 4 * result.log_z_error


@pytest.mark.filterwarnings("ignore::marglik.UntrustedResultWarning")
@pytest.mark.parametrize("seed", range(3))
def test_uneven_modes_are_not_trusted_after_a_thin_sweep(seed):
    result = ml.evidence(CASES["unequal_modes6"].model(), rng=seed, max_calls=60_000)
    assert "search_cut_short" in [caveat.code for caveat in result.warnings]
