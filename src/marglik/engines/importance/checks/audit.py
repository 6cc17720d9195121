"""Test an estimate against what its own weights cannot show.

Draws that never reach part of the posterior have a small variance and a wrong mean. So *witnesses*,
Markov chains at the posterior, are asked what weights they would have had as draws.
"""

import math
from dataclasses import dataclass

import numpy as np

from marglik.arrays import Floats
from marglik.engines import caveats
from marglik.engines.contract import Target
from marglik.engines.importance.cloud import Cloud
from marglik.engines.importance.moves.chains import Chains
from marglik.engines.importance.running_estimate import Tally
from marglik.engines.importance.samplers.sampler import Sampler
from marglik.engines.importance.samplers.tempering import Tempering
from marglik.numerics.weights import effective_size, normalised
from marglik.priors.spaces.space import LatentSpace
from marglik.verdict import Caveat

FEWEST_EFFECTIVE_DRAWS = 50
UNUSABLE_K = 0.7
BRIDGE_ERRORS = 3.5
ANNEALING_ERRORS = 6.0  # its error assumes perfect mixing, so it is too small
ANNEALING_SLACK = 0.2  # nats
WELL_MIXED = 0.6
LIMIT_MARGIN = 0.5  # prior standard deviations
LIMIT_SHARE = 1e-3
LIMIT_PROBES = 30


@dataclass(frozen=True)
class Audit:
    """The log weights of the witnesses: a row for each time that they were looked at."""

    log_w: Floats
    blind_spot: float = 0.0  # an allowance for what they cannot see

    def unreached(self, log_limit: float) -> float:
        return float((self.log_w > log_limit).mean())

    def missing(self, tally: Tally) -> float:
        """The share of the posterior that weighs well above any draw."""
        return self.unreached(tally.largest[-1] + np.log(2)) if tally.n_allowed else 1.0

    def bridge(self, tally: Tally) -> tuple[float, float]:
        """How far bridge sampling (Meng & Wong 1996) lies above the tally, and that gap's error."""
        witnesses = self.log_w.shape[1]
        pivot = tally.log_z + np.log(tally.n / witnesses)
        weights = normalised(tally.kept.log_w)
        drawn = 1 / (1 + np.exp(np.minimum(tally.kept.log_w - pivot, 50)))
        seen = (1 / (1 + np.exp(np.minimum(self.log_w - pivot, 50)))).mean(axis=0)
        expected = weights @ drawn
        variance = seen.var() / witnesses + weights**2 @ (drawn - expected) ** 2
        return float(np.log(expected / seen.mean())), float(np.sqrt(variance) / seen.mean())


def call_witnesses(chains: Chains, sampler: Sampler, steps: int) -> tuple[Audit, Cloud]:
    """Let the chains wander, and weigh them."""
    chains.jump()  # lets a chain leave a mode that is covered but holds little mass
    seen = chains.spread(steps)[steps // 2 :]
    if len(sampler.steps):
        seen = sampler.log_weights_at(chains.space, chains.target, chains.cloud, chains.rng)[None]
    return Audit(seen), chains.cloud.weighted(seen[-1])


def verdict(tally: Tally, audit: Audit) -> tuple[float, list[Caveat]]:
    """The error of log Z, widened by what may be missing, and any reasons to doubt it."""
    doubts, witnesses = [], audit.log_w.shape[1]
    if tally.k > UNUSABLE_K and tally.tail_error > max(2 * tally.sampling_error, 0.02):
        doubts.append(caveats.heavy_tail(tally.k))
    if tally.effective_size < FEWEST_EFFECTIVE_DRAWS:
        tail = doubts if np.isfinite(tally.k) else []
        return rough_error(tally), [caveats.few_draws(tally.effective_size), *tail]
    missing = audit.missing(tally)
    if missing > max(3 * tally.error, 2.5 / witnesses):
        doubts.append(caveats.unreached(missing))
    gap, gap_error = audit.bridge(tally)
    if gap > BRIDGE_ERRORS * gap_error + tally.error:
        doubts.append(caveats.bridge_disagrees(gap))
        missing = max(missing, gap)
    return math.hypot(tally.error, missing, audit.blind_spot), doubts


def rough_error(tally: Tally) -> float:
    """For unjudged draws. Where one or two decide the sum, the next could top them as far."""
    if tally.n_allowed < 2:
        return np.inf
    if tally.effective_size >= 10:
        return 4 * tally.error
    return float(1 + np.ptp(tally.largest[-10:]))


def annealing_excess(tempering: Tempering | None, log_z: float, error: float) -> float:
    """How much more mass annealing saw, if that is beyond its noise; otherwise zero.

    Less is no alarm, since annealing loses narrow modes that the scouts find.
    """
    if tempering is None or tempering.beta < 1 or tempering.worst_memory > WELL_MIXED:
        return 0.0
    gap = tempering.log_z - log_z
    allowed = ANNEALING_ERRORS * np.sqrt(tempering.variance) + ANNEALING_SLACK + 3 * error
    return gap if gap > allowed else 0.0


def check_limits(space: LatentSpace, target: Target, posterior: Cloud) -> list[Caveat]:
    """Mass near the end of the floats is harmless only if the likelihood is flat there."""
    outward = LIMIT_MARGIN * np.sign(posterior.z)
    pressing = space.beyond_limit(posterior.z + outward)
    shares = normalised(posterior.log_w) @ pressing
    for coordinate in np.argsort(-shares)[:3]:
        if shares[coordinate] < LIMIT_SHARE:
            break
        rows = np.flatnonzero(pressing[:, coordinate])
        rows = rows[np.argsort(np.abs(posterior.z[rows, coordinate]))]
        rows = rows[:: 1 + len(rows) // LIMIT_PROBES]
        shift = outward[rows] * (np.arange(space.ndim) == coordinate)
        # Far enough inward to get back off the limit, for the points that lie deep beyond it.
        inner = posterior.z[rows] - shift
        for _ in range(400):
            stuck = space.beyond_limit(inner + shift)[:, coordinate]
            stuck &= np.abs(inner[:, coordinate]) > LIMIT_MARGIN
            if not stuck.any():
                break
            inner[stuck] -= shift[stuck]
        change = np.abs(target(posterior.z[rows] + shift) - target(inner))
        if np.mean(change > 0.05) > 0.25:
            return [caveats.float_limit(space.describe_limit(int(coordinate)))]
    return []


def resembles(given: Cloud, posterior: Cloud) -> bool:
    """Do two samples share their means and spreads, allowing for correlated draws?"""
    # The inverse sinh tames heavy tails, whose moments are too noisy to compare.
    centre, scale = np.median(given.z, axis=0), given.z.std(axis=0) + 1e-300
    means, sds = [], []
    for cloud in (given, posterior):
        weights, scores = normalised(cloud.log_w), np.arcsinh((cloud.z - centre) / scale)
        means.append(weights @ scores)
        sds.append(np.sqrt(weights @ (scores - means[-1]) ** 2))
    noise = np.sqrt(10 / effective_size(given.log_w) + 1 / effective_size(posterior.log_w))
    shifted = np.abs(means[0] - means[1]) > (0.2 + 2 * noise) * sds[1]
    stretched = np.abs(np.log(sds[0] / sds[1])) > 0.15 + 1.5 * noise
    return not (shifted | stretched).any()
