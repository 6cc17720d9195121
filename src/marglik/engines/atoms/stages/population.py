"""Particles near one mode of the posterior, and how one such group compares with another."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from marglik.arrays import Floats, Ints
from marglik.engines.atoms import settings
from marglik.engines.atoms.moves.sweep import Mover, Sweep, Tuning
from marglik.engines.contract import Target
from marglik.numerics.weights import next_beta, resample
from marglik.priors.atoms.space import AtomSpace


@dataclass(frozen=True)
class Population:
    points: Floats
    log_l: Floats
    tuning: Tuning

    def _lean(self, space: AtomSpace) -> Ints:
        """The rows without clutter, which would raise log L and hide the peaks that it sits on."""
        counts = space.counts(self.points).sum(axis=1)
        return np.flatnonzero(counts <= np.quantile(counts, settings.SPARE_SHARE, method="higher"))

    def best(self, space: AtomSpace) -> tuple[Floats, float]:
        rows = self._lean(space)
        row = rows[self.log_l[rows].argmax()]
        return space.trimmed(self.points[[row]]), float(self.log_l[row])

    def alternatives(
        self, space: AtomSpace, rng: np.random.Generator
    ) -> list[tuple[Floats, float]]:
        """Rows near a Latin hypercube over the ordinary coordinates that the data leave loose."""
        rows = self._lean(space)
        latent = self.points[rows, : space.n_ordinary]
        latent = latent[:, latent.std(axis=0) > settings.LOOSE]
        if not latent.size:
            return []
        levels = ndtri((np.arange(settings.ALTERNATIVES) + 0.5) / settings.ALTERNATIVES)
        wanted = rng.permuted(np.tile(levels[:, None], latent.shape[1]), axis=0)
        nearest = np.square(latent - wanted[:, None]).sum(axis=2).argmin(axis=1)
        return [
            (space.trimmed(self.points[[row]]), float(self.log_l[row]))
            for row in rows[np.unique(nearest)]
        ]

    def level(self, space: AtomSpace) -> float:
        return float(np.median(self.log_l[self._lean(space)]))

    def beats(self, space: AtomSpace, other: "Population") -> bool:
        margin = settings.MATERIAL + other.log_l[other._lean(space)].std()
        return bool(self.level(space) > other.level(space) + margin)


def settled(
    mover: Mover, start: Population, target: Target, rng: np.random.Generator
) -> Population:
    """After some sweeps of the posterior. In the first few, better particles replace worse."""
    points, log_l, tuning = start.points, start.log_l, start.tuning
    for sweep in range(settings.SETTLING_SWEEPS):
        if sweep <= settings.SETTLING_SWEEPS // 4:
            power = next_beta(log_l, 0.0, settings.COOLING_SAMPLE_SIZE_KEPT)
            rows = resample(power * (log_l - log_l.max()), settings.FEWEST_PARTICLES, rng)
            points, log_l = points[rows], log_l[rows]
        swept = mover(Sweep(points, log_l, 1.0, 1.0, tuning), target, rng)
        points, log_l, tuning = swept.points, swept.log_l, tuning.adapted(swept.rates, swept.points)
    return Population(points, log_l, tuning)
