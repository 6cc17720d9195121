"""The gain in log L from trial atoms, with their fluxes and the baseline integrated out."""

import math
from typing import Any

import numpy as np
from numba import njit

from marglik.arrays import Floats, Ints
from marglik.engines.atoms.compiled.attribute_table import AttributeTable
from marglik.engines.atoms.compiled.chain import Particles, load
from marglik.engines.atoms.compiled.exchange import deposit_pair, place_atom, weigh
from marglik.engines.atoms.compiled.fluxes import EXPONENTIAL, FIXED
from marglik.linear.pool import Fit, Pool, Work, copy, quadratic, unmanaged

GAUSS_SEIDEL_ROUNDS = 8


@unmanaged
def _best_fluxes(fit: Fit, pool: Pool, work: Work, first: int, atoms: int, unit: float) -> None:
    n_fluxes = pool.fluxes.shape[1]
    work.slots[0], work.slots[1] = first, first + 1
    quadratic(fit, pool, work, atoms, unit, 1.0)
    size, fluxes = atoms * n_fluxes, work.vectors[2]
    for row in range(size):
        fluxes[row] = 1.0 if fit.kind == FIXED else 0.0
    for _ in range(0 if fit.kind == FIXED else GAUSS_SEIDEL_ROUNDS):
        for row in range(size):
            slope = work.vectors[0, row] - fluxes[row]
            for column in range(size):
                slope -= work.matrices[0, row, column] * fluxes[column]
            fluxes[row] += slope / (1 + max(work.matrices[0, row, row], 0.0))
            if fit.kind == EXPONENTIAL:
                fluxes[row] = max(fluxes[row], 0.0)
    for row in range(size):
        pool.fluxes[first + row // n_fluxes, row % n_fluxes] = fluxes[row]


@njit(cache=True, error_model="numpy", no_cfunc_wrapper=True, _nrt=False)
def try_births(
    footprint: Any,
    constants: Floats,
    table: AttributeTable,
    fit: Fit,
    pool: Pool,
    work: Work,
    particles: Particles,
    order: Ints,
    latent: Floats,
    draw: bool,
    gains: Floats,
    fluxes: Floats,
    rng: np.random.Generator,
) -> None:
    """Add each trial's one or two atoms to the first particle; fill in `gains` and `fluxes`.

    The integral is the likelihood times prior over proposal, at the best fluxes. That is exact for
    one flux with Gaussian noise, and otherwise near enough to guide a search.
    """
    first, unit, atoms = particles.counts[0], particles.units[0], latent.shape[1]
    load(footprint, constants, fit, pool, particles, np.intp(0), order, 1.0)
    slots = (first, first + 1 if atoms > 1 else -1)
    for trial in range(len(latent)):
        for atom in range(atoms):
            copy(latent[trial, atom], pool.latent[first + atom])
            place_atom(footprint, constants, table, fit, pool, first + atom, 1.0)
        if fit.poisson or atoms * pool.fluxes.shape[1] > 1:
            _best_fluxes(fit, pool, work, first, atoms, unit)
        gain = weigh(fit, pool, work, slots, unit, 1.0, draw, rng)
        if fit.poisson:
            gain += deposit_pair(fit, pool, slots, unit, fit.poisson)
            deposit_pair(fit, pool, slots, -unit, np.bool_(False))
        gains[trial] = gain if math.isfinite(gain) else -math.inf
        for atom in range(atoms):
            copy(pool.fluxes[first + atom], fluxes[trial, atom])
