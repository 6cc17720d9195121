"""The stages that give the answer: audit the frozen sampler, then measure with fresh draws."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from marglik.engines.importance.checks.check import Check, Finding, Trial
from marglik.engines.importance.checks.float_limits import check_limits
from marglik.engines.importance.checks.rising_weights import check_rising_weights
from marglik.engines.importance.checks.search_points import check_search_points
from marglik.engines.importance.checks.second_opinions import glide_test_chains, run_test_chains
from marglik.engines.importance.checks.wrapping import check_wrapping
from marglik.engines.importance.families.laplace import OUTLIER_CLIMBS, climb_from, climb_outliers
from marglik.engines.importance.moves.schedule import scatter
from marglik.engines.importance.settings import (
    AIM,
    BLIND_SPOT,
    FIRST_PLAN,
    LONGEST_EXTENSION,
    LOOSEST_FIT,
    REACHED_SHARE,
)
from marglik.engines.importance.stages.refinement import draws_needed
from marglik.engines.importance.state import Context, State
from marglik.engines.weighted.audit import verdict
from marglik.engines.weighted.cloud import Cloud
from marglik.engines.weighted.running_estimate import RunningEstimate

CHECKS: tuple[Check, ...] = (
    check_search_points,
    check_rising_weights,
    check_wrapping,
    check_limits,
)

BLOCK_FLOATS = 1_000_000
LARGEST_BLOCK = 50_000  # calls
SMALLEST_ANNEALED_BLOCK = 500  # draws
LESSON_SHARE = 0.08  # of the pool
TRUSTY_EMULATOR = 0.5  # the variance that it leaves; a worse one would hold test chains back
GROWTHS = (1, 2, 4)  # of the plan, which may reach missed ground more cheaply than a refit
CHECK_SLACK = 3.0  # on the limit of a weight, for checks whose points are no fair sample
FEWEST_TEST_CHAINS = 10
LONGEST_AUDIT = 6.0  # times the usual number of steps


@dataclass(frozen=True)
class Review:
    is_done: bool  # the error is within tol, and nothing speaks against it
    needs_refit: bool
    is_hopeless: bool  # more draws would not mend it
    is_unlucky: bool  # a draw hit one of a scan's minor peaks, and more draws will dilute it
    draws_wanted: int
    heaviest: Cloud


def _trial(run: Context, state: State) -> tuple[Trial, int]:
    """The sampler on trial, and the number of draws that it would need."""
    pilot, sampler = state.fit.pilot, state.sampler
    planned = int(min(draws_needed(run, pilot, sampler), 1e12))
    log_limit = pilot.log_z + np.log(planned * REACHED_SHARE)
    typical, retries = state.search.typical, state.measurement.retries
    followed = run.sizes.followed if state.search.tempering is None else 0
    known = sampler, state.fit.seeds[0], pilot, typical, state.archived
    return Trial(run.space, run.target, *known, log_limit, retries, run.tol, followed), planned


def check(run: Context, state: State) -> Iterator[Finding]:
    """Make each check in turn, for as long as the caller asks."""
    trial = _trial(run, state)[0]
    trial = replace(trial, log_limit=trial.log_limit + np.log(CHECK_SLACK))
    return (each(trial) for each in CHECKS)


def audit(run: Context, state: State) -> tuple[State, Finding] | None:
    """Send out the test chains, and plan the measurement. None if they cannot be afforded."""
    (trial, planned), sizes, walkers = _trial(run, state), run.sizes, state.fit.walkers
    # A long measurement is worth a long audit, and so is a posterior that has already hidden mass.
    doubt = 1 + trial.retries + LONGEST_AUDIT * state.search.peaks.tower_over(trial.pilot.kept) / 2
    length = min(max(planned / (50 * sizes.test_chains), doubt), LONGEST_AUDIT)
    steps = int(length * sizes.test_steps)
    count = min(sizes.test_chains, run.target.calls_left // (3 * (steps + trial.sampler.cost)))
    if count < FEWEST_TEST_CHAINS:
        return None
    start = walkers.subset(count // 2, run.rng)
    start += trial.pilot.kept.resampled(count - len(start), run.rng)
    chains, emulator = state.chains(run, start), trial.sampler.emulator
    if doubt == 1 and emulator is not None and emulator.variance < TRUSTY_EMULATOR:
        report, ends = glide_test_chains(chains, trial.sampler, sizes.test_steps)
    else:
        report, ends = run_test_chains(chains, trial.sampler, steps)
    if state.search.is_scanned:  # One draw on a minor peak can inflate a pilot's variance a lot.
        planned = min(planned, FIRST_PLAN // trial.sampler.cost)
    retry_calls = 3 * count * steps
    sufficient = [
        growth * planned
        for growth in GROWTHS
        if (growth - 1) * planned * trial.sampler.cost <= retry_calls
        and report.unreached(trial.log_limit + np.log(growth)) <= max(run.tol / 2, 1.2 / count)
    ]
    state = state.with_fit(walkers=ends.weighted(0.0) + walkers[count:]).with_measurement(
        audit=report, draws=RunningEstimate.empty(run.space.ndim), planned=[*sufficient, planned][0]
    )
    if sufficient:
        return state, Finding()
    return state, Finding(ends[ends.log_w >= min(trial.log_limit, ends.log_w.max())])


def measure(run: Context, state: State) -> State | None:
    """Add a block of the planned draws, if any are due. None if the budget allows none.

    The number is planned because stopping when the running error dips under tol would bias it.
    """
    sampler, estimate = state.sampler, state.measurement.draws
    if (due := state.measurement.planned - estimate.n) > 0:
        block = min(BLOCK_FLOATS // run.space.ndim, LARGEST_BLOCK // sampler.cost)
        size = min(due, max(block, SMALLEST_ANNEALED_BLOCK), run.target.calls_left // sampler.cost)
        if size < 1:
            return None
        estimate = estimate.adding(sampler.draw(run.space, run.target, size, run.rng), run.rng)
    return _with_blind_spot(run, state.with_measurement(draws=estimate))


def _with_blind_spot(run: Context, state: State) -> State:
    """Allow for tails too thin for the test chains to notice.

    A posterior that took several fits has shown that it has such tails, and a screened one
    has had fewer calls in them. Smaller tolerances buy longer audits and more draws, which reach
    further, so the allowance shrinks with them. It grows where the draws are few.
    """
    audit = state.measurement.audit
    assert audit is not None
    reached = (
        state.measurement.draws.sampling_error / AIM if state.measurement.draws.n_allowed else 0.0
    )
    trouble = min(state.fit.rounds * (3 if state.sampler.candidates > 1 else 1), 3) / 3
    allowance = max(min(run.tol, LOOSEST_FIT), reached) * BLIND_SPOT * trouble
    # Nor can n draws show what happens less than once in n.
    allowance = max(allowance, state.fit.unlearnt, 1 / max(state.measurement.draws.n, 1))
    return state.with_measurement(audit=replace(audit, blind_spot=allowance))


def review(run: Context, state: State) -> Review:
    estimate, report = state.measurement.draws, state.measurement.audit
    assert report is not None
    error, doubts = verdict(estimate, report)
    growth, missing = (estimate.error / (AIM * run.tol)) ** 2, report.missing(estimate)
    is_heavy_tailed = estimate.tail_error > estimate.sampling_error or missing > run.tol / 2
    is_slow = is_heavy_tailed or growth > LONGEST_EXTENSION
    return Review(
        is_done=error <= run.tol and not doubts,
        needs_refit=bool(doubts) or (is_slow and not state.search.is_a_forest),
        is_hopeless=bool(doubts) or (missing > run.tol and estimate.error < run.tol),
        is_unlucky=state.search.is_scanned
        and [doubt.code for doubt in doubts] == ["heavy_tailed_weights"]
        and estimate.n * state.sampler.cost < FIRST_PLAN,
        draws_wanted=int(estimate.n * np.clip(growth, 1.3, LONGEST_EXTENSION)),
        heaviest=estimate.kept[np.argsort(-estimate.kept.log_w)[:OUTLIER_CLIMBS]],
    )


def learn_from(run: Context, state: State, finding: Finding) -> State:
    """Teach the next fit about the places that the last one missed."""
    missed, fit = finding.missed, state.fit
    assert missed is not None
    # A peak there gives the fit a foothold; the network is slow to find one itself.
    state = (climb_from if finding.is_apart else climb_outliers)(run, state, missed)
    size = min(run.sizes.test_chains, run.target.calls_left // 100 + 1)
    chains = state.chains(run, missed.weighted(0.0).resampled(size, run.rng))
    scatter(chains, run.sizes.test_steps)
    total = max(np.exp(fit.pool.log_w).sum(), fit.pilot.effective_size)
    lesson = chains.cloud.weighted(min(0.0, np.log(LESSON_SHARE * total / size)))
    state = state.with_fit(pool=fit.pool + lesson, pool_log_z=fit.pilot.log_z, variances=())
    return state.with_measurement(retries=state.measurement.retries + 1)
