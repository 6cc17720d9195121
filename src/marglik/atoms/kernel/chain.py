"""Run many compiled moves on each particle, keeping its mock data up to date."""

import math
from typing import Any, NamedTuple

import numpy as np
from numba import njit

from marglik.arrays import Floats, Ints
from marglik.atoms.attribute_table import LATENT_LIMIT, NODES_PER_UNIT, AttributeTable
from marglik.atoms.kernel import proposals
from marglik.atoms.kernel.exchange import Fit, Pool, deposit, exchange, unmanaged
from marglik.atoms.kernel.footprints import first_above
from marglik.atoms.kernel.mock import fill, misfit
from marglik.atoms.kernel.proposals import Proposal, Shapes

# After a lone shift and a paired shift for each coordinate, these kinds of move.
JUMP, BIRTH_OR_DEATH, SPLIT_OR_MERGE = range(3)


class Particles(NamedTuple):
    """Changed in place. `fluxes` are in flux units. The last two may have one row or column."""

    latent: Floats
    attributes: Floats
    fluxes: Floats
    counts: Ints
    units: Floats
    background: Floats
    weights: Floats


@unmanaged
def _look_up(table: AttributeTable, latent: Floats, attributes: Floats) -> None:
    for column, z in enumerate(latent):
        row = table.rows[column]
        if table.is_step[column]:
            attributes[column] = table.lowest[column] + first_above(row, z)
            continue
        place = (z + LATENT_LIMIT) * NODES_PER_UNIT + 1
        node = int(place)
        t, left, right = place - node, row[node], row[node + 1]
        bend = (2 - t) * (row[node - 1] - 2 * left + right) + (1 + t) * (
            left - 2 * right + row[node + 2]
        )
        attributes[column] = min(
            max(left + t * (right - left) - t * (1 - t) * bend / 6, left), right
        )


@unmanaged
def _propose(
    move: int, latent: Floats, order: Ints, count: int, shapes: Shapes, rng: np.random.Generator
) -> Proposal:
    ndim, grows = latent.shape[1], rng.random() < 0.5
    kind = move - 2 * ndim
    if kind == BIRTH_OR_DEATH and (grows or count > 0):
        return proposals.birth_death_or_jump(latent, order, count, shapes, grows, not grows, rng)
    if kind == JUMP and count > 0:
        return proposals.birth_death_or_jump(
            latent, order, count, shapes, count > 0, count > 0, rng
        )
    if kind == SPLIT_OR_MERGE and grows and count > 0:
        return proposals.split(latent, order, count, shapes, rng)
    if kind == SPLIT_OR_MERGE and not grows and count > 1:
        return proposals.merge(latent, order, count, shapes, rng)
    if kind < 0 and count > move // ndim:
        return proposals.shift(latent, order, count, shapes, move % ndim, move >= ndim, rng)
    return -1, -1, 0, -math.inf


@unmanaged
def _tabulated(latent: Floats, slots: tuple[int, int, int, int]) -> bool:
    for slot in slots:
        if slot >= 0:
            for z in latent[slot]:
                if not abs(z) < LATENT_LIMIT:
                    return False
    return True


@unmanaged
def _copy(source: Floats, target: Floats) -> None:
    for index in range(len(source)):
        target[index] = source[index]


@njit(cache=True, error_model="numpy", no_cfunc_wrapper=True)
def run_chains(
    footprint: Any,
    constants: Floats,
    table: AttributeTable,
    log_count_prior: Floats,
    fit: Fit,
    pool: Pool,
    shapes: Shapes,
    particles: Particles,
    beta: float,
    turns: Ints,
    order: Ints,
    tried: Ints,
    accepted: Ints,
    misfits: Floats,
    rng: np.random.Generator,
) -> None:
    """Apply the moves in `turns` to every particle, and fill in the last four arrays."""
    room, latent = particles.latent.shape[1], pool.latent
    for particle in range(len(particles.counts)):
        count, unit = particles.counts[particle], particles.units[particle]
        fill(fit.background, particles.background, particle)
        fill(fit.weights, particles.weights, particle)
        _copy(fit.background, fit.mock)
        for place in range(count):
            slot = order[place]
            _copy(particles.latent[particle, place], latent[slot])
            _copy(particles.attributes[particle, place], pool.attributes[slot])
            _copy(particles.fluxes[particle, place], pool.fluxes[slot])
            pool.lengths[slot] = footprint(
                pool.attributes[slot], constants, pool.indices[slot], pool.values[slot]
            )
            deposit(fit, pool, slot, unit, np.bool_(False))

        for move in turns:
            first, second, n_new, log_ratio = _propose(move, latent, order, count, shapes, rng)
            old = (order[first] if first >= 0 else -1, order[second] if second >= 0 else -1)
            new = (order[count] if n_new > 0 else -1, order[count + 1] if n_new > 1 else -1)
            wanted = count + n_new - (first >= 0) - (second >= 0)
            if wanted > room or not _tabulated(latent, old + new):
                continue
            log_ratio += log_count_prior[wanted] - log_count_prior[count]
            if not log_ratio > -math.inf:
                continue
            for slot in order[count : count + n_new]:
                _look_up(table, latent[slot], pool.attributes[slot])
                pool.lengths[slot] = footprint(
                    pool.attributes[slot], constants, pool.indices[slot], pool.values[slot]
                )
            tried[move] += 1
            if exchange(fit, pool, old, new, log_ratio, unit, beta, rng):
                accepted[move] += 1
                count += n_new
                for place in (max(first, second), min(first, second)):
                    if place >= 0:
                        count -= 1
                        order[place], order[count] = order[count], order[place]

        for place in range(count):
            _copy(latent[order[place]], particles.latent[particle, place])
            _copy(pool.fluxes[order[place]], particles.fluxes[particle, place])
        if fit.poisson:  # Rounding must not take the mock below the background.
            for index in range(len(fit.mock)):
                fit.mock[index] = max(fit.mock[index], fit.background[index])
        particles.counts[particle] = count
        misfits[particle] = misfit(fit.data, fit.mock, fit.weights, fit.poisson)
