"""Rank points by how little the known peaks explain their likelihoods."""

import numpy as np

from marglik.arrays import Bools, Floats, Ints
from marglik.engines.importance.modes.peaks import Peaks
from marglik.engines.importance.proposals.charts import bounded_chart, to_chart
from marglik.engines.weighted.cloud import Cloud
from marglik.numerics.gaussians import squared_norm
from marglik.priors.spaces.space import LatentSpace

MOST_MODELLED = 32  # peaks that predict the likelihood elsewhere
MOST_TOLD_APART = 8  # peaks whose slopes are each compared on their own
HIGHEST = 2000  # points that the lesser peaks are consulted about
NEIGHBOURS = 25


def unexplained(space: LatentSpace, peaks: Peaks, cloud: Cloud) -> list[Ints]:
    """Two rankings of the rows whose likelihood exceeds what the peaks predict.

    One is by the rise above points of like prediction, since far out the quadratics all
    fail. The other is by height.
    """
    by_peak = np.nan_to_num(_predicted(space, peaks[:MOST_MODELLED], cloud.z))
    predicted, tops = by_peak.max(axis=0), peaks.log_l
    if len(peaks) > MOST_MODELLED:
        rows = np.argsort(-cloud.log_p)[:HIGHEST]
        predicted[rows] = np.nan_to_num(_predicted(space, peaks, cloud.z[rows]).max(axis=0))
    if len(peaks) > MOST_TOLD_APART:
        by_peak, tops = predicted[None], tops.max(keepdims=True)
    usual = [
        _usual(own, cloud.log_l, own == predicted, top)
        for own, top in zip(by_peak, tops, strict=True)
    ]
    rises, excess = cloud.log_l - np.max(usual, axis=0), cloud.log_l - predicted
    scatter = np.interp(predicted, *_running_medians(predicted, np.abs(rises)))
    scores = rises / (0.1 + scatter)
    # Heavy shoulders of a known peak exceed its quadratic too, but by less than a new peak does.
    shortfall = np.maximum(cloud.log_l.max(initial=-np.inf) - cloud.log_l, 0.0)
    high = np.flatnonzero(excess > 5 + space.ndim + shortfall)
    return [np.argsort(-scores), high[np.argsort(-cloud.log_p[high])]]


def _predicted(space: LatentSpace, peaks: Peaks, z: Floats) -> Floats:
    """(peaks, n): the log likelihood that each peak's quadratic predicts."""
    chart = bounded_chart(space)
    gaussians = peaks.in_chart(space, chart)
    y = to_chart(space, z, chart)[0]
    slopes = np.exp(-space.to_chart(peaks.z, chart)[1])
    # The peak's curvature includes the prior's, which is taken out again to first order.
    offsets, y_apart = (
        peaks.z - (gaussians.means - gaussians.means[0]) * slopes,
        y - gaussians.means[0],
    )
    prior = slopes**2 @ (y_apart**2).T + 2 * (offsets * slopes) @ y_apart.T
    prior += squared_norm(offsets)[:, None] - gaussians.squared_distances(y)
    return peaks.log_p[:, None] + 0.5 * prior


def _usual(predicted: Floats, log_l: Floats, is_own: Bools, top: float) -> Floats:
    """The log likelihood that one peak's own points show at each prediction of its quadratic."""
    places, levels = _running_medians(predicted[is_own], log_l[is_own])
    usual = np.interp(predicted, np.append(places, places.max(initial=top)), np.append(levels, top))
    return np.where(is_own | (predicted > places.min(initial=np.inf)), usual, -np.inf)


def _running_medians(x: Floats, y: Floats) -> tuple[Floats, Floats]:
    """Of both, in bands of neighbours along `x`."""
    size = min(NEIGHBOURS, max(len(x), 1))
    bands = np.argsort(x)[len(x) % size :].reshape(-1, size)
    return x[bands[:, size // 2]], np.sort(y[bands])[:, size // 2]
