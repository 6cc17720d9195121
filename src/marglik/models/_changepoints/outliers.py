"""Which values may be outliers, and how probable they are as such.

Summing over every set of outliers has no closed form. So values that stand far from their
neighbours are named as suspects here, and the sum over cuts weighs, in each segment, their being
outliers against their being ordinary. A short, real segment wins that contest on its merits.
"""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from marglik.arrays import Bools, Floats

# A running median of this many ignores up to 4 values in a row, so a longer run is never suspect.
MEDIAN_WINDOW = 9
# Residuals from that median are this much wider than the noise.
MEDIAN_INFLATION = 1.1
# Half of the outliers fall anywhere in the range. Half are Cauchy, this many times the noise.
TAIL_WIDTH = 2.0
# The chance that an outlier is followed by another, since a glitch can last.
PERSISTENCE = 0.3
FIRST_SHARE, LARGEST_SHARE, LEAST_NARROWING, ROUNDS = 0.01, 0.35, 0.4, 20
FEWEST_TO_NARROW = 40
# Values this many sds out are spikes, unless there are more of them than this share.
SPIKE, MOST_SPIKES = 4.0, 0.2


@dataclass(frozen=True)
class Suspects:
    """`log_densities` is for the values in `mask`: the chance of straying, times the density."""

    mask: Bools
    log_densities: Floats

    @classmethod
    def none(cls, size: int) -> "Suspects":
        return cls(np.zeros(size, dtype=bool), np.empty(0))


def without_spikes(values: Floats, noise: Floats) -> Floats:
    """The bulk of the values, whose shape is that of the noise even if all spikes point one way."""
    if len(values) <= MEDIAN_WINDOW:
        return values
    spikes = np.abs(_residuals(values, noise)) > SPIKE
    return values if spikes.mean() > MOST_SPIKES else values[~spikes]


def _residuals(values: Floats, noise: Floats) -> Floats:
    half = MEDIAN_WINDOW // 2
    level = np.pad(ndimage.median_filter(values, MEDIAN_WINDOW)[half:-half], half, mode="edge")
    return (values - level) / (MEDIAN_INFLATION * noise)


def find_suspects(values: Floats, noise: Floats, known: bool) -> Suspects:
    """Values that are more likely outliers than not.

    EM fits the share of outliers. Unless the noise is known, it also narrows it, since heavy tails
    inflate the differences from which it was judged.
    """
    if len(values) <= MEDIAN_WINDOW:
        return Suspects.none(len(values))
    residuals = _residuals(values, noise)
    anywhere = MEDIAN_INFLATION * noise / np.ptp(values)
    share, width = FIRST_SHARE, 1.0
    for _ in range(ROUNDS):
        squares = (residuals / width) ** 2
        ordinary = np.exp(-squares / 2) / (np.sqrt(2 * np.pi) * width)
        peak = 1 / (np.pi * TAIL_WIDTH * width)
        stray = (peak / (1 + squares / TAIL_WIDTH**2) + np.minimum(anywhere, peak / 2)) / 2
        chances = share * stray / (share * stray + (1 - share) * ordinary)
        share = min(chances.mean(), LARGEST_SHARE)
        weights = (1 - chances) * (residuals != 0)  # A value that is its own median says nothing.
        if not known and len(values) >= FEWEST_TO_NARROW and weights.any():
            fitted = width * np.sqrt(np.average(squares, weights=weights))
            width = np.clip(fitted, LEAST_NARROWING, 1)
    mask = chances > 0.5
    shares = np.where(np.append(False, mask[:-1]), PERSISTENCE, share)
    densities = (shares * stray + (1 - shares) * ordinary) / (MEDIAN_INFLATION * noise)
    return Suspects(mask, np.log(densities[mask]))
