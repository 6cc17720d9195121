"""One round of fitting: run the chains in the current map, and learn a better one from them."""

from dataclasses import replace

import numpy as np

from marglik.arrays import Floats
from marglik.engines.gradient.hamiltonian import WIDEST_ANGLE, Kernel, reach_of
from marglik.engines.gradient.maps.image import log_normal
from marglik.engines.gradient.maps.learning import MOST_CHOICES, POOR_VARIANCE, Draws, Learnt, learn
from marglik.engines.gradient.maps.transport import Transport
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

MOST_ADAPTING, LATEST_LOOKS = 20, 3
COLLAPSED = 0.005  # a step so short shows a map that has gone wrong
STUCK = 0.3  # an acceptance rate below which draws are not worth keeping yet
# Fitting goes on, for this many rounds, while such a share is so many nats rarer under the map.
PATIENCE, NEGLECTED, NEGLECT = 4, 4e-3, 1.5
# How far the draws may move between rounds, in their standard deviations, and how far the logs of
# those may grow. The hubs are few, so their test can be the stricter.
HUB_DRIFT, HUB_GROWTH = 0.4, 0.2
DRIFT, GROWTH = 1.0, 0.6
# Chains that change more than this need a map that holds far beyond them, and so a plain one.
ON_THE_MOVE = 1.5
# Times the old map's variance, which a new one may have since it holds further out.
SETBACK, SETBACK_ON_THE_MOVE = 2.0, 8.0


def refine(run: Context, fit: Fit, floor: float) -> tuple[Fit, bool]:
    """Also whether the chains have settled, and further rounds would gain little.

    A mode whose log mass is surely under `floor` needs no good map.
    """
    kernel, draws, now = _draw(run, fit)
    if kernel.angle < COLLAPSED and not fit.learnt.is_first and fit.rounds < MOST_ROUNDS:
        return _begun_again(fit, draws), False
    variance = now.variance
    change = np.inf if fit.last is None else _change(fit.last, now, kernel.transport)
    growth = now.spreads / (fit.last.spreads if fit.last else 0) if change > ON_THE_MOVE else None
    is_steady = change < 1
    allowed = np.clip(run.tol / 5, NEGLECTED, 3 * NEGLECTED)
    is_weary = len(now.unseen) >= PATIENCE or fit.rounds >= 3 * PATIENCE
    is_steady &= is_weary or _share_neglected(now.log_w) + now.share_unseen < allowed
    # Only a map that was probed past the chains can show what lies there.
    is_steady &= fit.learnt.is_probed or is_weary
    is_steady &= fit.learnt.is_settled or variance < GOOD_VARIANCE / 2 or is_weary
    has_stalled = fit.last is not None and PROGRESS < variance / fit.last.variance < 1 / PROGRESS
    # Chains that were lured far out may find that the next map does not hold there.
    latest = draws.typical[draws.typical >= len(draws.typical) - LATEST_LOOKS * CHAINS]
    chains = draws.positions[np.resize(latest if len(latest) else draws.typical, CHAINS)]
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
    learnt = learn(run.density, draws, fit.learnt, kernel.reach, growth, run.rng)
    transport = learnt.transport
    promised = learnt.variance / variance
    setback = SETBACK if bool(transport.funnels) == bool(kernel.transport.funnels) else PROGRESS
    if promised < (setback if growth is None else SETBACK_ON_THE_MOVE):
        angle = min(2 * kernel.angle, WIDEST_ANGLE)
        kernel = replace(kernel, transport=transport, angle=angle)
        fit = replace(fit, kernel=kernel, learnt=learnt)
        return fit, False
    if fit.learnt.is_settled and change < 1:
        return finished, True
    choices = fit.learnt.choices + (growth is None)
    is_settled = growth is None and (variance < POOR_VARIANCE or choices >= MOST_CHOICES)
    return replace(fit, learnt=replace(fit.learnt, is_settled=is_settled, choices=choices)), False


def _begun_again(fit: Fit, draws: Draws) -> Fit:
    """From a map that is poor, but in which the chains can move."""
    plain = Transport.diagonal(draws.positions.mean(axis=0), 1 / np.abs(draws.slopes).mean(axis=0))
    kernel = replace(fit.kernel, transport=plain, angle=WIDEST_ANGLE)
    return replace(fit, kernel=kernel, learnt=Learnt(plain), last=None, rounds=fit.rounds + 2)


def _draw(run: Context, fit: Fit) -> tuple[Kernel, Draws, Summary]:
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
    latest = share_unseen(run.density, kernel, positions, fair, run.rng)
    unseen = (*(fit.last.unseen if fit.last and fit.learnt.is_probed else ()), latest)
    summary = Summary(fair.mean(axis=0), fair.std(axis=0), log_w[typical], farthest, unseen)
    return kernel, Draws(positions, slopes, log_p, weights, typical), summary


def _share_neglected(log_w: Floats) -> float:
    """Of the posterior, that the map makes far too rare for the bulk's misfit to explain."""
    low, middle = np.quantile(log_w, [0.16, 0.5])
    return float(np.mean(log_w > middle + NEGLECT + 4 * (middle - low)))


def _change(before: Summary, now: Summary, transport: Transport) -> float:
    """How far the draws have moved or spread since the last round; under 1 is only noise."""
    drift = np.abs(now.means - before.means) / now.spreads
    growth, hubs = np.abs(np.log(now.spreads / before.spreads)), transport.hubs.columns
    changes = [drift / DRIFT, growth / GROWTH, drift[hubs] / HUB_DRIFT, growth[hubs] / HUB_GROWTH]
    return float(np.nan_to_num(np.concatenate(changes).max(), nan=np.inf))
