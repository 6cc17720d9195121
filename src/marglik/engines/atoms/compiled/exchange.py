"""The one update behind every compiled move: take out up to two atoms and put in up to two.

The new atoms' fluxes are drawn from what the data ask for once the old ones are gone, so that with
Gaussian noise a lone atom is weighed with its flux integrated out, as in MassInf (Skilling 2004).
"""

import math
from typing import Any

import numpy as np

from marglik.arrays import Floats
from marglik.engines.atoms.compiled.attribute_table import (
    LATENT_LIMIT,
    NODES_PER_UNIT,
    AttributeTable,
)
from marglik.engines.atoms.compiled.fluxes import FIXED, MEANS, joint_fluxes
from marglik.linear.footprints import first_above
from marglik.linear.pool import (
    Fit,
    Pool,
    Work,
    copy,
    deposit,
    inlined,
    project_on_basis,
    quadratic,
    unmanaged,
)

# Two slots; -1 is no atom, and comes last.
Pair = tuple[int, int]


@unmanaged
def is_tabulated(latent: Floats) -> bool:
    inside = True
    for z in latent:
        inside &= abs(z) < LATENT_LIMIT - 1
    return inside


@unmanaged
def place_atom(
    footprint: Any,
    constants: Floats,
    table: AttributeTable,
    fit: Fit,
    pool: Pool,
    slot: int,
    beta: float,
) -> None:
    """From the latents in a slot, fill in its attributes and its footprint."""
    attributes = pool.attributes[slot]
    for column in range(len(attributes)):
        row, z = table.rows[column], pool.latent[slot, column]
        if table.is_step[column]:
            attributes[column] = table.lowest[column] + first_above(row, z)
            continue
        place = (z + LATENT_LIMIT) * NODES_PER_UNIT + 1
        node = int(place)
        t, left, right = place - node, row[node], row[node + 1]
        bend = (2 - t) * (row[node - 1] - 2 * left + right)
        bend += (1 + t) * (left - 2 * right + row[node + 2])
        attributes[column] = min(
            max(left + t * (right - left) - t * (1 - t) * bend / 6, left), right
        )
    pool.lengths[slot] = footprint(attributes, constants, pool.indices[slot], pool.values[slot])
    project_on_basis(fit, pool, slot, beta)


@inlined
def deposit_pair(fit: Fit, pool: Pool, slots: Pair, amount: float, measure: bool) -> float:
    change = 0.0
    for which in range(2):
        if slots[which] >= 0:
            change += deposit(fit, pool, slots[which], amount, measure)
    return change


@unmanaged
def weigh(
    fit: Fit,
    pool: Pool,
    work: Work,
    slots: Pair,
    unit: float,
    beta: float,
    draw: bool,
    rng: np.random.Generator,
) -> float:
    """log(prior / proposal) of the fluxes; for Gaussian noise, plus what they add to beta log L."""
    n_slots, n_fluxes = (slots[0] >= 0) + (slots[1] >= 0), pool.fluxes.shape[1]
    size, slopes, curvatures, fluxes = (
        n_slots * n_fluxes,
        work.vectors,
        work.matrices,
        work.vectors[2],
    )
    work.slots[0], work.slots[1] = slots
    quadratic(fit, pool, work, n_slots, unit, beta)
    for row in range(size):
        fluxes[row], slopes[1, row] = (
            pool.fluxes[slots[row // n_fluxes], row % n_fluxes],
            slopes[0, row],
        )
        copy(curvatures[0, row], curvatures[1, row])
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
def refit(
    fit: Fit,
    pool: Pool,
    work: Work,
    steps: Floats,
    beside: int,
    was_beside: int,
    share: float,
    unit: float,
    beta: float,
    target: Floats,
    draw: bool,
    rng: np.random.Generator,
) -> float:
    """Draw an atom's latents afresh into `target`, or retrace them; return the log density.

    This is one Gauss-Newton step with its uncertainty, so the atom makes room for a changed
    neighbour in slot `beside`. `work.slots` holds the atom, then copies of it moved by `steps`
    along each coordinate. The neighbour's flux is taken to be near what it was in `was_beside`,
    or else a `share` of the atom's. Densities leave out a constant that always cancels.
    """
    ndim, n_fluxes, slot = len(target), pool.fluxes.shape[1], work.slots[0]
    n_slots = 1 + ndim + (beside >= 0)
    work.slots[1 + ndim] = beside
    quadratic(fit, pool, work, n_slots, unit, beta)
    n_raw, first = n_slots * n_fluxes, (n_slots - ndim) * n_fluxes
    size, design, root, pull = first + ndim, work.matrices[1], work.matrices[2], work.vectors[1]

    # The unknowns are the atom's fluxes, its neighbour's, then the change in each latent.
    for row in range(size):
        for column in range(n_raw):
            design[row, column] = 0.0
        if row >= first:
            mean, sd = -pool.latent[slot, row - first], 1.0
            for which in range(n_fluxes):
                rate = pool.fluxes[slot, which] / steps[row - first]
                design[row, which], design[row, (1 + row - first) * n_fluxes + which] = -rate, rate
        elif row < n_fluxes:
            design[row, row], mean, sd = 1.0, pool.fluxes[slot, row], 1.0
        else:
            design[row, row + ndim * n_fluxes] = 1.0
            sd = share * abs(pool.fluxes[slot if was_beside < 0 else was_beside, row - n_fluxes])
            mean = (
                sd * MEANS[fit.kind] if was_beside < 0 else pool.fluxes[was_beside, row - n_fluxes]
            )
        if row < first and fit.kind == FIXED and fit.prob_on == 1:
            mean, sd = 1.0, 0.0
        precision = 1 / (sd * sd + 1e-14)
        pull[row] = mean * precision
        for column in range(n_raw):
            pull[row] += design[row, column] * work.vectors[0, column]
        _extend_cholesky(work, row, n_raw, precision)

    log_density = 0.0
    change = work.vectors[2]
    for row in range(size - 1, first - 1, -1):
        known = pull[row]
        for later in range(row + 1, size):
            known -= root[later, row] * change[later]
        if draw:
            target[row - first] = (
                pool.latent[slot, row - first] + (known + rng.standard_normal()) / root[row, row]
            )
        change[row] = target[row - first] - pool.latent[slot, row - first]
        log_density += math.log(root[row, row]) - 0.5 * (root[row, row] * change[row] - known) ** 2
    return log_density


@inlined
def _extend_cholesky(work: Work, row: int, n_raw: int, precision: float) -> None:
    """Add a row to the factor of design x curvatures x design' + precisions; solve for its pull."""
    curvatures, design, root, pull = (
        work.matrices[0],
        work.matrices[1],
        work.matrices[2],
        work.vectors[1],
    )
    for column in range(row + 1):
        total = 0.0
        for a in range(n_raw):
            if design[row, a] != 0:
                for b in range(n_raw):
                    total += design[row, a] * curvatures[a, b] * design[column, b]
        for earlier in range(column):
            total -= root[row, earlier] * root[column, earlier]
        if column < row:
            root[row, column] = total / root[column, column]
            pull[row] -= root[row, column] * pull[column]
        else:
            root[row, row] = math.sqrt(max(total, 0.0) + precision)
            pull[row] /= root[row, row]
