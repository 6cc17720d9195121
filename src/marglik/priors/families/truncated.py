"""A normal prior cut to an interval."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from marglik.arrays import Floats
from marglik.priors.families.family import Family, Shape
from marglik.priors.prior import Prior
from marglik.priors.special.tails import latent_of_tails, log_normal_density

# Over this many sd the density is an exponential to rounding. That form keeps the precision that a
# difference of normal probabilities loses next to a bound.
SHORT = 2e-5


class TruncatedNormal(Family):
    """Normal(mean, sd) confined to (low, high), which are in the parameter's own units."""

    positive = ("sd",)
    unbounded = ("low", "high")

    def __init__(
        self,
        mean: ArrayLike,
        sd: ArrayLike,
        low: ArrayLike = -np.inf,
        high: ArrayLike = np.inf,
        *,
        shape: Shape = None,
    ) -> None:
        super().__init__(shape, mean=mean, sd=sd, low=low, high=high)

    def _support(self) -> tuple[Any, Any]:
        return self.parameters[2], self.parameters[3]

    def _log_mass(self, start: Any, stop: Any) -> Floats:
        """The log probability of an interval before truncation."""
        mean, sd = self.parameters[:2]
        a, b, width = (start - mean) / sd, (stop - mean) / sd, (stop - start) / sd
        a, b = np.where(a > -b, -b, a), np.where(a > -b, -a, b)
        log_b = special.log_ndtr(b)
        long = log_b + np.log(-np.expm1(special.log_ndtr(a) - log_b))
        short = log_normal_density(b) + np.log(width * special.exprel(b * width))
        return np.where(width < SHORT, short, long)

    def _quantile(self, z: Floats) -> Floats:
        mean, sd, low, high = self.parameters
        a, b = (low - mean) / sd, (high - mean) / sd
        log_u, log_rest = special.log_ndtr(z), special.log_ndtr(-z)
        below = np.logaddexp(special.log_ndtr(a) + log_rest, special.log_ndtr(b) + log_u)
        above = np.logaddexp(special.log_ndtr(-a) + log_rest, special.log_ndtr(-b) + log_u)

        bound = np.where(z < 0, a, -b)
        log_tail = self._log_mass(low, high) + np.minimum(log_u, log_rest)
        if_flat = np.exp(log_tail - log_normal_density(bound))
        inset = np.where(bound == 0, if_flat, -np.log1p(-bound * if_flat) / bound)
        near_bound = np.where(z < 0, low + sd * inset, high - sd * inset)
        return np.where(if_flat < SHORT, near_bound, mean + sd * latent_of_tails(below, above))

    def _latent(self, x: Floats) -> Floats:
        low, high = self._support()
        whole = self._log_mass(low, high)
        return latent_of_tails(self._log_mass(low, x) - whole, self._log_mass(x, high) - whole)

    def _log_pdf(self, x: Floats) -> Floats:
        mean, sd, low, high = self.parameters
        return log_normal_density((x - mean) / sd) - np.log(sd) - self._log_mass(low, high)

    def widened(self, factor: float) -> Prior:
        return self._replaced(sd=self.parameters[1] * factor)
