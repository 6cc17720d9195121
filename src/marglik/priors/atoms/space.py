"""A joint prior that holds atoms, as a distribution over rows of floats."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from marglik.arrays import Bools, Floats, Ints, Values
from marglik.priors.atoms.entry import MOST_ATOMS, Atoms
from marglik.priors.atoms.family import AtomFamily
from marglik.priors.atoms.values import AtomValues
from marglik.priors.spaces.joint import JointPrior
from marglik.priors.spaces.space import Space


class AtomSpace(Space):
    """A row is: the ordinary latents, each family's count, then slots of standard normal latents.

    Slot i holds atom i of every family, side by side. What lies past a family's count means
    nothing, so rows can be padded to any capacity. The order of atoms means nothing either.
    """

    def __init__(self, mapping: Mapping[str, Any]) -> None:
        self.ordinary = JointPrior({k: v for k, v in mapping.items() if not isinstance(v, Atoms)})
        self.names = tuple(mapping)
        self.entries = {**mapping, **self.ordinary.entries}
        self.n_ordinary = self.ordinary.ndim
        self.families: list[AtomFamily] = []
        earlier: list[str] = []
        for name, entry in mapping.items():
            if isinstance(entry, Atoms):
                index = len(self.families)
                self.families.append(AtomFamily(name, entry, index, self.ordinary, earlier.copy()))
            else:
                earlier.append(name)
        self.header = self.n_ordinary + len(self.families)
        self.slot_size = sum(family.ndim for family in self.families)
        start = 0
        for family in self.families:
            family.header, family.slot_size, family.start = self.header, self.slot_size, start
            start += family.ndim

    def sample(self, n: int, rng: np.random.Generator) -> Floats:
        """n rows drawn from the prior."""
        counts = np.column_stack([
            rng.choice(family.max_count + 1, size=n, p=np.exp(family.log_count_prior))
            for family in self.families
        ])  # fmt: skip
        points = rng.standard_normal((n, self.header + counts.max(initial=1) * self.slot_size))
        points[:, self.n_ordinary : self.header] = counts
        return points

    def values(self, points: Floats) -> Values:
        """Parameter values, with an AtomValues for each family."""
        values = self.ordinary.values(points[:, : self.n_ordinary])
        values |= {family.name: family.values(points, values) for family in self.families}
        return {name: values[name] for name in self.names}

    def repadded(self, points: Floats) -> Values:
        """The same values, with other padding, and more of it where the prior leaves room."""
        rng = np.random.default_rng(0)
        points = self.widened(points, self.capacity(points) + 1)
        masks = {}
        for family in self.families:
            width = min(family.counts(points).max() + 1, max(family.max_count, 1))
            active = family.active(points)
            family.atoms(points)[~active] = rng.standard_normal(((~active).sum(), family.ndim))
            points[:, family.count_column], masks[family.name] = width, active[:, :width]
        values = self.values(points)
        return values | {name: AtomValues(dict(values[name]), masks[name]) for name in masks}

    def reordered(self, points: Floats) -> Values:
        """The same values, with each family's first atom moved to the end."""
        points = points.copy()
        for family in self.families:
            for atoms, count in zip(family.atoms(points), family.counts(points), strict=True):
                atoms[:count] = np.roll(atoms[:count], -1, axis=0)
        return self.values(points)

    def log_densities(self, values: Values) -> dict[str, Floats]:
        """The log prior density of each entry, given those before it."""
        densities = self.ordinary.log_densities({n: values[n] for n in self.ordinary.names})
        densities |= {f.name: f.log_density(values[f.name], values) for f in self.families}
        return {name: densities[name] for name in self.names}

    def log_count_priors(self) -> dict[str, Floats]:
        return {family.name: family.log_count_prior for family in self.families}

    def counts(self, points: Floats) -> Ints:
        """(n, families)."""
        return points[:, self.n_ordinary : self.header].astype(np.intp)

    def count_labels(self, points: Floats) -> Ints:
        """One number a row, equal for rows whose counts are all equal."""
        labels = np.zeros(len(points), dtype=np.int64)
        for counts in self.counts(points).T:
            labels = labels * (MOST_ATOMS + 1) + counts
        return labels

    def capacity(self, points: Floats) -> int:
        return (points.shape[1] - self.header) // self.slot_size

    def widened(self, points: Floats, capacity: int) -> Floats:
        """The rows with room for at least `capacity` atoms a family."""
        missing = self.header + capacity * self.slot_size - points.shape[1]
        return np.hstack([points, np.zeros((len(points), missing))]) if missing > 0 else points

    def trimmed(self, points: Floats) -> Floats:
        """A copy without the slots that no row uses."""
        return points[:, : self.header + self.counts(points).max(initial=1) * self.slot_size].copy()

    def joined(self, batches: Sequence[Floats]) -> Floats:
        capacity = max(map(self.capacity, batches))
        return np.concatenate([self.widened(batch, capacity) for batch in batches])

    def sorted(self, points: Floats, keys: Ints) -> Floats:
        """The rows with each family in the order of its coordinate in `keys`, padded with zeros."""
        result = points.copy()
        rows = np.arange(len(points))[:, None]
        for family, key in zip(self.families, keys, strict=True):
            atoms, active = family.atoms(result), family.active(points)
            order = np.where(active, atoms[:, :, key], np.inf).argsort(axis=1)
            atoms[:] = atoms[rows, order] * active[:, :, None]
        return result

    def is_sorted(self, points: Floats, keys: Ints) -> Bools:
        in_order = np.ones(len(points), dtype=bool)
        for family, key in zip(self.families, keys, strict=True):
            falls = np.diff(family.atoms(points)[:, :, key], axis=1) < 0
            in_order &= ~(falls & family.active(points)[:, 1:]).any(axis=1)
        return in_order

    def columns_in_use(self, counts: Ints) -> Ints:
        """Where a row with these counts keeps its latents."""
        columns = [np.arange(self.n_ordinary)]
        for family, count in zip(self.families, counts, strict=True):
            slots = self.header + family.start + self.slot_size * np.arange(count)
            columns.append((slots[:, None] + np.arange(family.ndim)).ravel())
        return np.concatenate(columns)
