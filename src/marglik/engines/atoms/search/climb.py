"""Newton's method by finite differences, for many starts at once.

Each start keeps a frame, whose columns are one standard deviation of its peak. Differences are
taken at that scale, and the best point tried is always kept, so steps and noise do little harm.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from marglik.arrays import Bools, Floats

NARROWEST, WIDEST, BISECTIONS = 1e-9, 2.0, 5
MOST_ITERATIONS, USUAL_ITERATIONS = 14, 6
STEP_MULTIPLES = np.array([1.0, 0.3, 0.08, 2.5])
# One iteration makes a frame at most three times wider, or ten times narrower.
LEAST_CURVATURE, MOST_CURVATURE = 1 / 9, 100.0
# Cross terms cost the square of the dimension.
MOST_CORRELATED = 8
# Nats. A rise below the second is not taken, or the prior would drag a point to a plateau's edge.
SETTLED, NEGLIGIBLE_RISE = 0.05, 0.01
# A peak that is not quadratic is measured out to this many sds of one that is, to a tenth.
EDGE_SDS, EDGE_BISECTIONS = 2.0, 7


@dataclass(frozen=True)
class Climbed:
    points: Floats
    heights: Floats
    frames: Floats
    converged: Bools


def calls_per_climb(ndim: int) -> int:
    per_iteration = 2 * len(_stencil(ndim)) + len(STEP_MULTIPLES)
    return 2 * BISECTIONS * ndim + USUAL_ITERATIONS * per_iteration


def climb(function: Callable[[Floats], Floats], starts: Floats, heights: Floats) -> Climbed:
    """Maximise a function of standard normal latents, given its finite `heights` at `starts`."""

    def rises(centres: Floats, offsets: Floats, levels: Floats) -> Floats:
        tried = centres[:, None] + offsets
        return function(tried.reshape(-1, ndim)).reshape(tried.shape[:2]) - levels[:, None]

    def is_too_wide(widths: Floats) -> Bools:
        steps = widths[:, :, None] * np.eye(ndim)
        both = rises(points, np.hstack([steps, -steps]), heights)
        return both[:, :ndim] + both[:, ndim:] < -1

    (n, ndim), points, heights = starts.shape, starts.copy(), heights.copy()
    frames = _bisected(is_too_wide, (n, ndim), BISECTIONS)[:, :, None] * np.eye(ndim)

    stencil, rows, converged = _stencil(ndim), np.arange(n), np.zeros(n, dtype=bool)
    for _ in range(MOST_ITERATIONS):
        offsets = np.vstack([stencil, -stencil]) @ frames[rows].transpose(0, 2, 1)
        seen = rises(points[rows], offsets, heights[rows])
        step, frames[rows], steady = _newton(seen, frames[rows])
        steps = STEP_MULTIPLES[:, None] * step[:, None]
        seen = np.hstack([seen, rises(points[rows], steps, heights[rows])])
        best = np.arange(len(rows)), seen.argmax(axis=1)
        rise = np.where(seen[best] > NEGLIGIBLE_RISE, seen[best], 0)
        points[rows] += np.hstack([offsets, steps])[best] * (rise > 0)[:, None]
        heights[rows] += rise
        converged[rows] = rise < SETTLED
        if not len(rows := rows[~(converged[rows] & steady)]):
            break
    # Whole numbers and binned data make plateaus, on which Newton's method sees only the edges.
    if len(rows := rows[converged[rows]]):
        directions = np.vstack([np.eye(ndim), -np.eye(ndim)])
        reaches = _bisected(
            lambda steps: (
                rises(points[rows], steps[:, :, None] * directions, heights[rows])
                < -(EDGE_SDS**2) / 2
            ),
            (len(rows), 2 * ndim),
            EDGE_BISECTIONS,
        )
        ahead, behind = np.split(reaches, 2, axis=1)
        frames[rows] = ((ahead + behind) / (2 * EDGE_SDS))[:, :, None] * np.eye(ndim)
        shifts = (ahead - behind) / 2
        rise = rises(points[rows], shifts[:, None], heights[rows])[:, 0]
        level = rise > -SETTLED
        points[rows[level]] += shifts[level]
        heights[rows[level]] += rise[level]
    return Climbed(points, heights, frames, converged)


def _bisected(is_too_far: Callable[[Floats], Bools], shape: tuple[int, int], times: int) -> Floats:
    """The lengths at which `is_too_far` begins to hold, by bisection of their logs."""
    low, high = np.full(shape, np.log(NARROWEST)), np.full(shape, np.log(WIDEST))
    for _ in range(times):
        middle = (low + high) / 2
        too_far = is_too_far(np.exp(middle))
        low, high = np.where(too_far, low, middle), np.where(too_far, middle, high)
    return np.exp((low + high) / 2)


def no_wider_than(frames: Floats, widest: float) -> Floats:
    axes, widths, _ = np.linalg.svd(frames)
    return axes * np.clip(widths, NARROWEST, widest)[:, None]


def _pairs(ndim: int) -> tuple[np.ndarray, ...]:
    return np.triu_indices(ndim if ndim <= MOST_CORRELATED else 0, 1)


def _stencil(ndim: int) -> Floats:
    axes, (first, second) = np.eye(ndim), _pairs(ndim)
    return np.vstack([axes, (axes[first] + axes[second]) / np.sqrt(2)])


def _newton(rises: Floats, frames: Floats) -> tuple[Floats, Floats, Bools]:
    """The step, the new frames, and whether the old ones were about right."""
    ndim = frames.shape[1]
    ahead, behind = np.split(np.clip(rises, -1e4, 1e12), 2, axis=1)
    bends, (first, second) = -(ahead + behind), _pairs(ndim)
    bends = np.minimum(bends, MOST_CURVATURE)
    hessians = bends[:, :ndim, None] * np.eye(ndim)
    cross = bends[:, ndim:] - (bends[:, first] + bends[:, second]) / 2
    hessians[:, first, second] = hessians[:, second, first] = cross
    curvatures, axes = np.linalg.eigh(hessians)
    curvatures = np.clip(np.abs(curvatures), LEAST_CURVATURE, MOST_CURVATURE)
    slopes = np.einsum("ni,nij->nj", (ahead - behind)[:, :ndim] / 2, axes)
    step = np.einsum("nij,nj->ni", frames @ axes, slopes / curvatures)
    step /= np.maximum(np.linalg.norm(step, axis=1, keepdims=True) / WIDEST, 1)
    # Not turned to the new axes: a frame along the coordinates stays so unless they are correlated.
    new = frames @ (axes / np.sqrt(curvatures)[:, None]) @ axes.transpose(0, 2, 1)
    too_wide = np.linalg.norm(new, axis=1, keepdims=True) / WIDEST
    return step, new / np.maximum(too_wide, 1), (np.abs(np.log(curvatures)) < 1).all(axis=1)
