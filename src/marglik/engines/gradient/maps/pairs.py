"""Find the coordinates that each have a scale of their own, and which coordinate that is.

Chains seldom take any one such scale far out, so `probes` does.
"""

from typing import NamedTuple

import numpy as np

from marglik.arrays import Floats, Ints
from marglik.engines.gradient.density import Surface
from marglik.engines.gradient.maps.curvature import shifts_along
from marglik.engines.gradient.maps.funnels import GROUPS, LEAST_SPREAD, Pairs

SUSPECTS, LOOKS, GOVERNORS, STEP = 32, 4, 7, 0.3
STRONG_CHANGE, FEWEST_STRONG = 0.5, 5
MINOR, OWN = 0.2, 0.15  # of a child's largest change: from its partner, and from its own value
MOST_CHILDREN = 2.5
# A shared scale has at least this share in the changes of this share of the children.
FELT, WIDELY, MOST_SHARED = 0.001, 0.25, 5
PROBES, PROBE_REACH = 32, 0.8  # for each child; how much further out than its partner's draws
NEWTON_STEPS = 4


class Changes(NamedTuple):
    """In the log precision of some coordinates, as others move by their conditional widths."""

    governors: Ints  # (coordinates, GOVERNORS): the others that change each the most
    by_governors: Floats
    own: Floats


def find_pairs(
    surface: Surface, draws: Floats, slopes: Floats, hubs: Ints, rng: np.random.Generator
) -> Pairs | None:
    """Those whose gradients have the longest tails are tried first, which is cheap."""
    looks, sizes = draws[rng.choice(len(draws), LOOKS)], np.abs(slopes[::4])
    ranked = np.argsort(sizes.mean(axis=0) / np.sqrt(np.square(sizes).mean(axis=0)))
    widths, pairs = 0.8 / sizes.mean(axis=0), None
    for columns in ranked[:SUSPECTS], ranked:
        parts = np.array_split(columns, -(-len(columns) // SUSPECTS))
        found = zip(*(_changes(surface, looks, part, widths) for part in parts), strict=True)
        changes = Changes(*map(np.concatenate, found))
        if (pairs := _paired(columns, changes, draws[::4].std(axis=0) / widths, hubs)) is None:
            break
    return pairs


def _changes(surface: Surface, looks: Floats, columns: Ints, widths: Floats) -> Changes:
    shifts, diagonal = shifts_along(columns, STEP * widths), (np.arange(len(columns)), columns)
    changes = np.zeros(shifts.shape)
    for look, base in zip(looks, surface.slopes(looks), strict=True):
        ahead, behind = np.split(surface.slopes(look + np.concatenate([shifts, -shifts])), 2)
        curvatures = (np.abs(behind - ahead) * shifts)[diagonal][:, None] / 2
        changes += np.nan_to_num(np.abs(ahead + behind - 2 * base) / curvatures, posinf=0)
    changes *= widths / LOOKS
    top = np.argpartition(-changes, min(GOVERNORS, len(widths) - 1), axis=1)[:, :GOVERNORS]
    return Changes(top, np.take_along_axis(changes, top, axis=1), changes[diagonal])


def _paired(columns: Ints, changes: Changes, spreads: Floats, hubs: Ints) -> Pairs | None:
    """`spreads` are in conditional widths."""
    governors, sizes, own = changes
    shares = sizes / (sizes.max(axis=1, keepdims=True) + 1e-9) * (governors != columns[:, None])
    strengths = sizes * spreads[governors]
    largest = strengths[np.arange(len(columns)), shares.argmax(axis=1)]
    # A child is normal, so its precision does not change with its own value.
    own = own / (largest + 1e-9)
    shares[own > OWN] = 0
    counted = shares * np.minimum(largest / STRONG_CHANGE, 1)[:, None]
    is_common = np.bincount(governors.ravel(), counted.ravel(), len(spreads)) > MOST_CHILDREN
    felt_by = np.bincount(governors[shares > FELT], minlength=len(spreads))
    is_shared = felt_by > max(WIDELY * np.sum(own <= OWN), MOST_CHILDREN)
    is_common |= is_shared
    shares[is_common[governors]] = 0
    found, taken, n_strong = [], set(np.flatnonzero(is_common)), 0
    for row in np.lexsort([-largest, own.round(3)]):
        best = shares[row].argmax()
        pair = columns[row], governors[row, best]
        if shares[row, best] > MINOR and taken.isdisjoint(pair):
            found.append(pair)
            taken.update(pair)
            n_strong += strengths[row, best] > STRONG_CHANGE
    if n_strong < FEWEST_STRONG:
        return None
    ranked = np.argsort(-felt_by)[: is_shared.sum()]
    shared = [each for each in dict.fromkeys([*ranked, *hubs]) if not np.isin(each, found)]
    children, partners = np.array(found).T
    ranks = np.argsort(children)
    return Pairs(children[ranks], partners[ranks], np.array(shared[:MOST_SHARED], dtype=int))


def probes(
    surface: Surface, pairs: Pairs, draws: Floats, slopes: Floats, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """Positions and gradients. In each row, the partners of one group lie past all their draws,
    and the children have followed them by Newton's method. Only their gradients are new."""
    chosen = rng.choice(len(draws), GROUPS * PROBES)
    base = draws[chosen]
    rows, members = np.nonzero(
        np.arange(len(base))[:, None] % GROUPS == np.arange(len(pairs.children)) % GROUPS
    )
    children, partners = (rows, pairs.children[members]), (rows, pairs.partners[members])
    low, middle, high = np.quantile(draws[:, pairs.partners], [0.002, 0.5, 0.998], axis=0)
    sides = rng.choice([-1, 1], len(rows))
    ends = np.where(sides < 0, low[members], high[members])
    room = np.maximum(PROBE_REACH * np.abs(ends - middle[members]), 4 * LEAST_SPREAD)
    limit = 0.9 * surface.reach if surface.density.has_prior else np.inf
    positions, scales = base.copy(), 1 / slopes.std(axis=0)[children[1]]
    positions[partners] = (ends + sides * room * rng.random(len(rows))).clip(-limit, limit)
    for _ in range(NEWTON_STEPS):
        shifted, steps = positions.copy(), scales * rng.choice([-1, 1], len(rows))
        shifted[children] += steps
        pulls = surface.slopes(positions)[children]
        ratios = (pulls - surface.slopes(shifted)[children]) / steps * scales**2
        scales = scales * np.where(ratios > 0, ratios, 1) ** -0.5
        moves = np.where(ratios > 0, pulls * scales, 0)
        positions[children] += scales * moves
    has_settled = (np.abs(moves) < 1) & (np.abs(np.log(ratios)) < 0.5)
    noise, gradients = rng.standard_normal(len(rows)), slopes[chosen]
    positions[children] += scales * noise
    gradients[children] = np.where(has_settled, -noise / scales, gradients[children])
    for cells in children, partners:
        positions[cells] = np.where(has_settled, positions[cells], base[cells])
    return positions, gradients
