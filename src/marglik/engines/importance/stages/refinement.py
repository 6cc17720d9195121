"""The stages that improve the sampler by rounds: a pilot tries it, then it is refitted."""

from dataclasses import replace

import numpy as np

from marglik.engines.contract import BudgetSpent
from marglik.engines.importance.checks.audit import UNUSABLE_K
from marglik.engines.importance.cloud import Cloud
from marglik.engines.importance.modes.peaks import CROWD, Allowance, Peaks, climb, uncovered
from marglik.engines.importance.proposals.balancing import balanced
from marglik.engines.importance.proposals.fitting import fit_pieces
from marglik.engines.importance.proposals.network_piece import network_in
from marglik.engines.importance.proposals.proposal import Piece, Proposal, reach_of
from marglik.engines.importance.proposals.warps import Affine
from marglik.engines.importance.running_estimate import Tally
from marglik.engines.importance.samplers.sampler import Sampler
from marglik.engines.importance.state import Context, Stage, State
from marglik.numerics.clustering import MOST_COMPONENTS
from marglik.numerics.weights import effective_size, log_sum, normalised

AIM = 0.72  # of tol: a pilot's variance is uncertain, and the audit adds to the error
LOOSEST_FIT = 0.01  # a tol; rougher fits miss ground that neither draws nor witnesses reveal
MOST_FITS = 12
WIDE_FITS = (2, 3, 5, 8)  # rotations are costly, so once they lose they are seldom retried
ROUND_GROWTH = 1.5
LARGEST_ROUND = 30_000
HEAVY_WEIGHT = 4.0  # relative to the mean
LARGEST_DRAW_SHARE = 0.15
MOST_COPIES = 500
SPREADING_MOVES = 4
PROGRESS = 0.75  # a round that keeps more of the variance than this has stalled
POOR_EFFICIENCY = 0.02  # below it, chains teach the fit more than draws do
GOOD_VARIANCE = 8.0
ANNEALING_VARIANCE = 300.0  # above it, annealed draws are cheaper than plain ones
NET_SHARE = 0.1  # of the Laplace approximations, relative to the fit
CROWD_SHARE = 2.0  # the same, where modes are too many to fit
MOST_OUTLIER_DIMENSIONS = 40
OUTLIER_CLIMBS = 3
FIRST_ANNEALING_MOVES = 24
MOST_ANNEALING_MOVES = 5000
ANNEALING_PILOT = 250
ANNEALED_LOG_VARIANCE = 1.2
MOST_TRAINED_DIMENSIONS = 64
FEWEST_TRAINING_CALLS = 15_000
POOR_VARIANCE = 5.0  # mixtures that keep more than this after two fits seldom lose it
FAIR_VARIANCE = 0.5  # below it, the network has too little to gain
TRAINING_ROUND_DRAWS = 70_000  # a round of training costs about as much as this many draws
MOST_TRAINING_ROUNDS = 16
NEGLECTED_WEIGHT = 20.0  # relative to the mean
SETTLED_GAIN = 1.5  # of tol
UNLEARNT_SHARE = 0.5  # of the last round's gain; what later rounds add is seldom more


def draws_needed(run: Context, pilot: Tally, cost: int = 1) -> float:
    """Never fewer than the pilot, which grows with the trouble that the posterior has given."""
    smallest = max(
        run.sizes.smallest_measure // cost, pilot.n, min(300 * (1 + pilot.variance), 1e5)
    )
    return max(pilot.variance / (AIM * run.tol) ** 2, smallest)


def _round_size(run: Context, state: State) -> int:
    growth = ROUND_GROWTH ** max(state.fits - 1, 0)
    return int(min(max(run.sizes.pilot, 30 * run.space.ndim) * growth, LARGEST_ROUND))


