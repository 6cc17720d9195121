"""Many one-atom and two-atom moves of a LinearModel, made in compiled code."""

from dataclasses import dataclass

import numpy as np

from marglik.arrays import Floats, Ints
from marglik.engines.atoms.compiled.attribute_table import AttributeTable
from marglik.engines.atoms.compiled.baseline import Baseline
from marglik.engines.atoms.compiled.births import try_births
from marglik.engines.atoms.compiled.chain import Particles, run_chains
from marglik.engines.atoms.compiled.proposals import PeakTable, Shapes
from marglik.engines.atoms.moves.guide import Guide
from marglik.engines.atoms.moves.walk import Walk
from marglik.linear.footprints import call
from marglik.linear.likelihood import blaming_footprint
from marglik.linear.model import LinearModel
from marglik.linear.pool import Fit, Pool, Work
from marglik.priors.atoms.flux import KINDS

# Moves for each atom, in the order of `proposals`. The first two are for each coordinate.
SHIFTS, SHIFTS_BESIDE = 1.0, 0.7
REFITS, BIRTHS_BESIDE, JUMPS, BIRTHS, SPLITS = 0.7, 2.0, 0.7, 2.0, 1.0
SPARE_ATOMS = 2
MOCKS_FOR_VARIANCE = 6
# Footprints are differentiated over this share of a tuned shift.
DIFFERENCE_STEP = 0.2


