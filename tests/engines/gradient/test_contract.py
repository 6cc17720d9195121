"""What every engine promises, on a normal model that is quick to run."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy import special, stats

import marglik as ml
from marglik.engines.choose import choose_engine
from marglik.engines.gradient.engine import GradientEngine

Y = np.random.default_rng(0).normal(0, 2, 70)
QUICK = {"effort": "quick", "rng": 1, "tol": 0.03}


def log_likelihood(p):
    return -0.5 * (np.square(Y - p["x"]) + np.log(2 * np.pi)).sum(axis=-1)


def model(size=70, function=log_likelihood, **options):
    prior = {"x": ml.Normal(0, 2, shape=size)}
    return ml.Model(
        prior, function, gradient=lambda p: {"x": Y - p["x"]}, vectorized=True, **options
    )


def exact(sd=2):
    return stats.norm.logpdf(Y, 0, np.hypot(1, sd)).sum()


def is_right(result, log_z):
    return result.trusted and abs(result.log_z - log_z) < 4 * result.log_z_error < 0.2


@pytest.fixture(scope="module")
def plain():
    return ml.evidence(model(), **QUICK)


def test_only_large_continuous_models_come_here():
    assert isinstance(choose_engine(model(), 0.01, "normal"), GradientEngine)
    assert not isinstance(choose_engine(model(64), 0.01, "normal"), GradientEngine)
    with pytest.raises(ml.InputError, match="20,000 parameters; the limit is 10,000"):
        ml.evidence(model(20_000))


def test_the_draws_serve_another_prior(plain):
    assert is_right(plain, exact())
    assert is_right(plain.with_prior({"x": ml.Normal(0, 1.9, shape=70)}), exact(1.9))


def test_workers_leave_the_bits_alone(plain):
    with ThreadPoolExecutor(2) as workers:
        assert ml.evidence(model(), workers=workers, **QUICK).log_z == plain.log_z


def test_a_run_that_fails_mid_stage_resumes_to_the_same_bits(plain, tmp_path):
    calls, path = [0], tmp_path / "run.ckpt"

    def failing(p):
        calls[0] += 1
        if calls[0] in (30, 110):
            raise KeyboardInterrupt
        return log_likelihood(p)

    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            ml.evidence(model(function=failing), checkpoint=path, **QUICK)
    resumed = ml.evidence(model(function=failing), checkpoint=path, **QUICK)
    assert (resumed.log_z, resumed.n_calls) == (plain.log_z, plain.n_calls)


@pytest.mark.parametrize("calls", [100, 12_000, 18_000])
def test_a_budget_is_kept_and_a_short_run_is_not_trusted(calls):
    with pytest.warns(ml.UntrustedResultWarning):
        result = ml.evidence(model(), max_calls=calls, **QUICK)
    assert result.n_calls <= calls
    assert not abs(result.log_z - exact()) > 4 * result.log_z_error


def test_given_draws_replace_the_search():
    draws = {"x": np.random.default_rng(0).normal(0.8 * Y, 0.8**0.5, (1000, 70))}
    assert is_right(ml.evidence_from_draws(model(), draws, **QUICK), exact())


def test_a_guess_adds_a_mode_that_no_walker_finds():
    def terms(p):  # Half of the evidence lies in a needle, with no slope toward it.
        needle = stats.norm.logpdf(p["x"][:, :4], 3, 0.01) - stats.norm.logpdf(p["x"][:, :4], 0, 2)
        return np.logaddexp(0, needle.sum(axis=1)), special.expit(needle.sum(axis=1))

    def gradient(p):
        slopes = (3 - p["x"]) / 0.01**2 + p["x"] / 4
        return {"x": terms(p)[1][:, None] * slopes * (np.arange(70) < 4)}

    prior = {"x": ml.Normal(0, 2, shape=70)}
    needled = ml.Model(prior, lambda p: terms(p)[0], gradient=gradient, vectorized=True)
    start = {"x": np.where(np.arange(70) < 4, 3.01, 0.5)}
    assert is_right(ml.evidence(needled, start=start, **QUICK), np.log(2))


def test_a_constraint_renormalises_the_prior():
    result = ml.evidence(model(constraint=lambda p: p["x"][:, 0] > -1), **QUICK)
    allowed = stats.norm.sf(-1, 0.8 * Y[0], 0.8**0.5) / stats.norm.sf(-1, 0, 2)
    assert is_right(result, exact() + np.log(allowed))
