"""Run many compiled moves on each particle, keeping its mock data up to date."""

import math
from typing import Any, NamedTuple

import numpy as np
from numba import njit

from marglik.arrays import Floats, Ints
from marglik.engines.atoms.compiled.attribute_table import AttributeTable
from marglik.engines.atoms.compiled.exchange import (
    Pair,
    deposit_pair,
    is_tabulated,
    place_atom,
    refit,
    weigh,
)
from marglik.engines.atoms.compiled.proposals import (
    PeakTable,
    Shapes,
    log_refit_ratio,
    needs_refit,
    propose,
)
from marglik.linear.mock import fill, misfit
from marglik.linear.pool import (
    Fit,
    Pool,
    Work,
    copy,
    deposit,
    project_on_basis,
    unmanaged,
    whiten,
)

# For counts the flux proposal is approximate, so it is sometimes loosened, or left to the prior.
LOOSENINGS = (1.0, 1.0, 1.0, 1.0, 1.0, 0.3, 0.05, 0.0)
# A refit expects a newborn neighbour to take a share of the flux between these.
LEAST_SHARE, MOST_SHARE = 0.02, 0.5


class Particles(NamedTuple):
    """Changed in place. `fluxes` are in flux units. The last three may have a single row."""

    latent: Floats
    attributes: Floats
    fluxes: Floats
    counts: Ints
    units: Floats
    shared: Floats
    coefficients: Floats
    whiteners: Floats
    background: Floats
    weights: Floats


@unmanaged
def load(
    footprint: Any,
    constants: Floats,
    fit: Fit,
    pool: Pool,
    particles: Particles,
    particle: int,
    order: Ints,
    beta: float,
) -> None:
    copy(particles.shared[particle], constants)
    fill(fit.background, particles.background, particle)
    fill(fit.weights, particles.weights, particle)
    for index in range(len(fit.data)):
        fit.residuals[index] = fit.data[index] - fit.background[index]
    for row in range(len(fit.basis)):
        copy(particles.whiteners[particle % len(particles.whiteners), row], fit.whitener[row])
    for place in range(particles.counts[particle]):
        slot = order[place]
        copy(particles.latent[particle, place], pool.latent[slot])
        copy(particles.attributes[particle, place], pool.attributes[slot])
        copy(particles.fluxes[particle, place], pool.fluxes[slot])
        pool.lengths[slot] = footprint(
            pool.attributes[slot], constants, pool.indices[slot], pool.values[slot]
        )
        project_on_basis(fit, pool, slot, beta)
        deposit(fit, pool, slot, particles.units[particle], np.bool_(False))
    for row in range(len(fit.basis)):
        total = 0.0
        for index in range(len(fit.data)):
            total += fit.basis[row, index] * fit.weights[index] * fit.residuals[index]
        fit.mean_shift[row] = beta * total - particles.coefficients[particle, row]
    whiten(fit.whitener, fit.mean_shift)


@unmanaged
def _finish(fit: Fit, coefficients: Floats, rng: np.random.Generator) -> float:
    """Draw the coefficients that were integrated out, and return the misfit."""
    for row in range(len(fit.basis)):
        fit.mean_shift[row] += rng.standard_normal()
    for column in range(len(fit.basis)):
        step = 0.0
        for row in range(column, len(fit.basis)):
            step += fit.whitener[row, column] * fit.mean_shift[row]
        coefficients[column] += step
        for index in range(len(fit.data)):
            fit.residuals[index] -= step * fit.basis[column, index]
    mock = fit.residuals
    for index in range(len(mock)):
        mock[index] = fit.data[index] - fit.residuals[index]
        if fit.poisson:  # Rounding must not take the mock below the background.
            mock[index] = max(mock[index], fit.background[index])
    return misfit(fit.data, mock, fit.weights, fit.poisson)


