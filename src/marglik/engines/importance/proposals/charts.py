"""Choose, coordinate by coordinate, between the latent and the natural form of a parameter."""

from collections.abc import Callable
from weakref import WeakKeyDictionary

import numpy as np

from marglik.arrays import Bools, Floats
from marglik.numerics.clustering import moments_by_share
from marglik.numerics.rows import row_sums
from marglik.priors.spaces.space import LatentSpace

RESOLVED_SPREAD = 1e-11  # relative; below it, a natural value is mostly rounding
WORTHWHILE_GAIN = 0.01  # nats a point
PROBE_STEP = 1e-4
CHARTS_AT_ONCE = 12

_bounded: WeakKeyDictionary[LatentSpace, Bools] = WeakKeyDictionary()


def to_chart(space: LatentSpace, z: Floats, chart: Bools) -> tuple[Floats, Floats]:
    """Chart points, and the log Jacobian that turns their density into one over latents."""
    if not np.count_nonzero(chart):
        return z, np.zeros(len(z))
    points, log_diagonal = space.to_chart(z, chart)
    return points, row_sums(log_diagonal)


def to_charts(space: LatentSpace, z: Floats, charts: list[Bools]) -> list[tuple[Floats, Floats]]:
    """`to_chart` for each of several, with every coordinate converted only once."""
    distinct = {chart.tobytes(): chart for chart in charts}
    if len(distinct) == 1:
        return [to_chart(space, z, charts[0])] * len(charts)
    union = np.any(charts, axis=0)
    points, log_diagonal = space.to_chart(z, union)
    charted = {union.tobytes(): (points, row_sums(log_diagonal))}
    for key, chart in distinct.items():
        if key not in charted:
            mixed = np.where(chart, points, z) if chart.any() else z
            charted[key] = mixed, row_sums(log_diagonal[:, chart])
    return [charted[chart.tobytes()] for chart in charts]


def from_chart(space: LatentSpace, points: Floats, chart: Bools) -> Floats:
    return space.from_chart(points, chart)[0] if np.count_nonzero(chart) else points


def bounded_chart(space: LatentSpace) -> Bools:
    """The coordinates whose natural form has two ends, as under a uniform prior."""
    if space not in _bounded:
        probes = np.outer([-7.0, -1.0, 1.0, 7.0], np.ones(space.ndim))
        low, lower, upper, high = to_chart(space, probes, space.has_natural)[0]
        with np.errstate(invalid="ignore"):
            _bounded[space] = space.has_natural & (np.abs(high - low) < 4 * np.abs(upper - lower))
    return _bounded[space].copy()


def carried(
    mapping: Callable[[Floats], Floats], centres: Floats, roots: Floats
) -> tuple[Floats, Floats]:
    """The centres and covariance roots of small Gaussians, after a smooth map."""
    steps = PROBE_STEP * roots.swapaxes(1, 2)
    middle, ndim = centres[:, None], centres.shape[1]
    probes = np.concatenate([middle + steps, middle - steps, middle], axis=1)
    mapped = mapping(probes.reshape(-1, ndim)).reshape(probes.shape)
    slopes = (mapped[:, :ndim] - mapped[:, ndim:-1]) / (2 * PROBE_STEP)
    return mapped[:, -1].copy(), slopes.swapaxes(1, 2)


def tangent_in_chart(
    space: LatentSpace, z: Floats, roots: Floats, chart: Bools
) -> tuple[Floats, Floats]:
    return carried(lambda x: to_chart(space, x, chart)[0], z, roots) if chart.any() else (z, roots)


def tangent_in_latent(
    space: LatentSpace, y: Floats, roots: Floats, chart: Bools
) -> tuple[Floats, Floats]:
    return carried(lambda x: from_chart(space, x, chart), y, roots) if chart.any() else (y, roots)


def choose_chart(space: LatentSpace, z: Floats, shares: Floats, current: Bools) -> Bools:
    """The chart in which Gaussians, one for each row of `shares`, fit the points best."""
    ndim = space.ndim
    totals = shares.sum(axis=1)
    shares, totals = shares[totals > ndim + 4], totals[totals > ndim + 4]
    if not space.has_natural.any() or not len(shares):
        return current
    with np.errstate(all="ignore"):
        natural, log_diagonal = space.to_chart(z, space.has_natural)
        both = np.concatenate([z.T, natural.T])
        spread, stretch = both[ndim:].std(axis=1), shares.sum(axis=0) @ log_diagonal / totals.sum()
        usable = space.has_natural & np.isfinite(stretch) & np.isfinite(spread)
        usable &= spread > RESOLVED_SPREAD * np.abs(both[ndim:]).max(axis=1)
    both[ndim:][~usable], stretch[~usable] = both[:ndim][~usable], 0.0
    covariances = moments_by_share(both.T, shares)[1]

    def scores(charts: Bools) -> Floats:
        columns = np.arange(ndim) + ndim * charts
        log_dets = np.linalg.slogdet(covariances[:, columns[:, :, None], columns[:, None]])[1]
        values = charts @ stretch - 0.5 * totals @ log_dets / totals.sum()
        return np.where(np.isfinite(values), values, -np.inf)

    # A thin ridge straightens only when all its coordinates change together.
    wholesale = usable & np.array([current, np.zeros(ndim, bool), usable, bounded_chart(space)])
    best, best_score = wholesale[0], -np.inf
    for chart, value in zip(wholesale, scores(wholesale), strict=True):
        if value > best_score + WORTHWHILE_GAIN:
            best, best_score = chart, value
    flips = np.eye(ndim, dtype=bool)[usable]
    while len(flips):
        values = scores(charts := best ^ flips[:CHARTS_AT_ONCE])
        better = np.flatnonzero(values > best_score + WORTHWHILE_GAIN)
        if len(better):
            best, best_score = charts[better[0]], values[better[0]]
        flips = flips[better[0] + 1 if len(better) else CHARTS_AT_ONCE :]
    return best
