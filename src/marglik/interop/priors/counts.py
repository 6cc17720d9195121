"""Priors on counts with a fixed total."""

import math
from typing import Any

import numpy as np
from scipy import special, stats

from marglik.arrays import Floats
from marglik.priors.batched import lined_up
from marglik.priors.families.family import numbers
from marglik.priors.prior import Prior
from marglik.priors.special.tails import draw_between, latent_of_tails


class Multinomial(Prior):
    """Each count along the last axis is binomial, out of what the earlier ones have left."""

    is_discrete = True

    def __init__(self, shape: tuple[int, ...], total: Any, weights: Any) -> None:
        self.arguments, self.shape = {"total": total, "weights": weights}, shape
        self._free = (*shape[:-1], shape[-1] - 1)
        self.n_latent = math.prod(self._free)
        (self._total,) = lined_up([numbers(total, "total")], len(shape) - 1)
        (shares,) = lined_up([numbers(weights, "weights")], len(shape))
        self._own, self._later = shares[..., :-1], shares[..., :0:-1].cumsum(axis=-1)[..., ::-1]

    def _step(self, left: Floats, own: Floats, later: Floats) -> Any:
        return stats.binom(left, np.nan_to_num(own / (own + later)))

    def _count(self, z: Floats, left: Floats, own: Floats, later: Floats) -> Floats:
        step, tail = self._step(left, own, later), special.ndtr(-np.abs(z))
        return np.where(z < 0, step.ppf(tail), step.isf(tail))

    def _from_latent(self, z: Floats) -> Any:
        z, counts = z.reshape(len(z), *self._free), []
        left = self._total + np.zeros(z.shape[:-1])
        for index in range(self._free[-1]):
            count = self._count(z[..., index], left, self._own[..., index], self._later[..., index])
            counts.append(np.nan_to_num(count).clip(0, left))
            left = left - counts[-1]
        return np.stack([*counts, left], axis=-1).astype(int)

    def _steps(self, x: Floats) -> Any:
        return self._step(x[..., ::-1].cumsum(axis=-1)[..., :0:-1], self._own, self._later)

    def _to_latent(self, x: Floats, rng: np.random.Generator) -> Floats:
        steps, free = self._steps(x), x[..., :-1]
        start, stop = (latent_of_tails(steps.logcdf(k), steps.logsf(k)) for k in (free - 1, free))
        z = draw_between(start, stop, rng).reshape(len(x), self.n_latent)
        return np.where(self._log_density(x)[:, None] > -np.inf, z, np.nan)

    def _log_density(self, x: Floats) -> Floats:
        logs = self._steps(x).logpmf(x[..., :-1]).sum(axis=-1)
        logs = np.where((x.sum(axis=-1) == self._total) & ~np.isnan(logs), logs, -np.inf)
        return logs.sum(axis=tuple(range(1, logs.ndim)))


class DirichletMultinomial(Multinomial):
    """Its `weights` are the concentrations of a Dirichlet prior on the chances."""

    def _step(self, left: Floats, own: Floats, later: Floats) -> Any:
        return stats.betabinom(left, own, later)

    def _count(self, z: Floats, left: Floats, own: Floats, later: Floats) -> Floats:
        """SciPy would find these quantiles one at a time."""
        step = self._step(left[..., None], own[..., None], later[..., None])
        below = step.pmf(np.arange(left.max(initial=0))).cumsum(axis=-1)
        return (below < special.ndtr(z)[..., None]).sum(axis=-1)
