"""Birth and death of atoms (Geyer & Moller 1994)."""

from dataclasses import dataclass

import numpy as np

from marglik.arrays import Floats
from marglik.engines.atoms.moves.guide import Guide
from marglik.engines.atoms.moves.walk import Walk
from marglik.priors.atoms.family import AtomFamily


@dataclass(frozen=True)
class BirthOrDeath:
    """Go to the next count allowed, up or down. Where the prior has gaps, that is several atoms."""

    family: AtomFamily
    n_scales: int = 1

    def repeats(self, guide: Guide, rates: Floats) -> float:
        return 2 + guide.mean_counts[self.family.index] * min(1.0, 0.3 + 5 * rates[0])

    def __call__(self, walk: Walk, scales: Floats) -> float:
        family = self.family
        allowed = np.flatnonzero(np.isfinite(family.log_count_prior))
        counts = family.counts(walk.points)
        place = np.searchsorted(allowed, counts) + 2 * walk.rng.integers(2, size=len(counts)) - 1
        rows = np.flatnonzero((place >= 0) & (place < len(allowed)))
        counts, wanted = counts[rows], allowed[place[rows]]
        walk.make_room(wanted.max(initial=0))
        proposed = walk.points[rows]
        atoms = family.atoms(proposed)
        log_ratio = family.log_count_prior[wanted] - family.log_count_prior[counts]
        while (counts != wanted).any():
            born, dying = np.flatnonzero(counts < wanted), np.flatnonzero(counts > wanted)
            newborn = walk.guide.draw_atoms(family, len(born), walk.rng)
            atoms[born, counts[born]] = newborn
            log_ratio[born] -= walk.guide.log_preference(family, newborn)
            victims = walk.pick(counts[dying])
            log_ratio[dying] += walk.guide.log_preference(family, atoms[dying, victims])
            atoms[dying, victims] = atoms[dying, counts[dying] - 1]
            counts = counts + np.sign(wanted - counts)
        proposed[:, family.count_column] = wanted
        return walk.offer(rows, proposed, log_ratio)
