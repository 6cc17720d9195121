"""Uniform priors on a ball, a sphere and a hemisphere.

Each keeps the direction of its latents and maps their length, so it is smooth and one to one.
"""

import math

import numpy as np
from scipy import special

from marglik.arrays import Bools, Floats
from marglik.priors.batched import lined_up, point_shape
from marglik.priors.families.family import Shape, numbers
from marglik.priors.families.vectors import ROUNDS_AWAY, SURFACE_TOLERANCE, VectorPrior
from marglik.priors.prior import Prior, require, whole_number
from marglik.priors.special.incomplete import (
    gamma_tails,
    latent_of_log_gamma,
    latent_of_logit_beta,
    log_gamma_quantile,
    logit_beta_quantile,
)
from marglik.priors.special.quantile_table import tabulated
from marglik.priors.special.tails import LOG_2

SHORTEST = 1e-150
JUST_INSIDE = 1 - 4 * np.finfo(float).eps


class Ball(VectorPrior):
    """A point uniform inside a ball in `n` dimensions, centred on the origin."""

    def __init__(self, n: int, radius: float = 1.0, *, shape: Shape = None) -> None:
        self.arguments = {"n": n, "radius": radius, "shape": shape}
        with self._deferring_problems():
            self._set_sizes(whole_number(n, "n"), int(n), shape)
            given = numbers(radius, "radius")
            require(point_shape(given) == (), "radius must be one number")
            (self._radius,) = lined_up([given], len(self.shape))
            require((self._radius > 0) & (self._radius < np.inf), "radius must be finite, above 0")

    def _vector(self, z: Floats) -> Floats:
        n = self.shape[-1]
        direction, length = _polar(z)
        log_share, _ = gamma_tails(0.5 * n, 2 * np.log(length) - LOG_2)
        return self._radius * np.minimum(np.exp(log_share / n), JUST_INSIDE) * direction

    def _is_clamped(self, z: Floats) -> Bools:
        return _polar(self._vector(z) / self._radius)[1] > 1 - ROUNDS_AWAY

    def _latents(self, x: Floats, rng: np.random.Generator) -> Floats:
        direction, length = _polar(x / self._radius)
        log_share = self.shape[-1] * np.log(np.minimum(length, JUST_INSIDE))
        return _with_length(direction, special.ndtri_exp(log_share))

    def _log_pdf(self, x: Floats) -> Floats:
        n = self.shape[-1]
        log_volume = _log_area(n) - math.log(n) + n * np.log(self._radius)
        return np.where(_polar(x)[1] <= self._radius, -log_volume, -np.inf)[..., 0]

    def widened(self, factor: float) -> Prior:
        return self._replaced(radius=self._radius * factor)


class Sphere(VectorPrior):
    """A unit vector with `n` elements, uniform in direction.

    The latents are centred on the pole (0, ..., 0, 1) and tear only at the opposite one. There are
    n - 1 of them.
    """

    def __init__(self, n: int, *, shape: Shape = None) -> None:
        self.arguments = {"n": n, "shape": shape}
        with self._deferring_problems():
            self._set_sizes(whole_number(n, "n", least=2), int(n) - 1, shape)

    def _beta_shapes(self) -> tuple[Floats, Floats]:
        """sin(angle / 2)^2 is a beta variable, for the angle from the pole."""
        half = np.asarray(0.5 * self.latents_each)
        return half, half

    def _sine_and_cosine(self, logit: Floats) -> tuple[Floats, Floats]:
        return 1 / np.cosh(0.5 * logit), -np.tanh(0.5 * logit)

    def _logit(self, sine: Floats, cosine: Floats) -> Floats:
        return -2 * np.arcsinh(cosine / sine)

    def _vector(self, z: Floats) -> Floats:
        direction, length = _polar(z)
        radial = latent_of_log_gamma(0.5 * z.shape[-1], 2 * np.log(length) - LOG_2)
        sine, cosine = self._sine_and_cosine(
            tabulated(logit_beta_quantile, self._beta_shapes(), radial)
        )
        return np.concatenate([sine * direction, cosine], axis=-1)

    def _latents(self, x: Floats, rng: np.random.Generator) -> Floats:
        direction, sine = _polar(x[..., :-1])
        radial = latent_of_logit_beta(*self._beta_shapes(), self._logit(sine, x[..., -1:]))
        return _with_length(direction, radial)

    def _log_pdf(self, x: Floats) -> Floats:
        on_surface = np.abs(np.linalg.norm(x, axis=-1) - 1) < SURFACE_TOLERANCE
        return np.where(on_surface, -_log_area(self.shape[-1]), -np.inf)


class Hemisphere(Sphere):
    """A unit vector with `n` elements, the last of them positive: an axis without a sign."""

    def _beta_shapes(self) -> tuple[Floats, Floats]:
        """sin(angle)^2 is a beta variable."""
        return np.asarray(0.5 * self.latents_each), np.asarray(0.5)

    def _sine_and_cosine(self, logit: Floats) -> tuple[Floats, Floats]:
        cosine = np.maximum(np.sqrt(special.expit(-logit)), SHORTEST)
        return np.sqrt(special.expit(logit)), cosine

    def _logit(self, sine: Floats, cosine: Floats) -> Floats:
        return 2 * np.log(sine / np.maximum(cosine, SHORTEST))

    def _log_pdf(self, x: Floats) -> Floats:
        return np.where(x[..., -1] >= 0, super()._log_pdf(x) + LOG_2, -np.inf)


def _polar(x: Floats) -> tuple[Floats, Floats]:
    """Direction and length. The zero vector points along the first axis."""
    length = np.linalg.norm(x, axis=-1, keepdims=True)
    direction = np.where(length > SHORTEST, x / length, np.eye(1, x.shape[-1])[0])
    return direction, np.maximum(length, SHORTEST)


def _with_length(direction: Floats, radial: Floats) -> Floats:
    """Latents in that direction, whose length has the normal score `radial`."""
    log_half_square = log_gamma_quantile(0.5 * direction.shape[-1], radial)
    return direction * np.exp(0.5 * (log_half_square + LOG_2))


def _log_area(n: int) -> float:
    return LOG_2 + 0.5 * n * math.log(math.pi) - math.lgamma(0.5 * n)
