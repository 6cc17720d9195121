"""The stages that give the answer: audit the frozen sampler, then measure with fresh draws."""

from dataclasses import replace

import numpy as np

from marglik.engines.caveats import search_cut_short, wraps_around
from marglik.engines.contract import BudgetSpent
from marglik.engines.importance.checks.audit import (
    FEWEST_EFFECTIVE_DRAWS,
    annealing_excess,
    call_witnesses,
    check_limits,
    verdict,
)
from marglik.engines.importance.checks.wrapping import across_the_ends
from marglik.engines.importance.cloud import Cloud
from marglik.engines.importance.running_estimate import Tally
from marglik.engines.importance.samplers.sampler import Sampler
from marglik.engines.importance.stages.refinement import (
    AIM,
    LOOSEST_FIT,
    MOST_FITS,
    OUTLIER_CLIMBS,
    climb_from,
    climb_outliers,
    draws_needed,
    next_fit,
)
from marglik.engines.importance.state import Context, State

MOST_RETRIES = 5
SIGHTING_RETRIES = 2
BLOCK_FLOATS = 1_000_000
LARGEST_BLOCK = 50_000  # calls
SMALLEST_ANNEALED_BLOCK = 500  # draws
REACHED_SHARE = 1 / 30  # a weight above this share of the planned total is as good as unreached
LONGEST_EXTENSION = 4.0
BLIND_SPOT = 0.55
LESSON_SHARE = 0.08  # of the pool
LONGEST_AUDIT = 6.0  # times the usual number of steps


