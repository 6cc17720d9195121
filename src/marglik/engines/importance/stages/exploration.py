"""The stages that find the posterior: survey the prior, climb and temper."""

from dataclasses import replace

import numpy as np

from marglik.engines import caveats
from marglik.engines.contract import BudgetSpent
from marglik.engines.importance.cloud import Cloud
from marglik.engines.importance.modes.peaks import Allowance, Peaks, climb, has_pedestal
from marglik.engines.importance.modes.scouting import scout
from marglik.engines.importance.proposals.proposal import Proposal, reach_of
from marglik.engines.importance.running_estimate import Tally, kept_size
from marglik.engines.importance.samplers import tempering
from marglik.engines.importance.samplers.sampler import Sampler
from marglik.engines.importance.state import Context, Start, State
from marglik.errors import NothingAllowedError
from marglik.numerics.weights import effective_size

FEWEST_ALLOWED = 30
SURVEY_FLOATS = 2_000_000
LAPLACE_TRIAL = 300
LAPLACE_EFFICIENCY = 0.15
MOST_TEMPERED_DIMENSIONS = 30  # beyond it, a lone peak is refined directly however poor its shape
CALLS_PER_PARTICLE = 60  # a guess at what tempering costs, for fitting it into a budget
FEWEST_PARTICLES = 100
CLIMBING_SHARE = 0.5  # of the calls that are left
LAST_CLIMBS = 8
TRAIL_PER_STEP = 300
LONGEST_TRAIL = 5000


