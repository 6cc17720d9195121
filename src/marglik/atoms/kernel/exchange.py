"""The one update behind every compiled move: take out up to two atoms and put in up to two.

The new atoms' fluxes are drawn from what the data ask for once the old ones are gone, so that with
Gaussian noise a lone atom is judged with its flux integrated out, as in MassInf (Skilling 2004).
The work follows the length of the footprints, not of the data.
"""

import math
from typing import NamedTuple

import numpy as np
from numba import njit

from marglik.arrays import Floats, Ints
from marglik.atoms.kernel.fluxes import joint_fluxes

# For counts the flux proposal is approximate, so it is sometimes loosened, or left to the prior.
LOOSENINGS = (1.0, 1.0, 1.0, 1.0, 1.0, 0.3, 0.05, 0.0)

# These functions allocate nothing, so they can do without Numba's counting of references.
unmanaged = njit(
    cache=True,
    error_model="numpy",
    fastmath={"reassoc", "contract"},
    _nrt=False,
    no_cpython_wrapper=True,
    no_cfunc_wrapper=True,
)


class Fit(NamedTuple):
    """One particle's view of the data. For counts, `weights` only shape proposals."""

    data: Floats
    mock: Floats
    background: Floats
    weights: Floats
    poisson: bool
    kind: int
    prob_on: float


class Pool(NamedTuple):
    """Storage for atoms, by slot; and scratch space for the fluxes of two of them."""

    latent: Floats
    attributes: Floats
    fluxes: Floats
    lengths: Ints
    indices: Ints
    values: Floats
    slopes: Floats
    curvatures: Floats
    chosen: Floats


@unmanaged
def _start_of_run(pool: Pool, slot: int) -> int:
    """Where a footprint starts if it has no gaps, so that its loops can be vector code; else -1."""
    last = pool.lengths[slot] - 1
    first = pool.indices[slot, 0]
    return first if last >= 0 and pool.indices[slot, last] - first == last else -1


@unmanaged
def deposit(fit: Fit, pool: Pool, slot: int, amount: float, measure: bool) -> float:
    """Add `amount` times an atom to the mock data; if asked, return the change in Poisson log L."""
    change, mock, indices = 0.0, fit.mock, pool.indices[slot]
    start = _start_of_run(pool, slot)
    for which in range(pool.fluxes.shape[1]):
        flux, values = amount * pool.fluxes[slot, which], pool.values[slot, which]
        if not measure and start >= 0:
            run = mock[start:]
            for place in range(pool.lengths[slot]):
                run[place] += flux * values[place]
            continue
        if not measure:
            for place in range(pool.lengths[slot]):
                mock[np.uintp(indices[place])] += flux * values[place]
            continue
        for place in range(pool.lengths[slot]):
            index = np.uintp(indices[place])
            if values[place] < 0:
                raise ValueError("it returned a negative value, which Poisson counts cannot have")
            before = max(mock[index], fit.background[index])
            mock[index] += flux * values[place]
            if fit.weights[index] > 0:
                after = max(mock[index], fit.background[index])
                change += before - after
                if fit.data[index] > 0:
                    change += fit.data[index] * math.log(after / before)
    return change


@unmanaged
def _overlap(fit: Fit, pool: Pool, slot: int, which: int, other: int, other_which: int) -> float:
    """The weighted product of two footprints, whose indices both rise."""
    left, right = pool.indices[slot], pool.indices[other]
    n_left, n_right = pool.lengths[slot], pool.lengths[other]
    left_values, right_values = pool.values[slot, which], pool.values[other, other_which]
    total, a, b = 0.0, 0, 0
    if _start_of_run(pool, slot) >= 0 and _start_of_run(pool, other) >= 0:
        start = max(left[0], right[0])
        weights = fit.weights[start : min(left[0] + n_left, right[0] + n_right)]
        left_values, right_values = left_values[start - left[0] :], right_values[start - right[0] :]
        for place in range(len(weights)):
            total += weights[place] * left_values[place] * right_values[place]
        return total
    while a < n_left and b < n_right:
        if left[a] == right[b]:
            total += fit.weights[left[a]] * left_values[a] * right_values[b]
        a, b = a + (left[a] <= right[b]), b + (right[b] <= left[a])
    return total


