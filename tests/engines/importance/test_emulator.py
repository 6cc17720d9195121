"""The emulator saves calls where it is right, and cannot bias log Z where it is wrong."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

import marglik as ml
from benchmarks.suite import CASES, DataMissing
from marglik.engines.importance.emulation.archive import MOST_ARCHIVED, ArchivingTarget
from marglik.engines.importance.emulation.emulator import Regression
from marglik.engines.importance.moves.chains import Chains
from marglik.engines.importance.moves.glide import Glide
from marglik.engines.importance.proposals.proposal import Proposal
from marglik.engines.importance.samplers.sampler import Sampler
from marglik.engines.weighted.cloud import Cloud
from tests.engines.importance.parts import Target, array_model, log_normal, round_proposal

NDIM, WIDTH, BEND = 4, 0.1, 0.25
PROPOSAL = round_proposal([0] * NDIM, 1.1 * WIDTH)


def straightened(x):
    scores = x / WIDTH
    scores[:, 1] -= BEND * (scores[:, 0] ** 2 - 1)
    return scores


# The prior cancels, so the posterior is an exact banana and Z is one.
BANANA = array_model(
    ml.Normal(0, 1, shape=NDIM),
    lambda x: (log_normal(straightened(x), 0, 1) - np.log(WIDTH) - log_normal(x, 0, 1)).sum(1),
)


def banana_draws(size, rng):
    x = rng.standard_normal((size, NDIM))
    x[:, 1] += BEND * (x[:, 0] ** 2 - 1)
    return Cloud.evaluate(WIDTH * x, Target(BANANA))


@pytest.fixture(scope="module")
def emulator():
    rng = np.random.default_rng(0)
    draws = Sampler(PROPOSAL).draw(BANANA.space, Target(BANANA), 200, rng)
    return Regression(BANANA.space, PROPOSAL, PROPOSAL.pieces[0], draws, draws[:0], rng).fitted(200)


@pytest.fixture(params=["fitted", "wrong"])
def any_emulator(request, emulator):
    if request.param == "fitted":
        return emulator
    noise = np.random.default_rng(1).normal(0, 0.15, emulator.coefficients.shape)
    return replace(emulator, coefficients=emulator.coefficients + noise, floor=0.3)


def weights_of(sampler, size=4000):
    target = Target(BANANA)
    with np.errstate(all="ignore"):
        draws = sampler.draw(BANANA.space, target, size, np.random.default_rng(2))
    assert target.n_calls <= size
    return np.exp(draws.log_w)


def test_screened_draws_are_unbiased(any_emulator):
    weights = weights_of(Sampler(PROPOSAL, emulator=any_emulator, candidates=12))
    assert abs(weights.mean() - 1) < 3 * stats.sem(weights)


def test_screening_evens_the_weights(emulator):
    screened = weights_of(Sampler(PROPOSAL, emulator=emulator, candidates=30))
    assert screened.var() < weights_of(Sampler(PROPOSAL)).var() / 4


def test_weights_found_backward_are_those_of_the_draws(any_emulator):
    """For any f, the mean of f(W) over the posterior is that of W f(W) over the draws."""
    sampler, rng = Sampler(PROPOSAL, emulator=any_emulator, candidates=4), np.random.default_rng(3)
    log_w = sampler.log_weights_at(BANANA.space, Target(BANANA), banana_draws(8000, rng), rng)
    weights = weights_of(sampler, 8000)
    backward, forward = 1 / (1 + np.exp(log_w)), weights / (1 + weights)
    error = np.hypot(stats.sem(backward), stats.sem(forward))
    assert abs(backward.mean() - forward.mean()) < 3 * error


def test_gliding_keeps_the_posterior(any_emulator):
    rng, target = np.random.default_rng(4), Target(BANANA)
    chains = Chains(BANANA.space, PROPOSAL, target, banana_draws(3000, rng), rng)
    with np.errstate(all="ignore"):
        assert np.mean([chains.make(Glide(any_emulator)).mean() for _ in range(6)]) > 0.3
    assert target.n_calls <= 6 * 3000
    assert min(stats.kstest(each, "norm").pvalue for each in straightened(chains.z).T) > 1e-3


def test_gliding_keeps_the_posterior_in_a_curved_chart():
    model = array_model(ml.Uniform(0, 1, shape=2), lambda x: np.log(x**4 * (1 - x)).sum(1))
    rng, target, exact = np.random.default_rng(6), Target(model), stats.beta(5, 2)
    piece = replace(round_proposal([0.7, 0.7], 0.2).pieces[0], chart=np.ones(2, bool))
    proposal = Proposal.of([piece], np.full(2, 10.0))
    start = Cloud.evaluate(stats.norm.ppf(exact.rvs((3000, 2), rng)), target)
    with np.errstate(all="ignore"):
        draws = Sampler(proposal).draw(model.space, target, 100, rng)
        glide = Glide(Regression(model.space, proposal, piece, draws, draws[:0], rng).fitted(100))
        chains = Chains(model.space, proposal, target, start, rng)
        assert np.mean([chains.make(glide).mean() for _ in range(6)]) > 0.3
    assert min(stats.kstest(stats.norm.cdf(z), exact.cdf).pvalue for z in chains.z.T) > 1e-3


def test_the_archive_is_bounded_and_keeps_the_latest_high_calls():
    rng, floor = np.random.default_rng(5), 0.0
    target = ArchivingTarget(Target(BANANA), Cloud.empty(NDIM), floor)
    for _ in range(30):
        last = Cloud.evaluate(WIDTH * rng.standard_normal((2000, NDIM)), target)
    archive, high = target.archive(floor), last[last.log_p > floor]
    assert len(archive) == MOST_ARCHIVED > len(high) > 0
    assert np.array_equal(archive.z[-len(high) :], high.z)
    assert np.array_equal(archive.log_l, BANANA.evaluate(archive.z))


def runs(name, seeds, guessed=False, **settings):
    case = CASES[name]
    try:
        model, start = case.model(), case.guess if guessed else None
    except DataMissing as missing:
        pytest.skip(str(missing))
    results = [ml.evidence(model, rng=seed, start=start, **settings) for seed in range(seeds)]
    for result in results:
        error = np.hypot(result.log_z_error, case.reference_error)
        assert result.trusted
        assert result.log_z_error <= settings.get("tol", 0.01)
        assert abs(result.log_z - case.exact()) < 4 * error
    return np.median([result.n_calls for result in results])


def test_a_smooth_peak_takes_a_thousand_calls():
    assert runs("gaussian5", 9, effort="quick") <= 1000


def test_a_good_guess_buys_a_cheap_answer():
    assert runs("lynx_hare", 7, guessed=True, effort="quick", tol=0.05) <= 1500


def test_calls_follow_tol():
    calls = [
        ml.evidence(BANANA, rng=0, effort="quick", tol=tol).n_calls for tol in (0.1, 0.01, 0.003)
    ]
    assert calls == sorted(set(calls))


PRIOR = {"a": ml.Normal(0, 1), "b": ml.Normal(0, 1)}
NARROW = ml.Model(PRIOR, lambda p: log_normal(p["a"], 1, 1e-3) + log_normal(p["b"], 1, 1e-3))


def was_searched(result):
    return "modes_not_searched" not in {caveat.code for caveat in result.warnings}


def test_a_quick_run_goes_straight_to_a_guessed_peak_and_says_so():
    guessed, blind = (
        ml.evidence(NARROW, rng=0, effort="quick", start=start)
        for start in ({"a": 1.0, "b": 1.0}, None)
    )
    assert guessed.trusted
    assert abs(guessed.log_z - 2 * log_normal(1, 0, 1)) < 4 * guessed.log_z_error
    assert guessed.n_calls < blind.n_calls
    assert not was_searched(guessed)


def test_it_searches_for_what_the_guess_leaves_out():
    assert was_searched(ml.evidence(NARROW, rng=0, effort="quick", start={"a": 1.0}))


def test_it_searches_if_the_prior_draws_show_more_mass():
    def log_likelihood(p):
        x = np.array([p["a"], p["b"]])
        return np.logaddexp(log_normal(x, 2, 0.01).sum() - 3, log_normal(x, -0.5, 0.5).sum())

    model = ml.Model(PRIOR, log_likelihood)
    result = ml.evidence(model, rng=0, effort="quick", start={"a": 2.0, "b": 2.0})
    exact = np.logaddexp(2 * log_normal(2, 0, 1) - 3, 2 * log_normal(-0.5, 0, 1.25**0.5))
    assert was_searched(result)
    assert abs(result.log_z - exact) < 4 * result.log_z_error