@unmanaged
def _try(
    footprint: Any,
    constants: Floats,
    table: AttributeTable,
    fit: Fit,
    pool: Pool,
    work: Work,
    shapes: Shapes,
    order: Ints,
    count: int,
    old: Pair,
    new: Pair,
    refitting: bool,
    log_ratio: float,
    unit: float,
    beta: float,
    rng: np.random.Generator,
) -> bool:
    """Try to replace the atoms in the `old` slots by those in the `new`; update the mock data."""
    counts, ndim = fit.poisson, pool.latent.shape[1]
    guiding = beta * LOOSENINGS[int(rng.random() * len(LOOSENINGS))] if counts else beta
    share = MOST_SHARE * (LEAST_SHARE / MOST_SHARE) ** rng.random() if refitting else 0.0
    for which in range(int(refitting), 2):
        if new[which] >= 0:
            place_atom(footprint, constants, table, fit, pool, new[which], beta)
    change = deposit_pair(fit, pool, old, -unit, counts)
    for side in range(2):  # The way there, then the way back.
        forward = side == 0
        source, target = (old, new) if forward else (new, old)
        if refitting:
            work.slots[0] = source[0]
            for column in range(ndim):
                probe = work.slots[1 + column] = order[count + 2 + column]
                copy(pool.latent[source[0]], pool.latent[probe])
                pool.latent[probe, column] += shapes.steps[column]
                place_atom(footprint, constants, table, fit, pool, probe, beta)
            latent = pool.latent[target[0]]
            density = refit(
                fit,
                pool,
                work,
                shapes.steps,
                target[1],
                source[1],
                share,
                unit,
                guiding,
                latent,
                forward,
                rng,
            )
            log_ratio += -density if forward else density
            if not is_tabulated(latent):
                deposit_pair(fit, pool, old, unit, np.bool_(False))
                return False
            if forward:
                place_atom(footprint, constants, table, fit, pool, new[0], beta)
                log_ratio += log_refit_ratio(pool.latent, order, count, old, new, shapes)
        weight = weigh(fit, pool, work, target, unit, guiding, forward, rng)
        log_ratio += weight if forward else -weight
    if counts:
        change += deposit_pair(fit, pool, new, unit, counts)
    accepted = math.log(1 - rng.random()) < log_ratio + beta * change
    # Counts need the new atoms in place to be tested; Gaussian data, only once accepted.
    if accepted != counts:
        deposit_pair(fit, pool, new, unit if accepted else -unit, np.bool_(False))
    if not accepted:
        deposit_pair(fit, pool, old, unit, np.bool_(False))
    return accepted


@njit(cache=True, error_model="numpy", no_cfunc_wrapper=True, _nrt=False)
def run_chains(
    footprint: Any,
    constants: Floats,
    table: AttributeTable,
    log_count_prior: Floats,
    fit: Fit,
    pool: Pool,
    work: Work,
    shapes: Shapes,
    peaks: PeakTable,
    particles: Particles,
    beta: float,
    turns: Ints,
    order: Ints,
    tried: Ints,
    accepted: Ints,
    misfits: Floats,
    rng: np.random.Generator,
) -> None:
    """Apply the moves in `turns` to every particle, and fill in the last three arrays."""
    room, latent = particles.latent.shape[1], pool.latent
    for particle in range(len(particles.counts)):
        count, unit = particles.counts[particle], particles.units[particle]
        load(footprint, constants, fit, pool, particles, particle, order, beta)
        for move in turns:
            first, second, n_new, log_ratio = propose(
                move, latent, order, count, shapes, peaks, rng
            )
            old = (order[first] if first >= 0 else -1, order[second] if second >= 0 else -1)
            new = (order[count] if n_new > 0 else -1, order[count + 1] if n_new > 1 else -1)
            wanted = count + n_new - (first >= 0) - (second >= 0)
            possible = wanted <= room and log_ratio + log_count_prior[wanted] > -math.inf
            for slot in old + new:
                possible &= slot < 0 or is_tabulated(latent[slot])
            if not possible:
                continue
            tried[move] += 1
            log_ratio += log_count_prior[wanted] - log_count_prior[count]
            refitting = needs_refit(move, latent.shape[1])
            if _try(
                footprint,
                constants,
                table,
                fit,
                pool,
                work,
                shapes,
                order,
                count,
                old,
                new,
                refitting,
                log_ratio,
                unit,
                beta,
                rng,
            ):
                accepted[move] += 1
                count += n_new
                for place in (max(first, second), min(first, second)):
                    if place >= 0:
                        count -= 1
                        order[place], order[count] = order[count], order[place]
        for place in range(count):
            copy(latent[order[place]], particles.latent[particle, place])
            copy(pool.fluxes[order[place]], particles.fluxes[particle, place])
        particles.counts[particle] = count
        misfits[particle] = _finish(fit, particles.coefficients[particle], rng)
