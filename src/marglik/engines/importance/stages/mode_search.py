"""The stage that looks for further modes by climbing from scattered starts."""

import numpy as np

from marglik.arrays import Bools, Floats
from marglik.engines.importance.modes.multistart import blind_climbs, homes, multistart
from marglik.engines.importance.modes.peaks import (
    CROWD,
    Allowance,
    Explored,
    Peaks,
    climb,
    uncovered,
)
from marglik.engines.importance.modes.sweep import sweep
from marglik.engines.importance.proposals.charts import bounded_chart
from marglik.engines.importance.proposals.proposal import Proposal
from marglik.engines.importance.settings import (
    CLIMBING_SHARE,
    FEW_PEAKS,
    NEGLIGIBLE_MASS,
    RUGGED_ROUNDS,
    SWEPT_DIMENSIONS,
)
from marglik.engines.importance.stages.first_climbs import climb_count, is_left_at_one
from marglik.engines.importance.state import Context, State
from marglik.engines.weighted.cloud import Cloud
from marglik.priors.spaces.space import LatentSpace

MOST_TYPICAL = 3000
RIDGE_SHARE = 0.2
NOISE_PEAK = 0.01  # of the posterior
UNEVEN_DOUBLINGS = 4
LARGEST_SWEEP = 320_000
CHEAP_CLIMB_DIMENSIONS = 5
MOST_FOLLOWED = 4


