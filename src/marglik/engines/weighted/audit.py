"""Test an estimate against what its own weights cannot show.

Draws that never reach part of the posterior have a small variance and a wrong mean. So *test
chains*, which wander the posterior, are asked what weights they would have had as draws.
"""

import math
from dataclasses import dataclass

import numpy as np

from marglik.arrays import Floats
from marglik.engines import caveats
from marglik.engines.weighted.running_estimate import RunningEstimate
from marglik.numerics.bridge import reference_share
from marglik.numerics.weights import normalised
from marglik.verdict import Caveat

FEWEST_EFFECTIVE_DRAWS = 50
UNUSABLE_K = 0.7
BRIDGE_ERRORS = 3.5


@dataclass(frozen=True)
class Audit:
    """The log weights of the test chains: a row for each time that they were looked at."""

    log_w: Floats
    blind_spot: float = 0.0  # an allowance for what they cannot see

    def unreached(self, log_limit: float) -> float:
        return float((self.log_w > log_limit).mean())

    def missing(self, estimate: RunningEstimate) -> float:
        """The share of the posterior that weighs well above any draw."""
        return self.unreached(estimate.largest[-1] + np.log(2)) if estimate.n_allowed else 1.0

    def bridge(self, estimate: RunningEstimate) -> tuple[float, float]:
        """How far bridge sampling lies above the estimate, and that gap's error."""
        n_chains = self.log_w.shape[1]
        pivot = estimate.log_z + np.log(estimate.n / n_chains)
        weights = normalised(estimate.kept.log_w)
        drawn = reference_share(estimate.kept.log_w, pivot)
        seen = reference_share(self.log_w, pivot).mean(axis=0)
        expected = weights @ drawn
        variance = seen.var() / n_chains + weights**2 @ (drawn - expected) ** 2
        return float(np.log(expected / seen.mean())), float(np.sqrt(variance) / seen.mean())


def verdict(estimate: RunningEstimate, audit: Audit) -> tuple[float, list[Caveat]]:
    """The error of log Z, widened by what may be missing, and any reasons to doubt it."""
    doubts, n_chains = [], audit.log_w.shape[1]
    if estimate.k > UNUSABLE_K and estimate.tail_error > max(2 * estimate.sampling_error, 0.02):
        doubts.append(caveats.heavy_tail(estimate.k))
    if estimate.effective_size < FEWEST_EFFECTIVE_DRAWS:
        tail = doubts if np.isfinite(estimate.k) else []
        return rough_error(estimate), [caveats.few_draws(estimate.effective_size), *tail]
    missing = audit.missing(estimate)
    if missing > max(3 * estimate.error, 2.5 / n_chains):
        doubts.append(caveats.unreached(missing))
    gap, gap_error = audit.bridge(estimate)
    if gap > BRIDGE_ERRORS * gap_error + estimate.error:
        doubts.append(caveats.bridge_disagrees(gap))
        missing = max(missing, gap)
    return math.hypot(estimate.error, missing, audit.blind_spot), doubts


def rough_error(estimate: RunningEstimate) -> float:
    """For unjudged draws. Where one or two decide the sum, the next could top them as far."""
    if estimate.n_allowed < 2:
        return np.inf
    if estimate.effective_size >= 10:
        return 4 * estimate.error
    return float(1 + np.ptp(estimate.largest[-10:]))