@dataclass(frozen=True, eq=False)
class CompiledChain:
    model: LinearModel
    table: AttributeTable
    baseline: Baseline
    menu: Floats

    @staticmethod
    def of(model: LinearModel, table: AttributeTable, baseline: Baseline) -> "CompiledChain":
        family = model.space.families[0]
        varies = family.max_count > family.min_count
        shifts = np.repeat([SHIFTS, SHIFTS_BESIDE], len(table.rows))
        others = [REFITS, BIRTHS_BESIDE * varies, JUMPS, BIRTHS * varies, SPLITS * varies]
        return CompiledChain(model, table, baseline, np.append(shifts, others))

    @property
    def n_scales(self) -> int:
        return len(self.menu)

    def repeats(self, guide: Guide, rates: Floats) -> float:
        return 1.0

    def turns(self, mean_count: float) -> Ints:
        repeats = np.ceil(self.menu * (mean_count + SPARE_ATOMS)).astype(int)
        return np.repeat(np.arange(len(self.menu)), repeats)

    def __call__(self, walk: Walk, scales: Floats) -> Floats:
        linear, family = self.model.linear, walk.space.families[0]
        ndim = len(linear.attributes)
        particles, constant = self._particles(walk)
        slots = particles.latent.shape[1] + 2 + ndim
        edges, spread = walk.guide.edges[0][:ndim].copy(), walk.guide.spread(family)[:ndim].copy()
        steps = np.maximum(DIFFERENCE_STEP * scales[:ndim], 1e-9)
        shapes = Shapes(edges, spread, scales.copy(), steps, np.empty(ndim), np.empty(slots))
        turns = walk.rng.permutation(self.turns(walk.guide.mean_counts[0]))
        tried, accepted = np.zeros((2, self.n_scales), np.intp)
        misfits = np.empty(len(walk.points))
        # Copies, since Numba would take an array that came back read-only for another type.
        table = AttributeTable._make(map(np.array, self.table))
        constants = linear.constants_after(particles.shared)
        model = constants, table, family.log_count_prior.copy(), *self._storage(slots)
        moves = particles, float(walk.beta), turns, np.arange(slots), tried, accepted
        proposals = shapes, _peak_table(walk.guide, ndim)
        with blaming_footprint():
            call(
                run_chains,
                linear.compiled_footprint(),
                *model,
                *proposals,
                *moves,
                misfits,
                walk.rng,
            )
        self._store(walk, particles)
        walk.log_l, walk.n_calls = misfits + constant, walk.n_calls + int(tried.sum())
        return np.divide(accepted, tried, out=np.full(self.n_scales, np.nan), where=tried > 0)

    def births(self, walk: Walk, latent: Floats, draw: bool) -> tuple[Floats, Floats]:
        """The gains from (trials, atoms, attributes) latents beside one particle, and fluxes."""
        linear, (particles, _) = self.model.linear, self._particles(walk)
        slots = int(particles.counts[0]) + 2
        gains, fluxes = np.empty(len(latent)), np.empty((*latent.shape[:2], linear.n_fluxes))
        table = AttributeTable._make(map(np.array, self.table))
        constants = linear.constants_after(particles.shared)
        model = constants, table, *self._storage(slots), particles, np.arange(slots)
        trials = np.array(latent, order="C"), draw, gains, fluxes, walk.rng
        with blaming_footprint():
            call(try_births, linear.compiled_footprint(), *model, *trials)
        return gains, fluxes

    def _storage(self, slots: int) -> tuple[Fit, Pool, Work]:
        linear, flux, basis = self.model.linear, self.model.unit_flux, self.baseline.basis.copy()
        ndim, n_fluxes, n_data, terms = (
            len(linear.attributes),
            linear.n_fluxes,
            len(linear.data),
            len(basis),
        )
        residuals, background, weights = np.empty((3, n_data))
        integrated = basis, np.zeros((terms, terms)), np.zeros(terms)
        priors = linear.poisson, KINDS.index(flux.kind), flux.prob_on
        fit = Fit(linear.data.copy(), residuals, background, weights, *integrated, *priors)
        pool = Pool(
            latent=np.zeros((slots, ndim)),
            attributes=np.zeros((slots, ndim)),
            fluxes=np.zeros((slots, n_fluxes)),
            lengths=np.zeros(slots, np.intp),
            indices=np.empty((slots, n_data), np.intp),
            values=np.empty((slots, n_fluxes, n_data)),
            projections=np.zeros((slots, n_fluxes, terms)),
        )
        size = (2 + ndim) * n_fluxes
        return (
            fit,
            pool,
            Work(np.zeros(2 + ndim, np.intp), np.zeros((3, size)), np.zeros((3, size, size))),
        )

    def _particles(self, walk: Walk) -> tuple[Particles, Floats | float]:
        linear, family, unit = self.model.linear, walk.space.families[0], self.model.flux_unit
        p, counts = walk.space.values(walk.points), family.counts(walk.points)
        units = np.full(len(counts), p[unit] if isinstance(unit, str) else unit, dtype=float)
        attributes, fluxes = linear.atom_arrays(p[family.name])
        n, used, ndim = attributes.shape
        # A chain in equilibrium does not get this far in one call.
        room = min(family.max_count, 2 * used + 24)
        latent, in_units = np.zeros((n, room, ndim)), np.zeros((n, room, linear.n_fluxes))
        latent[:, :used] = family.atoms(walk.points)[:, :used, :ndim]
        in_units[:, :used] = fluxes / units[:, None, None]
        weights, constant = linear.weights(p)
        if linear.poisson:
            weights = weights / self._poisson_variance(walk)
        coefficients = np.ascontiguousarray(walk.points[:, self.baseline.coordinates])
        whiteners = self.baseline.whiteners(walk.beta * weights)
        tables = whiteners, linear.table("background", p), weights
        atoms = latent, attributes, in_units, counts
        return Particles(*atoms, units, linear.shared_table(p), coefficients, *tables), constant

    def _poisson_variance(self, walk: Walk) -> Floats:
        """From the frozen ensemble, raised where the data show a line that it has yet to find."""
        linear = self.model.linear
        mocks = linear.mock(walk.space.values(walk.guide.ensemble[:MOCKS_FOR_VARIANCE]))
        least = linear.data - 3 * np.sqrt(linear.data)
        return np.clip(np.fmax(mocks.mean(axis=0), least), 1e-6, 1e300)

    def _store(self, walk: Walk, particles: Particles) -> None:
        family, flux = walk.space.families[0], self.model.unit_flux
        walk.make_room(particles.counts.max())
        walk.points[:, family.count_column] = particles.counts
        walk.points[:, self.baseline.coordinates] = particles.coefficients
        where = np.nonzero(family.active(walk.points))
        flux_latent = flux.to_latent(particles.fluxes[where].reshape(-1, *flux.shape), walk.rng)
        family.atoms(walk.points)[where] = np.hstack([particles.latent[where], flux_latent])


def _peak_table(guide: Guide, ndim: int) -> PeakTable:
    if not (peaks := guide.peaks.get(0)):
        matrices = np.zeros((0, ndim, ndim))
        return PeakTable._make((0, *np.zeros((4, 0)), np.zeros((0, ndim)), matrices, matrices))
    (key, *ends), mixture = peaks.extent, peaks.mixture
    arrays = *ends, peaks.totals, peaks.log_heights, mixture.means, mixture.roots, mixture.whiteners
    return PeakTable._make((key, *(np.array(each, order="C") for each in arrays)))
