"""Skewed noise, and a scale on which it is symmetric.

Under a normal model, each cluster of values in a long tail passes for a change in scatter.
"""

from dataclasses import dataclass
from itertools import combinations

import numpy as np

from marglik.arrays import Floats

# Triples are drawn from values at most this many rows apart, so that steps disturb few.
REACH = 6
# The sd of `skewness` for n values of normal noise, times root n, by simulation.
CHANCE = 0.62
# Skew counts if it is this many standard errors, and this large (exponential noise gives 1/3).
SIGNIFICANT, LEAST_SKEWNESS = 2.5, 0.06
MOST_HALVINGS = 30
MOST_VALUES = 50_000


@dataclass(frozen=True)
class LogScale:
    """log(1 + (y - origin) / unit), continued as an odd function below the origin."""

    origin: float
    unit: float

    def __call__(self, values: Floats) -> Floats:
        shifted = (values - self.origin) / self.unit
        return np.sign(shifted) * np.log1p(np.abs(shifted))

    def log_jacobian(self, values: Floats) -> float:
        return -float(np.log(abs(self.unit) + np.abs(values - self.origin)).sum())


def skewness(values: Floats) -> float:
    """The share of nearby triples leaning right, less those leaning left (Randles et al. 1980)."""
    size = len(values) - REACH
    firsts = np.arange(0, size, 1 + size // MOST_VALUES)
    leans = []
    for second, third in combinations(range(1, REACH + 1), 2):
        low, middle, high = np.sort([values[firsts + at] for at in (0, second, third)], axis=0)
        # Even gaps, as between rounded values, lean neither way despite the floats' own rounding.
        lean = (high - middle) - (middle - low)
        leans.append(np.mean(np.sign(lean) * (np.abs(lean) > 1e-6 * (high - low))))
    return float(np.mean(leans))


def is_skewed(values: Floats) -> bool:
    least = max(SIGNIFICANT * CHANCE / np.sqrt(len(values)), LEAST_SKEWNESS)
    return len(values) > 3 * REACH and abs(skewness(values)) > least


def symmetric_scale(values: Floats) -> LogScale:
    """The mildest log scale that removes the skew, or else the one that leaves least of it."""
    sign = np.sign(skewness(values))
    rightward = sign * values
    # Values that keep one sign are bounded by nature; others may have outliers on the short side.
    origin = rightward.min() if rightward.min() >= 0 else np.quantile(rightward, 0.01)
    unit = 4 * ((np.quantile(rightward, 0.9) - origin) or np.ptp(values))
    tried = {}
    for halvings in range(MOST_HALVINGS):
        scale = LogScale(float(sign * origin), float(sign * unit / 2**halvings))
        tried[scale] = skewness(scale(values))
        if tried[scale] <= 0:
            break
    return min(tried, key=lambda scale: abs(tried[scale]))
