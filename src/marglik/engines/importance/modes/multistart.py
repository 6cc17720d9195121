"""Look for the peaks that tempering loses: choose promising starts, and climb from them."""

import numpy as np

from marglik.arrays import Floats, Ints
from marglik.engines.contract import Target
from marglik.engines.importance.modes.peaks import Allowance, Explored, Peaks, climb
from marglik.engines.importance.proposals.charts import bounded_chart, from_chart, to_chart
from marglik.engines.importance.proposals.proposal import Piece, reach_of
from marglik.engines.weighted.cloud import Cloud
from marglik.numerics.clustering import clusters, responsibilities
from marglik.numerics.gaussians import squared_norm
from marglik.numerics.rows import median
from marglik.priors.spaces.space import LatentSpace

SWEEP_FLOATS = 300_000
MOST_COMPARED = 1000  # points whose pairwise distances are taken
MOST_MODELLED = 32  # peaks that predict the likelihood elsewhere
CANDIDATES_PER_CLIMB = 4
MOST_TOPS = 3
VALLEY_PROBES = np.array([0.15, 0.5])


def multistart(
    space: LatentSpace,
    target: Target,
    peaks: Peaks,
    seen: Cloud,
    climbs: int,
    allowance: Allowance,
    rng: np.random.Generator,
    explored: Explored | None = None,
) -> Peaks:
    """New peaks, climbed from those points of `seen` that the known peaks explain least."""
    seen, wanted = seen.allowed(), CANDIDATES_PER_CLIMB * climbs
    if explored is not None:
        seen = seen[~explored(seen.z, seen.log_p)]
    if not len(seen):
        return Peaks.none(space.ndim)
    rankings = [_isolated(seen, rng)[:wanted]]
    if len(peaks):
        rankings += [rows[:wanted] for rows in _unexplained(space, peaks, seen)]
    by_rank = np.concatenate(rankings)[
        np.concatenate([np.arange(len(r)) for r in rankings]).argsort()
    ]
    candidates = seen[by_rank[np.sort(np.unique(by_rank, return_index=True)[1])]]
    # Running out in mid-stage would lose the peaks that the stage has found.
    affordable = target.calls_left // (2 * len(VALLEY_PROBES))
    allowance.ran_out |= affordable < min(climbs, len(candidates))
    candidates = candidates[:affordable]
    if len(peaks) and len(candidates):
        apart = _across_valley(space, target, peaks, candidates)
        count = np.clip(apart.sum(), climbs, 3 * climbs)
        candidates = candidates[np.argsort(~apart, kind="stable")[:count]]
    else:
        candidates = candidates[:climbs]
    return climb(space, target, candidates.z, peaks, allowance, explored)


def tops(cloud: Cloud, piece: Piece, space: LatentSpace) -> Floats:
    """The best point of each cluster of the mixture, and of its best few components; best first."""
    cloud = cloud[np.argsort(-cloud.log_p)]
    labels, cluster_of = homes(space, piece, cloud)
    firsts = [np.sort(np.unique(key, return_index=True)[1]) for key in (labels, cluster_of[labels])]
    return cloud.z[np.union1d(firsts[0][:MOST_TOPS], firsts[1])]


def homes(space: LatentSpace, piece: Piece, cloud: Cloud) -> tuple[Ints, Ints]:
    """Each point's component, and each component's cluster."""
    terms = np.maximum(piece.log_terms(space, cloud.z), -1e300)
    return terms.argmax(axis=0), clusters(responsibilities(terms), np.ones(len(cloud)))


