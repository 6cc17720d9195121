"""Climb to the peak of the coordinates that are not hubs, at several values of those at once."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import linalg

from marglik.arrays import Bools, Floats, Ints
from marglik.engines.gradient.density import Surface
from marglik.engines.gradient.maps.curvature import dense_precision, factorised, sparse_precisions
from marglik.engines.gradient.maps.sparsity import Tree

STEP_LENGTHS = (1.0, 0.4, 0.1, 0.01)
AT_THE_PEAK, WORTH_A_STEP = 0.25, 1e-4  # nats that a Newton step still promises
# A step that leaves so little of its promise shows that the Hessian has hardly changed.
LEFT_OVER, QUADRATIC = 0.003, 1e-8  # in nats, and as a share


@dataclass
class Peaks:
    """Of the density at several values of the hubs, with the curvature at each."""

    positions: Floats
    log_p: Floats
    slopes: Floats
    widths: Floats
    log_scales: Floats  # of each coordinate, given its parents
    links: Floats
    promises: Floats  # nats that the last Newton step foresaw
    is_found: Bools

    @property
    def log_masses(self) -> Floats:
        """Laplace's approximation, but for a constant. NaN where there is no peak."""
        masses = self.log_p + self.promises + self.log_scales.sum(axis=1)
        return np.where(self.is_found, masses, np.nan)


Solver = Callable[[Ints, Floats], Floats]  # for some rows, from their gradients to Newton steps


def climb(
    surface: Surface, starts: Floats, widths: Floats, rest: Tree | Ints, most_hessians: int
) -> Peaks:
    """Newton's method along the `rest`. A dense Hessian is costly, so each serves for longer."""
    n, is_sparse = len(starts), isinstance(rest, Tree)
    columns, n_links = (rest.order, len(rest.parents)) if isinstance(rest, Tree) else (rest, 0)
    points, widths = surface.at(starts), np.broadcast_to(widths, starts.shape).copy()
    shapes = np.zeros((n, len(columns))), np.zeros((n, n_links))
    blanks = np.full(n, np.inf), np.zeros(n, dtype=bool)
    peaks = Peaks(starts.copy(), points.log_p, points.slopes, widths, *shapes, *blanks)
    rows: Ints = np.flatnonzero(np.isfinite(peaks.log_p))
    for _ in range(most_hessians):
        if not len(rows):
            break
        factored: Any = _sparse_factors if is_sparse else _dense_factors
        solve, is_definite = factored(surface, peaks, rows, rest)
        before, moving, foreseen = peaks.log_p[rows], rows, []
        for _ in range(3 if is_sparse else 20):
            slopes = peaks.slopes[moving].take(columns, axis=1)
            steps = solve(moving, slopes)
            peaks.promises[moving] = promises = np.vecdot(steps, slopes) / 2
            foreseen.append(peaks.promises[rows])
            is_worthwhile = promises > WORTH_A_STEP
            moving = _stepped(surface, peaks, moving[is_worthwhile], steps[is_worthwhile], columns)
            if not len(moving):
                break
        first, second = foreseen[0], foreseen[min(1, len(foreseen) - 1)]
        is_there = (first < AT_THE_PEAK) | (second < LEFT_OVER + QUADRATIC * first)
        peaks.is_found[rows] = is_definite & is_there
        rows = rows[~peaks.is_found[rows] & (peaks.log_p[rows] > before + 1e-3)]
    return peaks


def _stepped(surface: Surface, peaks: Peaks, rows: Ints, steps: Floats, columns: Ints) -> Ints:
    """Move each of these rows uphill, and name those that moved."""
    is_waiting = np.ones(len(rows), dtype=bool)
    for length in STEP_LENGTHS:
        if not is_waiting.any():
            break
        tried = rows[is_waiting]
        ends = peaks.positions[tried]
        ends[:, columns] += length * steps[is_waiting]
        points = surface.at(ends)
        rose = points.log_p > peaks.log_p[tried]
        peaks.positions[tried[rose]], peaks.slopes[tried[rose]] = ends[rose], points.slopes[rose]
        peaks.log_p[tried[rose]] = points.log_p[rose]
        is_waiting[is_waiting] = ~rose
    return rows[~is_waiting]


def _sparse_factors(surface: Surface, peaks: Peaks, rows: Ints, tree: Tree) -> tuple[Solver, Bools]:
    at = peaks.positions[rows], peaks.slopes[rows], peaks.widths[rows]
    diagonals, entries = sparse_precisions(surface, *at, tree)
    peaks.links[rows], peaks.log_scales[rows], is_definite = factorised(tree, diagonals, entries)
    cells = np.ix_(rows, tree.order)
    peaks.widths[cells] = np.fmin(np.abs(diagonals) ** -0.5, 10 * peaks.widths[cells])

    def solve(some: Ints, slopes: Floats) -> Floats:
        return tree.solved(peaks.links[some], peaks.log_scales[some], slopes)

    return solve, is_definite


def _dense_factors(surface: Surface, peaks: Peaks, rows: Ints, rest: Ints) -> tuple[Solver, Bools]:
    factors = {}
    for row in rows:
        precision = dense_precision(surface, peaks.positions[row], peaks.widths[row], rest)
        if precision is not None:
            root, failed = linalg.lapack.dpotrf(precision.T, overwrite_a=True)
            if not failed:
                factors[row], peaks.log_scales[row] = root, -np.log(np.diagonal(root))

    def solve(some: Ints, slopes: Floats) -> Floats:
        steps = np.zeros(slopes.shape)
        for place, row in enumerate(some):
            if row in factors:
                steps[place] = linalg.lapack.dpotrs(factors[row], slopes[place])[0]
        return steps

    return solve, np.isin(rows, list(factors))
