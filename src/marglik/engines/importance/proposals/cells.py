"""A proposal for models with switches: a Laplace approximation for each of their likely settings.

A *switch* is a discrete parameter with a few values, such as an indicator. Each setting of them all
owns a *cell* of the latents, across which the likelihood does not change.
"""

from dataclasses import dataclass, replace

import numpy as np

from marglik.arrays import Bools, Floats, Ints
from marglik.engines.importance.proposals.proposal import shifted
from marglik.engines.weighted.cloud import log_prior
from marglik.numerics.gaussians import Gaussians, draw_scales, draw_scales_given
from marglik.numerics.weights import log_sum, resample
from marglik.priors.spaces.joint import JointPrior
from marglik.priors.spaces.space import LatentSpace


class Switches:
    """Moves between latents and settings, which are rows of the switches' values."""

    def __init__(self, space: LatentSpace) -> None:
        assert isinstance(space, JointPrior)
        self.space, self.columns = space, space.is_discrete
        self.names = [name for name, own in space.columns.items() if self.columns[own].any()]

    def read(self, z: Floats) -> tuple[Floats, Floats]:
        """The settings, and the log prior probability of each given the other parameters."""
        values = self.space.values(z)
        densities = self.space.log_densities(values)
        settings = np.hstack([np.reshape(values[name], (len(z), -1)) for name in self.names])
        return settings.astype(float), np.sum([densities[name] for name in self.names], axis=0)

    def latents(self, settings: Floats, rest: Floats, rng: np.random.Generator) -> Floats:
        """Points anywhere in these cells, whose other latents are `rest`."""
        z, spread = np.zeros((2, len(rest), self.space.ndim))
        z[:, ~self.columns], spread[:, self.columns] = rest, settings
        shapes, columns = self.space.shapes, self.space.columns
        chosen = {name: spread[:, columns[name]].reshape(-1, *shapes[name]) for name in self.names}
        return self.space.giving(chosen, z, rng)


@dataclass(frozen=True)
class Cells:
    """One component of a proposal. `gaussians` are over the other latents, weighted by mass."""

    settings: Floats
    gaussians: Gaussians
    chart: Bools
    log_weights: Floats

    @property
    def log_z(self) -> float:
        return float(log_sum(self.gaussians.log_weights))

    def scaled(self, log_factor: Floats | float) -> "Cells":
        return replace(self, log_weights=self.log_weights + log_factor)

    def log_terms_in_chart(self, space: LatentSpace, z: Floats, log_jacobian: Floats) -> Floats:
        switches = Switches(space)
        settings, log_chances = switches.read(z)
        cells, rest = self._find(settings), z[:, ~switches.columns]
        terms = self.gaussians.log_terms_of(rest, cells) - self.log_z + self.log_weights
        terms += log_prior(z[:, switches.columns]) - log_chances
        return np.where((cells >= 0) & np.isfinite(terms), terms, -np.inf)[None]

    def draw(
        self, space: LatentSpace, noise: Floats, labels: Ints, rng: np.random.Generator
    ) -> Floats:
        cells = resample(self.gaussians.log_weights, len(noise), rng)
        white = rng.standard_normal((len(noise), self.gaussians.means.shape[1]))
        white *= draw_scales(len(noise), rng)[:, None]
        return self._latents(space, white, rng.permutation(cells), rng)

    def perturb(
        self,
        space: LatentSpace,
        z: Floats,
        labels: Ints,
        steps: Floats,
        rng: np.random.Generator,
        drift: bool,
    ) -> tuple[Floats, Floats]:
        cells = self._find(Switches(space).read(z)[0])
        white = self.gaussians.whiten(z[:, ~space.is_discrete], cells)
        white, log_ratio = shifted(white, draw_scales_given(white, rng), steps, rng, drift)
        return self._latents(space, white, cells, rng), log_ratio

    def _latents(
        self, space: LatentSpace, white: Floats, cells: Ints, rng: np.random.Generator
    ) -> Floats:
        rest = self.gaussians.unwhiten(white, cells)
        return Switches(space).latents(self.settings[cells], rest, rng)

    def _find(self, settings: Floats) -> Ints:
        """The cell of each setting, or -1."""
        places = {row.tobytes(): i for i, row in enumerate(self.settings)}
        return np.array([places.get(row.tobytes(), -1) for row in settings], dtype=int)
