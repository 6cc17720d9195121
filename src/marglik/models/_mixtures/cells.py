"""A Gaussian's mean density over the cell that each rounded row stands for, compiled.

Cells that are narrow for the Gaussian take Sheppard's (1898) series. Wide or open ones are taken a
column at a time, each given the mean and covariance that the earlier cells leave (Mendell & Elston
1974). That is exact unless two rounded columns are correlated, and it sums to one over the
grid, so a component gains nothing by shrinking on to tied values.
"""

import math

import numpy as np
from numba import njit

from marglik.arrays import Floats

# The series hands over gradually, from its limit to this many times its limit.
HANDOVER = 1.25
# A conditional variance below this share of the whole is rounding error.
LEAST_PIVOT = 1e-14
# In sds: a cell so narrow is a point, and a normal tail so far out needs its asymptotic form.
POINT_WIDTH, FAR_TAIL = 1e-4, 25.0
FARTHEST = 1e25
LOG_ROOT_2PI = 0.5 * math.log(2 * math.pi)

compiled = njit(cache=True, error_model="numpy")


@compiled
def log_cell_densities(
    means: Floats,
    covariances: Floats,
    rows: Floats,
    low: Floats,
    high: Floats,
    steps: Floats,
    series_limit: float,
    slices: int,
) -> Floats:
    """(Gaussians, rows), from `rows` and their cells' edges, all (columns, rows).

    Exact columns, whose step is 0, come first. The series serves while no squared step is above
    `series_limit` times its column's variance given the others.
    """
    d, n = rows.shape
    result = np.zeros((len(means), n))
    whitener, coarseness, work = np.zeros((d, d)), np.zeros(d), np.zeros((d + 1, n))
    is_open, shares = np.isinf(high - low).sum(axis=0) > 0, np.zeros(n)
    for g in range(len(means)):
        log_height = _whiten(covariances[g], steps, whitener, coarseness)
        share = min(max((coarseness.max() / series_limit - 1) / (HANDOVER - 1), 0.0), 1.0)
        if share < 1:
            _series(means[g], whitener, coarseness, rows, steps, work, result[g])
        for i in range(n):
            shares[i] = 1.0 if is_open[i] else share
            result[g, i] = (1 - shares[i]) * (result[g, i] + log_height)
        if share > 0 or is_open.any():
            _by_columns(means[g], covariances[g], rows, low, high, steps, slices, shares, result[g])
    return result


@compiled
def _whiten(covariance: Floats, steps: Floats, whitener: Floats, coarseness: Floats) -> float:
    """Fill in the inverse Cholesky factor, with the rounding's own variance added."""
    d = len(steps)
    root, log_height = np.zeros((d, d)), 0.0
    coarseness[:] = 0
    for i in range(d):
        for j in range(i + 1):
            rest = covariance[i, j]
            for m in range(j):
                rest -= root[i, m] * root[j, m]
            if j < i:
                root[i, j] = rest / root[j, j]
            else:
                rest = max(rest + steps[i] ** 2 / 12, LEAST_PIVOT * covariance[i, i])
                root[i, i] = math.sqrt(rest)
        for j in range(i + 1):
            rest = 1.0 if j == i else 0.0
            for m in range(j, i):
                rest -= root[i, m] * whitener[m, j]
            whitener[i, j] = min(max(rest / root[i, i], -1e60), 1e60)
            coarseness[j] += (steps[j] * whitener[i, j]) ** 2
        log_height -= math.log(root[i, i]) + LOG_ROOT_2PI
    return log_height