def sweep(
    space: LatentSpace,
    target: Target,
    peaks: Peaks,
    walkers: Cloud,
    size: int,
    climbs: int,
    rng: np.random.Generator,
) -> Cloud:
    """Evaluate scattered points, keeping the most surprising of each batch and a few others.

    They come from the prior, from tempered Laplace approximations, and from altering good points.
    """
    parents = np.vstack([walkers.z, peaks.main(peaks.log_z).z, peaks.z[:1]])
    found, rows = Cloud.empty(space.ndim), max(1000, SWEEP_FLOATS // space.ndim)
    for start in range(0, size, rows):
        third = min(rows, size - start) // 3
        z = np.vstack(
            [
                rng.standard_normal((third, space.ndim)),
                _tempered_laplace(peaks, third, rng),
                _mutants(parents, third, rng),
            ]
        )
        z[(np.abs(z) > reach_of(np.vstack([peaks.z, parents]))).any(axis=1)] = np.nan
        z = np.vstack([z, _images(peaks.main(peaks.log_z).z, third // 2, rng)])
        found += Cloud.evaluate(z, target).allowed()
        if size > rows:
            best = [
                order[: CANDIDATES_PER_CLIMB * climbs]
                for order in _unexplained(space, peaks, found)
            ]
            found = found[
                np.unique(np.concatenate([*best, rng.permutation(len(found))[:MOST_COMPARED]]))
            ]
    return found


def _tempered_laplace(peaks: Peaks, size: int, rng: np.random.Generator) -> Floats:
    z = rng.standard_normal((size, peaks.z.shape[1]))
    for k, rows in enumerate(np.array_split(np.arange(size), min(len(peaks), MOST_MODELLED))):
        axes, widths, _ = np.linalg.svd(peaks.roots[k])
        curvature = np.maximum(np.maximum(widths, 1e-50) ** -2 - 1, 1e-3)
        # Broad settings search more ground, so they get more of the draws.
        beta = (0.3 / max(curvature.max(), 1.0)) ** np.sqrt(rng.random((len(rows), 1)))
        precision = 1 + beta * curvature
        centre = beta * (1 + curvature) * (peaks.z[k] @ axes) / precision
        z[rows] = (centre + z[rows] / np.sqrt(precision)) @ axes.T
    return z


def _mutants(parents: Floats, size: int, rng: np.random.Generator) -> Floats:
    """Parents with a few coordinates redrawn, reflected, borrowed or swapped."""
    z, donors = parents[rng.integers(len(parents), size=(2, size))]
    chosen = rng.random(z.shape) < rng.random((size, 1)) ** 3
    chosen[np.arange(size), rng.integers(z.shape[1], size=size)] = True
    kind = rng.random((size, 1))
    crossed = (kind > 0.8) & (len(parents) > 1)
    fresh = np.where(kind < 0.2, -z, np.where(crossed, donors, rng.standard_normal(z.shape)))
    mutants = np.where(chosen, fresh, z)
    # Swapping two coordinates leads to another labelling of a mixture.
    rows = np.arange(size // 4)
    first, second = rng.integers(z.shape[1], size=(2, len(rows)))
    mutants[rows] = z[rows]
    mutants[rows, first], mutants[rows, second] = z[rows, second], z[rows, first]
    return mutants


def _images(modes: Floats, most: int, rng: np.random.Generator) -> Floats:
    """Guess the relabelling or reflection between two modes, and apply it to a third."""
    size = min(most, (len(modes) - 1) * len(modes) ** 2, SWEEP_FLOATS // modes.shape[1] ** 2)
    source, image, other = modes[rng.integers(max(len(modes), 1), size=(3, size))]
    gaps = np.abs(np.abs(image)[:, :, None] - np.abs(source)[:, None, :])
    # Of two equally good matches, prefer the one of the same sign.
    match = (gaps + 0.01 * (image[:, :, None] * source[:, None, :] < 0)).argmin(axis=2)
    source, other = np.take_along_axis(source, match, 1), np.take_along_axis(other, match, 1)
    return np.unique(other * np.sign(source * image), axis=0)


def _isolated(cloud: Cloud, rng: np.random.Generator) -> Ints:
    """Rows, the farthest from any better point first (nearest-better clustering, Preuss 2010)."""
    rows = rng.permutation(len(cloud))[:MOST_COMPARED]
    rows = rows[np.argsort(-cloud.log_p[rows])[: 1 + len(rows) // 2]]
    z = cloud.z[rows] - cloud.z[rows[0]]
    norms, nearest = squared_norm(z), np.empty(len(z))
    for start in range(0, len(z), 64):  # Blocks stay in the cache, and skip most worse points.
        distances = -2 * z[start : start + 64] @ z[: start + 64].T + norms[: start + 64]
        distances[:, start:][~np.tri(len(distances), k=-1, dtype=bool)] = np.inf
        nearest[start : start + 64] = distances.min(axis=1)
    return rows[np.argsort(-nearest - norms)]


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


def _unexplained(space: LatentSpace, peaks: Peaks, cloud: Cloud) -> list[Ints]:
    """Two rankings of the rows whose likelihood exceeds what the peaks predict.

    One is by the excess, compared among points of like prediction since far out the quadratics
    all fail. The other is by height.
    """
    predicted = np.nan_to_num(_predicted(space, peaks[:MOST_MODELLED], cloud.z).max(axis=0))
    if len(peaks) > MOST_MODELLED:
        # The lesser peaks are consulted only about the highest points.
        rows = np.argsort(-cloud.log_p)[: 2 * MOST_COMPARED]
        predicted[rows] = np.nan_to_num(_predicted(space, peaks, cloud.z[rows]).max(axis=0))
    excess, scores = cloud.log_l - predicted, np.empty(len(cloud))
    for band in np.array_split(np.argsort(-predicted), min(20, 1 + len(cloud) // 50)):
        unusual = excess[band] - median(excess[band])
        scores[band] = unusual / (0.1 + median(np.abs(unusual)))
    # Heavy shoulders of a known peak exceed its quadratic too, but by less than a new peak does.
    shortfall = np.maximum(cloud.log_l.max(initial=-np.inf) - cloud.log_l, 0.0)
    high = np.flatnonzero(excess > 5 + space.ndim + shortfall)
    return [np.argsort(-scores), high[np.argsort(-cloud.log_p[high])]]


def _across_valley(space: LatentSpace, target: Target, peaks: Peaks, cloud: Cloud) -> np.ndarray:
    """Does the density dip on the way from each point to its nearest peak? (Ursem 1999)"""
    chart = bounded_chart(space)
    gaussians, y = peaks.in_chart(space, chart), to_chart(space, cloud.z, chart)[0]
    nearest = gaussians.squared_distances(y).argmin(axis=0)
    probes = y + VALLEY_PROBES[:, None, None] * (gaussians.means[nearest] - y)
    between = Cloud.evaluate(from_chart(space, probes.reshape(-1, space.ndim), chart), target)
    lowest = between.log_p.reshape(len(VALLEY_PROBES), -1).min(axis=0)
    return (lowest < cloud.log_p - 0.01) | (cloud.log_p > peaks.log_p[nearest])
