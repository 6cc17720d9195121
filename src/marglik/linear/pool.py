"""One particle's atoms and mock data, and the sums over footprints that every move needs.

The work follows the length of the footprints, not of the data.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numba import njit

from marglik.arrays import Floats, Ints

# For code that allocates nothing and is never called from Python: faster to run and to compile.
INNER: dict[str, Any] = {
    "cache": True,
    "error_model": "numpy",
    "fastmath": {"reassoc", "contract"},
    "_nrt": False,
    "no_cpython_wrapper": True,
    "no_cfunc_wrapper": True,
}
unmanaged = njit(**INNER)
# Passing a tuple of arrays costs as much as a loop over a short footprint.
inlined = njit(forceinline=True, **INNER)


class Fit(NamedTuple):
    """One particle's view of the data. For counts, `weights` only shape proposals.

    Rows of `basis` are parts of the background with standard normal coefficients, which are
    integrated out. `whitener` is the inverse Cholesky factor of their posterior precision, and
    `mean_shift` is the whitened step from their values to their posterior mean.
    """

    data: Floats
    residuals: Floats
    background: Floats
    weights: Floats
    basis: Floats
    whitener: Floats
    mean_shift: Floats
    poisson: bool
    kind: int
    prob_on: float


class Pool(NamedTuple):
    """Atoms, by slot. `projections` is how much of each footprint the `basis` could imitate."""

    latent: Floats
    attributes: Floats
    fluxes: Floats
    lengths: Ints
    indices: Ints
    values: Floats
    projections: Floats


class Work(NamedTuple):
    """Scratch space: a list of slots, and three each of vectors and matrices over their fluxes."""

    slots: Ints
    vectors: Floats
    matrices: Floats


@unmanaged
def copy(source: Floats, target: Floats) -> None:
    for index in range(len(source)):
        target[index] = source[index]


@inlined
def _start_of_run(pool: Pool, slot: int) -> int:
    """Where a footprint starts if it has no gaps, so that its loops can be vector code; else -1."""
    last = pool.lengths[slot] - 1
    first = pool.indices[slot, 0]
    return first if last >= 0 and pool.indices[slot, last] - first == last else -1


@inlined
def _dot(first: Floats, second: Floats, third: Floats, length: int) -> float:
    total = 0.0
    for place in range(length):
        total += first[place] * second[place] * third[place]
    return total


@inlined
def _project(fit: Fit, pool: Pool, slot: int, which: int, onto: Floats) -> float:
    """The weighted product of a footprint with a vector as long as the data."""
    values, start = pool.values[slot, which], _start_of_run(pool, slot)
    if start >= 0:
        return _dot(values, fit.weights[start:], onto[start:], pool.lengths[slot])
    total = 0.0
    for place in range(pool.lengths[slot]):
        index = pool.indices[slot, place]
        total += values[place] * fit.weights[index] * onto[index]
    return total


@inlined
def _overlap(fit: Fit, pool: Pool, slot: int, which: int, other: int, other_which: int) -> float:
    """The weighted product of two footprints, whose indices both rise."""
    left, right = pool.indices[slot], pool.indices[other]
    n_left, n_right = pool.lengths[slot], pool.lengths[other]
    left_values, right_values = pool.values[slot, which], pool.values[other, other_which]
    if _start_of_run(pool, slot) >= 0 and _start_of_run(pool, other) >= 0:
        start = max(left[0], right[0])
        length = min(left[0] + n_left, right[0] + n_right) - start
        left_values, right_values = left_values[start - left[0] :], right_values[start - right[0] :]
        return _dot(left_values, right_values, fit.weights[start:], length)
    total, a, b = 0.0, 0, 0
    while a < n_left and b < n_right:
        if left[a] == right[b]:
            total += fit.weights[left[a]] * left_values[a] * right_values[b]
        a, b = a + (left[a] <= right[b]), b + (right[b] <= left[a])
    return total


@inlined
def whiten(whitener: Floats, vector: Floats) -> None:
    """Multiply by a lower triangular matrix, in place."""
    for row in range(len(vector) - 1, -1, -1):
        total = 0.0
        for column in range(row + 1):
            total += whitener[row, column] * vector[column]
        vector[row] = total


@inlined
def project_on_basis(fit: Fit, pool: Pool, slot: int, beta: float) -> None:
    for which in range(pool.fluxes.shape[1]):
        projection = pool.projections[slot, which]
        for row in range(len(projection)):
            projection[row] = beta * _project(fit, pool, slot, which, fit.basis[row])
        whiten(fit.whitener, projection)


@unmanaged
def quadratic(fit: Fit, pool: Pool, work: Work, n_slots: int, unit: float, beta: float) -> None:
    """beta log L in the fluxes of the first `work.slots`, which must not be in the mock data.

    Its slopes go in the first vector, and its curvatures in the first matrix.
    """
    n_fluxes = pool.fluxes.shape[1]
    for row in range(n_slots * n_fluxes):
        slot, which = work.slots[row // n_fluxes], row % n_fluxes
        projection = pool.projections[slot, which]
        slope = beta * _project(fit, pool, slot, which, fit.residuals)
        for each in range(len(projection)):
            slope -= projection[each] * fit.mean_shift[each]
        work.vectors[0, row] = unit * slope
        for column in range(row + 1):
            other, other_which = work.slots[column // n_fluxes], column % n_fluxes
            product = beta * _overlap(fit, pool, slot, which, other, other_which)
            for each in range(len(projection)):
                product -= projection[each] * pool.projections[other, other_which, each]
            work.matrices[0, row, column] = work.matrices[0, column, row] = unit * unit * product


@unmanaged
def deposit(fit: Fit, pool: Pool, slot: int, amount: float, measure: bool) -> float:
    """Add `amount` times an atom to the mock data; if asked, return the change in Poisson log L."""
    change, residuals, indices = 0.0, fit.residuals, pool.indices[slot]
    start = _start_of_run(pool, slot)
    for which in range(pool.fluxes.shape[1]):
        flux, values = amount * pool.fluxes[slot, which], pool.values[slot, which]
        for each in range(len(fit.mean_shift)):
            fit.mean_shift[each] -= flux * pool.projections[slot, which, each]
        if not measure and start >= 0:
            run = residuals[start:]
            for place in range(pool.lengths[slot]):
                run[place] -= flux * values[place]
            continue
        for place in range(pool.lengths[slot]):
            index = np.uintp(indices[place])
            before = max(fit.data[index] - residuals[index], fit.background[index])
            residuals[index] -= flux * values[place]
            if measure and fit.weights[index] > 0:
                if values[place] < 0:
                    raise ValueError("it returned a negative value, which counts cannot have")
                after = max(fit.data[index] - residuals[index], fit.background[index])
                change += before - after
                if fit.data[index] > 0:
                    change += fit.data[index] * math.log(after / before)
    return change
