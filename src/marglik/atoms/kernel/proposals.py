"""Where compiled moves put atoms. These mirror the moves of the general path, without the fluxes.

`order` lists slots: the first `count` hold the atoms, and new ones are written to the next two.
A proposal returns the places in `order` of the atoms to take out (-1 for none), how many atoms it
wrote, and the log Hastings ratio of their attributes.
"""

import math
from typing import NamedTuple

import numpy as np

from marglik.arrays import Floats, Ints
from marglik.atoms.guide import LOG_ROOT_TWO_PI, PRIOR_SHARE
from marglik.atoms.kernel.exchange import unmanaged
from marglik.atoms.kernel.footprints import first_above
from marglik.atoms.walk import STEP_SPREAD

Proposal = tuple[int, int, int, float]
# The chance that a split leaves one child where the parent was: a birth with a neighbour that
# gives up some flux, as in BayeSys's second life story.
STAY_PUT = 0.35


class Shapes(NamedTuple):
    """From the pilot: birth histograms, spreads and step sizes. `reach` and `near` are scratch."""

    edges: Floats
    spread: Floats
    scales: Floats
    reach: Floats
    near: Floats


@unmanaged
def _pick(count: int, rng: np.random.Generator) -> int:
    return int(rng.random() * count)


@unmanaged
def _log_prior(atom: Floats) -> float:
    total = 0.0
    for z in atom:
        total -= 0.5 * z * z + LOG_ROOT_TWO_PI
    return total


@unmanaged
def _log_preference(atom: Floats, edges: Floats) -> float:
    total, bins = 0.0, edges.shape[1] - 1
    for column, z in enumerate(atom):
        above, ratio = first_above(edges[column], z), PRIOR_SHARE
        if 0 < above <= bins:
            height = (1 - PRIOR_SHARE) / bins / (edges[column, above] - edges[column, above - 1])
            ratio += height * math.exp(0.5 * z * z + LOG_ROOT_TWO_PI)
        total += math.log(ratio)
    return total


@unmanaged
def birth_death_or_jump(
    latent: Floats,
    order: Ints,
    count: int,
    shapes: Shapes,
    born: bool,
    dies: bool,
    rng: np.random.Generator,
) -> Proposal:
    victim, log_ratio, edges = -1, 0.0, shapes.edges
    if dies:
        victim = _pick(count, rng)
        log_ratio += _log_preference(latent[order[victim]], edges)
    if born:
        atom = latent[order[count]]
        for column in range(len(atom)):
            if rng.random() < PRIOR_SHARE:
                atom[column] = rng.standard_normal()
            else:
                below = _pick(edges.shape[1] - 1, rng)
                width = edges[column, below + 1] - edges[column, below]
                atom[column] = edges[column, below] + rng.random() * width
        log_ratio -= _log_preference(atom, edges)
    return victim, -1, int(born), log_ratio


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
    """The sum of `_density` from `atom` to the atoms not skipped, with running totals in `near`."""
    total = 0.0
    for place in range(count):
        if place not in (skip, skip_too):
            total += _density(atom, latent[order[place]], shapes.reach)
        shapes.near[place] = total
    return total


@unmanaged
def _density(atom: Floats, other: Floats, reach: Floats) -> float:
    above = below = 1.0
    for column in range(len(reach)):
        above *= reach[column]
        below *= math.pi * (reach[column] ** 2 + (atom[column] - other[column]) ** 2)
    return above / below


@unmanaged
def _pick_pair(
    latent: Floats, order: Ints, count: int, shapes: Shapes, rng: np.random.Generator
) -> tuple[int, int, float]:
    _choose_reach(shapes, rng)
    first = _pick(count, rng)
    total = _nearness(latent, order, count, latent[order[first]], first, first, shapes)
    return first, first_above(shapes.near[:count], rng.random() * total), total


@unmanaged
def shift(
    latent: Floats,
    order: Ints,
    count: int,
    shapes: Shapes,
    column: int,
    paired: bool,
    rng: np.random.Generator,
) -> Proposal:
    """Step one coordinate. A paired neighbour has its flux redrawn, and may step as well."""
    scale = shapes.scales[column + paired * latent.shape[1]]
    step = scale * math.exp(STEP_SPREAD * rng.standard_normal()) * rng.standard_normal()
    first, second, total = _pick(count, rng), -1, 0.0
    if paired:
        first, second, total = _pick_pair(latent, order, count, shapes, rng)
        if second >= count:
            return -1, -1, 0, -math.inf
    log_ratio = 0.0
    for which in range(1 + paired):
        old, new = latent[order[second if which else first]], latent[order[count + which]]
        for each in range(len(old)):
            new[each] = old[each]
        new[column] += step * (rng.standard_normal() * (rng.random() < 0.5) if which else 1.0)
        log_ratio += 0.5 * (old[column] ** 2 - new[column] ** 2)
    if paired:
        before = _density(latent[order[first]], latent[order[second]], shapes.reach) / total
        pair = _density(latent[order[count]], latent[order[count + 1]], shapes.reach)
        rest = _nearness(latent, order, count, latent[order[count]], first, second, shapes)
        log_ratio += math.log(pair / (pair + rest) / before)
    return first, second, 1 + paired, log_ratio


@unmanaged
def _share(rng: np.random.Generator) -> float:
    return 0.0 if rng.random() < STAY_PUT else rng.random()


@unmanaged
def split(
    latent: Floats, order: Ints, count: int, shapes: Shapes, rng: np.random.Generator
) -> Proposal:
    _choose_reach(shapes, rng)
    chosen, share = _pick(count, rng), _share(rng)
    parent, first, second = latent[order[chosen]], latent[order[count]], latent[order[count + 1]]
    for column in range(len(parent)):
        gap = shapes.reach[column] * math.tan(math.pi * (rng.random() - 0.5))
        first[column], second[column] = (
            parent[column] - (1 - share) * gap,
            parent[column] + share * gap,
        )
    total = _nearness(latent, order, count, first, chosen, chosen, shapes) + _density(
        first, second, shapes.reach
    )
    log_priors = _log_prior(first) + _log_prior(second) - _log_prior(parent)
    return chosen, -1, 2, log_priors + math.log(count / total)


@unmanaged
def merge(
    latent: Floats, order: Ints, count: int, shapes: Shapes, rng: np.random.Generator
) -> Proposal:
    chosen, partner, total = _pick_pair(latent, order, count, shapes, rng)
    if partner >= count:
        return -1, -1, 0, -math.inf
    share = _share(rng)
    parent, first, second = latent[order[count]], latent[order[chosen]], latent[order[partner]]
    for column in range(len(parent)):
        parent[column] = share * first[column] + (1 - share) * second[column]
    log_priors = _log_prior(parent) - _log_prior(first) - _log_prior(second)
    return chosen, partner, 1, log_priors - math.log((count - 1) / total)