def pilot(run: Context, state: State) -> State:
    """Try the proposal, and decide whether a better one would repay its cost."""
    assert state.sampler is not None
    run = replace(run, tol=min(run.tol, LOOSEST_FIT))
    size = min(_round_size(run, state), run.target.calls_left // 4)
    if size < 10:
        raise BudgetSpent
    draws = state.sampler.draw(run.space, run.target, size, run.rng)
    network = network_in(state.sampler.proposal)
    tally = Tally.empty(run.space.ndim).adding(draws, run.rng)
    variances = (*state.variances, tally.variance)
    state = replace(state, pilot=tally, variances=variances)

    needed, gained = draws_needed(run, tally), _gained(run, state)
    steady = tally.tail_error < max(tally.sampling_error, run.tol)
    steady &= tally.effective_size > size / 30
    if network:
        good = network.rounds > 1 and needed <= TRAINING_ROUND_DRAWS + size
        good &= gained < SETTLED_GAIN * run.tol
        stalled = len(variances) > 6 and min(variances[-3:]) > PROGRESS * min(variances[:-3])
        stalled |= network.rounds >= MOST_TRAINING_ROUNDS
    else:
        # A refit costs about as much as some thousands of draws, and more as the rounds go on.
        cost = 5 * size + 250 * max(run.space.ndim, 10) * state.fits * max(1, state.fits - 2)
        good = needed <= max(cost, run.sizes.smallest_measure)
        stalled = len(variances) > 4 and min(variances[-2:]) > PROGRESS * min(variances[:-2])
        stalled &= needed < 25 * size or tally.effective_size < 20 or len(variances) > 6
        stalled |= state.fits >= MOST_FITS
    state = replace(state, unlearnt=0.0 if stalled else UNLEARNT_SHARE * gained)
    if steady and good:
        return replace(state, stage="audit")
    if not (stalled or run.target.calls_left < 4 * size):
        return replace(state, stage=next_fit(run, state))
    # Annealing also shortens a heavy tail, which more draws would do only slowly.
    lumpy = tally.variance * (3 if tally.k > UNUSABLE_K else 1) > ANNEALING_VARIANCE
    return replace(state, stage="anneal" if lumpy else "audit")


def _gained(run: Context, state: State) -> float:
    """The share of the posterior that the pilot reaches and the proposal before it neglected.

    The network creeps along a ridge, and its weights look even all the while. Only when it stops
    gaining ground is there reason to think that none is left.
    """
    draws, tally = state.pilot.kept, state.pilot
    if state.replaced is None or not tally.n_allowed:
        return 0.0
    log_w = draws.log_p - state.replaced.log_density(run.space, draws.z)
    return float(normalised(draws.log_w) @ (log_w > tally.log_z + np.log(NEGLECTED_WEIGHT)))


def next_fit(run: Context, state: State, failed: bool = False) -> Stage:
    """Mixtures take far less time than the network, so they get a few rounds first."""
    assert state.sampler is not None
    if not state.pilot.n_allowed:
        return "fit"
    if network_in(state.sampler.proposal):
        return "train"
    fitting = 1 < run.space.ndim <= MOST_TRAINED_DIMENSIONS
    affordable = run.target.calls_left > FEWEST_TRAINING_CALLS
    variance = min(state.variances[-2:], default=0.0)
    tried = state.fits >= 2 and variance > max(POOR_VARIANCE, run.space.ndim / 3)
    tried |= (state.fits >= 4 and failed) or (state.fits >= 6 and variance > FAIR_VARIANCE)
    return "train" if fitting and affordable and tried else "fit"


def _pooled(run: Context, state: State) -> State:
    """Add the pilot's draws to the pool, which counts for less if they found more mass."""
    tally, pool, size = state.pilot, state.pool, _pool_size(run, state)
    draws = _heavy_draws_spread(run, state).thinned(size, run.rng).counted()
    pool = pool.weighted(pool.log_w + np.log(0.6) - max(0, tally.log_z - state.pool_log_z))
    pool = (pool + draws).thinned(size, run.rng)
    pool = pool.weighted(np.minimum(pool.log_w, 0.0)) if len(pool) < size else pool.counted()
    return replace(state, pool=pool, pool_log_z=max(tally.log_z, state.pool_log_z - 1))


def _heavy_draws_spread(run: Context, state: State) -> Cloud:
    """Share each heavy draw's weight among copies, and let them wander apart.

    The weights stay right, and the fit sees the shape of the ground that the proposal neglects.
    """
    draws, tally = state.pilot.kept, state.pilot
    # Truncating the weights (Ionides 2008) keeps one draw from deciding the fit.
    draws = draws.weighted(np.minimum(draws.log_w, tally.log_total + np.log(LARGEST_DRAW_SHARE)))
    log_ceiling = tally.log_z + np.log(max(HEAVY_WEIGHT, tally.n / MOST_COPIES))
    heavy = draws.log_w > log_ceiling
    log_mass = log_sum(draws.log_w[heavy])
    copies = min(int(2 * np.exp(log_mass - log_ceiling)), run.target.calls_left // 50)
    if copies < 10:
        return draws.weighted(np.minimum(draws.log_w, log_ceiling + 1))
    start = draws[heavy].resampled(copies, run.rng)
    chains = state.chains(run, start)
    chains.scatter(SPREADING_MOVES + run.space.ndim // 2)
    return draws[~heavy] + chains.cloud.weighted(log_mass - np.log(copies))


def _pool_size(run: Context, state: State) -> int:
    return min(max(2500, _round_size(run, state)) + 60 * run.space.ndim, 16_000)


def fit(run: Context, state: State) -> State:
    space, tally = run.space, state.pilot
    if tally.n_allowed:
        outliers = tally.kept[np.argsort(-tally.kept.log_w)[:OUTLIER_CLIMBS]]
        state = climb_outliers(run, state, outliers[outliers.log_w > tally.log_z + np.log(100)])
    collapsed = tally.effective_size < min(POOR_EFFICIENCY * tally.n, 10 + 2 * space.ndim)
    # After good pilots, a collapse is one outlier, and no reason to throw the pool away.
    if tally.n and collapsed and not _had_good_pilot(state):
        state = _walked(run, state)
    elif tally.n:
        state = _pooled(run, state)
    ambitious = state.fits > 1 and (tally.variance > 1.5 or state.fits > 3)
    wide = ambitious and (state.fits in WIDE_FITS or _is_rotated(state))
    pool = _without_small_modes(run, state)
    pieces = fit_pieces(space, pool, _seeds(run, state), ambitious, wide, run.rng)
    reached = np.vstack([state.pool.z, state.walkers.z, _notable_peaks(run, state).z])
    proposal = Proposal.of(pieces + safety_net(run, state, pieces), reach_of(reached))
    plain = (pieces[0].normalised(),)
    known = state.pool[np.isfinite(state.pool.log_l)]
    if state.sampler is not None and state.fits > 1 and len(known):
        proposal = balanced(space, proposal, state.sampler.proposal.mixtures, known)
    return replace(
        state, stage="pilot", seeds=plain, sampler=Sampler(proposal), fits=state.fits + 1
    )


def _had_good_pilot(state: State) -> bool:
    about_right = state.pilot.log_z < state.pool_log_z + 1
    return about_right and min(state.variances, default=np.inf) < GOOD_VARIANCE


def _seeds(run: Context, state: State) -> list[Piece]:
    """The last mixture, with a component for each peak that has none of its own."""
    space, seeds, peaks = run.space, list(state.seeds), _notable_peaks(run, state)
    if not state.pilot.n:
        modes = peaks.main(state.pool_log_z)[:MOST_COMPONENTS]
        # Climbers tell modes apart better than a few hundred particles do.
        if len(modes) > 1:
            return [modes.piece(space).scaled(-modes.log_z), *(seed.scaled(-4.0) for seed in seeds)]
        return seeds
    missed = peaks[uncovered(space, peaks, seeds, state.pool_log_z)][:MOST_COMPONENTS]
    if len(missed):
        seeds.append(missed.piece(space).scaled(-np.logaddexp(state.pool_log_z, missed.log_z)))
    return seeds


def safety_net(run: Context, state: State, fitted: list[Piece]) -> list[Piece]:
    """Laplace approximations, so that no fit can forget a mode that a climber found."""
    space, peaks, net = run.space, _notable_peaks(run, state), []
    modes = peaks.main(state.pool_log_z)
    if len(modes) > 1:
        share = CROWD_SHARE if len(modes) > CROWD else NET_SHARE
        net.append(modes.piece(space).scaled(np.log(share) - modes.log_z))
    covering = fitted + net if len(modes) > CROWD else fitted
    missed = peaks[uncovered(space, peaks, covering, state.pool_log_z)]
    if len(missed):
        # At first, small modes get more than their share of draws, so that a fit can learn them.
        log_shares = np.minimum(missed.log_masses - state.pool_log_z, 0.0)
        log_shares = np.maximum((0.7 if state.fits < 2 else 1.0) * log_shares, np.log(1e-3))
        log_shares -= max(0.0, float(log_sum(log_shares)) - np.log(0.3 if state.pilot.n else 1.0))
        net.append(missed.piece(space).scaled(log_shares - missed.log_masses))
    return net


def _is_rotated(state: State) -> bool:
    pieces = state.sampler.proposal.mixtures if state.sampler else []
    frames = [piece.warps[0] for piece in pieces if len(piece.warps) > 1]
    return any(isinstance(frame, Affine) and frame.root[0, 1:].any() for frame in frames)


def _without_small_modes(run: Context, state: State) -> Cloud:
    """Points too few to fit would only blur another component, so their peak speaks for them."""
    pool, peaks, ndim = state.pool.distinct(), state.peaks, run.space.ndim
    counts = np.exp(peaks.log_masses - state.pool_log_z + log_sum(pool.log_w))
    small = peaks[peaks.converged & (counts < 10 + 2 * ndim) & (counts > 1e-3)]
    if not len(small):
        return pool
    piece = small.piece(run.space)
    drops = piece.gaussians.squared_distances(piece.to_base(run.space, pool.z)[0]) / 2
    claimed = ((drops < 10 + 2 * ndim) & (pool.log_p < small.log_p[:, None] + 0.5)).any(axis=0)
    return pool if claimed.mean() > 0.3 else pool[~claimed]


def _notable_peaks(run: Context, state: State) -> Peaks:
    # A Laplace mass is only a guess, and a worse one in more dimensions.
    peaks, floor = state.peaks, state.pool_log_z - 8 - run.space.ndim / 4
    return peaks[(peaks.log_masses > floor) & (peaks.converged | (state.fits < 3))]


def climb_outliers(run: Context, state: State, outliers: Cloud) -> State:
    """A huge weight may be the edge of a mode that the scouts missed."""
    climbable = state.peaks.converged.sum() >= 0.3 * len(state.peaks)
    if not len(outliers) or run.space.ndim > MOST_OUTLIER_DIMENSIONS or not climbable:
        return state
    return climb_from(run, state, outliers)


def climb_from(run: Context, state: State, starts: Cloud) -> State:
    """Add the new peaks that these points lead to."""
    found = climb(run.space, run.target, starts.z, state.peaks, Allowance(1 / 8))
    return replace(state, peaks=state.peaks + found)


def _walked(run: Context, state: State) -> State:
    """Replace the pool with the states of Markov chains, for when draws have collapsed."""
    space, size = run.space, run.sizes.particles + 5 * run.space.ndim
    fresh = size // 4 if len(state.walkers) else size
    start = state.walkers.resampled(size - fresh, run.rng) if fresh < size else state.walkers
    if state.pilot.n_allowed:
        start += state.pilot.kept.resampled(fresh, run.rng)
    if not len(start):
        start = Cloud.evaluate(state.peaks.z[:1], run.target).resampled(size, run.rng)
    chains, step = state.chains(run, start), state.step
    looks = 2 + min(2 * state.fits, _pool_size(run, state) // size - 1)
    moves = max(2, min(10 + space.ndim // 4, run.target.calls_left // (4 * looks * size)))
    pool = Cloud.empty(space.ndim)
    for look in range(looks):
        step, _, memory = chains.mix(step, 0.4, moves)
        if look:
            pool += chains.cloud.weighted(np.log(max((1 - memory) / (1 + memory), 1 / (looks - 1))))
    log_z = max(state.pilot.log_z, state.pool_log_z)
    return replace(state, walkers=chains.cloud, pool=pool, pool_log_z=log_z, step=step)


def anneal(run: Context, state: State) -> State:
    """Where no proposal fits, lengthen an annealing path from it until the weights are even."""
    assert state.sampler is not None
    moves = FIRST_ANNEALING_MOVES
    if len(state.sampler.steps):
        wanted = _log_variance(state.pilot) / ANNEALED_LOG_VARIANCE
        moves = int(len(state.sampler.steps) * np.clip(1.2 * wanted, 1.5, 8))
    most = min(MOST_ANNEALING_MOVES, run.target.calls_left // (6 * ANNEALING_PILOT))
    if most <= max(len(state.sampler.steps), 4):
        return replace(state, stage="audit")
    sampler, draws = state.sampler.tuned(
        run.space, run.target, ANNEALING_PILOT, min(moves, most), run.rng
    )
    tally = Tally.empty(run.space.ndim).adding(draws, run.rng)
    even = _log_variance(tally) < 1.5 * ANNEALED_LOG_VARIANCE
    even |= effective_size(tally.kept.log_w) > 0.3 * tally.n_allowed
    return replace(state, stage="audit" if even else "anneal", sampler=sampler, pilot=tally)


def _log_variance(tally: Tally) -> float:
    """Judged from the upper half, since chains that end badly cost little."""
    if tally.n_allowed < 10:
        return np.inf
    middle, upper = np.quantile(tally.kept.log_w, [0.5, 0.95])
    return float(((upper - middle) / 1.645) ** 2)
