"""Warped Gaussian mixtures, which are quick to fit and suit most posteriors."""

import numpy as np

from marglik.engines.importance.families.laplace import (
    climb_outliers,
    notable_peaks,
    safety_net,
    widened,
)
from marglik.engines.importance.families.pool import from_chains, with_pilot
from marglik.engines.importance.modes.peaks import uncovered
from marglik.engines.importance.proposals.balancing import balanced
from marglik.engines.importance.proposals.fitting import fit_pieces
from marglik.engines.importance.proposals.proposal import Piece, Proposal, reach_of
from marglik.engines.importance.proposals.warps import Affine
from marglik.engines.importance.samplers.sampler import Sampler
from marglik.engines.importance.state import Context, State
from marglik.engines.weighted.cloud import Cloud
from marglik.numerics.clustering import MOST_COMPONENTS
from marglik.numerics.weights import log_sum

WIDE_FITS = (2, 3, 5, 8)  # rotations are costly, so once they lose they are seldom retried
POOR_EFFICIENCY = 0.02  # below it, chains teach the fit more than draws do
WIDE_SHARE = 0.1
ROUGH_VARIANCE = 1.5  # of Laplace's approximation; above it, the same holds
GOOD_VARIANCE = 8.0


def suits(run: Context, state: State) -> bool:
    return True


def fitted(run: Context, state: State) -> State:
    space, estimate = run.space, state.fit.pilot
    if estimate.n_allowed:
        outliers = estimate.kept
        state = climb_outliers(run, state, outliers[outliers.log_w > estimate.log_z + np.log(100)])
    collapsed = estimate.effective_size < min(POOR_EFFICIENCY * estimate.n, 10 + 2 * space.ndim)
    # After good pilots, a collapse is one outlier, and no reason to throw the pool away.
    is_rough_start = not state.fit.rounds and estimate.variance > ROUGH_VARIANCE
    if estimate.n and (is_rough_start or (collapsed and not _had_good_pilot(state))):
        state = from_chains(run, state)
    elif estimate.n:
        state = with_pilot(run, state)
    ambitious = state.fit.rounds > 1 and (estimate.variance > 1.5 or state.fit.rounds > 3)
    wide = ambitious and (state.fit.rounds in WIDE_FITS or _is_rotated(state))
    pool = _without_small_modes(run, state)
    pieces = fit_pieces(space, pool, _seeds(run, state), ambitious, wide, run.rng)
    reached = np.vstack([state.fit.pool.z, state.fit.walkers.z, notable_peaks(run, state).z])
    proposal = Proposal.of(
        [
            *pieces,
            widened(pieces[0], WIDE_SHARE),
            *safety_net(run, state, pieces),
        ],
        reach_of(reached),
    )
    plain = (pieces[0].normalised(),)
    known = state.fit.pool[np.isfinite(state.fit.pool.log_l)]
    if state.fit.sampler is not None and state.fit.rounds > 1 and len(known):
        proposal = balanced(space, proposal, state.sampler.proposal.mixtures, known)
    return state.with_fit(seeds=plain, sampler=Sampler(proposal))


def _had_good_pilot(state: State) -> bool:
    about_right = state.fit.pilot.log_z < state.fit.pool_log_z + 1
    return about_right and min(state.fit.variances, default=np.inf) < GOOD_VARIANCE


def _seeds(run: Context, state: State) -> list[Piece]:
    """The last mixture, with a component for each peak that has none of its own."""
    space, seeds, peaks = run.space, list(state.fit.seeds), notable_peaks(run, state)
    if not state.fit.pilot.n:
        modes = peaks.main(state.fit.pool_log_z)[:MOST_COMPONENTS]
        # Climbers tell modes apart better than a few hundred particles do.
        if len(modes) > 1:
            return [modes.piece(space).scaled(-modes.log_z), *(seed.scaled(-4.0) for seed in seeds)]
        return seeds
    missed = peaks[uncovered(space, peaks, seeds, state.fit.pool_log_z)][:MOST_COMPONENTS]
    if len(missed):
        seeds.append(missed.piece(space).scaled(-np.logaddexp(state.fit.pool_log_z, missed.log_z)))
    return seeds


def _is_rotated(state: State) -> bool:
    pieces = state.sampler.proposal.mixtures if state.fit.sampler else []
    frames = [piece.warps[0] for piece in pieces if len(piece.warps) > 1]
    return any(isinstance(frame, Affine) and frame.root[0, 1:].any() for frame in frames)


def _without_small_modes(run: Context, state: State) -> Cloud:
    """Points too few to fit would only blur another component, so their peak speaks for them."""
    pool, peaks, ndim = state.fit.pool.distinct(), state.search.peaks, run.space.ndim
    counts = np.exp(peaks.log_masses - state.fit.pool_log_z + log_sum(pool.log_w))
    small = peaks[peaks.converged & (counts < 10 + 2 * ndim) & (counts > 1e-3)]
    if not len(small):
        return pool
    piece = small.piece(run.space)
    drops = piece.gaussians.squared_distances(piece.to_base(run.space, pool.z)[0]) / 2
    claimed = ((drops < 10 + 2 * ndim) & (pool.log_p < small.log_p[:, None] + 0.5)).any(axis=0)
    return pool if claimed.mean() > 0.3 else pool[~claimed]
