"""Where compiled moves put atoms. These mirror the moves of the general path, without the fluxes.

`order` lists slots: the first `count` hold the atoms, and new ones are written to the next two.
A proposal returns the places in `order` of the atoms to take out (-1 for none), how many atoms it
wrote, and the log Hastings ratio of their attributes.
"""

import math
from typing import NamedTuple

import numpy as np

from marglik.arrays import Floats, Ints
from marglik.engines.atoms.moves.guide import LOG_ROOT_TWO_PI, PEAK_SHARE, PRIOR_SHARE
from marglik.engines.atoms.moves.walk import STEP_SPREAD
from marglik.linear.footprints import first_above
from marglik.linear.pool import copy, unmanaged

Proposal = tuple[int, int, int, float]
REFUSED = (-1, -1, 0, -math.inf)
# Moves are numbered: a shift for each coordinate, the same with a neighbour that is refitted, then
# these. A birth or death with a refitted neighbour is BayeSys's second life story.
REFIT, BIRTH_OR_DEATH_BESIDE, JUMP, BIRTH_OR_DEATH, SPLIT_OR_MERGE = range(5)


class PeakTable(NamedTuple):
    """A `PeakDensity`, which may have no components."""

    key: int
    lows: Floats
    highs: Floats
    totals: Floats
    log_heights: Floats
    means: Floats
    roots: Floats
    whiteners: Floats


class Shapes(NamedTuple):
    """From the pilot: birth histograms, spreads and step sizes. `reach` and `near` are scratch."""

    edges: Floats
    spread: Floats
    scales: Floats
    steps: Floats
    reach: Floats
    near: Floats


@unmanaged
def needs_refit(move: int, ndim: int) -> bool:
    return ndim <= move < 2 * ndim + JUMP


@unmanaged
def propose(
    move: int,
    latent: Floats,
    order: Ints,
    count: int,
    shapes: Shapes,
    peaks: PeakTable,
    rng: np.random.Generator,
) -> Proposal:
    ndim, grows = latent.shape[1], rng.random() < 0.5
    kind, first, second = move - 2 * ndim, int(rng.random() * count), -1
    new, other = latent[order[count]], latent[order[count + 1]]
    if kind == BIRTH_OR_DEATH and grows:
        return -1, -1, 1, -_draw_newborn(new, shapes.edges, peaks, rng)
    if count == 0:
        return REFUSED
    atom = latent[order[first]]
    if kind in (BIRTH_OR_DEATH, JUMP):
        log_ratio = _log_preference(atom, shapes.edges, peaks)
        if kind == JUMP:
            return first, -1, 1, log_ratio - _draw_newborn(new, shapes.edges, peaks, rng)
        return first, -1, 0, log_ratio
    copy(atom, new)
    if kind == REFIT:
        return first, -1, 1, 0.0
    if move < ndim:
        new[move] += _step(shapes.scales[move], rng)
        return first, -1, 1, _log_prior(new) - _log_prior(atom)

    _choose_reach(shapes, rng)
    share = rng.random() if kind == SPLIT_OR_MERGE else 0.0
    if grows and kind >= 0:
        for column in range(ndim):
            gap = shapes.reach[column] * math.tan(math.pi * (rng.random() - 0.5))
            new[column], other[column] = (
                atom[column] - share * gap,
                atom[column] + (1 - share) * gap,
            )
        if kind == BIRTH_OR_DEATH_BESIDE:
            return first, -1, 2, 0.0
        total = _nearness(latent, order, count, new, order[first], order[first], shapes)
        total += _density(new, other, shapes.reach)
        return (
            first,
            -1,
            2,
            _log_prior(new) + _log_prior(other) - _log_prior(atom) + math.log(count / total),
        )

    total = _nearness(latent, order, count, atom, order[first], order[first], shapes)
    second = first_above(shapes.near[:count], rng.random() * total)
    if second >= count:
        return REFUSED
    partner = latent[order[second]]
    if kind == SPLIT_OR_MERGE:
        for column in range(ndim):
            new[column] += share * (partner[column] - atom[column])
        log_priors = _log_prior(new) - _log_prior(atom) - _log_prior(partner)
        return first, second, 1, log_priors - math.log((count - 1) / total)
    log_chance = math.log(_density(atom, partner, shapes.reach) / total)
    if kind == BIRTH_OR_DEATH_BESIDE:
        return first, second, 1, -log_chance
    copy(partner, other)
    other[move - ndim] += _step(shapes.scales[move], rng)
    return first, second, 2, -log_chance


