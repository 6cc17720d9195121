"""Continuous priors with a point mass at an end: censored ones, and hurdles."""

from typing import Any

import numpy as np
from scipy import special

from marglik import priors
from marglik.arrays import Floats
from marglik.interop.priors.mixtures import Mixture, extended_latent
from marglik.priors.batched import lined_up
from marglik.priors.families.family import Family, numbers
from marglik.priors.prior import Prior, require
from marglik.priors.special.tails import draw_between


class Censored(Prior):
    """`prior`, with its mass beyond each bound moved onto that bound."""

    is_discrete = True  # Over a range of its latent, the value does not move.

    def __init__(self, prior: Any, low: Any, high: Any) -> None:
        require(
            isinstance(prior, Family) and not prior.is_discrete,
            "only a continuous prior for single numbers can be censored",
        )
        self.arguments = {"prior": prior, "low": low, "high": high}
        self.base, self.shape, self.n_latent = prior, prior.shape, prior.n_latent
        self.low, self.high = lined_up(
            [numbers(low, "low"), numbers(high, "high")], len(self.shape)
        )

    def _from_latent(self, z: Floats) -> Floats:
        return np.clip(self.base._from_latent(z), self.low, self.high)

    def _to_latent(self, x: Floats, rng: np.random.Generator) -> Floats:
        z = extended_latent(self.base, x)
        start, stop = np.where(x == self.low, -np.inf, z), np.where(x == self.high, np.inf, z)
        z = np.where(start < stop, draw_between(start, stop, rng), z)
        return np.where(self._log_terms(x) > -np.inf, z, np.nan).reshape(len(x), self.n_latent)

    def _log_density(self, x: Floats) -> Floats:
        return self._log_terms(x).reshape(len(x), self.n_latent).sum(axis=1)

    def _log_terms(self, x: Floats) -> Floats:
        z = extended_latent(self.base, x)
        return np.select(
            [x == self.low, x == self.high, (self.low < x) & (x < self.high)],
            [special.log_ndtr(z), special.log_ndtr(-z), self.base.log_pdf(x)],
            -np.inf,
        )


def hurdle(weights: Any, positive: Family) -> Prior:
    """Exactly 0 with the first weight, and `positive` with the second."""
    negative = priors.Uniform(-2, -1, shape=positive.shape)
    return Censored(Mixture(weights, [negative, positive]), 0.0, np.inf)
