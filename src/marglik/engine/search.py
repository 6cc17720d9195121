"""The stages that find the posterior: survey the prior, climb, temper and scout."""

from dataclasses import replace

import numpy as np

from marglik.arrays import Bools, Floats
from marglik.engine import caveats, tempering
from marglik.engine.charts import bounded_chart
from marglik.engine.cloud import Cloud
from marglik.engine.contract import BudgetSpent
from marglik.engine.peaks import Explored, Peaks, climb, has_pedestal, part_way_up
from marglik.engine.proposal import Piece, Proposal, reach_of
from marglik.engine.sampler import Sampler
from marglik.engine.scouting import scout, sweep, tops
from marglik.engine.state import Context, Start, State
from marglik.engine.tally import Tally, kept_size
from marglik.engine.weights import effective_size, log_sum
from marglik.errors import NothingAllowedError
from marglik.priors.space import Space

FEWEST_ALLOWED = 30
SURVEY_FLOATS = 2_000_000
LAPLACE_TRIAL = 300
LAPLACE_EFFICIENCY = 0.15
MOST_TEMPERED_DIMENSIONS = 30  # beyond it, a lone peak is refined directly however poor its shape
CALLS_PER_PARTICLE = 60  # a guess at what tempering costs, for fitting it into a budget
FEWEST_PARTICLES = 100
TRAIL_PER_STEP = 300
LONGEST_TRAIL = 5000
NEGLIGIBLE_MASS = 2e-3
RUGGED_ROUNDS = 2
MOST_SWEEP_DOUBLINGS = 4
LARGEST_SWEEP = 1_000_000
CHEAP_CLIMB_DIMENSIONS = 5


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
    peaks = climb(space, target, start, state.peaks, target.calls_left // 2)
    if _is_plain(run, peaks):
        peaks += scout(space, target, peaks, trail, _climbs(run, 0), run.rng)
        if _is_alone(run, peaks):
            return replace(state, stage="scout", peaks=peaks)
    return _begin_tempering(run, replace(state, peaks=peaks))


def _climbs(run: Context, rounds: int) -> int:
    """More where they are cheap: a climb's cost grows with the square of the dimension."""
    cheapness = np.clip(8 / run.space.ndim, 0.5, 3)
    return int(run.sizes.climbs * cheapness * min(1 + rounds * cheapness, 4))


def _is_alone(run: Context, peaks: Peaks) -> bool:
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


def _begin_tempering(run: Context, state: State) -> State:
    if len(state.peaks) and run.target.calls_left < FEWEST_PARTICLES * CALLS_PER_PARTICLE / 2:
        return _hand_over(run, replace(state, caveats=(caveats.search_cut_short(),)))
    allowed_share = np.log(state.survey.n_allowed / state.survey.n)
    begun = tempering.begin(_surveyed(state.survey), float(allowed_share))
    return replace(state, stage="temper", tempering=begun)


def _surveyed(tally: Tally) -> Cloud:
    return tally.kept.weighted(0.0)


def temper(run: Context, state: State) -> State:
    assert state.tempering is not None
    size = run.sizes.particles + 10 * run.space.ndim
    size = min(size, max(FEWEST_PARTICLES, run.target.calls_left // CALLS_PER_PARTICLE))
    if run.target.calls_left < 20 * size and len(state.peaks):
        return _hand_over(run, replace(state, caveats=(caveats.search_cut_short(),)))
    stepped = tempering.advance(state.tempering, run.space, run.target, state.peaks, size, run.rng)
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


def scout_round(run: Context, state: State) -> State:
    """Search, more widely each round, until nothing that matters turns up."""
    space, target, sizes, rounds = run.space, run.target, run.sizes, state.scouting_rounds
    peaks, walkers, climbs = state.peaks, state.walkers, _climbs(run, rounds)
    if len(walkers) and not rounds:
        starts = tops(walkers, list(state.seeds), space)
        peaks += climb(space, target, starts, peaks, target.calls_left // 4)
        if peaks.tower_over(walkers) and target.calls_left > 20 * space.ndim**2:
            peaks += part_way_up(space, target, peaks, starts[:1])
    seen = state.trail
    doublings = min(rounds + 2 * _are_uneven(space, peaks), MOST_SWEEP_DOUBLINGS)
    size = min(sizes.sweep * 2**doublings, LARGEST_SWEEP, target.calls_left // 5)
    if len(peaks) and size:
        seen = sweep(space, target, peaks, walkers, size, climbs, run.rng) + seen
    before = peaks
    if size or len(walkers):
        peaks += scout(space, target, peaks, seen, climbs, run.rng, _explored(space, state))

    found = peaks[~np.isin(peaks.log_p, before.log_p)]
    # Climbers stranded along one ridge would pass for new peaks for ever.
    found = found[found.converged | (rounds == 0)]
    missed = found[uncovered(space, found, list(state.seeds), state.pool_log_z)]
    gained = np.exp(missed.log_z - np.logaddexp(peaks.log_z, state.pool_log_z))
    dry = 0 if gained > NEGLIGIBLE_MASS else state.dry_rounds + 1
    state = replace(state, peaks=peaks, scouting_rounds=rounds + 1, dry_rounds=dry, trail=seen[:0])
    if state.tempering is None and not _is_alone(run, peaks):
        return _begin_tempering(run, replace(state, scouting_rounds=0))
    # Where most climbs end at peaks not seen before, one dry round proves little.
    rugged = found.converged.sum() > max(2, climbs / 3)
    uneven = _are_uneven(space, peaks)
    if (
        dry < sizes.dry_rounds + RUGGED_ROUNDS * (rugged or uneven)
        and rounds + 1 < sizes.scouting_rounds
    ):
        return state
    if gained > max(run.tol, NEGLIGIBLE_MASS):
        state = replace(state, caveats=(*state.caveats, caveats.modes_unsettled(len(peaks))))
    elif rugged:
        state = replace(state, caveats=(*state.caveats, caveats.many_peaks(len(peaks))))
    elif uneven and not sizes.always_temper:
        state = replace(state, caveats=(*state.caveats, caveats.uneven_peaks()))
    return _hand_over(run, state)


def _are_uneven(space: Space, peaks: Peaks) -> bool:
    """Do the modes that matter differ much in width? Then a still narrower one may lie unseen."""
    modes = peaks[peaks.converged & (peaks.log_masses > peaks.log_z - 5)]
    if len(modes) < 2:
        return False
    return bool(
        np.ptp(modes.in_chart(space, bounded_chart(space)).log_volumes) > 1 + space.ndim / 3
    )


def _explored(space: Space, state: State) -> Explored | None:
    """A test for points in the bulk of the particles, from where climbing would teach nothing."""
    if not len(state.walkers) or space.ndim <= CHEAP_CLIMB_DIMENSIONS:
        return None
    proposal = Proposal.of(list(state.seeds), np.empty(0))
    floor = np.quantile(state.walkers.log_p, 0.1)
    log_q = proposal.log_density(space, state.walkers.z)
    thinnest, heaviest = np.quantile(log_q, 0.05), np.quantile(state.walkers.log_p - log_q, 0.95)

    def explored(z: Floats, log_p: Floats) -> Bools:
        log_q = proposal.log_density(space, z)
        return (log_p > floor) & (log_q > thinnest) & (log_p - log_q < heaviest + 1)

    return explored


def uncovered(space: Space, peaks: Peaks, pieces: list[Piece], log_z: float) -> np.ndarray:
    """Which peaks stand far above a proposal fitted to a posterior of mass exp(log_z)."""
    if not pieces or not len(peaks):
        return np.ones(len(peaks), bool)
    log_q = log_sum(np.vstack([piece.log_terms(space, peaks.z) for piece in pieces]), axis=0)
    return peaks.log_p - log_q - log_z > 2.5 + space.ndim / 5


def _hand_over(run: Context, state: State) -> State:
    """Go on to fit the particles or, where there are none, to try the peaks as they are."""
    space = run.space
    if len(state.pool):
        return replace(state, stage="fit")
    if not len(state.peaks):
        raise BudgetSpent
    piece = state.peaks.piece(space)
    proposal = Proposal.of([piece], reach_of(state.peaks.z))
    return replace(state, stage="pilot", seeds=proposal.pieces, sampler=Sampler(proposal))
