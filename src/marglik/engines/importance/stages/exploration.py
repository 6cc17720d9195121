"""The stages that find the posterior: survey the prior or adopt draws, climb, and temper."""

from dataclasses import replace

import numpy as np

from marglik.engines.contract import Leads
from marglik.engines.importance.modes.angles import TurnedTarget, best_turn
from marglik.engines.importance.modes.multistart import tops
from marglik.engines.importance.modes.peaks import (
    FIRST_WIDTH,
    Allowance,
    climb,
    part_way_up,
)
from marglik.engines.importance.proposals.fitting import fit_plain
from marglik.engines.importance.proposals.proposal import Piece, Proposal, reach_of
from marglik.engines.importance.samplers import tempering
from marglik.engines.importance.samplers.sampler import Sampler
from marglik.engines.importance.settings import (
    CLIMBING_SHARE,
    DWARFED,
    FEWEST_ALLOWED,
)
from marglik.engines.importance.state import Context, State
from marglik.engines.weighted.cloud import Cloud
from marglik.engines.weighted.running_estimate import kept_size
from marglik.errors import NothingAllowedError
from marglik.numerics.clustering import MOST_COMPONENTS

SURVEY_FLOATS = 2_000_000
CALLS_PER_PARTICLE = 60  # a guess at what tempering costs, for fitting it into a budget
FEWEST_PARTICLES = 100
LAST_CLIMBS = 8
CLIMBS_PER_GUESS = 3
GUESS_WIDTH = 1e-3  # of a climber's basis: a guess may mark a very narrow peak
TRAIL_PER_STEP = 300
LONGEST_TRAIL = 5000


