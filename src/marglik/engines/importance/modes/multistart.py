"""Look for the peaks that tempering loses: choose promising starts, and climb from them."""

import numpy as np

from marglik.arrays import Bools, Floats, Ints
from marglik.engines.contract import Target
from marglik.engines.importance.modes.peaks import FIRST_WIDTH, Allowance, Explored, Peaks, climb
from marglik.engines.importance.modes.surprise import unexplained
from marglik.engines.importance.proposals.charts import bounded_chart, from_chart, to_chart
from marglik.engines.importance.proposals.proposal import Piece
from marglik.engines.importance.settings import SWEPT_DIMENSIONS
from marglik.engines.weighted.cloud import Cloud
from marglik.numerics.clustering import clusters, responsibilities
from marglik.numerics.gaussians import squared_norm
from marglik.priors.spaces.space import LatentSpace

MOST_COMPARED = 1000  # points whose pairwise distances are taken
CANDIDATES_PER_CLIMB = 4
MOST_TOPS = 3
STARTS_PER_MODE = 5
MOST_BLIND_STARTS = 60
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
    fewest: int | None = None,
) -> Peaks:
    """New peaks, climbed from those points of `seen` that the known peaks explain least.

    Twice as many are climbed if they lie across valleys, and as few as `fewest` if none even sags.
    """
    fewest = climbs if fewest is None else fewest
    seen, wanted = seen.allowed(), CANDIDATES_PER_CLIMB * climbs
    if explored is not None:
        seen = seen[~explored(seen.z, seen.log_p)]
    if not len(seen):
        return Peaks.none(space.ndim)
    rankings = [_isolated(seen, rng)[:wanted]]
    if len(peaks):
        rankings += [rows[:wanted] for rows in unexplained(space, peaks, seen)]
    by_rank = np.concatenate(rankings)[
        np.concatenate([np.arange(len(r)) for r in rankings]).argsort()
    ]
    candidates = seen[by_rank[np.sort(np.unique(by_rank, return_index=True)[1])]]
    # Running out in mid-stage would lose the peaks that the stage has found.
    affordable = target.calls_left // (2 * len(VALLEY_PROBES))
    allowance.ran_out |= affordable < min(climbs, len(candidates))
    candidates = candidates[:affordable]
    if len(peaks) and len(candidates):
        dips, sags = _across_valley(space, target, peaks, candidates)
        count = np.clip(dips.sum(), np.clip((dips | sags).sum(), fewest, climbs), 2 * climbs)
        candidates = candidates[np.argsort(-2 * dips - sags, kind="stable")[:count]]
    else:
        candidates = candidates[:climbs]
    if not len(candidates):
        return Peaks.none(space.ndim)
    return climb(space, target, candidates.z, peaks, allowance, explored)


def blind_climbs(
    space: LatentSpace,
    target: Target,
    peaks: Peaks,
    modes: int,
    made: int,
    allowance: Allowance,
    rng: np.random.Generator,
    explored: Explored | None = None,
) -> tuple[Peaks, int]:
    """Add to the starts `made` from the prior until one more mode like these would be caught.

    Gives the new peaks, and the number of starts added.
    """
    count = min(STARTS_PER_MODE * (modes + 1), MOST_BLIND_STARTS) - made
    if modes < 2 or count < 1 or space.ndim <= SWEPT_DIMENSIONS:
        return peaks[:0], 0
    starts = Cloud.evaluate(space.sample(count, rng), target).allowed().z
    if not len(starts):
        return peaks[:0], count
    return climb(space, target, starts, peaks, allowance, explored, FIRST_WIDTH), count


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


def _across_valley(
    space: LatentSpace, target: Target, peaks: Peaks, cloud: Cloud
) -> tuple[Bools, Bools]:
    """Does the density dip on the way from each point to its nearest peak (Ursem 1999), or sag?

    In many dimensions the rise along most axes can hide a valley along one, but not its sag.
    """
    chart = bounded_chart(space)
    gaussians, y = peaks.in_chart(space, chart), to_chart(space, cloud.z, chart)[0]
    nearest = gaussians.squared_distances(y).argmin(axis=0)
    probes = y + VALLEY_PROBES[:, None, None] * (gaussians.means[nearest] - y)
    between = Cloud.evaluate(from_chart(space, probes.reshape(-1, space.ndim), chart), target)
    rises = between.log_p.reshape(len(VALLEY_PROBES), -1) - cloud.log_p
    whole = peaks.log_p[nearest] - cloud.log_p
    slopes = np.vstack([rises / VALLEY_PROBES[:, None], whole])
    return (rises.min(axis=0) < -0.01) | (whole < 0), np.diff(slopes, axis=0).max(axis=0) > 0.01
