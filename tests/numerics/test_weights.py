import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

from marglik.engines.weighted.cloud import Cloud
from marglik.engines.weighted.running_estimate import RunningEstimate, kept_size
from marglik.numerics.weights import (
    effective_size,
    log_mixture,
    next_beta,
    normalised,
    pareto_k,
    resample,
)

SEEDED = settings(derandomize=True, max_examples=50, deadline=None, database=None)
SEEDS = st.integers(0, 2**32 - 1)


@pytest.mark.parametrize("k", [0.2, 0.5, 0.9])
def test_pareto_k_recovers_the_shape(k):
    weights = stats.genpareto(k).rvs(200_000, random_state=np.random.default_rng(0))
    assert pareto_k(np.log(weights)) == pytest.approx(
        k, abs=4 * (1 + k) / (3 * 200_000**0.5) ** 0.5
    )


def test_equal_weights_have_no_tail():
    assert pareto_k(np.zeros(1000)) == -np.inf


@SEEDED
@given(SEEDS, st.floats(0.1, 30))
def test_resampling_is_within_one_of_the_expected_counts(seed, spread):
    rng = np.random.default_rng(seed)
    log_weights = spread * rng.normal(size=50)
    counts = np.bincount(resample(log_weights, 200, rng), minlength=50)
    assert (np.abs(counts - 200 * normalised(log_weights)) < 1 + 1e-9).all()


@SEEDED
@given(SEEDS, st.floats(1, 25))
def test_a_tempering_step_keeps_the_share_asked_for(seed, decades):
    log_l = -(10**decades) * np.random.default_rng(seed).chisquare(3, 500)
    assert effective_size(next_beta(log_l, 0.0, 0.5) * log_l) == pytest.approx(250, rel=0.02)


def test_a_tally_in_blocks_is_exact_and_stays_bounded():
    rng, ndim = np.random.default_rng(0), 400
    estimate, blocks = RunningEstimate.empty(ndim), 1e9 + rng.normal(size=(5, 3000))
    for log_w in blocks:
        estimate = estimate.adding(Cloud(np.zeros((3000, ndim)), log_w, log_w), rng)
    assert estimate.log_z == pytest.approx(
        special.logsumexp(blocks) - np.log(blocks.size), abs=1e-6
    )
    assert estimate.effective_size == pytest.approx(effective_size(blocks.ravel()), rel=1e-5)
    assert len(estimate.kept) == kept_size(ndim)
    kept_total = special.logsumexp(estimate.kept.log_w)
    assert kept_total == pytest.approx(estimate.log_total, abs=4 / len(estimate.kept) ** 0.5)


@SEEDED
@given(SEEDS, st.integers(1, 300), st.floats(0.1, 1e4))
def test_a_mixture_summed_in_single_precision_is_good_to_a_millionth(seed, components, spread):
    terms = 1e6 + spread * np.random.default_rng(seed).normal(size=(components, 50))
    terms[:, 0] = terms[1:, 1] = -np.inf
    np.testing.assert_allclose(log_mixture(terms), special.logsumexp(terms, axis=0), 0, 1e-6)
