"""The family for posteriors that mixtures fit badly: gather examples, and train the network."""

import numpy as np

from marglik.arrays import Bools, Floats, Ints
from marglik.engines.importance.families.laplace import safety_net
from marglik.engines.importance.families.pool import HEAVY_WEIGHT
from marglik.engines.importance.modes.peaks import Peaks
from marglik.engines.importance.moves.local import LocalStep
from marglik.engines.importance.proposals.balancing import balanced
from marglik.engines.importance.proposals.charts import bounded_chart, choose_chart, to_chart
from marglik.engines.importance.proposals.descent import trained
from marglik.engines.importance.proposals.fitting import fit_pieces
from marglik.engines.importance.proposals.network import Network
from marglik.engines.importance.proposals.network_piece import NetworkPiece, network_in
from marglik.engines.importance.proposals.proposal import Part, Piece, Proposal, reach_of
from marglik.engines.importance.proposals.warps import Affine
from marglik.engines.importance.samplers.sampler import Sampler
from marglik.engines.importance.settings import FINE_SCAN
from marglik.engines.importance.state import Context, State
from marglik.engines.weighted.cloud import Cloud
from marglik.numerics.clustering import MOST_COMPONENTS, covariance_root, moments
from marglik.numerics.gaussians import Gaussians
from marglik.numerics.weights import log_sum
from marglik.priors.spaces.space import LatentSpace

MOST_DIMENSIONS = 64
FEWEST_CALLS = 15_000
POOR_VARIANCE = 5.0  # mixtures that keep more than this after two fits seldom lose it
FAIR_VARIANCE = 0.5  # below it, the network has too little to gain
STEPS, STEPS_PER_DIMENSION = 160, 12  # of descent, in each round
MOST_EXAMPLES = 60_000
EXAMPLE_FLOATS = 2_500_000
SAMPLE_ROWS = 8000  # of the pool, for the lesser jobs
KEPT_WEIGHT = 0.7  # of earlier examples, at each round
LARGEST_DRAW_SHARE = 0.02
PLAIN_SHARE = 0.1  # of the last plain mixture, whose heavy tails guard the network's
LOOKS = 6  # at each chain
LOOK_STEPS = (0.9, 0.4)
LEANING = 1.3  # the chains' power; above one, they favour what the proposal neglects
LARGEST_NEED = 6.0  # log weight
NARROW_PEAK = 0.02  # of a prior's width
HOME_WIDTHS = 12.0
SLICES = np.array([0.2, 0.5, 0.8])


def suits(run: Context, state: State) -> bool:
    """Mixtures take far less time than the network, so they get a few rounds first."""
    fit, ndim = state.fit, run.space.ndim
    if not fit.pilot.n_allowed or state.search.is_a_forest:
        return False
    if network_in(state.sampler.proposal):
        return True
    variance, failed_a_check = min(fit.variances[-2:], default=0.0), not fit.variances
    tried = fit.rounds >= 2 and variance > max(POOR_VARIANCE, ndim / 3)
    tried |= (fit.rounds >= 4 and failed_a_check) or (fit.rounds >= 6 and variance > FAIR_VARIANCE)
    return tried and 1 < ndim <= MOST_DIMENSIONS and run.target.calls_left > FEWEST_CALLS


def fitted(run: Context, state: State) -> State:
    space, old = run.space, state.sampler.proposal
    state = _with_examples(run, state)
    pool, sample = state.fit.pool, state.fit.pool.thinned(SAMPLE_ROWS, run.rng)
    home, elsewhere = _at_home(state, pool), _pieces_elsewhere(run, state, sample)
    log_share, pool = log_sum(pool.log_w[home]) - log_sum(pool.log_w), pool[home]
    units, steps = 48 if space.ndim <= 16 else 64, STEPS + STEPS_PER_DIMENSION * space.ndim
    last = network_in(old) or NetworkPiece.of(
        _frame(space, sample[_at_home(state, sample)].counted()),
        Network.random(space.ndim, units, run.rng),
        rounds=0,
    )
    x, log_jacobian = last.frame.to_base(space, pool.z)
    log_p = pool.log_p - log_jacobian - state.fit.pool_log_z - log_share
    network = trained(last.network, x, log_p, pool.log_w, steps, run.rng)
    plain = list(state.fit.seeds)
    parts: list[Part] = [
        NetworkPiece.of(last.frame, network, last.rounds + 1).scaled(log_share),
        *(piece.scaled(np.log1p(-np.exp(log_share))) for piece in elsewhere),
        *(piece.scaled(np.log(PLAIN_SHARE)) for piece in plain),
        *safety_net(run, state, plain),
    ]
    proposal = Proposal.of(parts, np.maximum(old.reach, reach_of(state.fit.pool.z)))
    return state.with_fit(
        sampler=Sampler(balanced(space, proposal, old.mixtures, sample)),
        replaced=old,
        variances=state.fit.variances if last.rounds else (),
    )


