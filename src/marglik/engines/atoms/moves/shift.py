"""Moves of a single atom."""

from dataclasses import dataclass

import numpy as np

from marglik.arrays import Floats
from marglik.engines.atoms.moves.guide import Guide
from marglik.engines.atoms.moves.walk import Walk, log_prior_change
from marglik.priors.atoms.family import AtomFamily


@dataclass(frozen=True)
class Shift:
    """A random walk along one coordinate of one atom."""

    family: AtomFamily
    coordinate: int
    n_scales: int = 1

    def repeats(self, guide: Guide, rates: Floats) -> float:
        return max(1.0, guide.mean_counts[self.family.index])

    def __call__(self, walk: Walk, scales: Floats) -> float:
        counts = self.family.counts(walk.points)
        rows = np.flatnonzero(counts)
        proposed = walk.points[rows]
        atoms = self.family.atoms(proposed)
        chosen = np.arange(len(rows)), walk.pick(counts[rows]), self.coordinate
        old = atoms[chosen][:, None]
        new = old + walk.step_sizes(scales, len(rows)) * walk.rng.standard_normal(old.shape)
        atoms[chosen] = new[:, 0]
        return walk.offer(rows, proposed, log_prior_change(old, new))


@dataclass(frozen=True)
class Jump:
    """Replace one atom by a newborn, which lets it leave for a distant place."""

    family: AtomFamily
    n_scales: int = 1

    def repeats(self, guide: Guide, rates: Floats) -> float:
        # Between narrow peaks there may be no other way.
        least = 1.0 if self.family.index in guide.peaks else 0.2
        return max(1.0, guide.mean_counts[self.family.index]) * min(
            0.8 + least, least + 3 * rates[0]
        )

    def __call__(self, walk: Walk, scales: Floats) -> float:
        family = self.family
        counts = family.counts(walk.points)
        rows = np.flatnonzero(counts)
        proposed = walk.points[rows]
        atoms = family.atoms(proposed)
        chosen = np.arange(len(rows)), walk.pick(counts[rows])
        log_ratio = walk.guide.log_preference(family, atoms[chosen])
        atoms[chosen] = walk.guide.draw_atoms(family, len(rows), walk.rng)
        log_ratio -= walk.guide.log_preference(family, atoms[chosen])
        return walk.offer(rows, proposed, log_ratio)
