"""The peaks' Laplace approximations, which stand beside any fit."""

from dataclasses import replace

import numpy as np

from marglik.engines.importance.modes.peaks import CROWD, Allowance, Peaks, climb, uncovered
from marglik.engines.importance.proposals.proposal import Part, Piece
from marglik.engines.importance.state import Context, State
from marglik.engines.weighted.cloud import Cloud
from marglik.numerics.gaussians import Gaussians
from marglik.numerics.weights import log_sum

WIDENING = 1.5  # standard deviations, added to a radius of sqrt(ndim)
NET_SHARE = 0.1  # of the Laplace approximations, relative to the fit
CROWD_SHARE = 2.0  # the same, where modes are too many to fit
CELL_SHARE = 4.0  # the same, for cells that hold all of the mass
MOST_OUTLIER_DIMENSIONS = 40
OUTLIER_CLIMBS = 3
SCANNED_DEPTH = 16.0  # nats below the posterior's mass


def safety_net(run: Context, state: State, pieces: list[Piece]) -> list[Part]:
    """Laplace approximations, so that no fit can forget a mode that a climber found."""
    space, peaks, net = run.space, notable_peaks(run, state), []
    modes = peaks.main(state.fit.pool_log_z)
    if len(modes) > 1:
        share = CROWD_SHARE if len(modes) > CROWD else NET_SHARE
        net.append(modes.piece(space).scaled(np.log(share) - modes.log_z))
    covering = pieces + net if len(modes) > CROWD else pieces
    missed = peaks[uncovered(space, peaks, covering, state.fit.pool_log_z)]
    if len(missed):
        # At first, small modes get more than their share of draws, so that a fit can learn them.
        log_shares = np.minimum(missed.log_masses - state.fit.pool_log_z, 0.0)
        log_shares = np.maximum((0.7 if state.fit.rounds < 2 else 1.0) * log_shares, np.log(1e-3))
        log_shares -= max(
            0.0, float(log_sum(log_shares)) - np.log(0.3 if state.fit.pilot.n else 1.0)
        )
        net.append(missed.piece(space).scaled(log_shares - missed.log_masses))
    if (cells := state.search.cells) is None:
        return [*net]
    return [*net, cells.scaled(np.log(CELL_SHARE) + min(cells.log_z - state.fit.pool_log_z, 0.0))]


def widened(piece: Piece, share: float) -> Piece:
    """A defence against exponential tails, which a few heavy-tailed draws cover too thinly."""
    core, stretch = piece.normalised().gaussians, 1 + WIDENING / np.sqrt(len(piece.chart))
    wide = Gaussians.of(core.log_weights + np.log(share), core.means, stretch * core.roots)
    return replace(piece, gaussians=wide)


def notable_peaks(run: Context, state: State) -> Peaks:
    # A Laplace mass is only a guess, and a worse one in more dimensions.
    peaks, floor = state.search.peaks, state.fit.pool_log_z - 8 - run.space.ndim / 4
    if state.search.is_scanned:  # Hundreds of small peaks add up, and each would trap test chains.
        floor = min(floor, state.fit.pool_log_z - SCANNED_DEPTH)
    return peaks[(peaks.log_masses > floor) & (peaks.converged | (state.fit.rounds < 3))]


def climb_outliers(run: Context, state: State, outliers: Cloud) -> State:
    """A huge weight may be the edge of a mode that the search missed."""
    outliers = outliers[np.argsort(-outliers.log_w)[:OUTLIER_CLIMBS]]
    climbable = state.search.peaks.converged.sum() >= 0.3 * len(state.search.peaks)
    if not len(outliers) or run.space.ndim > MOST_OUTLIER_DIMENSIONS or not climbable:
        return state
    return climb_from(run, state, outliers)


def climb_from(run: Context, state: State, starts: Cloud) -> State:
    """Add the new peaks that these points lead to."""
    found = climb(run.space, run.target, starts.z, state.search.peaks, Allowance(1 / 8))
    return state.with_search(peaks=state.search.peaks + found)
