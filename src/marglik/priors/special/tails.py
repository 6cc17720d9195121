"""Maps from a standard normal latent that keep their precision in both tails."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

from marglik.arrays import Bools, Floats

TINY = float(np.finfo(float).tiny)
HUGE = float(np.finfo(float).max)
LOG_2 = float(np.log(2))
ROOT_2 = float(np.sqrt(2))
LOG_ROOT_2PI = float(0.5 * np.log(2 * np.pi))
# Below this latent, -log(1 - u) equals u to rounding, and only the log of u is safe to form.
DEEP_LATENT = -9.0
DEEP_LOG = -40.0
CENTRAL = 0.03  # nearer the middle than this, measuring from an end loses two digits


def log_normal_density(z: Any) -> Floats:
    return -0.5 * z * z - LOG_ROOT_2PI


def latent_of_tails(log_below: Any, log_above: Any) -> Floats:
    """The latent with these log probabilities below and above it, read from the smaller."""
    z = special.ndtri_exp(np.minimum(log_below, log_above))
    return np.where(log_below < log_above, z, -z)


def log_exponential(z: Floats) -> Floats:
    """The log of the unit exponential quantile."""
    deep = z < DEEP_LATENT
    log_tail = special.log_ndtr(np.where(deep, z, -z))
    return np.where(deep, log_tail, np.log(-log_tail))


def latent_of_log_exponential(log_x: Floats) -> Floats:
    deep = log_x < DEEP_LOG
    z = special.ndtri_exp(np.where(deep, log_x, -np.exp(log_x)))
    return np.where(deep, z, -z)


def half_normal(z: Floats) -> Floats:
    """The quantile of the size of a standard normal variable."""
    tail = special.ndtr(-np.abs(z))
    x = np.where(z < 0, ROOT_2 * special.erfinv(tail), -special.ndtri(0.5 * tail))
    far = z > -DEEP_LATENT
    if far.any():
        x[far] = -special.ndtri_exp(special.log_ndtr(-z[far]) - LOG_2)
    return x


def latent_of_half_normal(x: Floats) -> Floats:
    return latent_of_tails(np.log(special.erf(x / ROOT_2)), special.log_ndtr(-x) + LOG_2)


class Interval:
    """The map between latents and a uniform variable.

    Values are measured from the nearer end, or from the middle if that is where floats are finest.
    """

    def __init__(self, low: Any, high: Any) -> None:
        self.low, self.high, self.half = low, high, 0.5 * high - 0.5 * low
        self.middle, self.log_width = low + self.half, np.log(self.half) + LOG_2
        self._is_centred = bool((np.abs(self.middle) < 0.5 * self.half).any())

    def value(self, z: Floats) -> Floats:
        size = np.abs(z) / ROOT_2
        x = np.where(np.signbit(z), self.low, self.high) - self.half * np.copysign(
            special.erfc(size), z
        )
        if self._is_centred and np.count_nonzero(central := size < CENTRAL / ROOT_2):
            x = np.where(central, self.middle + self.half * _only(central, _erf_of_latent, z), x)
        return x

    def latent(self, x: Floats) -> Floats:
        """Not finite at the ends or beyond them."""
        offset = (x - self.middle) / self.half
        z = np.copysign(
            special.ndtri(np.minimum(x - self.low, self.high - x) / self.half / 2), offset
        )
        if self._is_centred and np.count_nonzero(central := np.abs(offset) < CENTRAL):
            z = np.where(central, ROOT_2 * _only(central, special.erfinv, offset), z)
        return z

    def log_slope(self, z: Floats) -> Floats:
        return (self.log_width - LOG_ROOT_2PI) - 0.5 * z**2


def _erf_of_latent(z: Floats) -> Floats:
    return special.erf(z / ROOT_2)


def _only(wanted: Bools, slow_function: Callable[[Floats], Floats], x: Floats) -> Floats:
    values = np.zeros(np.shape(x))
    values[wanted] = slow_function(x[wanted])
    return values


def draw_between(low: Floats, high: Floats, rng: np.random.Generator) -> Floats:
    """Standard normal draws, each confined to its own interval."""
    u = rng.uniform(size=np.broadcast_shapes(low.shape, high.shape))
    log_u, log_rest = np.log(u), np.log1p(-u)
    below = np.logaddexp(special.log_ndtr(low) + log_rest, special.log_ndtr(high) + log_u)
    above = np.logaddexp(special.log_ndtr(-low) + log_rest, special.log_ndtr(-high) + log_u)
    return latent_of_tails(below, above)