@unmanaged
def log_refit_ratio(
    latent: Floats,
    order: Ints,
    count: int,
    old: tuple[int, int],
    new: tuple[int, int],
    shapes: Shapes,
) -> float:
    """The rest of the Hastings ratio, which has to wait for the refitted atom's new place."""
    before, after = latent[old[0]], latent[new[0]]
    log_ratio = _log_prior(after) - _log_prior(before)
    if new[1] >= 0:
        near = _density(after, latent[new[1]], shapes.reach)
        rest = _nearness(latent, order, count, after, old[0], old[1], shapes)
        log_ratio += _log_prior(latent[new[1]]) + math.log(near / (near + rest))
        if old[1] < 0:
            log_ratio += math.log(count / _density(before, latent[new[1]], shapes.reach))
    if old[1] >= 0:
        log_ratio -= _log_prior(latent[old[1]])
        if new[1] < 0:
            log_ratio -= math.log((count - 1) / _density(after, latent[old[1]], shapes.reach))
    return log_ratio


@unmanaged
def _step(scale: float, rng: np.random.Generator) -> float:
    return scale * math.exp(STEP_SPREAD * rng.standard_normal()) * rng.standard_normal()


@unmanaged
def _log_prior(atom: Floats) -> float:
    total = 0.0
    for z in atom:
        total -= 0.5 * z * z + LOG_ROOT_TWO_PI
    return total


@unmanaged
def _log_preference(atom: Floats, edges: Floats, peaks: PeakTable) -> float:
    total, bins = 0.0, edges.shape[1] - 1
    for column, z in enumerate(atom):
        above, ratio = first_above(edges[column], z), PRIOR_SHARE
        if 0 < above <= bins:
            height = (1 - PRIOR_SHARE) / bins / (edges[column, above] - edges[column, above - 1])
            ratio += height * math.exp(0.5 * z * z + LOG_ROOT_TWO_PI)
        total += math.log(ratio)
    if not len(peaks.totals):
        return total
    density, z = 0.0, atom[peaks.key]
    for peak in range(len(peaks.totals)):
        if peaks.lows[peak] <= z < peaks.highs[peak]:
            log_term = peaks.log_heights[peak]
            for row in range(len(atom)):
                white = 0.0
                for column in range(len(atom)):
                    offset = atom[column] - peaks.means[peak, column]
                    white += peaks.whiteners[peak, row, column] * offset
                log_term -= 0.5 * white * white
            density += math.exp(log_term - _log_prior(atom) - total)
    return total + math.log(1 - PEAK_SHARE + PEAK_SHARE * density)


@unmanaged
def _draw_newborn(atom: Floats, edges: Floats, peaks: PeakTable, rng: np.random.Generator) -> float:
    if len(peaks.totals) and rng.random() < PEAK_SHARE:
        peak = min(first_above(peaks.totals, rng.random()), len(peaks.totals) - 1)
        copy(peaks.means[peak], atom)
        for column in range(len(atom)):
            white = rng.standard_normal()
            for row in range(len(atom)):
                atom[row] += peaks.roots[peak, row, column] * white
        return _log_preference(atom, edges, peaks)
    for column in range(len(atom)):
        if rng.random() < PRIOR_SHARE:
            atom[column] = rng.standard_normal()
        else:
            below = int(rng.random() * (edges.shape[1] - 1))
            width = edges[column, below + 1] - edges[column, below]
            atom[column] = edges[column, below] + rng.random() * width
    return _log_preference(atom, edges, peaks)


@unmanaged
def _choose_reach(shapes: Shapes, rng: np.random.Generator) -> None:
    """Neighbours lie somewhere between one atom's uncertainty and the spread of all atoms."""
    power = rng.random()
    for column in range(len(shapes.reach)):
        spread = shapes.spread[column]
        shapes.reach[column] = spread * min(shapes.scales[column] / spread, 0.5) ** power


@unmanaged
def _nearness(
    latent: Floats, order: Ints, count: int, atom: Floats, skip: int, skip_too: int, shapes: Shapes
) -> float:
    """The sum of `_density` from `atom` to all slots but two, with running totals in `near`."""
    total = 0.0
    for place in range(count):
        if order[place] != skip and order[place] != skip_too:
            total += _density(atom, latent[order[place]], shapes.reach)
        shapes.near[place] = total
    return total


@unmanaged
def _density(atom: Floats, other: Floats, reach: Floats) -> float:
    """Of the Cauchy gap between the children of a split."""
    above = below = 1.0
    for column in range(len(reach)):
        above *= reach[column]
        below *= math.pi * (reach[column] ** 2 + (atom[column] - other[column]) ** 2)
    return above / below
