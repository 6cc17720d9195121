"""Split one atom in two, or merge two into one (after Richardson & Green 1997)."""

from dataclasses import dataclass

import numpy as np

from marglik.arrays import Floats, Ints
from marglik.engines.atoms.moves.guide import Guide, log_normal
from marglik.engines.atoms.moves.walk import Walk
from marglik.priors.atoms.family import AtomFamily, Size

# Two atoms that can merge lie closer than atoms in general; this is the least fraction tried.
CLOSEST = 0.03


@dataclass(frozen=True)
class SplitOrMerge:
    """The children share their parent's `size`, and keep its centre of mass in other coordinates.

    Nothing says which attribute, if any, adds up like a flux or a weight. So there is one move for
    each candidate, and the pilot favours those that are accepted.
    """

    family: AtomFamily
    size: Size | None
    n_scales: int = 1

    def repeats(self, guide: Guide, rates: Floats) -> float:
        return (2 + guide.mean_counts[self.family.index]) * min(1.0, 0.05 + 4 * rates[0])

    def __call__(self, walk: Walk, scales: Floats) -> float:
        family = self.family
        counts = family.counts(walk.points)
        splitting = walk.rng.random(len(counts)) < 0.5
        log_prior = np.append(family.log_count_prior, -np.inf)
        wanted = np.where(splitting, counts + 1, counts - 1)
        possible = (np.minimum(counts, wanted) > 0) & np.isfinite(log_prior[wanted])
        splits, merges = np.flatnonzero(possible & splitting), np.flatnonzero(possible & ~splitting)
        rows = np.concatenate([splits, merges])
        if not len(rows):
            return np.nan
        walk.make_room(wanted[rows].max())
        proposed = walk.points[rows]
        atoms = family.atoms(proposed)
        reach = walk.guide.spread(family) * CLOSEST ** walk.rng.random((len(rows), 1))
        reach = reach * np.exp(walk.rng.standard_normal(reach.shape) * 0.5)
        cut = len(splits)
        with np.errstate(all="ignore"):  # Sizes outside the prior end as NaN, and are refused.
            log_ratio = np.concatenate([
                self._split(walk, atoms[:cut], counts[splits], reach[:cut]),
                self._merge(walk, atoms[cut:], counts[merges], reach[cut:]),
            ])  # fmt: skip
        log_ratio += log_prior[wanted[rows]] - log_prior[counts[rows]]
        log_ratio[~(np.isfinite(log_ratio) & np.isfinite(proposed).all(axis=1))] = -np.inf
        proposed[:, family.count_column] = wanted[rows]
        return walk.offer(rows, proposed, log_ratio)

    def _split(self, walk: Walk, atoms: Floats, counts: Ints, reach: Floats) -> Floats:
        rows, chosen = np.arange(len(atoms)), walk.pick(counts)
        parent = atoms[rows, chosen]
        share = walk.rng.random(len(rows)) if self.size else np.full(len(rows), 0.5)
        gap = reach * walk.rng.standard_cauchy(parent.shape)
        first, second = parent - (1 - share[:, None]) * gap, parent + share[:, None] * gap
        log_ratio: Floats = np.zeros(len(rows))
        if self.size:
            column, prior = self.size.coordinate, self.size.prior
            whole = prior.from_latent(parent[:, [column]])
            log_ratio = self._log_size_ratio(whole, share)
            inside = np.isfinite(log_ratio)
            for child, part in ((first, share * whole), (second, (1 - share) * whole)):
                child[:, [column]] = prior.to_latent(np.where(inside, part, whole), walk.rng)
        atoms[rows, chosen], atoms[rows, counts] = first, second
        return log_ratio + self._log_place_ratio(atoms, counts + 1, chosen, counts, parent, reach)

    def _merge(self, walk: Walk, atoms: Floats, counts: Ints, reach: Floats) -> Floats:
        rows, chosen = np.arange(len(atoms)), walk.pick(counts)
        nearness = self._nearness(atoms, counts, chosen, reach).cumsum(axis=1)
        partner = (nearness > walk.rng.random((len(rows), 1)) * nearness[:, -1:]).argmax(axis=1)
        first, second = atoms[rows, chosen], atoms[rows, partner]
        parent, log_ratio = (first + second) / 2, np.zeros(len(rows))
        if self.size:
            column, prior = self.size.coordinate, self.size.prior
            part = prior.from_latent(first[:, [column]])
            whole = part + prior.from_latent(second[:, [column]])
            share = part / whole
            log_ratio = np.where(
                (share > 0) & (share < 1), self._log_size_ratio(whole, share), np.nan
            )
            parent = share[:, None] * first + (1 - share[:, None]) * second
            parent[:, [column]] = prior.to_latent(
                np.where(np.isfinite(log_ratio), whole, part), walk.rng
            )
        log_ratio += self._log_place_ratio(atoms, counts, chosen, partner, parent, reach)
        atoms[rows, chosen] = parent
        atoms[rows, partner] = atoms[rows, counts - 1]
        return -log_ratio

    @property
    def _places(self) -> list[int]:
        return [c for c in range(self.family.ndim) if not self.size or c != self.size.coordinate]

    def _nearness(self, atoms: Floats, counts: Ints, chosen: Ints, reach: Floats) -> Floats:
        """The density with which a split would put each other atom where it is, from `chosen`."""
        rows = np.arange(len(atoms))
        density = (np.arange(atoms.shape[1]) < counts[:, None]).astype(float)
        density[rows, chosen] = 0
        for column in self._places:
            width = reach[:, [column]]
            gap = atoms[:, :, column] - atoms[rows, chosen, column][:, None]
            density *= width / (np.pi * (width * width + gap * gap))
        return density

    def _log_place_ratio(
        self, atoms: Floats, counts: Ints, first: Ints, second: Ints, parent: Floats, reach: Floats
    ) -> Floats:
        """A split's Hastings ratio in the other coordinates, from the state that has both children.

        A merge picks its partner in proportion to the density of their gap, which then cancels.
        """
        rows = np.arange(len(atoms))
        chance = sum(
            1 / self._nearness(atoms, counts, c, reach).sum(axis=1) for c in (first, second)
        )
        priors = (
            log_normal(atoms[rows, first]) + log_normal(atoms[rows, second]) - log_normal(parent)
        )
        return priors[:, self._places].sum(axis=1) + np.log((counts - 1) * chance / 2)

    def _log_size_ratio(self, whole: Floats, share: Floats) -> Floats:
        assert self.size
        parts = np.concatenate([share * whole, (1 - share) * whole, whole])
        first, second, parent = self.size.prior.log_density(parts).reshape(3, -1)
        return first + second - parent + np.log(np.abs(whole))