def audit(run: Context, state: State) -> State:
    """Send out the witnesses. If they find ground that the draws would miss, refit."""
    assert state.sampler is not None
    sampler, pilot, sizes = state.sampler, state.pilot, run.sizes
    planned = int(min(draws_needed(run, pilot, sampler.cost), 1e12))
    log_limit = pilot.log_z + np.log(planned * REACHED_SHARE)
    if state.retries < SIGHTING_RETRIES and _may_retry(run, state):
        strays = _unreached(run, sampler, state.sightings, log_limit)
        if len(strays) > 1:
            return _retry(run, state, strays, state.walkers)
    if pilot.effective_size >= FEWEST_EFFECTIVE_DRAWS and not len(sampler.steps):
        mirrored = across_the_ends(run.space, run.target, pilot.kept)
        if len(strays := _unreached(run, sampler, mirrored, log_limit)) > 1:
            if _may_retry(run, state):
                # A peak there gives the fit a foothold; the network is slow to find one itself.
                return _retry(run, climb_from(run, state, strays), strays, state.walkers)
            state = state.doubting(wraps_around())
    # A long measurement is worth a long audit, and so is a posterior that has already hidden mass.
    doubt = 1 + state.retries + LONGEST_AUDIT * state.peaks.tower_over(pilot.kept) / 2
    length = min(max(planned / (50 * sizes.witnesses), doubt), LONGEST_AUDIT)
    steps = int(length * sizes.witness_steps)
    count = min(sizes.witnesses, run.target.calls_left // (3 * (steps + sampler.cost)))
    if count < 10 or not pilot.n_allowed:
        raise BudgetSpent
    start = state.walkers.subset(count // 2, run.rng)
    start += pilot.kept.resampled(count - len(start), run.rng)
    report, witnesses = call_witnesses(state.chains(run, start), sampler, steps)
    state = replace(state, audit=report, measure=Tally.empty(run.space.ndim), planned=planned)

    if report.unreached(log_limit) > max(run.tol / 2, 1.2 / count) and _may_retry(run, state):
        return _retry(
            run,
            state,
            witnesses[witnesses.log_w >= min(log_limit, witnesses.log_w.max())],
            witnesses,
        )
    limits = check_limits(run.space, run.target, pilot.kept)
    others = [caveat for caveat in state.caveats if caveat.code not in {c.code for c in limits}]
    walkers = witnesses.weighted(0.0) + state.walkers[count:]
    return replace(state, stage="measure", walkers=walkers, caveats=(*others, *limits))


def _unreached(run: Context, sampler: Sampler, seen: Cloud, log_limit: float) -> Cloud:
    """The points that would weigh too much as draws, with those weights."""
    if not len(seen):
        return seen
    seen = seen.weighted(seen.log_p - sampler.proposal.log_density(run.space, seen.z))
    return seen[seen.log_w > log_limit]


def _with_blind_spot(run: Context, state: State) -> State:
    """Allow for tails too thin for the witnesses to notice.

    A posterior that took several fits has shown that it has such tails. Smaller tolerances buy
    longer audits and more draws, which reach further, so the allowance shrinks with them. It grows
    where the draws are few.
    """
    assert state.audit is not None
    reached = state.measure.sampling_error / AIM if state.measure.n_allowed else 0.0
    allowance = max(min(run.tol, LOOSEST_FIT), reached) * BLIND_SPOT * min(state.fits, 3) / 3
    return replace(state, audit=replace(state.audit, blind_spot=max(allowance, state.unlearnt)))


def measure(run: Context, state: State) -> State:
    """Draw the planned number. Stopping when the running error dips under tol would bias it."""
    assert state.sampler is not None
    sampler, tally, state = state.sampler, state.measure, _with_blind_spot(run, state)
    if state.stage == "done" and search_cut_short() in state.caveats:
        raise BudgetSpent  # More draws cannot make up for the search.
    if tally.n >= state.planned:
        return _review(run, state)
    block = min(BLOCK_FLOATS // run.space.ndim, LARGEST_BLOCK // sampler.cost)
    size = min(state.planned - tally.n, max(block, SMALLEST_ANNEALED_BLOCK))
    size = min(size, run.target.calls_left // sampler.cost)
    if size < 1:
        raise BudgetSpent
    tally = tally.adding(sampler.draw(run.space, run.target, size, run.rng), run.rng)
    state = _with_blind_spot(run, replace(state, measure=tally))
    return _review(run, state) if tally.n >= state.planned else state


def _review(run: Context, state: State) -> State:
    """Finish, draw some more, or go back for a better proposal."""
    assert state.audit is not None
    tally = state.measure
    error, doubts = verdict(tally, state.audit)
    if annealing_excess(state.tempering, tally.log_z, error) and not doubts:
        return replace(state, stage="done", gave_up=True)
    if error <= run.tol and not doubts:
        return replace(state, stage="done")
    growth = (tally.error / (AIM * run.tol)) ** 2
    missing = state.audit.missing(tally)
    is_lumpy = tally.tail_error > tally.sampling_error or missing > run.tol / 2
    if (doubts or is_lumpy or growth > LONGEST_EXTENSION) and _may_retry(run, state):
        heavy = tally.kept[np.argsort(-tally.kept.log_w)[:OUTLIER_CLIMBS]]
        return _retry(run, replace(state, pilot=tally), heavy, state.walkers)
    hopeless = missing > run.tol and tally.error < run.tol
    if doubts or hopeless or any(caveat.blocks_trust for caveat in state.caveats):
        return replace(state, stage="done", gave_up=search_cut_short() not in state.caveats)
    planned = int(tally.n * np.clip(growth, 1.3, LONGEST_EXTENSION))
    return replace(state, stage="measure", planned=planned)


def _may_retry(run: Context, state: State) -> bool:
    assert state.sampler is not None
    affordable = run.target.calls_left > 2 * min(
        state.planned * state.sampler.cost, run.target.n_calls
    )
    return state.retries < MOST_RETRIES and affordable


def _retry(run: Context, state: State, strays: Cloud, walkers: Cloud) -> State:
    """Teach the next fit about the places that the last one missed."""
    state = climb_outliers(run, state, strays[np.argsort(-strays.log_w)[:OUTLIER_CLIMBS]])
    size = min(run.sizes.witnesses, run.target.calls_left // 100 + 1)
    start = strays.weighted(0.0).resampled(size, run.rng)
    chains = state.chains(run, start)
    chains.scatter(run.sizes.witness_steps)
    total = max(np.exp(state.pool.log_w).sum(), state.pilot.effective_size)
    lesson = chains.cloud.weighted(min(0.0, np.log(LESSON_SHARE * total / size)))
    return replace(
        state,
        stage=next_fit(run, state, failed=True),
        pool=state.pool + lesson,
        pool_log_z=state.pilot.log_z,
        walkers=walkers.weighted(0.0) + state.walkers[len(walkers) :],
        retries=state.retries + 1,
        fits=min(state.fits, MOST_FITS - 2),
        variances=(),
    )
