"""Scalar priors whose quantiles have closed forms."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from marglik.arrays import Floats
from marglik.priors.families.family import Family, Shape
from marglik.priors.prior import Prior
from marglik.priors.special import tails
from marglik.priors.special.tails import LOG_2, log_normal_density

LOG_PI = float(np.log(np.pi))


class _NormalChart(Family):
    """A family whose natural form is mean + sd * latent."""

    natural_is_linear = True

    def to_natural(self, z: Floats) -> tuple[Floats, Floats]:
        mean, sd = self.parameters
        return mean + sd * z, np.broadcast_to(np.log(sd), z.shape)

    def from_natural(self, x: Floats) -> tuple[Floats, Floats]:
        mean, sd = self.parameters
        return (x - mean) / sd, np.broadcast_to(np.log(sd), x.shape)


class Normal(_NormalChart):
    """A normal prior. `shape=` makes an array of them, as it does for every scalar family."""

    positive = ("sd",)

    def __init__(self, mean: ArrayLike, sd: ArrayLike, *, shape: Shape = None) -> None:
        super().__init__(shape, mean=mean, sd=sd)

    def _quantile(self, z: Floats) -> Floats:
        mean, sd = self.parameters
        return mean + sd * z

    def _latent(self, x: Floats) -> Floats:
        mean, sd = self.parameters
        return (x - mean) / sd

    def _log_pdf(self, x: Floats) -> Floats:
        return log_normal_density(self._latent(x)) - np.log(self.parameters[1])

    def _stretch(self, z: Floats, x: Floats) -> Floats:
        return self.parameters[1]

    def _rate(self, index: int, z: Floats, x: Floats) -> Any:
        return z if index else 1.0

    def widened(self, factor: float) -> Prior:
        return self._replaced(sd=self.parameters[1] * factor)


class LogNormal(_NormalChart):
    """A positive value whose natural log is normal."""

    positive = ("sd_log",)
    natural = "log"

    def __init__(self, mean_log: ArrayLike, sd_log: ArrayLike, *, shape: Shape = None) -> None:
        super().__init__(shape, mean_log=mean_log, sd_log=sd_log)

    def _support(self) -> tuple[Any, Any]:
        return 0.0, np.inf

    def _quantile(self, z: Floats) -> Floats:
        mean, sd = self.parameters
        return np.exp(mean + sd * z)

    def _latent(self, x: Floats) -> Floats:
        return self.from_natural(np.log(x))[0]

    def _log_pdf(self, x: Floats) -> Floats:
        log_pdf = log_normal_density(self._latent(x)) - np.log(self.parameters[1]) - np.log(x)
        return np.where(x > 0, log_pdf, -np.inf)

    def widened(self, factor: float) -> Prior:
        return self._replaced(sd_log=self.parameters[1] * factor)


class Uniform(Family):
    """Flat between `low` and `high`."""

    def __init__(self, low: ArrayLike, high: ArrayLike, *, shape: Shape = None) -> None:
        super().__init__(shape, low=low, high=high)

    def _support(self) -> tuple[Any, Any]:
        return self.parameters[0], self.parameters[1]

    @cached_property
    def _interval(self) -> tails.Interval:
        return tails.Interval(*self._support())

    def _quantile(self, z: Floats) -> Floats:
        return self._interval.value(z)

    def _latent(self, x: Floats) -> Floats:
        return self._interval.latent(x)

    def _log_pdf(self, x: Floats) -> Floats:
        return -self._interval.log_width

    def to_natural(self, z: Floats) -> tuple[Floats, Floats]:
        return self.quantile(z), self._interval.log_slope(z)

    def from_natural(self, x: Floats) -> tuple[Floats, Floats]:
        z = self.latent(x)
        return z, self._interval.log_slope(z)

    def widened(self, factor: float) -> Prior | None:
        low, high = self.parameters
        extra = 0.5 * (factor - 1) * (high - low)
        return self._replaced(low=low - extra, high=high + extra)


class Angle(Uniform):
    """A direction in radians, uniform over one turn from `start`."""

    def __init__(self, start: ArrayLike = 0.0, *, shape: Shape = None) -> None:
        Family.__init__(self, shape, start=start)

    def _support(self) -> tuple[Any, Any]:
        return self.parameters[0], self.parameters[0] + 2 * np.pi

    def widened(self, factor: float) -> None:
        return None


class LogUniform(Family):
    """Flat in the log of the value, between `low` and `high`."""

    positive = ("low", "high")
    natural = "log"

    def __init__(self, low: ArrayLike, high: ArrayLike, *, shape: Shape = None) -> None:
        super().__init__(shape, low=low, high=high)

    def _support(self) -> tuple[Any, Any]:
        return self.parameters[0], self.parameters[1]

    @cached_property
    def _interval(self) -> tails.Interval:
        return tails.Interval(np.log(self.parameters[0]), np.log(self.parameters[1]))

    def _quantile(self, z: Floats) -> Floats:
        low, high = self.parameters
        inset = np.exp(2 * self._interval.half * special.ndtr(-np.abs(z)))
        return np.where(z < 0, low * inset, high / inset)

    def _latent(self, x: Floats) -> Floats:
        low, high = self.parameters
        below, above = np.log1p((x - low) / low), np.log1p((high - x) / x)
        z = special.ndtri(np.minimum(below, above) / (2 * self._interval.half))
        return np.where(below < above, z, -z)

    def _log_pdf(self, x: Floats) -> Floats:
        return -np.log(x) - self._interval.log_width

    def to_natural(self, z: Floats) -> tuple[Floats, Floats]:
        logs = self._interval
        least, most = _just_inside(logs.low, logs.high)
        return np.minimum(np.maximum(logs.value(z), least), most), logs.log_slope(z)

    def from_natural(self, x: Floats) -> tuple[Floats, Floats]:
        logs = self._interval
        z = np.where((x > logs.low) & (x < logs.high), logs.latent(x), np.nan)
        return z, logs.log_slope(z)

    def widened(self, factor: float) -> Prior:
        low, high = self.parameters
        extra = (high / low) ** (0.5 * (factor - 1))
        return self._replaced(low=low / extra, high=high * extra)


class PositiveScale(Family):
    """A family on the positive numbers whose one argument is its scale."""

    def _support(self) -> tuple[Any, Any]:
        return 0.0, np.inf

    def widened(self, factor: float) -> Prior:
        return self._replaced(**{self.positive[0]: self.parameters[0] * factor})


class Exponential(PositiveScale):
    """An exponential prior. `mean` is a keyword, since libraries disagree on rate and scale."""

    positive = ("mean",)

    def __init__(self, *, mean: ArrayLike, shape: Shape = None) -> None:
        super().__init__(shape, mean=mean)

    def _quantile(self, z: Floats) -> Floats:
        return -self.parameters[0] * special.log_ndtr(-z)

    def _latent(self, x: Floats) -> Floats:
        return -special.ndtri_exp(-x / self.parameters[0])

    def _log_pdf(self, x: Floats) -> Floats:
        return -x / self.parameters[0] - np.log(self.parameters[0])


class HalfNormal(PositiveScale):
    """The size of a normal variable with mean 0 and standard deviation `scale`."""

    positive = ("scale",)

    def __init__(self, scale: ArrayLike, *, shape: Shape = None) -> None:
        super().__init__(shape, scale=scale)

    def _quantile(self, z: Floats) -> Floats:
        return self.parameters[0] * tails.half_normal(z)

    def _latent(self, x: Floats) -> Floats:
        return tails.latent_of_half_normal(x / self.parameters[0])

    def _log_pdf(self, x: Floats) -> Floats:
        (scale,) = self.parameters
        return log_normal_density(x / scale) + LOG_2 - np.log(scale)


class HalfCauchy(PositiveScale):
    """The size of a Cauchy variable; `scale` is its median."""

    positive = ("scale",)

    def __init__(self, scale: ArrayLike, *, shape: Shape = None) -> None:
        super().__init__(shape, scale=scale)

    def _quantile(self, z: Floats) -> Floats:
        small = np.tan(0.5 * np.pi * special.ndtr(-np.abs(z)))
        return self.parameters[0] * np.where(z < 0, small, 1 / small)

    def _latent(self, x: Floats) -> Floats:
        (scale,) = self.parameters
        angle = np.arctan2(np.minimum(x, scale), np.maximum(x, scale))
        return np.copysign(special.ndtri(angle / (0.5 * np.pi)), x - scale)

    def _log_pdf(self, x: Floats) -> Floats:
        (scale,) = self.parameters
        return LOG_2 - LOG_PI + np.log(scale) - 2 * np.log(np.hypot(x, scale))


class Cauchy(Family):
    """A Cauchy prior, with half its mass within `scale` of `location`."""

    positive = ("scale",)

    def __init__(self, location: ArrayLike, scale: ArrayLike, *, shape: Shape = None) -> None:
        super().__init__(shape, location=location, scale=scale)

    def _quantile(self, z: Floats) -> Floats:
        location, scale = self.parameters
        central = np.tan(0.5 * np.pi * special.erf(z / tails.ROOT_2))
        outer = np.sign(z) / np.tan(np.pi * special.ndtr(-np.abs(z)))
        return location + scale * np.where(np.abs(z) < 0.5, central, outer)

    def _latent(self, x: Floats) -> Floats:
        location, scale = self.parameters
        offset = x - location
        central = tails.ROOT_2 * special.erfinv(np.arctan2(offset, scale) / (0.5 * np.pi))
        outer = np.copysign(special.ndtri(np.arctan2(scale, np.abs(offset)) / np.pi), offset)
        return np.where(np.abs(offset) < scale, central, outer)

    def _log_pdf(self, x: Floats) -> Floats:
        location, scale = self.parameters
        return np.log(scale) - LOG_PI - 2 * np.log(np.hypot(x - location, scale))

    def widened(self, factor: float) -> Prior:
        return self._replaced(scale=self.parameters[1] * factor)


def _just_inside(low: Any, high: Any) -> tuple[Any, Any]:
    return np.nextafter(low, np.inf), np.nextafter(high, -np.inf)