def survey(run: Context, state: State) -> tuple[State, bool]:
    """Draw from the prior. Also says whether enough points are allowed, or no more can be tried."""
    ndim, drawn = run.space.ndim, state.search.survey
    size = min(max(run.sizes.survey, drawn.n), SURVEY_FLOATS // ndim, run.target.calls_left // 6)
    size = min(size, run.sizes.longest_survey - drawn.n)
    draws = Cloud.evaluate(run.space.sample(max(size, 1), run.rng), run.target)
    drawn = drawn.adding(draws.weighted(draws.log_l), run.rng)
    exhausted = drawn.n >= run.sizes.longest_survey or run.target.calls_left < 12
    if exhausted and not drawn.n_allowed:
        raise NothingAllowedError(
            f"The likelihood was -inf at all {drawn.n:,} points tried from the prior (values of "
            "-1e30 or less count as -inf). Check it, or narrow the prior to where it is allowed."
        )
    enough = exhausted or drawn.n_allowed >= min(FEWEST_ALLOWED, drawn.n)
    return state.with_search(
        survey=drawn, scattered=drawn.n, trail=drawn.kept.weighted(0.0)
    ), enough


def adopt(run: Context, state: State) -> State:
    """Take the draws among the leads as the first sample of the posterior."""
    given = given_cloud(state.search.leads).thinned(kept_size(run.space.ndim), run.rng)
    walkers = given.resampled(run.sizes.test_chains, run.rng)
    if not len(walkers := Cloud.evaluate(walkers.z, run.target).allowed()):
        raise NothingAllowedError(
            "The likelihood is -inf at the draws, so they are not from this model."
        )
    seed = _first_fit(run, pool := given.distinct().counted(0.5))
    log_z = np.median(
        walkers.log_p - Proposal.of([seed], np.empty(0)).log_density(run.space, walkers.z)
    )
    state = state.with_fit(walkers=walkers, pool=pool, pool_log_z=float(log_z), seeds=(seed,))
    return state if state.search.leads.searched else _climb_from_walkers(run, state)


def follow_guesses(run: Context, state: State) -> State:
    """Climb from the best few points of each guess."""
    guesses, peaks = state.search.leads.guesses, state.search.peaks
    tried = Cloud.evaluate(np.vstack(guesses), run.target)
    sets = np.split(np.arange(len(tried)), np.cumsum([len(each) for each in guesses])[:-1])
    best = [rows[np.argsort(-tried.log_l[rows])[:CLIMBS_PER_GUESS]] for rows in sets]
    if len(starts := tried[np.concatenate(best)].allowed().z):
        allowance = Allowance(CLIMBING_SHARE)
        peaks += climb(run.space, run.target, starts, peaks, allowance, bases=GUESS_WIDTH)
    return state.with_search(peaks=peaks)


def _climb_from_walkers(run: Context, state: State) -> State:
    space, target, peaks, walkers = run.space, run.target, state.search.peaks, state.fit.walkers
    starts = tops(walkers, state.fit.seeds[0], space)
    peaks += climb(space, target, starts, peaks, Allowance(1 / 4))
    if peaks.tower_over(walkers) and target.calls_left > 20 * space.ndim**2:
        peaks += part_way_up(space, target, peaks, starts[:1])
    return state.with_search(peaks=peaks)


def given_cloud(leads: Leads) -> Cloud:
    """The draws among the leads. Their likelihoods are not known."""
    assert leads.draws is not None
    log_w = np.zeros(len(leads.draws)) if leads.log_weights is None else leads.log_weights
    return Cloud(leads.draws, np.full(len(log_w), np.nan), log_w)[np.isfinite(log_w)]


def can_temper(run: Context, state: State) -> bool:
    """Whether the budget allows the next step. With no peak to fall back on, it must be tried."""
    begun = state.search.tempering is not None
    cost = 20 * _particles(run) if begun else FEWEST_PARTICLES * CALLS_PER_PARTICLE / 2
    return run.target.calls_left >= cost or not len(state.search.peaks)


def _usual_particles(run: Context) -> int:
    return run.sizes.particles + 10 * run.space.ndim


def _particles(run: Context) -> int:
    affordable = max(FEWEST_PARTICLES, run.target.calls_left // CALLS_PER_PARTICLE)
    return min(_usual_particles(run), affordable)


def temper(run: Context, state: State) -> tuple[State, bool]:
    """One step from the prior toward the posterior. Also says whether it has arrived."""
    search, size = state.search, _particles(run)
    last = search.tempering or tempering.begin(
        search.survey.kept.weighted(0.0), float(np.log(search.survey.n_allowed / search.survey.n))
    )
    stepped = tempering.advance(last, run.space, run.target, search.peaks, size, run.rng)
    particles = stepped.particles
    trail = search.trail + particles.subset(TRAIL_PER_STEP, run.rng)
    state = state.with_search(
        tempering=stepped,
        trail=trail.subset(LONGEST_TRAIL, run.rng),
        cut_short=search.cut_short or 2 * size < _usual_particles(run),
    )
    if stepped.beta < 1:
        return state, False
    state = state.with_search(rounds=0, dry_rounds=0, settled=False).with_fit(
        walkers=particles,
        pool=particles.counted(1 - stepped.worst_memory / 1.5),
        pool_log_z=stepped.log_z,
        seeds=(stepped.piece,),
        step=stepped.step,
    )
    return _climb_from_walkers(run, state), True


def last_climbs(run: Context, state: State) -> State:
    """Where tempering cannot be afforded, climbs are the last chance of a higher peak."""
    seen, peaks = state.search.broad_sample.distinct(), state.search.peaks
    already_climbed = 1 if state.search.tempering is None else 0
    allowance, for_measuring = Allowance(CLIMBING_SHARE), run.target.calls_left // 3
    # One at a time, so that the budget leaves some climbs finished and not all of them half-way.
    for start in seen.z[np.argsort(-seen.log_p)][already_climbed:LAST_CLIMBS]:
        peaks += climb(run.space, run.target, start[None], peaks, allowance, bases=FIRST_WIDTH)
        if allowance.ran_out or run.target.calls_left < for_measuring:
            break
    return state.with_search(peaks=peaks, cut_short=True)


def without_false_modes(run: Context, state: State) -> State:
    """If the search found far more mass than tempering did, its particles are no posterior sample.

    Those far below the top would stay there as test chains, and pass for mass that the draws miss.
    """
    search, fit = state.search, state.fit
    summits = search.peaks[search.peaks.converged]
    if not len(summits) or summits.log_z < fit.pool_log_z + DWARFED:
        return state
    if search.leads.draws is not None:
        return state  # Their likelihoods are not known.
    floor = summits.log_p[0] - DWARFED - run.space.ndim
    walkers, pool, typical = (c[c.log_p > floor] for c in (fit.walkers, fit.pool, search.typical))
    state = state.with_search(typical=typical)
    if 2 * len(walkers) < len(fit.walkers) or not len(pool):
        return state.with_fit(walkers=walkers[:0], pool=pool[:0], seeds=(), pool_log_z=-np.inf)
    return state.with_fit(walkers=walkers, pool=pool)


def with_angles_turned(run: Context, state: State) -> State:
    """Move all that the search has found to latents in which no main peak is cut in two."""
    search, fit = state.search, state.fit
    modes = search.peaks.main(search.peaks.log_z)
    if search.cells is not None or fit.sampler is not None:
        return state  # These densities are tied to the latents as they are.
    if not len((turn := best_turn(run.space, run.target, modes)).columns):
        return state
    # The ends of the prior had distorted these peaks, so they are climbed again.
    target, peaks = TurnedTarget(run.target, turn), turn.peaks(search.peaks)
    first, rest = peaks[:MOST_COMPONENTS], peaks[MOST_COMPONENTS:]
    climbed = climb(run.space, target, first.z, rest[:0], Allowance(1 / 8), bases=first.roots)
    state = replace(state, turn=turn).with_search(
        peaks=rest + (climbed if climbed.log_z > first.log_z - 1 else first),
        survey=replace(search.survey, kept=turn.cloud(search.survey.kept)),
        typical=turn.cloud(search.typical),
        tempering=search.tempering
        and replace(search.tempering, particles=turn.cloud(search.tempering.particles)),
    )
    if not len(pool := turn.cloud(fit.pool)):
        return state
    return state.with_fit(
        walkers=turn.cloud(fit.walkers), pool=pool, seeds=(_first_fit(run, pool),)
    )


def _first_fit(run: Context, pool: Cloud) -> Piece:
    seed = tempering.prior_piece(run.space.ndim)
    return fit_plain(run.space, pool.subset(LONGEST_TRAIL, run.rng), [seed], False)


def with_laplace_proposal(run: Context, state: State) -> State:
    piece = state.search.peaks.piece(run.space)
    proposal = Proposal.of([piece], reach_of(state.search.peaks.z))
    return state.with_fit(seeds=(piece.normalised(),), sampler=Sampler(proposal))
