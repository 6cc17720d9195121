"""Mock data and likelihoods, built from nothing."""

import math
from typing import Any

import numpy as np
from numba import njit

from marglik.arrays import Floats, Ints
from marglik.linear.pool import copy, unmanaged


@unmanaged
def fill(row: Floats, table: Floats, particle: int) -> None:
    """One particle's row of a table that may have a single row, a single column, or both."""
    source = table[particle % len(table)]
    if len(source) == 1:
        for index in range(len(row)):
            row[index] = source[0]
    else:
        copy(source, row)


@unmanaged
def misfit(data: Floats, mock: Floats, weights: Floats, poisson: bool) -> float:
    """log L less its normalising constant. A weight of zero marks a point that was not measured."""
    total = 0.0
    if not poisson:
        for index in range(len(data)):
            total -= 0.5 * weights[index] * (data[index] - mock[index]) ** 2
        return total
    for index in range(len(data)):
        if weights[index] > 0:
            if mock[index] < 0 or (mock[index] == 0 and data[index] > 0):
                return -np.inf
            total += data[index] - mock[index]
            if data[index] > 0:
                total += data[index] * math.log(mock[index] / data[index])
    return total


@njit(cache=True)
def rebuild(
    footprint: Any,
    constants: Floats,
    shared: Floats,
    attributes: Floats,
    fluxes: Floats,
    counts: Ints,
    background: Floats,
    data: Floats,
    weights: Floats,
    poisson: bool,
    mocks: Floats,
) -> Floats:
    """Each particle's misfit. `mocks` has a row for each, or one to be used by all in turn."""
    indices, values = np.empty(len(data), np.intp), np.empty((fluxes.shape[2], len(data)))
    own_weights, misfits = np.empty(len(data)), np.empty(len(counts))
    for particle in range(len(counts)):
        mock = mocks[particle % len(mocks)]
        copy(shared[particle], constants)
        fill(mock, background, particle)
        fill(own_weights, weights, particle)
        for atom in range(counts[particle]):
            length = footprint(attributes[particle, atom], constants, indices, values)
            for which in range(fluxes.shape[2]):
                flux = fluxes[particle, atom, which]
                for place in range(length):
                    mock[np.uintp(indices[place])] += flux * values[which, place]
        misfits[particle] = misfit(data, mock, own_weights, poisson)
    return misfits
