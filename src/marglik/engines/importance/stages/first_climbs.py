"""The stage that climbs from the survey, and judges whether its peaks can do without tempering."""

import numpy as np

from marglik.engines.importance.modes.multistart import blind_climbs, multistart
from marglik.engines.importance.modes.peaks import (
    CROWD,
    FIRST_WIDTH,
    Allowance,
    Peaks,
    climb,
    has_slab,
)
from marglik.engines.importance.proposals.proposal import Proposal, reach_of
from marglik.engines.importance.samplers.sampler import Sampler
from marglik.engines.importance.settings import (
    CLIMBING_SHARE,
    DISCOVERY,
    DWARFED,
    FEW_PEAKS,
    MOST_TEMPERED_DIMENSIONS,
    SWEPT_DIMENSIONS,
)
from marglik.engines.importance.state import Context, State
from marglik.numerics.weights import effective_size

CLOSE_EFFICIENCY = 0.85
SHARE_BEFORE_A_SWEEP = 0.4  # of a round's climbs; the sweep will offer better starts


def climb_count(run: Context, rounds: int) -> int:
    """More where they are cheap: a climb's cost grows with the square of the dimension."""
    cheapness = np.clip(8 / run.space.ndim, 0.5, 3)
    return int(run.sizes.climbs * cheapness * min(1 + rounds * cheapness, 4))


def may_go_straight(run: Context, state: State) -> bool:
    """Whether a user's guess has led a quick run to a peak that dwarfs all else in sight."""
    search = state.search
    is_allowed = run.sizes.is_brief and search.leads.are_informed
    return is_allowed and search.peaks.log_z > search.survey.log_z + DWARFED


def climbed(run: Context, state: State) -> State:
    space, target, trail = run.space, run.target, state.search.trail
    allowance = Allowance(CLIMBING_SHARE)
    peaks, start = state.search.peaks, trail.z[[trail.log_p.argmax()]]
    peaks += climb(space, target, start, peaks, allowance, bases=FIRST_WIDTH)
    state = state.with_search(peaks=peaks)
    if not _may_be_plain(run, state):
        return state
    count = fewest = int(climb_count(run, 0) * SHARE_BEFORE_A_SWEEP)
    if run.sizes.is_brief:  # There may be no sweep.
        count, fewest = run.sizes.climbs, run.sizes.climbs // 2
    peaks += multistart(space, target, peaks, trail, count, allowance, run.rng, fewest=fewest)
    made = 0
    while _are_few(run, peaks):
        found, count = blind_climbs(
            space, target, peaks, len(peaks.main(peaks.log_z)), made, allowance, run.rng
        )
        peaks, made = peaks + found, made + count
        if not len(found):
            break
    is_cut_short = allowance.ran_out and _are_few(run, peaks)
    return state.with_search(peaks=peaks, blind_starts=made, cut_short=is_cut_short)


def judged(run: Context, state: State) -> tuple[State, bool]:
    """Also says whether the peaks are few, nearly Gaussian, and stand on no broad base."""
    space, peaks = run.space, state.search.peaks
    if not _may_be_plain(run, state) or not _are_few(run, peaks):
        return state, False
    state = state.with_search(plain_log_z=peaks.log_z)
    if space.ndim <= MOST_TEMPERED_DIMENSIONS:
        sampler = Sampler(Proposal.of([peaks.piece(space)], reach_of(peaks.z)))
        size = max(1, min(run.sizes.laplace_trial, run.target.calls_left // 4))
        trial = sampler.draw(space, run.target, size, run.rng)
        # So few draws cannot measure the tail of the weights, which later fits will mend.
        misses = np.sort(trial.log_w)[[size // 2, size * 9 // 10]] - peaks.log_z
        if not (np.abs(misses) < run.sizes.laplace_miss).all():
            return state, False
        state = state.with_search(trial=trial)
    return state, not has_slab(space, run.target, peaks, run.sizes.rays, run.rng)


def is_left_at_one(run: Context, state: State) -> bool:
    """Whether a quick run has met nothing but one closely Gaussian peak."""
    search, trial = state.search, state.search.trial
    is_close = trial is None or effective_size(trial.log_w) > CLOSE_EFFICIENCY * len(trial)
    return run.sizes.is_brief and search.tempering is None and len(search.peaks) == 1 and is_close


def is_still_plain(run: Context, state: State) -> bool:
    """A landscape that hid its main peak from the first climbers may be hiding more."""
    search = state.search
    is_known = search.peaks.log_z < search.plain_log_z + DISCOVERY and not search.is_scanned
    return len(search.peaks) == 1 or (is_known and _are_few(run, search.peaks))


def _may_be_plain(run: Context, state: State) -> bool:
    peaks = state.search.peaks
    if run.sizes.always_temper or run.space.is_discrete.any() or not peaks.converged.any():
        return False
    return peaks.log_z > state.search.survey.log_z - DWARFED


def _are_few(run: Context, peaks: Peaks) -> bool:
    """Whether the climbers keep to a few summits. If they do not, many more are unseen."""
    ndim = run.space.ndim
    if ndim > MOST_TEMPERED_DIMENSIONS:
        return bool(peaks.converged[0] and (peaks.log_masses[1:] < peaks.log_z - ndim).all())
    are_summits = peaks.converged[peaks.log_masses > peaks.log_z - DWARFED - ndim].all()
    return bool(are_summits) and len(peaks) <= (CROWD if ndim <= SWEPT_DIMENSIONS else FEW_PEAKS)