def _at_home(state: State, cloud: Cloud | Peaks) -> Bools:
    """One network cannot resolve scanned peaks that lie far apart, so it takes the best alone."""
    home, top = np.ones(len(cloud), bool), state.search.peaks[:1]
    for axis in state.search.axes:
        width = np.linalg.norm(top.roots[0, axis.column])
        if top.converged[0] and axis.total > FINE_SCAN and width < NARROW_PEAK:
            home &= np.abs(cloud.z[:, axis.column] - top.z[0, axis.column]) < HOME_WIDTHS * width
    return home if home.any() else ~home


def _pieces_elsewhere(run: Context, state: State, sample: Cloud) -> list[Piece]:
    peaks, others = state.search.peaks, sample[~_at_home(state, sample)]
    peaks = peaks[peaks.converged & ~_at_home(state, peaks)][:MOST_COMPONENTS]
    if len(others) < 10 * run.space.ndim:
        return []
    seeds = [peaks.piece(run.space).normalised()] if len(peaks) else list(state.fit.seeds)
    return fit_pieces(run.space, others.distinct().counted(), seeds, True, False, run.rng)


def _with_examples(run: Context, state: State) -> State:
    """Add the pilot's draws to the pool, and the states of chains sent where the fit is thin."""
    estimate, pool = state.fit.pilot, state.fit.pool[np.isfinite(state.fit.pool.log_l)]
    draws = estimate.kept
    capped = draws.weighted(
        np.minimum(draws.log_w, estimate.log_total + np.log(LARGEST_DRAW_SHARE))
    )
    # Too low a guess does little harm, but too high a one would push the network off the examples.
    log_z = float(log_sum(capped.log_w) - np.log(estimate.n))
    both = sum((c.weighted(c.log_w - log_sum(c.log_w)) for c in (capped, pool)), draws[:0])
    looks = _neglected(run, state, both.thinned(2 * SAMPLE_ROWS, run.rng), log_z)
    light = draws.weighted(np.minimum(draws.log_w, log_z + np.log(HEAVY_WEIGHT))).counted()
    pool = pool.weighted(pool.log_w + np.log(KEPT_WEIGHT)) + light + looks
    size = min(MOST_EXAMPLES, EXAMPLE_FLOATS // run.space.ndim)
    return state.with_fit(pool=pool.thinned(size, run.rng), pool_log_z=log_z)


def _neglected(run: Context, state: State, known: Cloud, log_z: float) -> Cloud:
    """The loss needs no true sample of the posterior, so these chains are free to lean."""
    need = known.log_p - state.sampler.proposal.log_density(run.space, known.z) - log_z
    known = known.weighted(known.log_w + np.clip(need, 0, LARGEST_NEED) / 2)
    count = min(500 + 50 * min(run.space.ndim, 25), 1 + run.target.calls_left // 100)
    chains, looks = state.chains(run, known.resampled(count, run.rng)), known[:0]
    chains.power = LEANING
    for _ in range(LOOKS):
        for step in LOOK_STEPS:
            chains.make(LocalStep(step))
        looks += chains.cloud
    return looks.distinct()


def _frame(space: LatentSpace, cloud: Cloud) -> Piece:
    """Whiten each coordinate given those before it, in the order that the network takes them."""
    counts = np.exp(cloud.log_w)
    chart = choose_chart(space, cloud.z, counts[None], bounded_chart(space))
    y = to_chart(space, cloud.z, chart)[0]
    order = _governing_first(y, counts)
    mean, covariance = moments(y, counts)
    root = covariance_root(covariance, counts.sum())
    lower = np.linalg.qr(root[order].T).R.T
    return Piece(chart, (Affine.of(mean, lower[order.argsort()]),), Gaussians.standard(space.ndim))


def _governing_first(x: Floats, counts: Floats) -> Ints:
    """Order the columns by how far slicing along each one tightens the others."""
    x, spreads = x / np.sqrt(moments(x, counts)[1].diagonal()), np.zeros(x.shape[1])
    for j, column in enumerate(x.T):
        rows = column.argsort()
        for part in np.split(rows, np.cumsum(counts[rows]).searchsorted(counts.sum() * SLICES)):
            covariance = moments(x[part], counts[part])[1]
            others = np.linalg.slogdet(covariance)[1] - np.log(covariance[j, j])
            spreads[j] += counts[part].sum() * others
    return spreads.argsort()
