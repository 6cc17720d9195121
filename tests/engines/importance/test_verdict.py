"""Each diagnostic fires on a run that really is wrong.

The engine repairs most faults, so several runs here get a bad proposal and no leave to refit.
"""

import numpy as np
import pytest
from scipy import special

import marglik as ml
from benchmarks.suite import CASES
from marglik.engines.contract import Leads
from marglik.engines.importance.engine import ImportanceEngine
from marglik.engines.importance.modes import peaks
from marglik.engines.importance.samplers.sampler import Sampler
from marglik.engines.importance.settings import MOST_RETRIES
from marglik.engines.weighted.running_estimate import RunningEstimate
from tests.engines.importance.parts import Target, array_model, finish, log_normal, round_proposal

pytestmark = pytest.mark.filterwarnings("ignore::marglik.UntrustedResultWarning")

NDIM, WIDTH = 4, 0.05
TWINS = array_model(
    ml.Normal(0, 1, shape=NDIM),
    lambda x: np.logaddexp(log_normal(x, 1, WIDTH).sum(1), log_normal(x, -1, WIDTH).sum(1)),
)
TWINS_LOG_Z = np.log(2) + NDIM * log_normal(1, 0, np.hypot(1, WIDTH))


def codes(caveats):
    return {caveat.code for caveat in caveats if caveat.blocks_trust}


def frozen_run(model, proposal, state=None, retries=MOST_RETRIES, max_calls=60_000):
    rng, target = np.random.default_rng(0), Target(model, max_calls)
    engine, sampler = ImportanceEngine(model.space, 0.01, "normal"), Sampler(proposal)
    with np.errstate(all="ignore"):
        draws = sampler.draw(model.space, target, 1000, rng)
    pilot = RunningEstimate.empty(model.space.ndim).adding(draws, rng)
    state = (state or engine.start(Leads())).then("audit").with_measurement(retries=retries)
    state = state.with_fit(sampler=sampler, pilot=pilot, seeds=proposal.pieces)
    return engine.conclude(finish(engine, state, target, rng))


@pytest.fixture(scope="module")
def tempered():
    """A search of TWINS that is over, with particles in both modes."""
    engine = ImportanceEngine(TWINS.space, 0.01, "thorough")
    state, target, rng = engine.start(Leads()), Target(TWINS), np.random.default_rng(0)
    while state.stage != "fit":
        state = engine.step(state, target, rng)
    return state


def test_chains_in_a_mode_that_the_draws_miss(tempered):
    estimate = frozen_run(TWINS, round_proposal([1] * NDIM, WIDTH), tempered)
    assert estimate.log_z == pytest.approx(TWINS_LOG_Z - np.log(2), abs=0.02)
    assert {"posterior_not_covered", "bridge_disagrees"} <= codes(estimate.caveats)
    assert estimate.log_z_error > 0.2


def test_the_same_fault_is_repaired_when_refits_are_allowed(tempered):
    estimate = frozen_run(TWINS, round_proposal([1] * NDIM, WIDTH), tempered, 0, 10**6)
    assert not codes(estimate.caveats)
    assert abs(estimate.log_z - TWINS_LOG_Z) < 4 * estimate.log_z_error


def wrapped_run(retries):
    """One angle peaks two widths above zero, so 2% of the mass lies just under a full turn."""
    sharpness, centres = 2500.0, np.array([0.04, *[np.pi] * 11])
    model = array_model(ml.Angle(shape=12), lambda x: sharpness * (np.cos(x - centres) - 1).sum(1))
    centre = special.ndtri(centres / (2 * np.pi))
    proposal = round_proposal(centre, np.array([0.25, *[0.008] * 11]))
    estimate = frozen_run(model, proposal, retries=retries, max_calls=10**6)
    return estimate, 12 * np.log(special.i0e(sharpness))


def test_an_angle_that_wraps_to_where_the_draws_do_not_reach():
    estimate, log_z = wrapped_run(MOST_RETRIES)
    assert estimate.log_z < log_z - 0.01
    assert any("returns at the other" in caveat.cause for caveat in estimate.caveats)
    assert "posterior_not_covered" in codes(estimate.caveats)


def test_a_wrapped_angle_is_repaired_when_refits_are_allowed():
    estimate, log_z = wrapped_run(0)
    assert not codes(estimate.caveats)
    assert abs(estimate.log_z - log_z) < 4 * estimate.log_z_error
    assert (estimate.points[:, 0] > 0).any()


