"""What moves learn from an ensemble."""

from functools import cached_property

import numpy as np

from marglik.arrays import Floats, Ints
from marglik.engines.atoms.moves.peak_density import PeakDensity
from marglik.numerics.gaussians import Gaussians
from marglik.numerics.matching import best_key
from marglik.priors.atoms.family import AtomFamily
from marglik.priors.atoms.space import AtomSpace

ATOMS_PER_BIN = 6
MOST_BINS = 256
# The chance that a newborn atom takes a coordinate from the prior and not from the ensemble.
PRIOR_SHARE = 0.3
# The chance that it comes from the peaks that the search found, if there are any.
PEAK_SHARE = 0.6
LOG_ROOT_TWO_PI = 0.5 * np.log(2 * np.pi)

# For each family, a density on the peaks that the search found, or None. Empty before the search.
Births = tuple[Gaussians | None, ...]


def log_normal(latent: Floats) -> Floats:
    return -0.5 * np.square(latent) - LOG_ROOT_TWO_PI


def best_keys(space: AtomSpace, points: Floats) -> Ints:
    """For each family, the coordinate to sort by, chosen at the commonest count."""
    keys = []
    for family in space.families:
        counts = family.counts(points)
        usual = np.bincount(counts, weights=counts > 1).argmax()
        typical = family.atoms(points)[counts == usual, :usual]
        keys.append(best_key(typical) if usual > 1 else 0)
    return np.array(keys)


class Guide:
    """Proposals shaped by a frozen ensemble, so that the runs that use them stay independent."""

    def __init__(self, space: AtomSpace, ensemble: Floats, births: Births = ()) -> None:
        self.space = space
        self.peaks = {index: PeakDensity(each) for index, each in enumerate(births) if each}
        self.ensemble = ensemble.astype(float)
        self.mean_counts = space.counts(self.ensemble).mean(axis=0)
        self._atoms = [f.atoms(self.ensemble)[f.active(self.ensemble)] for f in space.families]
        self.edges = [_quantile_edges(atoms) for atoms in self._atoms]

    @cached_property
    def keys(self) -> Ints:
        return best_keys(self.space, self.ensemble)

    @cached_property
    def ordered(self) -> Floats:
        """The ensemble with each family's atoms sorted, so that members can be subtracted."""
        return self.space.sorted(self.ensemble, self.keys)

    def spread(self, family: AtomFamily) -> Floats:
        """How far apart the atoms of the ensemble lie, along each coordinate."""
        atoms = self._atoms[family.index]
        return np.maximum(atoms.std(axis=0), 1e-9) if len(atoms) > 1 else np.ones(family.ndim)

    def draw_atoms(self, family: AtomFamily, n: int, rng: np.random.Generator) -> Floats:
        """New atoms: from a peak, or each coordinate from the ensemble's histogram or the prior."""
        edges = self.edges[family.index]
        places = rng.random((family.ndim, n)) * (edges.shape[1] - 1)
        grid = np.arange(edges.shape[1])
        guided = np.array([np.interp(p, grid, e) for p, e in zip(places, edges, strict=True)]).T
        from_prior = rng.random(guided.shape) < PRIOR_SHARE
        atoms = np.where(from_prior, rng.standard_normal(guided.shape), guided)
        if peaks := self.peaks.get(family.index):
            rows = np.flatnonzero(rng.random(n) < PEAK_SHARE)
            atoms[rows] = peaks.draw(len(rows), rng)
        return atoms

    def log_preference(self, family: AtomFamily, atoms: Floats) -> Floats:
        """log(density of `draw_atoms` / prior density) for (n, ndim) atoms."""
        total = np.zeros(len(atoms))
        for latent, edges in zip(atoms.T, self.edges[family.index], strict=True):
            log_heights = np.full(len(edges) + 1, -np.inf)
            log_heights[1:-1] = np.log((1 - PRIOR_SHARE) / (len(edges) - 1) / np.diff(edges))
            guided = log_heights[np.searchsorted(edges, latent)] - log_normal(latent)
            total += np.logaddexp(guided, np.log(PRIOR_SHARE))
        if peaks := self.peaks.get(family.index):
            found = peaks.log_density(atoms) - log_normal(atoms).sum(axis=1)
            return np.logaddexp(total + np.log(1 - PEAK_SHARE), found + np.log(PEAK_SHARE))
        return total


def _quantile_edges(atoms: Floats) -> Floats:
    """(ndim, bins + 1) edges of bins that hold equal shares of the atoms."""
    bins = min(len(atoms) // ATOMS_PER_BIN, MOST_BINS)
    if bins < 1:
        return np.tile([-2.0, 2.0], (atoms.shape[1], 1))
    ranks = np.linspace(0, len(atoms) - 1, bins + 1).astype(int)
    # Resampling leaves copies of one atom, and a bin must have a width.
    return np.ascontiguousarray(np.sort(atoms, axis=0)[ranks].T) + 1e-9 * np.arange(bins + 1)
