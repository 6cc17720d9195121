"""Modes that are images of known ones: components relabelled, or blocks of signs reversed."""

from dataclasses import replace

import numpy as np

from marglik.arrays import Floats
from marglik.engines.importance.modes.components import Attribute
from marglik.engines.importance.modes.peaks import Peaks
from marglik.engines.importance.proposals.charts import carried
from marglik.engines.importance.searches.ground import Ground
from marglik.numerics.rows import finite_rows

SIGN_PATTERNS = 16
MOST_SWEEPS = 4
CLEAR_SIGN = 2.0  # posterior widths from the prior's centre
MIRROR_SLACK = 15.0  # nats, and one a dimension, by which an inexact image may miss its peak
MOST_MIRROR_CLIMBS = 8


def relabellings(ground: Ground) -> Peaks:
    """Swap neighbouring components of each mode that matters, until that gives no new one."""
    found, groups = ground.peaks[:0], ground.components.unordered
    latest = ground.peaks.main(ground.peaks.log_z)
    while groups and len(latest) and not (ground.peaks + found).is_full:
        starts, bases = [], []
        for group in groups:
            for first in range(group[0].count - 1):
                images, roots = _swapped(latest, group, first)
                starts.append(images)
                bases.append(roots)
        z, roots = np.vstack(starts), np.vstack(bases)
        if not ground.affords(len(z) * (1 + ground.space.ndim**2)):
            break
        # Unlike priors may make an image far less probable, and so may a false symmetry.
        floor = latest.log_p.min() - MIRROR_SLACK
        usable = (ground.evaluate(z).log_p > floor) & finite_rows(roots)
        latest = replace(ground, peaks=ground.peaks + found).climb(z[usable], roots[usable])
        found += latest
        latest = latest[latest.converged]
    return found


def _swapped(modes: Peaks, group: list[Attribute], first: int) -> tuple[Floats, Floats]:
    order = np.arange(group[0].count)
    order[[first, first + 1]] = first + 1, first

    def swap(z: Floats) -> Floats:
        z = z.copy()
        for attribute in group:
            attribute.permute(z, np.tile(order, (len(z), 1)))
        return z

    return carried(swap, modes.z, modes.roots)


def reflections(ground: Ground) -> Peaks:
    """Give the best peak random signs, then mend them one at a time (Besag 1986).

    Coordinates that must change sign together, such as a factor's loadings, settle on either sign.
    """
    top, rng = ground.peaks[:1], ground.rng
    clear = np.flatnonzero(np.abs(top.z[0]) > CLEAR_SIGN * np.linalg.norm(top.roots[0], axis=1))
    count = min(int(SIGN_PATTERNS * ground.thoroughness), 2 ** min(len(clear), 20))
    if not len(clear) or not ground.affords(count * (len(clear) + 1)):
        return top[:0]
    signs = np.ones((count, ground.space.ndim))
    signs[:, clear] = np.where(rng.random((count, len(clear))) < 0.5, -1, 1)
    signs[0, clear] = -1
    log_p = ground.evaluate(signs * top.z).log_p
    for _ in range(MOST_SWEEPS):
        before = log_p.copy()
        for column in rng.permutation(clear):
            signs[:, column] *= -1
            flipped = ground.evaluate(signs * top.z).log_p
            signs[flipped <= log_p, column] *= -1
            log_p = np.maximum(log_p, flipped)
        settled = np.array_equal(log_p, before)
        rows = np.unique(signs, axis=0, return_index=True)[1]
        rows = rows[(signs[rows] < 0).any(axis=1)]
        signs, log_p = signs[rows], log_p[rows]
        if settled or not len(rows) or not ground.affords(len(rows) * len(clear)):
            break
    best = np.argsort(-log_p)[:MOST_MIRROR_CLIMBS]
    signs = signs[best[log_p[best] > top.log_p[0] - MIRROR_SLACK - ground.space.ndim]]
    return ground.climb(signs * top.z, signs[:, :, None] * top.roots)
