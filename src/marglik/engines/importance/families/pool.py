"""Renew the weighted sample that mixtures are fitted to."""

import numpy as np

from marglik.engines.importance.moves.schedule import mix, scatter
from marglik.engines.importance.state import Context, State
from marglik.engines.weighted.cloud import Cloud
from marglik.numerics.weights import log_sum

HEAVY_WEIGHT = 4.0  # relative to the mean
LARGEST_DRAW_SHARE = 0.15
MOST_COPIES = 500
SPREADING_MOVES = 4


def with_pilot(run: Context, state: State) -> State:
    """Add the pilot's draws to the pool, which counts for less if they found more mass."""
    estimate, pool, size = state.fit.pilot, state.fit.pool, _pool_size(run, state)
    draws = _heavy_draws_spread(run, state).thinned(size, run.rng).counted()
    pool = pool.weighted(pool.log_w + np.log(0.6) - max(0, estimate.log_z - state.fit.pool_log_z))
    pool = (pool + draws).thinned(size, run.rng)
    pool = pool.weighted(np.minimum(pool.log_w, 0.0)) if len(pool) < size else pool.counted()
    return state.with_fit(pool=pool, pool_log_z=max(estimate.log_z, state.fit.pool_log_z - 1))


def _heavy_draws_spread(run: Context, state: State) -> Cloud:
    """Share each heavy draw's weight among copies, and let them wander apart.

    The weights stay right, and the fit sees the shape of the ground that the proposal neglects.
    """
    draws, estimate = state.fit.pilot.kept, state.fit.pilot
    # Truncating the weights (Ionides 2008) keeps one draw from deciding the fit.
    draws = draws.weighted(np.minimum(draws.log_w, estimate.log_total + np.log(LARGEST_DRAW_SHARE)))
    log_ceiling = estimate.log_z + np.log(max(HEAVY_WEIGHT, estimate.n / MOST_COPIES))
    heavy = draws.log_w > log_ceiling
    log_mass = log_sum(draws.log_w[heavy])
    copies = min(int(2 * np.exp(log_mass - log_ceiling)), run.target.calls_left // 50)
    if copies < 10:
        return draws.weighted(np.minimum(draws.log_w, log_ceiling + 1))
    start = draws[heavy].resampled(copies, run.rng)
    chains = state.chains(run, start)
    scatter(chains, SPREADING_MOVES + run.space.ndim // 2)
    return draws[~heavy] + chains.cloud.weighted(log_mass - np.log(copies))


def _pool_size(run: Context, state: State) -> int:
    return min(max(2500, state.fit.pilot_size(run)) + 60 * run.space.ndim, 16_000)


def from_chains(run: Context, state: State) -> State:
    """Replace the pool with the states of Markov chains, for when draws have collapsed."""
    space, size = run.space, run.sizes.particles + 5 * run.space.ndim
    fresh = size // 4 if len(state.fit.walkers) else size
    start = (
        state.fit.walkers.resampled(size - fresh, run.rng) if fresh < size else state.fit.walkers
    )
    if state.fit.pilot.n_allowed:
        start += state.fit.pilot.kept.resampled(fresh, run.rng)
    if not len(start):
        start = Cloud.evaluate(state.search.peaks.z[:1], run.target).resampled(size, run.rng)
    chains, step = state.chains(run, start), state.fit.step
    looks = 2 + min(2 * state.fit.rounds, _pool_size(run, state) // size - 1)
    moves = max(2, min(10 + space.ndim // 4, run.target.calls_left // (4 * looks * size)))
    pool = Cloud.empty(space.ndim)
    for look in range(looks):
        step, _, memory = mix(chains, step, 0.4, moves)
        if look:
            pool += chains.cloud.weighted(np.log(max((1 - memory) / (1 + memory), 1 / (looks - 1))))
    log_z = max(state.fit.pilot.log_z, state.fit.pool_log_z)
    return state.with_fit(walkers=chains.cloud, pool=pool, pool_log_z=log_z, step=step)
