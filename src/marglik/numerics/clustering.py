"""Fit a Gaussian mixture to weighted points, growing it by splitting.

`counts` are weights that sum to the number of independent points that the sample is worth.
"""

import numpy as np

from marglik.arrays import Bools, Floats, Ints
from marglik.numerics.gaussians import Gaussians, squared_norm
from marglik.numerics.rows import median
from marglik.numerics.weights import relative_terms

MOST_COMPONENTS = 64
SMALLEST_COUNT = 4.0
NEGLIGIBLE_SHARE = 1e-3
GAP_EVIDENCE = 15.0  # nats that a gap along one direction must gain
SPLIT_PENALTY = 1.2  # nats for each parameter that an overlapping split adds
SPLIT_ITERATIONS = 6
ISLAND_OVERLAP = 0.02
GAP_BINS, GAP_REACH = 96, 4.0  # thresholds are tried within this many standard deviations
MOST_DENSE_FLOATS = 8000  # in fewer, picking out a component's points costs more than it saves
ROUNDING = 1e-13
THINNEST = 1e-11  # relative to the widths along the axes


def moments(x: Floats, counts: Floats) -> tuple[Floats, Floats]:
    weights = counts / counts.sum()
    mean = weights @ x
    scaled = np.subtract(x.T, mean[:, None], order="C")
    scaled *= np.sqrt(weights)
    return mean, scaled @ scaled.T


def moments_by_share(x: Floats, shares: Floats) -> tuple[Floats, Floats]:
    """The same for each row of `shares`, leaving out the points with a negligible part in it."""
    matters = shares > NEGLIGIBLE_SHARE * shares.max(axis=1, keepdims=True)
    if x.size > MOST_DENSE_FLOATS and len(shares) > 1:
        pairs = zip(shares, map(np.flatnonzero, matters), strict=True)
        each = [moments(x.take(rows, axis=0), share[rows]) for share, rows in pairs]
        means, covariances = map(np.array, zip(*each, strict=True))
        return means, covariances
    weights = shares * matters
    weights /= weights.sum(axis=1, keepdims=True)
    means = weights @ x
    scaled = np.ascontiguousarray(x.T) - means[:, :, None]
    scaled *= np.sqrt(weights)[:, None]
    return means, scaled @ scaled.swapaxes(1, 2)


def covariance_root(covariance: Floats, count: float) -> Floats:
    """A square root of the covariance, shrunk toward its diagonal as far as noise allows."""
    return _roots(covariance[None], np.array([[count]]))[0]


def _roots(covariances: Floats, counts: Floats) -> Floats:
    """The shrinkage acts on log eigenvalues, so that very thin directions survive it."""
    ndim, variances = covariances.shape[1], covariances.diagonal(0, 1, 2)
    sd = np.sqrt(np.where(variances > 0, variances, 1e-8))[:, :, None]
    spectrum, axes = np.linalg.eigh(covariances / (sd * sd.swapaxes(1, 2)))
    lacking = np.maximum(0.0, 1 - counts / (2 * ndim + 2))
    logs = np.log(np.maximum(spectrum + lacking * (1 - spectrum), 1e-15))
    spread = (logs**2).sum(axis=1, keepdims=True) - logs.sum(axis=1, keepdims=True) ** 2 / ndim
    kept = 1 - ndim**2 / np.maximum(counts * spread, ndim**2)
    logs = kept * (logs + np.minimum(1.0, ndim / counts)) + np.minimum(1.0, 2 / counts)
    return sd * (axes * np.exp(logs / 2)[:, None]) @ axes.swapaxes(1, 2)


def _roots_like(covariances: Floats, counts: Floats, like: Gaussians) -> Floats:
    """The same, shrunk toward the shapes of `like`, which a few points cannot undo."""
    white = like.whiteners @ covariances @ like.whiteners.swapaxes(1, 2)
    white += np.eye(white.shape[1]) * np.exp(-np.minimum(counts, 700))[:, :, None]
    roots = like.roots @ _roots(white, counts)
    # Widen any direction so thin that rounding would make the density disagree with the draws.
    sd = np.sqrt(squared_norm(roots))[:, :, None]
    for k in np.flatnonzero(~(np.linalg.slogdet(roots / sd)[1] > np.log(THINNEST))):
        axes, widths, turn = np.linalg.svd(roots[k] / sd[k])
        roots[k] = sd[k] * (axes * np.maximum(widths, THINNEST)) @ turn
    return roots


def responsibilities(log_terms: Floats) -> Floats:
    if len(log_terms) == 1:
        return np.ones(log_terms.shape)
    ratios = relative_terms(log_terms)[1].astype(float)
    return ratios / ratios.sum(axis=0)


def from_shares(x: Floats, shares: Floats, like: Gaussians | None = None) -> Gaussians:
    """One component for each row of `shares`, a (components, n) array of counts."""
    totals = shares.sum(axis=1)
    sizes = np.minimum(totals, totals**2 / (squared_norm(shares) + 1e-300))
    kept = np.flatnonzero(sizes >= min(SMALLEST_COUNT, sizes.max()))
    means, covariances = moments_by_share(x, shares[kept])
    np.einsum("kii->ki", covariances)[:] += (ROUNDING * means) ** 2
    if like is None:
        roots = _roots(covariances, sizes[kept, None])
    else:
        roots = _roots_like(covariances, sizes[kept, None], like[kept])
    return Gaussians.of(np.log(totals[kept] / totals[kept].sum()), means, roots)