def survey(run: Context, state: State) -> State:
    """Draw from the prior until enough points are allowed."""
    ndim, tally = run.space.ndim, state.survey
    size = min(max(run.sizes.survey, tally.n), SURVEY_FLOATS // ndim, run.target.calls_left // 6)
    size = min(size, run.sizes.longest_survey - tally.n)
    draws = Cloud.evaluate(run.rng.standard_normal((max(size, 1), ndim)), run.target)
    tally = tally.adding(draws.weighted(draws.log_l), run.rng)
    exhausted = tally.n >= run.sizes.longest_survey or run.target.calls_left < 12
    if tally.n_allowed < min(FEWEST_ALLOWED, tally.n) and not exhausted:
        return replace(state, survey=tally)
    if not tally.n_allowed:
        raise NothingAllowedError(
            f"The likelihood was -inf at all {tally.n:,} points tried from the prior (values of "
            "-1e30 or less count as -inf). Check it, or narrow the prior to where it is allowed."
        )
    return replace(state, stage="climb", survey=tally, trail=_surveyed(tally))


def adopt(run: Context, state: State) -> State:
    """Take the user's draws as the first sample of the posterior."""
    assert run.start is not None
    given = given_cloud(run.start).thinned(kept_size(run.space.ndim), run.rng)
    walkers = Cloud.evaluate(given.resampled(run.sizes.witnesses, run.rng).z, run.target).allowed()
    if not len(walkers):
        raise NothingAllowedError(
            "The likelihood is -inf at the draws, so they are not from this model."
        )
    pool, seed = given.distinct().counted(0.5), tempering.prior_piece(run.space.ndim)
    return replace(state, stage="fit", walkers=walkers, pool=pool, seeds=(seed,))


def given_cloud(start: Start) -> Cloud:
    """The user's draws. Their likelihoods are not known."""
    points, log_w = start.points, start.log_weights
    log_w = np.zeros(len(points)) if log_w is None else log_w
    return Cloud(points, np.full(len(points), np.nan), log_w)[np.isfinite(log_w)]


def first_climbs(run: Context, state: State) -> State:
    """Climb from the survey. One plain peak needs no tempering."""
    space, target, trail = run.space, run.target, state.trail
    start = trail.z[[trail.log_p.argmax()]]
    allowance = Allowance(CLIMBING_SHARE)
    peaks = climb(space, target, start, state.peaks, allowance)
    if _is_plain(run, peaks):
        peaks += scout(space, target, peaks, trail, climb_count(run, 0), allowance, run.rng)
        if is_alone(run, peaks):
            state = state.doubting(caveats.search_cut_short()) if allowance.ran_out else state
            return replace(state, stage="scout", peaks=peaks)
    return begin_tempering(run, replace(state, peaks=peaks))


def climb_count(run: Context, rounds: int) -> int:
    """More where they are cheap: a climb's cost grows with the square of the dimension."""
    cheapness = np.clip(8 / run.space.ndim, 0.5, 3)
    return int(run.sizes.climbs * cheapness * min(1 + rounds * cheapness, 4))


def is_alone(run: Context, peaks: Peaks) -> bool:
    """Where tempering is costly, a peak counts as alone if the others are far below it."""
    if run.space.ndim <= MOST_TEMPERED_DIMENSIONS:
        return len(peaks) == 1
    return bool(peaks.converged[0] and (peaks.log_masses[1:] < peaks.log_z - run.space.ndim).all())


def _is_plain(run: Context, peaks: Peaks) -> bool:
    space = run.space
    if run.sizes.always_temper or space.is_discrete.any() or not peaks.converged.any():
        return False
    if has_pedestal(space, run.target, peaks, run.rng):
        return False
    if space.ndim > MOST_TEMPERED_DIMENSIONS:
        return True
    sampler = Sampler(Proposal.of([peaks.piece(space)], reach_of(peaks.z)))
    trial = sampler.draw(space, run.target, min(LAPLACE_TRIAL, run.target.calls_left // 4), run.rng)
    return effective_size(trial.log_w) > LAPLACE_EFFICIENCY * len(trial)


def begin_tempering(run: Context, state: State) -> State:
    if len(state.peaks) and run.target.calls_left < FEWEST_PARTICLES * CALLS_PER_PARTICLE / 2:
        return _climb_instead(run, state)
    allowed_share = np.log(state.survey.n_allowed / state.survey.n)
    begun = tempering.begin(_surveyed(state.survey), float(allowed_share))
    return replace(state, stage="temper", tempering=begun)


def _surveyed(tally: Tally) -> Cloud:
    return tally.kept.weighted(0.0)


def temper(run: Context, state: State) -> State:
    assert state.tempering is not None
    usual = run.sizes.particles + 10 * run.space.ndim
    size = min(usual, max(FEWEST_PARTICLES, run.target.calls_left // CALLS_PER_PARTICLE))
    if run.target.calls_left < 20 * size and len(state.peaks):
        return _climb_instead(run, state)
    stepped = tempering.advance(state.tempering, run.space, run.target, state.peaks, size, run.rng)
    if size < usual / 2:
        state = state.doubting(caveats.search_cut_short())
    particles = stepped.particles
    trail = (state.trail + particles.subset(TRAIL_PER_STEP, run.rng)).subset(LONGEST_TRAIL, run.rng)
    state = replace(state, tempering=stepped, trail=trail)
    if stepped.beta < 1:
        return state
    return replace(
        state,
        stage="scout",
        walkers=particles,
        pool=particles.counted(1 - stepped.worst_memory / 1.5),
        pool_log_z=stepped.log_z,
        seeds=(stepped.piece,),
        step=stepped.step,
        dry_rounds=0,
    )


def _climb_instead(run: Context, state: State) -> State:
    """Where tempering cannot be afforded, climbs are the last chance of a higher peak."""
    seen, peaks = state.broad_sample.distinct(), state.peaks
    already_climbed = 1 if state.tempering is None else 0
    allowance, for_measuring = Allowance(CLIMBING_SHARE), run.target.calls_left // 3
    # One at a time, so that the budget leaves some climbs finished and not all of them half-way.
    for start in seen.z[np.argsort(-seen.log_p)][already_climbed:LAST_CLIMBS]:
        peaks += climb(run.space, run.target, start[None], peaks, allowance, blind=True)
        if allowance.ran_out or run.target.calls_left < for_measuring:
            break
    return hand_over(run, replace(state, peaks=peaks).doubting(caveats.search_cut_short()))


def hand_over(run: Context, state: State) -> State:
    """Go on to fit the particles or, where there are none, to try the peaks as they are."""
    space = run.space
    if len(state.pool):
        return replace(state, stage="fit")
    if not len(state.peaks):
        raise BudgetSpent
    piece = state.peaks.piece(space)
    proposal = Proposal.of([piece], reach_of(state.peaks.z))
    return replace(state, stage="pilot", seeds=(piece.normalised(),), sampler=Sampler(proposal))