@compiled
def _series(
    mean: Floats,
    whitener: Floats,
    coarseness: Floats,
    rows: Floats,
    steps: Floats,
    work: Floats,
    out: Floats,
) -> None:
    """Add the exponent, with the fourth and sixth cumulants of the rounding error as a ratio."""
    d, n = rows.shape
    for a in range(d):
        work[a] = 0
        for b in range(a + 1):
            slope, centre = whitener[a, b], mean[b]
            for i in range(n):
                work[a, i] += slope * (rows[b, i] - centre)
        for i in range(n):
            out[i] -= 0.5 * work[a, i] ** 2
    for b in range(d):
        if steps[b] == 0:
            continue
        work[d] = 0
        for a in range(b, d):
            slope = steps[b] * whitener[a, b]
            for i in range(n):
                work[d, i] += slope * work[a, i]
        c = coarseness[b]
        for i in range(n):
            t = min(work[d, i] ** 2, FARTHEST)
            fourth = t * t - 6 * c * t + 3 * c * c
            sixth = c * (-9 * t * t + 42 * c * t - 15 * c * c)
            out[i] += (sixth - 63 * fourth) / (2880 * (63 + t))


@compiled
def _by_columns(
    mean: Floats,
    covariance: Floats,
    rows: Floats,
    low: Floats,
    high: Floats,
    steps: Floats,
    slices: int,
    shares: Floats,
    out: Floats,
) -> None:
    """Add `shares` of the log densities. Each rounded column but the last is cut in `slices`."""
    d, n = rows.shape
    centre, left = np.empty(d), np.empty((d, d))
    pieces = slices ** (np.count_nonzero(steps) - 1)
    for i in range(n):
        if shares[i] == 0:
            continue
        whole = -np.inf
        for piece in range(pieces):
            for a in range(d):
                centre[a] = mean[a]
                for b in range(a + 1):
                    left[a, b] = covariance[a, b]
            total, digits = 0.0, piece
            for j in range(d):
                start, end = low[j, i], high[j, i]
                if steps[j] > 0 and j < d - 1:
                    digits, at = divmod(digits, slices)
                    start = rows[j, i] + steps[j] * (at / slices - 0.5) if at else start
                    if at < slices - 1:
                        end = rows[j, i] + steps[j] * ((at + 1) / slices - 0.5)
                sd = math.sqrt(max(left[j, j], LEAST_PIVOT * covariance[j, j]))
                if end - start < POINT_WIDTH * sd:
                    shift = min(max(((start + end) / 2 - centre[j]) / sd, -FARTHEST), FARTHEST)
                    scale = sd * slices if steps[j] > 0 and j < d - 1 else sd
                    total, variance = total - 0.5 * shift**2 - math.log(scale) - LOG_ROOT_2PI, 0.0
                else:
                    start, end = (start - centre[j]) / sd, (end - centre[j]) / sd
                    log_mass, shift, variance = _truncated(start, end, j < d - 1)
                    total += log_mass - math.log(steps[j])
                for a in range(j + 1, d):
                    slope = left[a, j] / sd
                    centre[a] += slope * shift
                    for b in range(j + 1, a + 1):
                        left[a, b] -= (1 - variance) * slope * left[b, j] / sd
            whole = np.logaddexp(whole, total) if piece else total
        out[i] += shares[i] * whole


@compiled
def _truncated(start: float, end: float, with_moments: bool) -> tuple[float, float, float]:
    """The log mass, mean and variance of a standard normal between two points."""
    sign = 1.0
    if start + end < 0:
        start, end, sign = -end, -start, -1.0
    if start > FAR_TAIL:
        width, start = max(end - start, POINT_WIDTH), min(start, FARTHEST)
        log_tail = -0.5 * start**2 - math.log(start + 1 / start) - LOG_ROOT_2PI
        return log_tail + math.log(-math.expm1(-width * (start + width / 2))), sign * start, 0.0
    start, end = max(start, -FARTHEST), min(end, FARTHEST)
    mass = max(0.5 * (math.erfc(start / math.sqrt(2)) - math.erfc(end / math.sqrt(2))), 1e-300)
    if not with_moments:
        return math.log(mass), 0.0, 0.0
    at_start = math.exp(-0.5 * start**2 - LOG_ROOT_2PI) / mass
    at_end = math.exp(-0.5 * min(end, 2 * FAR_TAIL) ** 2 - LOG_ROOT_2PI) / mass
    shift = at_start - at_end
    variance = 1 + start * at_start - end * at_end - shift**2
    return math.log(mass), sign * shift, min(max(variance, 0.0), 1.0)