@unmanaged
def _projections(fit: Fit, pool: Pool, slot: int, which: int) -> tuple[float, float]:
    """The weighted products of a footprint with the residuals, and with itself."""
    values, start = pool.values[slot, which], _start_of_run(pool, slot)
    slope = curvature = 0.0
    if start >= 0:
        weights, data, mock = fit.weights[start:], fit.data[start:], fit.mock[start:]
        for place in range(pool.lengths[slot]):
            slope += weights[place] * values[place] * (data[place] - mock[place])
            curvature += weights[place] * values[place] * values[place]
        return slope, curvature
    for place in range(pool.lengths[slot]):
        index = pool.indices[slot, place]
        slope += fit.weights[index] * values[place] * (fit.data[index] - fit.mock[index])
        curvature += fit.weights[index] * values[place] * values[place]
    return slope, curvature


@unmanaged
def _weigh(
    fit: Fit,
    pool: Pool,
    slots: tuple[int, int],
    unit: float,
    beta: float,
    draw: bool,
    rng: np.random.Generator,
) -> float:
    """log(prior / proposal) of the fluxes; for Gaussian noise, plus what they add to beta log L."""
    n_fluxes = pool.fluxes.shape[1]
    size = n_fluxes * ((slots[0] >= 0) + (slots[1] >= 0))
    slopes, curvatures, fluxes = pool.slopes, pool.curvatures, pool.chosen
    for row in range(size):
        slot, which = slots[row // n_fluxes], row % n_fluxes
        slope, curvature = _projections(fit, pool, slot, which)
        fluxes[row] = pool.fluxes[slot, which]
        for column in range(row + 1):
            product = curvature
            if column < row:
                product = _overlap(
                    fit, pool, slot, which, slots[column // n_fluxes], column % n_fluxes
                )
            curvatures[0, row, column] = curvatures[1, row, column] = beta * unit * unit * product
        slopes[0, row] = slopes[1, row] = beta * unit * slope
    total = joint_fluxes(fit.kind, fit.prob_on, size, slopes[1], curvatures[1], fluxes, draw, rng)
    for row in range(size):
        pool.fluxes[slots[row // n_fluxes], row % n_fluxes] = fluxes[row]
        if not fit.poisson:
            slope = slopes[0, row] - 0.5 * curvatures[0, row, row] * fluxes[row]
            for column in range(row):
                slope -= curvatures[0, row, column] * fluxes[column]
            total += slope * fluxes[row]
    return total


@unmanaged
def _deposit_all(
    fit: Fit, pool: Pool, slots: tuple[int, int], amount: float, measure: bool
) -> float:
    change = 0.0
    for which in range(2):
        if slots[which] >= 0:
            change += deposit(fit, pool, slots[which], amount, measure)
    return change


@unmanaged
def exchange(
    fit: Fit,
    pool: Pool,
    old: tuple[int, int],
    new: tuple[int, int],
    log_ratio: float,
    unit: float,
    beta: float,
    rng: np.random.Generator,
) -> bool:
    """Try to replace the atoms in the `old` slots by those in the `new`; -1 is no atom.

    `log_ratio` is the Hastings ratio of the count and the attributes under the prior.
    """
    counts = fit.poisson
    guiding = beta * LOOSENINGS[int(rng.random() * len(LOOSENINGS))] if counts else beta
    change = _deposit_all(fit, pool, old, -unit, counts)
    log_ratio -= _weigh(fit, pool, old, unit, guiding, np.bool_(False), rng)
    log_ratio += _weigh(fit, pool, new, unit, guiding, np.bool_(True), rng)
    if counts:
        change += _deposit_all(fit, pool, new, unit, counts)
    accepted = math.log(1 - rng.random()) < log_ratio + beta * change
    # Counts need the new atoms in place to be judged; Gaussian data, only once accepted.
    if accepted != counts:
        _deposit_all(fit, pool, new, unit if accepted else -unit, np.bool_(False))
    if not accepted:
        _deposit_all(fit, pool, old, unit, np.bool_(False))
    return accepted
