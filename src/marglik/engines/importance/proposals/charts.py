"""Choose, coordinate by coordinate, between the latent and the natural form of a parameter."""

from collections.abc import Callable, Iterator

import numpy as np

from marglik.arrays import Bools, Floats
from marglik.numerics.clustering import moments
from marglik.priors.spaces.space import LatentSpace

RESOLVED_SPREAD = 1e-11  # relative; below it, a natural value is mostly rounding
WORTHWHILE_GAIN = 0.01  # nats a point
PROBE_STEP = 1e-4


def to_chart(space: LatentSpace, z: Floats, chart: Bools) -> tuple[Floats, Floats]:
    """Chart points, and the log Jacobian that turns their density into one over latents."""
    if not chart.any():
        return z, np.zeros(len(z))
    points, log_diagonal = space.to_chart(z, chart)
    return points, log_diagonal.sum(axis=1)


def to_charts(
    space: LatentSpace, z: Floats, charts: list[Bools]
) -> Iterator[tuple[Floats, Floats]]:
    """`to_chart` for each of several, with every coordinate converted only once."""
    union = np.any(charts, axis=0)
    points, log_diagonal = space.to_chart(z, union) if union.any() else (z, z)
    for chart in charts:
        if union.any() and (chart == union).all():
            yield points, log_diagonal.sum(axis=1)
        else:
            yield np.where(chart, points, z), log_diagonal[:, chart].sum(axis=1)


def from_chart(space: LatentSpace, points: Floats, chart: Bools) -> Floats:
    return space.from_chart(points, chart)[0] if chart.any() else points


def bounded_chart(space: LatentSpace) -> Bools:
    """The coordinates whose natural form has two ends, as under a uniform prior."""
    probes = np.outer([-7.0, -1.0, 1.0, 7.0], np.ones(space.ndim))
    low, lower, upper, high = to_chart(space, probes, space.has_natural)[0]
    with np.errstate(invalid="ignore"):
        return space.has_natural & (np.abs(high - low) < 4 * np.abs(upper - lower))


def carried(
    mapping: Callable[[Floats], Floats], centres: Floats, roots: Floats
) -> tuple[Floats, Floats]:
    """The centres and covariance roots of small Gaussians, after a smooth map."""
    steps = PROBE_STEP * roots.swapaxes(1, 2)
    up, down = (
        mapping((centres[:, None] + sign * steps).reshape(-1, centres.shape[1])) for sign in (1, -1)
    )
    return mapping(centres), (up - down).reshape(roots.shape).swapaxes(1, 2) / (2 * PROBE_STEP)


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
        spread = natural.std(axis=0)
        usable = space.has_natural & np.isfinite(log_diagonal).all(axis=0) & np.isfinite(spread)
        usable &= spread > RESOLVED_SPREAD * np.abs(natural).max(axis=0)
    both = np.hstack([z, np.where(usable, natural, z)])
    covariances = np.array(
        [moments(both[share > 1e-3], share[share > 1e-3])[1] for share in shares]
    )
    stretch = shares.sum(axis=0) @ np.where(usable, log_diagonal, 0.0) / totals.sum()

    def score(chart: Bools) -> float:
        columns = np.arange(ndim) + ndim * chart
        log_dets = np.linalg.slogdet(covariances[:, columns[:, None], columns])[1]
        value = stretch[chart].sum() - 0.5 * totals @ log_dets / totals.sum()
        return value if np.isfinite(value) else -np.inf

    # A thin ridge straightens only when all its coordinates change together.
    best = current & usable
    best_score = score(best)
    wholesale = [np.zeros(ndim, bool), usable, usable & bounded_chart(space)]
    for step in range(len(wholesale) + ndim):
        if step < len(wholesale):
            chart = wholesale[step]
        elif usable[step - len(wholesale)]:
            chart = best ^ (np.arange(ndim) == step - len(wholesale))
        else:
            continue
        if (value := score(chart)) > best_score + WORTHWHILE_GAIN:
            best, best_score = chart, value
    return best
