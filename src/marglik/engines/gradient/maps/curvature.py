"""The precision of the coordinates that are not hubs, from differences of the gradient.

Unlike a covariance of draws it has no noise, and its zeros are exact.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy import linalg, sparse

from marglik.arrays import Floats, Ints
from marglik.engines.gradient.density import Density
from marglik.engines.gradient.maps.roots import Root, SparseRoot, SpectralRoot, symmetric_lu

STEP = 0.01  # conditional standard deviations: short for a skew, and long for float32
COLUMNS_AT_ONCE = 32
ROUNDING = 1e-7  # a partial correlation under this is zero
SPARSE_SHARE = 0.3  # of the entries; with more, dense algebra is quicker
# A sparse factor cannot follow the hubs along a chain of states, but eigenvectors can.
LARGEST_NEEDLESSLY_DENSE = 1200
MOST_ENTRIES = 5200**2  # a dense matrix of this size and its eigenvectors take about a gigabyte
RIDGES = (0.0, 0.03, 0.3, 3.0)  # times the inverse variances of the draws
LOSS_FROM_DROPPED_AXES = 0.03  # nats
UNTOUCHED, SPARE_AXES = 1e-4, 100
WIDEST_GUESS = 3.0  # times the draws' spread, along an axis that is flat or curves upward


@dataclass(frozen=True)
class Curvature:
    order: Ints  # the coordinates, as the root lists them
    root: Root


def curvatures(density: Density, draws: Floats, slopes: Floats, rest: Ints) -> Iterator[Curvature]:
    """The forms that it can take at the centre of the draws, the cheapest to use first."""
    precision = _precision(density, draws.mean(axis=0), 1 / slopes.std(axis=0), rest)
    if precision is None:
        return
    largest_dense = math.isqrt(MOST_ENTRIES)
    if precision.nnz < SPARSE_SHARE * len(rest) ** 2:
        found = _sparse_root(precision, 1 / draws.var(axis=0)[rest])
        if found is not None:
            yield Curvature(rest[found[0]], found[1])
        largest_dense = LARGEST_NEEDLESSLY_DENSE
    if len(rest) <= largest_dense:
        precision = precision.toarray()
        yield Curvature(rest, _spectral_root(precision, draws[:, rest]))


def factored_precision(
    density: Density, centre: Floats, widths: Floats, rest: Ints
) -> tuple[Callable[[Floats], Floats], float] | None:
    """A solver, and the log determinant. None unless it is positive definite."""
    if (precision := _precision(density, centre, widths, rest)) is None:
        return None
    try:
        if precision.nnz < SPARSE_SHARE * len(rest) ** 2:
            lu = symmetric_lu(precision)
            pivots, solve = lu.U.diagonal(), lu.solve
        else:
            factor = linalg.cho_factor(precision.toarray(), overwrite_a=True)
            pivots, solve = np.diagonal(factor[0]) ** 2, partial(linalg.cho_solve, factor)
    except (RuntimeError, linalg.LinAlgError):
        return None
    return (solve, float(np.log(pivots).sum())) if (pivots > 0).all() else None


def _precision(density: Density, centre: Floats, widths: Floats, rest: Ints) -> Any:
    blocks, entries = [], 0
    for start in range(0, len(rest), COLUMNS_AT_ONCE):
        columns = rest[start : start + COLUMNS_AT_ONCE]
        shifts = np.zeros((len(columns), len(centre)))
        shifts[np.arange(len(columns)), columns] = STEP * widths[columns]
        behind, ahead = np.split(density.slopes(centre + np.concatenate([-shifts, shifts])), 2)
        block = (behind - ahead).take(rest, axis=1) / (2 * STEP)
        if not np.isfinite(block).all():
            return None
        block[np.abs(block * widths[rest]) < ROUNDING] = 0
        blocks.append(sparse.csr_array(block / widths[columns, None]))
        if (entries := entries + blocks[-1].nnz) > MOST_ENTRIES:
            return None
    precision = sparse.vstack(blocks)
    del blocks
    return (precision + precision.T) / 2


def _sparse_root(precision: Any, inverse_variances: Floats) -> tuple[Ints, SparseRoot] | None:
    """With the least ridge that makes it positive definite."""
    for ridge in RIDGES:
        try:
            lu = symmetric_lu(precision + sparse.diags_array(ridge * inverse_variances))
        except RuntimeError:  # It is singular.
            continue
        pivots, order = lu.U.diagonal(), np.argsort(lu.perm_c)
        if (lu.perm_r == lu.perm_c).all() and (pivots > 0).all():
            factor = sparse.csc_array(lu.L @ sparse.diags_array(np.sqrt(pivots)))
            return order, SparseRoot.of(factor)
    return None


def _spectral_root(precision: Floats, draws: Floats) -> SpectralRoot:
    """Latents have a unit prior, so only the axes that the data constrain need keeping."""
    values, vectors = linalg.eigh(precision.T, overwrite_a=True, check_finite=False, driver="evd")
    floor = np.minimum(1, (WIDEST_GUESS * (draws @ vectors).std(axis=0)) ** -2)
    log_scales = -0.5 * np.log(np.maximum(np.abs(values), floor))
    ranked = np.argsort(np.abs(log_scales))
    kept = ranked[np.cumsum(log_scales[ranked] ** 2) > LOSS_FROM_DROPPED_AXES]
    # Axes that the data touch at all may grow stiff elsewhere, so they are kept if they are few.
    touched = ranked[np.abs(log_scales[ranked]) > UNTOUCHED]
    kept = touched if len(touched) < 1.5 * len(kept) + SPARE_AXES else kept
    return SpectralRoot(vectors.T[kept], log_scales[None, kept])