def refine(mixture: Gaussians, x: Floats, counts: Floats, iterations: int) -> Gaussians:
    """Expectation maximisation."""
    for _ in range(iterations if len(mixture) > 1 else 0):
        mixture = from_shares(x, counts * responsibilities(mixture.log_terms(x, heavy=False)))
    return mixture


def grow(mixture: Gaussians, x: Floats, counts: Floats, overlapping: bool) -> Gaussians:
    """Split components at gaps and, if `overlapping`, wherever two fit clearly better than one."""
    waiting = [counts]
    if len(mixture) > 1:
        waiting = list(counts * responsibilities(mixture.log_terms(x, heavy=False)))
    settled: list[Floats] = []
    while waiting:
        share = waiting.pop(0)
        side = None
        if len(waiting) + len(settled) + 2 <= MOST_COMPONENTS and share.sum() > 4 * SMALLEST_COUNT:
            rows = np.flatnonzero(share > 0.02 * counts)
            side = _split(x.take(rows, axis=0), share[rows], overlapping)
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
    weights = counts / total
    centred = np.subtract(x.T, (weights @ x)[:, None], order="C")
    covariance = (centred * weights) @ centred.T
    if not (covariance.diagonal() > 0).all():
        return None
    white = np.linalg.inv(covariance_root(covariance, total)) @ centred
    radii = np.einsum("dn,dn->n", white, white)
    leaning = white * (weights * radii)
    # Clumps lower the kurtosis along the line that joins them, and outliers raise it.
    principal, fourth = np.linalg.eigh(np.array([covariance, leaning @ white.T]))[1]
    along, skew = principal[:, -1] @ centred, leaning.sum(axis=1) @ white
    views = np.vstack([centred, along, skew, fourth.T[[0, -1]] @ white])
    gain, side = _widest_gap(views, weights, (SMALLEST_COUNT + ndim / 2) / total)
    if gain * total > GAP_EVIDENCE + ndim:
        return side.astype(float)
    penalty = SPLIT_PENALTY * (ndim + 1) * (ndim + 2) / 2 + 4
    if not overlapping or total < 2 * penalty:
        return None
    starts = np.array([side, radii > median(radii), skew > 0, along > 0])
    gains, sides = _two_part_fits(white, counts, starts)
    best = gains.argmax()
    return sides[best] if gains[best] > penalty else None


@np.errstate(divide="ignore", invalid="ignore")
def _widest_gap(views: Floats, weights: Floats, smallest: float) -> tuple[float, Bools]:
    """The best threshold in any centred row, by the criterion of Kittler & Illingworth (1986)."""
    views = views / np.sqrt(views**2 @ weights + 1e-300)[:, None]
    places = (views + GAP_REACH) * (GAP_BINS / (2 * GAP_REACH))
    bins = np.minimum(np.fmax(places, 0), GAP_BINS - 1).astype(np.intp)
    cells = (bins + GAP_BINS * np.arange(len(views))[:, None]).ravel()
    weighted = weights * views
    terms = np.tile(weights, len(views)), weighted.ravel(), (weighted * views).ravel()
    sums = np.array([np.bincount(cells, term, len(views) * GAP_BINS) for term in terms])
    below = sums.reshape(3, 1, len(views), GAP_BINS).cumsum(axis=3)
    mass, first, second = np.concatenate([below, below[..., -1:] - below], axis=1)
    # The floor stops a clump of repeated points from gaining without limit.
    variance = np.maximum((second - first**2 / mass) / mass, 1e-3)
    gain = np.where(mass >= smallest, mass * np.log(mass**2 / variance), -np.inf).sum(axis=0) / 2
    row, cut = divmod(int(np.fmax(gain, -np.inf).argmax()), GAP_BINS)
    return float(gain[row, cut]), bins[row] <= cut


def _two_part_fits(white: Floats, counts: Floats, starts: Bools) -> tuple[Floats, Floats]:
    """Short two-component fits from several starts at once: their gains in nats, and shares."""
    ndim, size = white.shape
    # With a constant coordinate appended, one moment matrix holds both mean and covariance.
    points = np.vstack([white.clip(-1e6, 1e6), np.ones(size)], dtype=np.float32)
    weighted, ridge = (points * counts).astype(np.float32), 0.5 * np.eye(ndim + 1)
    whole, first = (weighted @ points.T).astype(float), starts.astype(np.float32)
    for _ in range(SPLIT_ITERATIONS):
        part = (first[:, None, :] * weighted) @ points.T
        second = np.concatenate([part, whole - part]) + ridge
        totals = second[:, -1, -1]
        roots = np.linalg.cholesky(second / totals[:, None, None])
        scaled = np.linalg.inv(roots).astype(np.float32) @ points
        constants = np.log(totals / counts.sum()) - np.log(roots.diagonal(0, 1, 2)).sum(axis=1)
        terms = np.einsum("kdn,kdn->kn", scaled, scaled) / -2
        terms += (constants[:, None] + 0.5).astype(np.float32)
        left, right = terms[: len(starts)], terms[len(starts) :]
        first = 0.5 + 0.5 * np.tanh((left - right) / 2)
    single = -0.5 * (np.linalg.slogdet(whole / counts.sum())[1] + ndim)
    gains = (np.maximum(left, right) - np.log(np.maximum(first, 1 - first)) - single) @ counts
    smaller = np.minimum(first @ counts, (1 - first) @ counts)
    return np.where((smaller > 2 * ndim + SMALLEST_COUNT) & np.isfinite(gains), gains, 0.0), first
