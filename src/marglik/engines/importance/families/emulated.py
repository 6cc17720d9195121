"""For the first rounds from a peak: fit to as many of the emulator's draws as one likes."""

import numpy as np

from marglik.engines.importance.families.laplace import notable_peaks, safety_net, widened
from marglik.engines.importance.families.pool import HEAVY_WEIGHT
from marglik.engines.importance.proposals.fitting import fit_pieces
from marglik.engines.importance.proposals.proposal import Proposal, reach_of
from marglik.engines.importance.samplers.sampler import Sampler
from marglik.engines.importance.state import Context, State
from marglik.engines.weighted.cloud import Cloud
from marglik.numerics.rows import finite_rows
from marglik.numerics.weights import log_mean

WIDE_SHARE = 0.15  # pilots must show the emulator the tails, and screening spares the waste
MOST_ROUNDS = 3
DRAWS, FITTED_DRAWS = 12_000, 3000
LARGEST_WEIGHT = 30.0  # relative to the mean


def is_early(state: State) -> bool:
    """Whether the run has yet to draw from the posterior by any other means."""
    return not (
        len(state.fit.walkers) or state.fit.rounds >= MOST_ROUNDS or state.measurement.retries
    )


def suits(run: Context, state: State) -> bool:
    return is_early(state) and state.fit.sampler is not None and state.sampler.emulator is not None


def fitted(run: Context, state: State) -> State:
    space, pilot, seeds = run.space, state.fit.pilot, list(state.fit.seeds)
    pieces = fit_pieces(space, _emulated_draws(run, state), seeds, True, False, run.rng)
    # Later families learn from true calls alone.
    draws = pilot.kept.weighted(np.minimum(pilot.kept.log_w, pilot.log_z + np.log(HEAVY_WEIGHT)))
    state = state.with_fit(pool=state.fit.pool + draws.counted(0.5), pool_log_z=pilot.log_z)
    reach = reach_of(np.vstack([state.fit.pool.z, notable_peaks(run, state).z]))
    wide = widened(pieces[0], WIDE_SHARE)
    proposal = Proposal.of([*pieces, wide, *safety_net(run, state, pieces)], reach)
    return state.with_fit(seeds=(pieces[0].normalised(),), sampler=Sampler(proposal))


def _emulated_draws(run: Context, state: State) -> Cloud:
    """Half are wide, to reach ground where the emulator expects mass that no call has met."""
    old, emulator = state.sampler.proposal, state.sampler.emulator
    assert emulator is not None
    source = Proposal.of([*old.pieces, widened(state.fit.seeds[0], 1.0)], old.reach)
    z = source.draw(run.space, DRAWS, run.rng)
    z = z[finite_rows(z)]
    log_w = emulator.log_density(run.space, z) - source.log_density(run.space, z)
    log_w = np.minimum(log_w - log_mean(log_w), np.log(LARGEST_WEIGHT))
    cloud = Cloud(z, np.full(len(z), np.nan), log_w)[np.isfinite(log_w)]
    return cloud.thinned(FITTED_DRAWS, run.rng).counted()
