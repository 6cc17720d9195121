"""Hessians, from differences of the gradient. Unlike a covariance of draws, they have no noise."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import linalg

from marglik.arrays import Bools, Floats, Ints
from marglik.engines.gradient import loops
from marglik.engines.gradient.density import Surface
from marglik.engines.gradient.maps.sparsity import Tree, most_links

STEP = 0.01  # conditional standard deviations: short for a skew, and long for float32
ONE_SIDED_STEP = 3e-4
ROWS_AT_ONCE = 64
ROUNDING = 1e-6  # a partial correlation under this is zero
LOST_PIVOT = 1e-10  # of its diagonal entry; a smaller one is only rounding
# Times the draws' inverse variances: what keeps a flat direction from ruling, and what holds one.
MARGIN, FIXED = 0.15, 1e8
SMALL_TREE = 500
LARGEST_DENSE = 5200  # a matrix of this side and its eigenvectors take about a gigabyte


def find_tree(
    surface: Surface, draw: Floats, widths: Floats, rng: np.random.Generator
) -> Tree | None:
    size, found, count = len(draw), [], 0
    base, shuffled = surface.slopes(draw[None]), rng.permutation(size)
    for start in range(0, size, ROWS_AT_ONCE):
        columns = shuffled[start : start + ROWS_AT_ONCE]
        changes = surface.slopes(draw + shifts_along(columns, STEP * widths)) - base
        rows, others = np.nonzero(~(np.abs(changes) * widths < ROUNDING * STEP))
        found.append([columns[rows], others])
        count += len(rows)
        # A few dense rows among the first say little of the others.
        foreseen = max(count, (count - 4 * size) * size / (start + len(columns)))
        if foreseen > 2 * most_links(size) + size:
            return None
    return Tree.of(np.concatenate(found, axis=1), size)


def shifts_along(columns: Ints, steps: Floats) -> Floats:
    shifts = np.zeros((len(columns), len(steps)))
    shifts[np.arange(len(columns)), columns] = steps[columns]
    return shifts


def dense_precision(surface: Surface, centre: Floats, widths: Floats, rest: Ints) -> Floats | None:
    if len(rest) > LARGEST_DENSE:
        return None
    precision = np.empty((len(rest), len(rest)))
    for start in range(0, len(rest), ROWS_AT_ONCE // 2):
        columns = rest[start : start + ROWS_AT_ONCE // 2]
        shifts = shifts_along(columns, STEP * widths)
        behind, ahead = np.split(surface.slopes(centre + np.concatenate([-shifts, shifts])), 2)
        block = (behind - ahead).take(rest, axis=1) / (4 * STEP * widths[columns, None])
        if not np.isfinite(block).all():
            return None
        precision[start : start + len(columns)] = block
    precision += precision.T
    return precision


def sparse_precisions(
    surface: Surface, centres: Floats, slopes: Floats, widths: Floats, tree: Tree
) -> tuple[Floats, Floats]:
    """Diagonals and other entries. Coordinates of one colour are shifted in the same call."""
    masks = np.zeros((tree.n_colours, centres.shape[1]))
    masks[tree.colours, tree.order] = ONE_SIDED_STEP if tree.is_wide else STEP
    steps = widths.take(tree.order, axis=1) * (ONE_SIDED_STEP if tree.is_wide else 2 * STEP)
    diagonals, entries = np.empty(steps.shape), np.empty((len(steps), len(tree.parents)))
    size = max(1, 2 * ROWS_AT_ONCE // len(masks))

    def slopes_at(positions: Floats) -> Floats:
        return surface.slopes(positions.reshape(-1, masks.shape[1])).reshape(positions.shape)

    for start in range(0, len(centres), size):
        at = slice(start, start + size)
        shifts = masks * widths[at, None]
        behind = slopes[at, None] if tree.is_wide else slopes_at(centres[at, None] - shifts)
        responses = (behind - slopes_at(centres[at, None] + shifts)).take(tree.order, axis=2)
        loops.recover(*tree.layout, tree.colours, steps[at], responses, diagonals[at], entries[at])
    return diagonals, entries


def factorised(
    tree: Tree, diagonals: Floats, entries: Floats, floors: Floats | float = 0
) -> tuple[Floats, Floats, Bools]:
    """The links and log scales of each precision, and whether it was positive definite."""
    pivots, links, is_definite = diagonals.copy(), entries.copy(), np.ones(len(entries), dtype=bool)
    floors = np.maximum(floors, LOST_PIVOT * np.abs(diagonals))
    loops.factorise(*tree.layout, floors, pivots, links, is_definite)
    return links, -0.5 * np.log(pivots), is_definite


@dataclass(frozen=True)
class Covariance:
    """As two products with rows."""

    root_times: Callable[[Floats], Floats]
    times: Callable[[Floats], Floats]


class Curvature:
    """The precision of all the coordinates at one point, in whichever form suits."""

    def __init__(self, surface: Surface, centre: Floats, widths: Floats, tree: Tree | None) -> None:
        self.centre, self.tree, self.dense, columns = centre, tree, None, np.arange(len(centre))
        if tree is not None:
            slopes = surface.slopes(centre[None])
            self._parts = sparse_precisions(surface, centre[None], slopes, widths[None], tree)
        elif (dense := dense_precision(surface, centre, widths, columns)) is not None:
            self.dense = dense
        else:
            self.tree = Tree(columns, np.zeros(len(centre) + 1, dtype=int), columns[:0])
            self._parts = widths[None] ** -2, np.empty((1, 0))

    def covariance(self, spreads: Floats, fixed: list[int]) -> Covariance:
        """With some coordinates fixed, and any direction that curves upward turned over.

        The mean of a hierarchy's draws is often such a saddle, along a scale.
        """
        ridge = np.full(len(spreads), MARGIN)
        ridge[fixed] = FIXED
        if (tree := self.tree) is None:
            assert self.dense is not None
            return _dense_covariance(self.dense, spreads, ridge)
        (diagonal, entries), units = self._parts, spreads[tree.order] ** -2
        ridged = diagonal + ridge[tree.order] * units
        links, log_scales, (is_definite,) = factorised(tree, ridged, entries, MARGIN / 2 * units)
        # Turning a pivot over does harm unless it is among the last, as a hub's is in a large tree.
        if not is_definite and len(tree) <= SMALL_TREE:
            matrix, ties = np.diag(diagonal[0] / 2), (tree.children, tree.parents)
            matrix[ties] = entries[0]
            cells = np.ix_(*[np.argsort(tree.order)] * 2)
            return _dense_covariance((matrix + matrix.T)[cells], spreads, ridge)
        places = np.argsort(tree.order)

        def root_times(x: Floats) -> Floats:
            return tree.descended(links.repeat(len(x), axis=0), x * np.exp(log_scales))[:, places]

        def times(x: Floats) -> Floats:
            listed = x.take(tree.order, axis=1)
            return tree.solved(links.repeat(len(x), axis=0), log_scales, listed)[:, places]

        return Covariance(root_times, times)


def _dense_covariance(precision: Floats, spreads: Floats, ridge: Floats) -> Covariance:
    scaled, diagonal = precision * spreads, np.diag_indices_from(precision)
    scaled *= spreads[:, None]
    scaled[diagonal] += ridge - MARGIN / 2
    if linalg.lapack.dpotrf(scaled.T)[1]:
        values, vectors = linalg.eigh(scaled.T, subset_by_value=(-np.inf, 0), check_finite=False)
        scaled -= 2 * (vectors * values) @ vectors.T
    scaled[diagonal] += MARGIN / 2
    root = linalg.lapack.dpotrf(scaled.T, overwrite_a=True)[0]
    return Covariance(
        lambda x: linalg.lapack.dtrtrs(root, x.T)[0].T * spreads,
        lambda x: linalg.lapack.dpotrs(root, (x * spreads).T)[0].T * spreads,
    )
