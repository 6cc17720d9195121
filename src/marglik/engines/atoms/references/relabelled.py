"""A reference for posteriors with firm components, and a changing number of faint ones.

Sorting fails there, since one faint atom shifts the rank of all that follow it. Instead each firm
component takes the atom nearest to it. Those atoms and the ordinary parameters share one density,
and the rest, the clutter, are independent (after Roodaki, Bect & Fleury 2014).
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import gammaln

from marglik.arrays import Bools, Floats, Ints
from marglik.engines.atoms.moves.guide import log_normal
from marglik.engines.atoms.references.mixture import (
    ROWS_PER_DIMENSION,
    draw,
    fit_mixture,
    log_density,
)
from marglik.engines.atoms.references.reference import MOST_ROWS_FITTED
from marglik.numerics.gaussians import Gaussians
from marglik.numerics.matching import common_labels, recurring_labels
from marglik.priors.atoms.family import AtomFamily
from marglik.priors.atoms.space import AtomSpace

FIRM = 0.75
DRAWS_MATCHED = 300
# An atom is within reach up to this many standard deviations past the usual distance.
REACH = 3.0


@dataclass(frozen=True)
class Components:
    """One family's firm components, as (components, ndim) latents."""

    centres: Floats
    scales: Floats

    def claim(self, family: AtomFamily, points: Floats) -> tuple[Ints, Bools, Bools]:
        """Each component's atom; the atoms left over; and rows where each got one of its own."""
        atoms, clutter = family.atoms(points), family.active(points)
        rows, found = np.arange(len(points)), np.ones(len(points), dtype=bool)
        slots = np.zeros((len(points), len(self.centres)), dtype=np.intp)
        for component, (centre, scale) in enumerate(zip(self.centres, self.scales, strict=True)):
            offsets = (atoms - centre) / scale
            distances = np.where(clutter, np.einsum("nad,nad->na", offsets, offsets), np.inf)
            slots[:, component] = nearest = distances.argmin(axis=1)
            found &= distances[rows, nearest] < (np.sqrt(family.ndim) + REACH) ** 2
            clutter[rows, nearest] = False
        return slots, clutter, found


@dataclass(frozen=True)
class Clutter:
    """The probability of each number of a family's unmatched atoms, and the density of one."""

    shares: Floats
    mixture: Gaussians


@dataclass(frozen=True)
class Relabelled:
    components: tuple[Components, ...]
    core: Gaussians
    clutter: tuple[Clutter, ...]

    def log_relative(self, space: AtomSpace, points: Floats) -> Floats:
        core, left_over, found = _parted(space, self.components, points)
        total = log_density(self.core, core) - log_normal(core).sum(axis=1)
        for family, clutter, mask in zip(space.families, self.clutter, left_over, strict=True):
            latent, spare, count = (
                family.atoms(points)[mask],
                mask.sum(axis=1),
                family.counts(points),
            )
            each = log_density(clutter.mixture, latent) - log_normal(latent).sum(axis=1)
            total += np.bincount(np.nonzero(mask)[0], each, minlength=len(points))
            with np.errstate(divide="ignore"):
                total += np.log(
                    np.append(clutter.shares, 0)[np.minimum(spare, len(clutter.shares))]
                )
            total += gammaln(spare + 1) - gammaln(count + 1) - family.log_count_prior[count]
        return np.where(found, total, -np.inf)

    def draw(
        self, space: AtomSpace, n: int, rng: np.random.Generator
    ) -> tuple[Floats, Floats, Bools]:
        firm = np.array([len(components.centres) for components in self.components])
        spare = np.column_stack(
            [rng.choice(len(s.shares), size=n, p=s.shares) for s in self.clutter]
        )
        points = space.widened(np.zeros((n, space.header)), (firm + spare).max(initial=1))
        points[:, space.n_ordinary : space.header] = firm + spare
        points[:, space.columns_in_use(firm)] = draw(self.core, n, rng)
        in_order = np.ones(n, dtype=bool)
        for family, components, clutter in zip(
            space.families, self.components, self.clutter, strict=True
        ):
            mask = family.active(points)
            mask[:, : len(components.centres)] = False
            family.atoms(points)[mask] = draw(clutter.mixture, int(mask.sum()), rng)
            slots, _, found = components.claim(family, points)
            in_order &= found & (slots == np.arange(len(components.centres))).all(axis=1)
        return points, np.where(in_order, self.log_relative(space, points), 0), in_order


def fit_relabelled(
    space: AtomSpace, points: Floats, held_out: Bools, rng: np.random.Generator
) -> Relabelled | None:
    """None if too few posterior rows hold all the firm components."""
    sample = points[rng.permutation(len(points))[:DRAWS_MATCHED]]
    components = tuple(_firm_components(family, sample) for family in space.families)
    core, left_over, found = _parted(space, components, points)
    if found.sum() < ROWS_PER_DIMENSION * (core.shape[1] + 1):
        return None
    clutter = []
    for family, mask in zip(space.families, left_over, strict=True):
        rows, slots = rng.permutation(np.argwhere(mask & found[:, None]))[:MOST_ROWS_FITTED].T
        latent, testing = family.atoms(points)[rows, slots], held_out[rows]
        if len(rows) < ROWS_PER_DIMENSION * (family.ndim + 1):
            latent, testing = rng.standard_normal((100, family.ndim)), np.zeros(100, dtype=bool)
        shares = np.bincount(mask[found].sum(axis=1)) / found.sum()
        clutter.append(Clutter(shares, fit_mixture(latent, testing)))
    rows = rng.permutation(np.flatnonzero(found))[: max(MOST_ROWS_FITTED, 100 * core.shape[1])]
    return Relabelled(components, fit_mixture(core[rows], held_out[rows]), tuple(clutter))


def _firm_components(family: AtomFamily, points: Floats) -> Components:
    """Tightest first, since they claim atoms in turn."""
    atoms = family.atoms(points)
    labels = recurring_labels(atoms, family.active(points))
    members = [atoms[labels == label] for label in common_labels(labels, FIRM)]
    quartiles = np.reshape(
        [np.quantile(m, [0.16, 0.5, 0.84], axis=0) for m in members], (-1, 3, family.ndim)
    )
    scales = np.maximum((quartiles[:, 2] - quartiles[:, 0]) / 2, 1e-14)
    order = np.argsort(np.log(scales).sum(axis=1))
    return Components(quartiles[order, 1], scales[order])


def _parted(
    space: AtomSpace, components: tuple[Components, ...], points: Floats
) -> tuple[Floats, list[Bools], Bools]:
    """The ordinary and firm latents; each family's clutter; and the rows that hold them all."""
    columns, left_over = [points[:, : space.n_ordinary]], []
    found = np.ones(len(points), dtype=bool)
    for family, its_components in zip(space.families, components, strict=True):
        slots, clutter, complete = its_components.claim(family, points)
        columns.append(
            family.atoms(points)[np.arange(len(points))[:, None], slots].reshape(len(points), -1)
        )
        left_over.append(clutter)
        found &= complete
    return np.hstack(columns), left_over, found