def test_annealing_that_saw_more_mass():
    signs = np.array([[1, 1, 1, 1], [-1, -1, 1, 1], [1, -1, -1, 1], [1, 1, -1, -1]] * 2)
    centres = signs * np.repeat([1, -1], 4)[:, None]
    model = array_model(
        ml.Normal(0, 1, shape=NDIM),
        lambda x: special.logsumexp(log_normal(x[:, None], centres, 0.1).sum(2), axis=1),
    )
    engine = ImportanceEngine(model.space, 0.01, "thorough")
    state, target, rng = engine.start(Leads()), Target(model), np.random.default_rng(0)
    while state.stage != "search":
        state = engine.step(state, target, rng)
    forgetful = engine.start(Leads()).with_search(tempering=state.search.tempering)
    estimate = frozen_run(model, round_proposal([1] * NDIM, 0.1), forgetful)
    assert estimate.log_z < np.log(8) + NDIM * log_normal(1, 0, np.hypot(1, 0.1)) - 1
    assert "annealing_disagrees" in codes(estimate.caveats)


def test_weights_of_infinite_variance():
    """A Gaussian proposal at the core of a posterior whose tails fall far more slowly."""
    scale = 1e-6
    model = array_model(
        ml.Normal(0, 1, shape=1), lambda x: -0.55 * np.log1p((x[:, 0] / scale) ** 2)
    )
    x = scale * np.sinh(grid := np.linspace(-17, 17, 20_001))
    density = np.exp(model.evaluate(x[:, None]) + log_normal(x, 0, 1)) * scale * np.cosh(grid)
    estimate = frozen_run(model, round_proposal([0], 2 * scale))
    assert estimate.log_z < np.log(np.trapezoid(density, grid)) - 0.2
    assert "heavy_tailed_weights" in codes(estimate.caveats)


def test_too_few_effective_draws():
    model = array_model(ml.Normal(0, 1, shape=10), lambda x: log_normal(x, 0.5, 0.2).sum(1))
    estimate = frozen_run(model, round_proposal([0] * 10, 1.0))
    assert abs(estimate.log_z - 10 * log_normal(0.5, 0, np.hypot(1, 0.2))) > 0.5
    assert "few_effective_draws" in codes(estimate.caveats)


def test_more_modes_than_can_be_held(monkeypatch):
    monkeypatch.setattr(peaks, "MOST_PEAKS", 8)
    model = array_model(ml.Normal(0, 1, shape=14), lambda x: log_normal(np.abs(x), 1, 0.01).sum(1))
    result = ml.evidence(model, rng=0, tol=0.1, effort="quick", max_calls=150_000)
    assert result.log_z < 14 * (np.log(2) + log_normal(1, 0, 1)) - 0.5
    assert "modes_unsettled" in codes(result.warnings)


@pytest.mark.parametrize("name", ["shells10", "indicators", "gaussian50"])
def test_a_budget_spent_before_any_summit_is_reached(name):
    result = ml.evidence(CASES[name].model(), rng=8100, max_calls=5000)
    assert not result.trusted
    assert abs(result.log_z - CASES[name].exact()) < 4 * result.log_z_error


def test_a_budget_too_small_to_search():
    eggbox = CASES["eggbox"]
    result = ml.evidence(eggbox.model(), rng=0, max_calls=500)
    assert abs(result.log_z - eggbox.exact()) > 0.1
    assert result.stop_reason == "max_calls"
    assert "search_cut_short" in codes(result.warnings)


def test_a_run_stopped_before_it_measures():
    result = ml.evidence(TWINS, rng=0, callback=lambda progress: True)
    assert abs(result.log_z - TWINS_LOG_Z) > 1
    assert "cut_short" in codes(result.warnings)


def test_a_posterior_beyond_the_unit_cube():
    model = ml.Model.from_unit_cube(lambda x: log_normal(20, x[0], 1), special.ndtri, 1)
    result = ml.evidence(model, rng=0)
    assert abs(result.log_z - log_normal(20, 0, 2**0.5)) > 1
    assert "prior_limit" in codes(result.warnings)


def test_draws_that_are_not_this_posterior():
    """They hug one side of one twin."""
    draws = {"x": np.random.default_rng(0).normal(1.1, WIDTH, (2000, NDIM))}
    result = ml.evidence_from_draws(TWINS, draws, rng=0)
    assert "draws_mismatch" in codes(result.warnings)


def test_a_sound_proposal_raises_no_alarm():
    model = array_model(ml.Normal(0, 1, shape=NDIM), lambda x: log_normal(x, 1, WIDTH).sum(1))
    estimate = frozen_run(model, round_proposal([1] * NDIM, 1.2 * WIDTH))
    assert not estimate.caveats
    assert abs(estimate.log_z - TWINS_LOG_Z + np.log(2)) < 4 * estimate.log_z_error
