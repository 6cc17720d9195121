"""One round of fitting: run the chains in the current map, and learn a better one from them."""

from dataclasses import dataclass, replace

import numpy as np

from marglik.arrays import Floats, Ints
from marglik.engines.gradient.density import Points
from marglik.engines.gradient.hamiltonian import WIDEST_ANGLE, Kernel, reach_of
from marglik.engines.gradient.maps.curvature import curvatures
from marglik.engines.gradient.maps.fitting import fit_transport, refit_transport
from marglik.engines.gradient.maps.hubs import find_hubs
from marglik.engines.gradient.maps.transport import Hubs, Transport, log_normal
from marglik.engines.gradient.settings import (
    ADAPTING,
    CALLS_PER_CHAIN,
    CHAINS,
    FEWEST_LOOKS,
    GOOD_VARIANCE,
    MOST_LOOKS,
    MOST_ROUNDS,
    PROGRESS,
    SAMPLE_FLOATS,
)
from marglik.engines.gradient.state import Context, Fit, Summary
from marglik.engines.gradient.tails import share_unseen
from marglik.numerics.weights import normalised, resample

MOST_ADAPTING = 20
STUCK = 0.3  # an acceptance rate below which draws are not worth keeping yet
TRIAL_DRAWS = 256
PROBES, PROBE_REACH = 192, 0.5  # how many, and how much further from the centre than the draws
WORST_PROBE = 100.0  # its squared miss
# Fitting goes on, for this many rounds, while such a share is so many nats rarer under the map.
PATIENCE, NEGLECTED, NEGLECT = 6, 4e-3, 1.5
# How far the draws may move between rounds, in their standard deviations, and how far the logs of
# those may grow. The hubs are few, so their test can be the stricter.
HUB_DRIFT, HUB_GROWTH = 0.4, 0.2
DRIFT, GROWTH = 1.0, 0.6
# Chains that change more than this need a map that holds far beyond them, and so a plain one.
ON_THE_MOVE, KNOTS = 1.5, 6


@dataclass(frozen=True)
class Draws:
    """Made with a lure into the hubs' tails. `typical` picks rows that are a fair sample."""

    positions: Floats
    slopes: Floats
    log_p: Floats  # over the positions
    log_w: Floats
    weights: Floats
    typical: Ints
    summary: Summary


def refine(run: Context, fit: Fit, floor: float) -> tuple[Fit, bool]:
    """Also whether the chains have settled, and further rounds would gain little.

    A mode whose log mass is surely under `floor` needs no good map.
    """
    kernel, draws = _draw(run, fit)
    now, variance = draws.summary, draws.summary.log_w.var()
    change = np.inf if fit.last is None else _change(fit.last, now, kernel.transport)
    is_steady = change < 1
    allowed = np.clip(run.tol / 5, NEGLECTED, 3 * NEGLECTED)
    is_weary = len(now.unseen) >= PATIENCE or fit.rounds >= 2 * PATIENCE
    is_steady &= is_weary or _share_neglected(draws) + now.share_unseen < allowed
    # Only a map that was probed past the chains can show what lies there.
    is_steady &= fit.is_probed or not len(kernel.transport.hubs) or is_weary
    has_stalled = fit.last is not None and PROGRESS < variance / fit.last.log_w.var() < 1 / PROGRESS
    chains = draws.positions[-CHAINS:].copy()
    fit = replace(fit, kernel=kernel, chains=chains, last=now, rounds=fit.rounds + 1)
    finished = replace(fit, chains=draws.positions[draws.typical[:CHAINS]])
    is_minor = change < ON_THE_MOVE and now.log_w.mean() < floor
    if (
        fit.rounds > MOST_ROUNDS
        or is_minor
        or (is_steady and (has_stalled or variance < GOOD_VARIANCE))
    ):
        return finished, True
    if not (now.spreads > 0).all():
        return fit, False
    transport, is_probed = _learn(run, draws, fit, change > ON_THE_MOVE)
    rows = draws.typical[:TRIAL_DRAWS]
    log_w = draws.log_p[rows] - transport.log_density(draws.positions[rows])
    promised = log_w.var() / now.log_w[:TRIAL_DRAWS].var()
    if is_steady and not promised < PROGRESS:
        return finished, True
    # Chains on the move need a map that has moved with them, even if it is no better.
    if np.isfinite(promised):
        angle = min(2 * kernel.angle, WIDEST_ANGLE)
        kernel = replace(kernel, transport=transport, angle=angle)
        fit = replace(fit, kernel=kernel, is_probed=is_probed)
        fit = fit if is_probed else replace(fit, plain=transport)
    return fit, False


