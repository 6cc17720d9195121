"""Scalar priors built on the incomplete gamma and beta functions."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from marglik.arrays import Floats
from marglik.priors.families.family import Family, Shape
from marglik.priors.prior import Prior
from marglik.priors.special import tails
from marglik.priors.special.incomplete import (
    latent_of_log_gamma,
    latent_of_logit_beta,
    log_gamma_density,
    log_gamma_quantile,
    logit_beta_quantile,
)
from marglik.priors.special.quantile_table import tabulated
from marglik.priors.special.tails import LOG_2


class Shaped(Family):
    """A family whose quantile is slow, and is tabulated wherever its shape is fixed."""

    def _standard(self, exact: Callable[..., Floats], z: Floats, *shapes: Floats) -> Floats:
        varies = any(shape.ndim > len(self.shape) for shape in shapes)
        return exact(*shapes, z) if varies or self.for_one_point else tabulated(exact, shapes, z)

    def _support(self) -> tuple[Any, Any]:
        return 0.0, np.inf


class Gamma(Shaped):
    """A gamma prior with mean `a / rate`."""

    positive = ("a", "rate")

    def __init__(self, a: ArrayLike, *, rate: ArrayLike, shape: Shape = None) -> None:
        super().__init__(shape, a=a, rate=rate)

    def _quantile(self, z: Floats) -> Floats:
        a, rate = self.parameters
        return np.exp(self._standard(log_gamma_quantile, z, a) - np.log(rate))

    def _latent(self, x: Floats) -> Floats:
        a, rate = self.parameters
        return latent_of_log_gamma(a, np.log(x) + np.log(rate))

    def _log_pdf(self, x: Floats) -> Floats:
        a, rate = self.parameters
        return a * np.log(rate) + special.xlogy(a - 1, x) - rate * x - special.gammaln(a)

    def widened(self, factor: float) -> Prior:
        a, rate = self.parameters
        return self._replaced(a=a / factor**2, rate=rate / factor**2)


class InverseGamma(Shaped):
    """The reciprocal of a Gamma(a, rate=scale) variable."""

    positive = ("a", "scale")

    def __init__(self, a: ArrayLike, *, scale: ArrayLike, shape: Shape = None) -> None:
        super().__init__(shape, a=a, scale=scale)

    def _quantile(self, z: Floats) -> Floats:
        a, scale = self.parameters
        return np.exp(np.log(scale) - self._standard(log_gamma_quantile, -z, a))

    def _latent(self, x: Floats) -> Floats:
        a, scale = self.parameters
        return -latent_of_log_gamma(a, np.log(scale) - np.log(x))

    def _log_pdf(self, x: Floats) -> Floats:
        a, scale = self.parameters
        return np.where(x > 0, log_gamma_density(a, np.log(scale) - np.log(x)) - np.log(x), -np.inf)

    def widened(self, factor: float) -> Prior:
        a, scale = self.parameters
        return self._replaced(a=a / factor**2, scale=scale / factor**2)


class Chi(Shaped):
    """The length of a vector of `df` normal variables, each with standard deviation `scale`."""

    positive = ("df", "scale")

    def __init__(self, df: ArrayLike, scale: ArrayLike = 1.0, *, shape: Shape = None) -> None:
        super().__init__(shape, df=df, scale=scale)

    def _quantile(self, z: Floats) -> Floats:
        df, scale = self.parameters
        return scale * np.exp(0.5 * (self._standard(log_gamma_quantile, z, 0.5 * df) + LOG_2))

    def _latent(self, x: Floats) -> Floats:
        df, scale = self.parameters
        return latent_of_log_gamma(0.5 * df, 2 * np.log(x / scale) - LOG_2)

    def _log_pdf(self, x: Floats) -> Floats:
        df, scale = self.parameters
        log_norm = (0.5 * df - 1) * LOG_2 + special.gammaln(0.5 * df) + np.log(scale)
        return special.xlogy(df - 1, x / scale) - 0.5 * (x / scale) ** 2 - log_norm

    def widened(self, factor: float) -> Prior:
        return self._replaced(scale=self.parameters[1] * factor)


class Beta(Shaped):
    """A beta prior on (0, 1), with mean `a / (a + b)`."""

    positive = ("a", "b")

    def __init__(self, a: ArrayLike, b: ArrayLike, *, shape: Shape = None) -> None:
        super().__init__(shape, a=a, b=b)

    def _support(self) -> tuple[Any, Any]:
        return 0.0, 1.0

    def _quantile(self, z: Floats) -> Floats:
        return special.expit(self._standard(logit_beta_quantile, z, *self.parameters))

    def _latent(self, x: Floats) -> Floats:
        a, b = self.parameters
        return latent_of_logit_beta(a, b, special.logit(x))

    def _log_pdf(self, x: Floats) -> Floats:
        a, b = self.parameters
        return special.xlogy(a - 1, x) + special.xlog1py(b - 1, -x) - special.betaln(a, b)

    def widened(self, factor: float) -> Prior:
        a, b = self.parameters
        return self._replaced(a=a / factor**2, b=b / factor**2)


class StudentT(Shaped):
    """Student's t with `df` degrees of freedom, shifted by `location` and stretched by `scale`."""

    positive = ("df", "scale")

    def __init__(
        self,
        df: ArrayLike,
        location: ArrayLike = 0.0,
        scale: ArrayLike = 1.0,
        *,
        shape: Shape = None,
    ) -> None:
        super().__init__(shape, df=df, location=location, scale=scale)

    def _support(self) -> tuple[Any, Any]:
        return -np.inf, np.inf

    def _quantile(self, z: Floats) -> Floats:
        df, location, scale = self.parameters
        return location + scale * z * np.exp(self._standard(_log_t_over_latent, z, df))

    def _latent(self, x: Floats) -> Floats:
        df, location, scale = self.parameters
        logit = 2 * (np.log(np.abs(x - location)) - np.log(scale)) - np.log(df)
        size = tails.half_normal(latent_of_logit_beta(0.5, 0.5 * df, logit))
        return np.copysign(size, x - location)

    def _log_pdf(self, x: Floats) -> Floats:
        df, location, scale = self.parameters
        width = scale * np.sqrt(df)
        log_kernel = -0.5 * (df + 1) * np.logaddexp(0, 2 * np.log(np.abs(x - location) / width))
        return log_kernel - np.log(width) - special.betaln(0.5, 0.5 * df)

    def widened(self, factor: float) -> Prior:
        return self._replaced(scale=self.parameters[2] * factor)


def _log_t_over_latent(df: Any, z: Floats) -> Floats:
    """log(t / z), which is smooth through 0. It rests on t^2 / (df + t^2) being a beta variable."""
    size = np.maximum(np.abs(z), 1e-10)
    logit = logit_beta_quantile(0.5, 0.5 * df, tails.latent_of_half_normal(size))
    return 0.5 * (logit + np.log(df)) - np.log(size)
