"""Fit a Gaussian mixture to weighted points, growing it by splitting.

`counts` are weights that sum to the number of independent points that the sample is worth.
"""

import numpy as np

from marglik.arrays import Bools, Floats, Ints
from marglik.numerics.gaussians import Gaussians, squared_norm
from marglik.numerics.weights import log_sum

MOST_COMPONENTS = 64
SMALLEST_COUNT = 4.0
NEGLIGIBLE_SHARE = 1e-3
GAP_EVIDENCE = 15.0  # nats that a gap along one direction must gain
SPLIT_PENALTY = 1.2  # nats for each parameter that an overlapping split adds
SPLIT_ITERATIONS = 6
ISLAND_OVERLAP = 0.02
ROUNDING = 1e-13
THINNEST = 1e-11  # relative to the widths along the axes


def moments(x: Floats, counts: Floats) -> tuple[Floats, Floats]:
    mean = counts @ x / counts.sum()
    scaled = (x - mean) * np.sqrt(counts / counts.sum())[:, None]
    return mean, scaled.T @ scaled


def covariance_root(covariance: Floats, count: float, like: Gaussians | None = None) -> Floats:
    """A square root of the covariance, shrunk toward the shape of `like` as far as noise allows.

    The shrinkage acts on log eigenvalues, so that very thin directions survive it.
    """
    ndim = len(covariance)
    if like is not None:
        covariance = like.whiteners[0] @ covariance @ like.whiteners[0].T
        covariance += np.eye(ndim) * np.exp(-min(count, 700))  # a few points cannot undo `like`
    variances = covariance.diagonal()
    sd = np.sqrt(np.where(variances > 0, variances, 1e-8))
    spectrum, axes = np.linalg.eigh(covariance / np.outer(sd, sd))
    lacking = max(0.0, 1 - count / (2 * ndim + 2))
    logs = np.log(np.maximum((1 - lacking) * spectrum + lacking, 1e-15))
    shrinkage = ndim / max(count * logs.var(), ndim)
    logs = (1 - shrinkage) * (logs + min(1.0, ndim / count)) + min(1.0, 2 / count)
    root = sd[:, None] * (axes * np.exp(logs / 2)) @ axes.T
    return root if like is None else _resolvable(like.roots[0] @ root)


def _resolvable(root: Floats) -> Floats:
    """Widen any direction so thin that rounding would make the density disagree with the draws."""
    sd = np.linalg.norm(root, axis=1, keepdims=True)
    if np.linalg.slogdet(root / sd)[1] > np.log(THINNEST):
        return root
    axes, widths, turn = np.linalg.svd(root / sd)
    return sd * (axes * np.maximum(widths, THINNEST)) @ turn


def responsibilities(log_terms: Floats) -> Floats:
    return np.exp(log_terms - log_sum(log_terms, axis=0))


def from_shares(x: Floats, shares: Floats, like: Gaussians | None = None) -> Gaussians:
    """One component for each row of `shares`, a (components, n) array of counts."""
    totals = shares.sum(axis=1)
    sizes = np.minimum(totals, totals**2 / (squared_norm(shares) + 1e-300))
    kept = np.flatnonzero(sizes >= min(SMALLEST_COUNT, sizes.max()))
    means, roots = [], []
    for k in kept:
        rows = shares[k] > NEGLIGIBLE_SHARE * shares[k].max()
        mean, covariance = moments(x[rows], shares[k, rows])
        means.append(mean)
        covariance += np.diag((ROUNDING * mean) ** 2)
        roots.append(covariance_root(covariance, sizes[k], like and like[k : k + 1]))
    return Gaussians.of(np.log(totals[kept] / totals[kept].sum()), np.array(means), np.array(roots))


def refine(mixture: Gaussians, x: Floats, counts: Floats, iterations: int) -> Gaussians:
    """Expectation maximisation."""
    for _ in range(iterations if len(mixture) > 1 else 0):
        mixture = from_shares(x, counts * responsibilities(mixture.log_terms(x, heavy=False)))
    return mixture


def grow(mixture: Gaussians, x: Floats, counts: Floats, overlapping: bool) -> Gaussians:
    """Split components at gaps and, if `overlapping`, wherever two fit clearly better than one."""
    shares = counts * responsibilities(mixture.log_terms(x, heavy=False))
    waiting = list(shares)
    settled: list[Floats] = []
    while waiting:
        share = waiting.pop(0)
        side = None
        if len(waiting) + len(settled) + 2 <= MOST_COMPONENTS and share.sum() > 4 * SMALLEST_COUNT:
            rows = np.flatnonzero(share > 0.02 * counts)
            side = _split(x[rows], share[rows], overlapping)
        if side is None:
            settled.append(share)
        else:
            first = np.zeros_like(share)
            first[rows] = share[rows] * side
            waiting += [first, np.where(share > 0.02 * counts, share - first, 0.0)]
    if len(settled) == len(mixture):
        return mixture
    return refine(from_shares(x, np.array(settled)), x, counts, 3 if overlapping else 1)