def _draw(run: Context, fit: Fit) -> tuple[Kernel, Draws]:
    kernel = replace(fit.kernel, reach=reach_of(fit.chains), is_lured=True)
    points = kernel.points_at(run.density, fit.chains)
    for done in range(1, MOST_ADAPTING):
        points, chances, _ = kernel.move(run.density, points, run.rng)
        kernel = kernel.adapted(chances.mean())
        if done >= ADAPTING and chances.mean() > STUCK:
            break
    transitions = int(np.clip(CALLS_PER_CHAIN // kernel.steps, FEWEST_LOOKS, MOST_LOOKS))
    looks = int(np.clip(SAMPLE_FLOATS // fit.chains.size, FEWEST_LOOKS, transitions))
    kept, farthest = [], np.zeros(2)
    for left in reversed(range(transitions)):
        points, chances, _ = kernel.move(run.density, points, run.rng)
        kernel = kernel.adapted(chances.mean())
        if left * looks % transitions < looks:
            x, at = points.x, points.positions
            log_p = points.stated + (log_normal(at) if run.density.has_prior else 0)
            lures = kernel.log_lure(x) + np.zeros(CHAINS)
            kept.append((at, points.position_slopes, log_p, points.log_w, lures))
            farthest = np.maximum(farthest, [np.vecdot(x, x).max(), np.abs(x).max()])
    positions, slopes, log_p, log_w, log_lure = map(np.concatenate, zip(*kept, strict=True))
    typical = run.rng.permutation(resample(-log_lure, len(log_lure), run.rng))
    fair, weights = positions[typical], normalised(-log_lure)
    kernel = replace(kernel, reach=reach_of(positions), is_lured=False)
    latest = share_unseen(run.density, kernel, positions[:, kernel.transport.hub_columns], run.rng)
    unseen = (*(fit.last.unseen if fit.last and fit.is_probed else ()), latest)
    summary = Summary(fair.mean(axis=0), fair.std(axis=0), log_w[typical], farthest, unseen)
    return kernel, Draws(positions, slopes, log_p, log_w, weights, typical, summary)


def _share_neglected(draws: Draws) -> float:
    """Of the posterior, that the map makes far too rare for the bulk's misfit to explain."""
    low, middle = np.quantile(draws.summary.log_w, [0.16, 0.5])
    return float(draws.weights @ (draws.log_w > middle + NEGLECT + 4 * (middle - low)))


def _change(before: Summary, now: Summary, transport: Transport) -> float:
    """How far the draws have moved or spread since the last round; under 1 is only noise."""
    drift = np.abs(now.means - before.means) / now.spreads
    growth, hubs = np.abs(np.log(now.spreads / before.spreads)), transport.hub_columns
    changes = [drift / DRIFT, growth / GROWTH, drift[hubs] / HUB_DRIFT, growth[hubs] / HUB_GROWTH]
    return float(np.nan_to_num(np.concatenate(changes).max(), nan=np.inf))


def _learn(run: Context, draws: Draws, fit: Fit, is_moving: bool) -> tuple[Transport, bool]:
    """Also whether it was fitted to probes."""
    fair, old = draws.positions[draws.typical], fit.kernel.transport
    hubs = fit.hubs
    if hubs is None or fit.rounds > 1:
        hubs = find_hubs(run.density, fair, old.hub_columns, is_moving, run.rng)
    values = draws.positions[:, hubs]
    if is_moving or not len(hubs) or not np.array_equal(hubs, old.hub_columns):
        rest = np.setdiff1d(np.arange(run.density.space.ndim), hubs)
        forms = curvatures(run.density, fair, draws.slopes[draws.typical], rest)
        shape = Hubs.fit(values, draws.weights, 1, values[:0])
        return fit_transport(draws.positions, draws.slopes, draws.log_p, hubs, shape, forms), False
    probes = _probes(run, draws, fit.kernel)
    shape = Hubs.fit(values, draws.weights, KNOTS, probes.positions[:, hubs])
    positions = np.vstack([draws.positions, probes.positions])
    return refit_transport(
        positions, np.vstack([draws.slopes, probes.position_slopes]), shape, old
    ), True


def _probes(run: Context, draws: Draws, kernel: Kernel) -> Points:
    """Points with hubs past the draws'. Chains enter only where the map has already been right."""
    transport, rng = kernel.transport, run.rng
    values = draws.positions[:, transport.hub_columns]
    hubs, sides = np.divmod(np.arange(PROBES) % (2 * values.shape[1]), 2)
    outermost = rng.integers(CHAINS // 4, size=PROBES)
    rows = np.argsort(values, axis=0)[np.where(sides, -1 - outermost, outermost), hubs]
    values, pushed = values[rows], (np.arange(PROBES), hubs)
    offsets = values[pushed] - draws.summary.means[transport.hub_columns[hubs]]
    values[pushed] += PROBE_REACH * rng.random(PROBES) * offsets
    x = np.hstack([rng.standard_normal((PROBES, transport.n_rest)), transport.hubs.inverse(values)])
    points = run.density.at(transport, x, kernel.reach)
    # Where the map is too far out, a step of the fit would not know which way to go.
    misses = np.square(points.x + points.slopes)[:, : transport.n_rest].sum(axis=1)
    return points[np.isfinite(points.log_p) & (misses < WORST_PROBE + 4 * misses.min())]