def search_round(run: Context, state: State) -> State:
    """One round of multistart, with more climbers than the last."""
    space, fit, rounds = run.space, state.fit, state.search.rounds
    search, climbs = state.search, climb_count(run, rounds)
    if rounds and not search.dry_rounds:
        climbs = max(climbs, len(search.peaks.main(search.peaks.log_z)) // 2)
    allowance = Allowance(CLIMBING_SHARE)
    size = _sweep_size(run, state, allowance)
    found, seen = _search_once(run, state, size, climbs, allowance)
    peaks, seeds = search.peaks + found, list(fit.seeds)

    # Climbers stranded along one ridge would pass for new peaks for ever.
    far_off = uncovered(space, found, seeds, fit.pool_log_z + (10 + space.ndim) * (rounds > 0))
    missed = found[far_off | found.converged & uncovered(space, found, seeds, fit.pool_log_z)]
    log_total = np.logaddexp(peaks.log_z, fit.pool_log_z)
    log_negligible = log_total + np.log(NEGLIGIBLE_MASS)
    if len(fit.walkers):
        # Each climber stops at a depth of its own in the neck of a funnel.
        is_slight = missed.log_masses < log_total + np.log(RIDGE_SHARE)
        missed = missed[~(missed.towering(fit.walkers) & is_slight)]
    if search.is_scanned:
        # The draws will sum the noise's countless small peaks, and the steps that strand climbers.
        missed = missed[missed.converged & (missed.log_masses > log_total + np.log(NOISE_PEAK))]
    if missed.log_z > log_negligible:
        missed = _off_known_hills(run, missed, peaks, log_negligible)
    dry = 0 if missed.log_z > log_negligible else search.dry_rounds + 1
    high = seen[seen.log_p > state.typical_floor]
    state = state.with_search(
        peaks=peaks,
        trail=seen[:0],
        typical=(search.typical + high).subset(MOST_TYPICAL, run.rng),
        rounds=rounds + 1,
        dry_rounds=dry,
        scattered=search.scattered + size // 3,
        cut_short=search.cut_short or allowance.ran_out,
    )

    # Where most climbs end at peaks not seen before, one dry round proves little.
    rugged = found.converged.sum() > max(2, climbs / 3)
    uneven, crowded = _are_uneven(space, peaks), len(peaks.main(peaks.log_z)) > CROWD
    # If tempering or a dense sweep lost one mode it may lose more, except in few dimensions.
    lost = dry <= rounds and space.ndim > SWEPT_DIMENSIONS
    lost &= search.tempering is not None or uneven
    wanted = 1 if search.is_scanned else 1 + RUGGED_ROUNDS * (rugged or uneven or crowded) + lost
    # A scan's countless peaks of noise are left to the draws, but not modes that are all alike.
    depth = 5 if not search.is_scanned else 1 if peaks.converged[-1:].all() else 0
    overflowed = peaks.is_full and peaks.log_masses[-1] > peaks.log_masses[0] - depth
    finding = _share_in_modes(missed, peaks, log_total) > max(run.tol, NEGLIGIBLE_MASS)
    settled = dry >= wanted or allowance.ran_out or rounds + 1 >= run.sizes.search_rounds
    return state.with_search(settled=settled, unsettled=overflowed or finding)


def _off_known_hills(run: Context, missed: Peaks, peaks: Peaks, log_negligible: float) -> Peaks:
    """Let stranded climbers go on. Those that reach a known summit were on its ridge."""
    summits, allowance = peaks[peaks.converged], Allowance(1 / 8)
    for _ in range(MOST_FOLLOWED):
        if not len(summits) or missed.log_z < log_negligible or missed.converged[0]:
            break
        if len(climb(run.space, run.target, missed.z[:1], summits, allowance)) or allowance.ran_out:
            break
        missed = missed[1:]
    return missed


def _share_in_modes(missed: Peaks, peaks: Peaks, log_total: float) -> float:
    # Where true peaks can be reached, a climber that stopped short is most likely on a ridge's
    # far end. The proposal will cover it, but it is no sign of more modes.
    stranded = ~missed.converged & (missed.log_masses < log_total + np.log(RIDGE_SHARE))
    modes = missed[~stranded] if peaks.converged[:1].any() else missed
    return float(np.exp(modes.log_z - log_total))


def _sweep_size(run: Context, state: State, allowance: Allowance) -> int:
    """Only a dense sweep hits the narrowest of uneven modes, unless a scan has looked for them."""
    is_dense = not (state.search.is_scanned or run.sizes.is_brief)
    uneven = is_dense and _are_uneven(run.space, state.search.peaks)
    # Several modes suggest more, and with no tempering only the sweep can meet them.
    peaks = state.search.peaks
    is_plural = len(peaks.main(peaks.log_z)) > 1 and run.space.ndim > SWEPT_DIMENSIONS
    doublings = int(is_dense and is_plural and state.search.tempering is None)
    if uneven:
        doublings = UNEVEN_DOUBLINGS + state.search.rounds
    usual = min(run.sizes.sweep * 2**doublings, max(run.sizes.sweep * 4, LARGEST_SWEEP))
    if is_left_at_one(run, state):
        return 0
    size = min(usual, run.target.calls_left // 5)
    allowance.ran_out |= uneven and size < usual / 8
    return size


def _search_once(
    run: Context, state: State, size: int, climbs: int, allowance: Allowance
) -> tuple[Peaks, Cloud]:
    """The new peaks, and the points that the climbers' starts were chosen from."""
    space, target, peaks, seen = run.space, run.target, state.search.peaks, state.search.trail
    if not size and not len(state.fit.walkers):
        return Peaks.none(space.ndim), seen
    if len(peaks) and size:
        seen = sweep(space, target, peaks, state.fit.walkers, size, climbs, run.rng) + seen
    explored = _explored(space, state)
    if run.sizes.is_brief and state.search.tempering is None:
        climbs = max(1, climbs // 2)
    found = latest = multistart(space, target, peaks, seen, climbs, allowance, run.rng, explored)
    # However low a new summit is, its slopes may have crowded out the points that lead elsewhere.
    while latest.converged.any() and len(known := peaks + found) <= FEW_PEAKS:
        fewer = max(1, climbs // 3)
        latest = multistart(space, target, known, seen, fewer, allowance, run.rng, explored)
        found += latest
    modes = _count_modes(space, state, peaks + found)
    made = 0 if state.search.rounds else state.search.blind_starts
    more, _ = blind_climbs(space, target, peaks + found, modes, made, allowance, run.rng, explored)
    return found + more, seen


def _count_modes(space: LatentSpace, state: State, peaks: Peaks) -> int:
    """At least this many modes matter, by the peaks or by the particles' clusters."""
    count = len(peaks.main(peaks.log_z))
    if not len(state.fit.walkers):
        return count
    held = homes(space, state.fit.seeds[0], state.fit.walkers)[1].max() + 1
    peaks = peaks[peaks.log_masses > peaks.log_z - 5]
    return max(
        count, held + uncovered(space, peaks, list(state.fit.seeds), state.fit.pool_log_z).sum()
    )


def _are_uneven(space: LatentSpace, peaks: Peaks) -> bool:
    """Do separate modes differ much in width? Then a still narrower one may lie unseen."""
    modes = peaks.main(peaks.log_z)
    if len(modes) < 2:
        return False
    laplace = modes.in_chart(space, bounded_chart(space))
    widest = laplace.log_volumes.argmax()
    apart = laplace.squared_distances(laplace.means)[widest] > 10 + 2 * space.ndim
    return bool(
        (laplace.log_volumes[apart] < laplace.log_volumes[widest] - 1 - space.ndim / 3).any()
    )


def _explored(space: LatentSpace, state: State) -> Explored | None:
    """A test for points in the bulk of the particles, from where climbing would teach nothing."""
    if not len(state.fit.walkers) or space.ndim <= CHEAP_CLIMB_DIMENSIONS:
        return None
    proposal = Proposal.of(list(state.fit.seeds), np.empty(0))
    floor = np.quantile(state.fit.walkers.log_p, 0.1)
    log_q = proposal.log_density(space, state.fit.walkers.z)
    thinnest, heaviest = (
        np.quantile(log_q, 0.05),
        np.quantile(state.fit.walkers.log_p - log_q, 0.95),
    )

    def explored(z: Floats, log_p: Floats) -> Bools:
        log_q = proposal.log_density(space, z)
        return (log_p > floor) & (log_q > thinnest) & (log_p - log_q < heaviest + 1)

    return explored