def clusters(shares: Floats, counts: Floats) -> Ints:
    """Label the components so that those which share points, directly or not, have one label."""
    overlap = (shares * counts) @ shares.T
    totals = overlap.sum(axis=1)
    linked = overlap > ISLAND_OVERLAP * np.minimum.outer(totals, totals)
    linked |= np.eye(len(linked), dtype=bool)
    # Transitive closure; importing scipy.sparse for this would take longer than many a run.
    for _ in range(len(linked).bit_length()):
        linked = linked @ linked
    return np.unique(linked.argmax(axis=1), return_inverse=True)[1]


def _split(x: Floats, counts: Floats, overlapping: bool) -> Floats | None:
    """Each point's share in the first of two parts, or None where one part serves."""
    total, ndim = counts.sum(), x.shape[1]
    if total < 4 * SMALLEST_COUNT:
        return None
    mean, covariance = moments(x, counts)
    if not (covariance.diagonal() > 0).all():
        return None
    white = (x - mean) @ np.linalg.inv(covariance_root(covariance, total)).T
    radii = squared_norm(white)
    # Clumps lower the kurtosis along the line that joins them, and outliers raise it.
    fourth = np.linalg.eigh((white.T * (counts * radii)) @ white)[1]
    principal = (x - mean) @ np.linalg.eigh(covariance)[1][:, -1:]
    skew = white @ ((counts * radii) @ white)[:, None]
    views = np.hstack([x - mean, principal, skew, white @ fourth[:, [0, -1]]])
    gain, side = _widest_gap(views, counts, SMALLEST_COUNT + ndim / 2)
    if gain * total > GAP_EVIDENCE + ndim:
        return side.astype(float)
    penalty = SPLIT_PENALTY * (ndim + 1) * (ndim + 2) / 2 + 4
    if not overlapping or total < 2 * penalty:
        return None
    starts = np.array([side, radii > np.median(radii), skew[:, 0] > 0, principal[:, 0] > 0])
    gains, sides = _two_part_fits(white, counts, starts)
    best = gains.argmax()
    return sides[best] if gains[best] > penalty else None


def _widest_gap(views: Floats, counts: Floats, smallest: float) -> tuple[float, Bools]:
    """The best threshold in any column, by the criterion of Kittler & Illingworth (1986)."""
    views = np.ascontiguousarray(views.T)
    order = views.argsort(axis=1)
    values, weights = np.take_along_axis(views, order, axis=1), counts[order] / counts.sum()
    below = [np.cumsum(term, axis=1) for term in (weights, weights * values, weights * values**2)]
    variance = below[2][:, -1:] - below[1][:, -1:] ** 2
    stride = 1 + len(counts) // 400
    gain = np.zeros(1)
    with np.errstate(divide="ignore", invalid="ignore"):
        for mass, first, second in (
            [sums[:, ::stride] for sums in below],
            [sums[:, -1:] - sums[:, ::stride] for sums in below],
        ):
            # The floor stops a clump of repeated points from gaining without limit.
            ratio = np.maximum((second / mass - (first / mass) ** 2) / variance, 1e-3)
            enough = mass * counts.sum() >= smallest
            gain = gain + np.where(enough, mass * np.log(mass / np.sqrt(ratio)), -np.inf)
    column, cut = np.unravel_index(np.where(np.isnan(gain), -np.inf, gain).argmax(), gain.shape)
    return float(gain[column, cut]), views[column] <= values[column, cut * stride]


def _two_part_fits(white: Floats, counts: Floats, starts: Bools) -> tuple[Floats, Floats]:
    """Short two-component fits from several starts at once: their gains in nats, and shares."""
    ndim = white.shape[1]
    points = np.vstack([white.T, np.ones(len(white))])
    first = starts.astype(float)
    for _ in range(SPLIT_ITERATIONS):
        shares = np.concatenate([first, 1 - first]) * counts
        # With a constant coordinate appended, one moment matrix holds both mean and covariance.
        second = (shares[:, None, :] * points) @ points.T + 0.5 * np.eye(ndim + 1)
        totals = second[:, -1, -1]
        roots = np.linalg.cholesky(second / totals[:, None, None])
        scaled = np.linalg.inv(roots) @ points
        constants = np.log(totals / counts.sum()) - np.log(np.einsum("kii->ki", roots)).sum(axis=1)
        terms = constants[:, None] + 0.5 - 0.5 * np.einsum("kdn,kdn->kn", scaled, scaled)
        left, right = np.split(terms, 2)
        first = 0.5 + 0.5 * np.tanh((left - right) / 2)
    single = -0.5 * (np.linalg.slogdet(moments(white, counts)[1])[1] + ndim)
    gains = (np.logaddexp(left, right) - single) @ counts
    smaller = np.minimum(first @ counts, (1 - first) @ counts)
    return np.where((smaller > 2 * ndim + SMALLEST_COUNT) & np.isfinite(gains), gains, 0.0), first
