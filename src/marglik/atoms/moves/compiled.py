"""Many one-atom and two-atom moves of a LinearModel, made in compiled code."""

from dataclasses import dataclass

import numpy as np

from marglik.arrays import Floats, Ints
from marglik.atoms.attribute_table import AttributeTable
from marglik.atoms.guide import Guide
from marglik.atoms.kernel.chain import Particles, run_chains
from marglik.atoms.kernel.exchange import Fit, Pool
from marglik.atoms.kernel.footprints import call
from marglik.atoms.kernel.proposals import Shapes
from marglik.atoms.linear import LinearModel
from marglik.atoms.linear_likelihood import blaming_footprint
from marglik.atoms.walk import Walk
from marglik.priors.atom_flux import KINDS

# Moves for each atom: shifts (for each coordinate), paired shifts (likewise), jumps, births or
# deaths, splits or merges.
SHIFTS, PAIRED_SHIFTS, JUMPS, BIRTHS, SPLITS = 2.0, 1.0, 0.5, 3.0, 3.0
SPARE_ATOMS = 2
MOCKS_FOR_VARIANCE = 6


@dataclass(frozen=True, eq=False)
class CompiledChain:
    model: LinearModel
    table: AttributeTable
    # How often each kind of move comes up, for each atom; tests single one out.
    menu: Floats

    @staticmethod
    def of(model: LinearModel, table: AttributeTable) -> "CompiledChain":
        family = model.space.families[0]
        varies = family.max_count > family.min_count
        shifts = np.repeat([SHIFTS, PAIRED_SHIFTS], len(table.rows))
        return CompiledChain(
            model, table, np.append(shifts, [JUMPS, BIRTHS * varies, SPLITS * varies])
        )

    @property
    def n_scales(self) -> int:
        return len(self.menu)

    def repeats(self, guide: Guide, rates: Floats) -> float:
        return 1.0

    def turns(self, mean_count: float) -> Ints:
        return np.repeat(
            np.arange(len(self.menu)), np.ceil(self.menu * (mean_count + SPARE_ATOMS)).astype(int)
        )

    def __call__(self, walk: Walk, scales: Floats) -> Floats:
        linear, family, flux = self.model.linear, walk.space.families[0], self.model.unit_flux
        ndim, n_data = len(linear.attributes), len(linear.data)
        particles, constant = self._particles(walk)
        slots, pair = particles.latent.shape[1] + 2, 2 * linear.n_fluxes
        pool = Pool(
            np.zeros((slots, ndim)), np.zeros((slots, ndim)), np.zeros((slots, linear.n_fluxes)),
            np.zeros(slots, np.intp), np.empty((slots, n_data), np.intp),
            np.empty((slots, linear.n_fluxes, n_data)), np.zeros((2, pair)), np.zeros((2, pair, pair)),
            np.zeros(pair),
        )  # fmt: skip
        mock, background, weights = np.empty((3, n_data))
        fit = Fit(
            linear.data.copy(),
            mock,
            background,
            weights,
            linear.poisson,
            KINDS.index(flux.kind),
            flux.prob_on,
        )
        edges, spread = walk.guide.edges[0][:ndim].copy(), walk.guide.spread(family)[:ndim].copy()
        shapes = Shapes(edges, spread, scales.copy(), np.empty(ndim), np.empty(slots))
        turns = walk.rng.permutation(self.turns(walk.guide.mean_counts[0]))
        tried, accepted = np.zeros((2, self.n_scales), np.intp)
        misfits = np.empty(len(walk.points))
        with blaming_footprint():
            call(
                run_chains, linear.compiled_footprint(), linear.constants.copy(),
                AttributeTable(*map(np.array, self.table)), family.log_count_prior.copy(), fit, pool,
                shapes, particles, float(walk.beta), turns, np.arange(slots), tried, accepted, misfits,
                walk.rng,
            )  # fmt: skip
        self._store(walk, particles)
        walk.log_l, walk.n_calls = misfits + constant, walk.n_calls + int(tried.sum())
        return np.divide(accepted, tried, out=np.full(self.n_scales, np.nan), where=tried > 0)

    def _particles(self, walk: Walk) -> tuple[Particles, Floats | float]:
        linear, family, unit = self.model.linear, walk.space.families[0], self.model.flux_unit
        p, counts = walk.space.values(walk.points), family.counts(walk.points)
        units = (
            np.array(p[unit], float) if isinstance(unit, str) else np.full(len(counts), float(unit))
        )
        attributes, fluxes = linear.atom_arrays(p[family.name])
        used = attributes.shape[1]
        # A chain in equilibrium does not get this far in one call.
        room = min(family.max_count, 2 * used + 24)
        latent, in_units = (
            np.zeros((len(counts), room, each.shape[2])) for each in (attributes, fluxes)
        )
        latent[:, :used] = family.atoms(walk.points)[:, :used, : latent.shape[2]]
        in_units[:, :used] = fluxes / units[:, None, None]
        weights, constant = linear.weights(p)
        if linear.poisson:
            weights = weights / self._poisson_variance(walk)
        return Particles(
            latent, attributes, in_units, counts, units, linear.table("background", p), weights
        ), constant

    def _poisson_variance(self, walk: Walk) -> Floats:
        """From the frozen ensemble, raised where the data show a line that it has yet to find."""
        linear = self.model.linear
        expected = linear.mock(walk.space.values(walk.guide.ensemble[:MOCKS_FOR_VARIANCE])).mean(
            axis=0
        )
        return np.clip(np.fmax(expected, linear.data - 3 * np.sqrt(linear.data)), 1e-6, 1e300)

    def _store(self, walk: Walk, particles: Particles) -> None:
        family, flux = walk.space.families[0], self.model.unit_flux
        walk.make_room(particles.counts.max())
        walk.points[:, family.count_column] = particles.counts
        where = np.nonzero(family.active(walk.points))
        flux_latent = flux.to_latent(particles.fluxes[where].reshape(-1, *flux.shape), walk.rng)
        family.atoms(walk.points)[where] = np.hstack([particles.latent[where], flux_latent])
