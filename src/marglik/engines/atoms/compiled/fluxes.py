"""Integrate and sample a flux prior times exp(slope f - curvature f^2 / 2), in flux units."""

import math

import numpy as np

from marglik.arrays import Floats
from marglik.linear.pool import unmanaged

# In the order of priors.atoms.flux.KINDS.
FIXED, EXPONENTIAL, TWO_SIDED, GAUSSIAN = range(4)
MEANS, SQUARES = (1.0, 1.0, 0.0, 0.0), (1.0, 2.0, 2.0, 1.0)


@unmanaged
def _log_half_line(slope: float, curvature: float) -> float:
    """log of the integral over f > 0."""
    x = -slope / math.sqrt(2 * curvature)
    if x > 20:
        t = 0.5 / (x * x)
        return math.log((1 - t * (1 - 3 * t * (1 - 5 * t))) / -slope)
    return x * x + math.log(math.erfc(x) * math.sqrt(math.pi / (2 * curvature)))


@unmanaged
def _draw_half_line(slope: float, curvature: float, rng: np.random.Generator) -> float:
    """A truncated normal variable, by Robert's (1995) method."""
    cut = -slope / math.sqrt(curvature)
    rate = (cut + math.sqrt(cut * cut + 4)) / 2
    for _ in range(10_000):  # Only NaN could use these up.
        if cut < 0:
            excess = rng.standard_normal() - cut
            accepted = excess > 0
        else:
            excess = -math.log(1 - rng.random()) / rate
            accepted = rng.random() < math.exp(-0.5 * (excess - 1 / rate) ** 2)
        if accepted:
            return excess / math.sqrt(curvature)
    return math.nan


@unmanaged
def _log_add(a: float, b: float) -> float:
    return max(a, b) + math.log1p(math.exp(-abs(a - b)))


@unmanaged
def one_flux(
    kind: int, prob_on: float, slope: float, curvature: float, draw: bool, rng: np.random.Generator
) -> tuple[float, float]:
    """The log integral and, if asked, a draw."""
    curvature, flux = max(curvature, 1e-200), 1.0
    if kind == FIXED:
        log_on = slope - curvature / 2
    elif kind == GAUSSIAN:
        log_on = 0.5 * (slope * slope / (1 + curvature) - math.log1p(curvature))
        if draw:
            flux = slope / (1 + curvature) + rng.standard_normal() / math.sqrt(1 + curvature)
    else:
        log_on, sign = _log_half_line(slope - 1, curvature), 1.0
        if kind == TWO_SIDED:
            log_both = _log_add(log_on, _log_half_line(-slope - 1, curvature))
            if draw and rng.random() > math.exp(log_on - log_both):
                sign = -1.0
            log_on = log_both - math.log(2)
        if draw:
            flux = sign * _draw_half_line(sign * slope - 1, curvature, rng)
    if prob_on == 1:
        return log_on, flux
    log_off = math.log1p(-prob_on)
    log_total = _log_add(log_off, log_on + math.log(prob_on))
    return log_total, 0.0 if draw and rng.random() < math.exp(log_off - log_total) else flux


@unmanaged
def joint_fluxes(
    kind: int,
    prob_on: float,
    size: int,
    slopes: Floats,
    curvatures: Floats,
    fluxes: Floats,
    draw: bool,
    rng: np.random.Generator,
) -> float:
    """Draw `size` fluxes in turn, or retrace given ones; return log(prior / proposal density).

    Each flux sees its exact prior, the fluxes before it, and the later ones integrated out under a
    normal stand-in for their prior. Overwrites `slopes` and the lower triangle in `curvatures`.
    """
    mean = prob_on * MEANS[kind]
    precision = 1 / (prob_on * SQUARES[kind] - mean * mean + 1e-4)
    for last in range(size - 1, 0, -1):
        for row in range(last):
            pull = curvatures[last, row] / (curvatures[last, last] + precision)
            slopes[row] -= pull * (slopes[last] + mean * precision)
            for column in range(row + 1):
                curvatures[row, column] -= pull * curvatures[last, column]
    log_ratio = 0.0
    for row in range(size):
        slope, curvature = slopes[row], max(curvatures[row, row], 0.0)
        for column in range(row):
            slope -= curvatures[row, column] * fluxes[column]
        log_integral, flux = one_flux(kind, prob_on, slope, curvature, draw, rng)
        if draw:
            fluxes[row] = flux
        log_ratio += log_integral - fluxes[row] * (slope - 0.5 * curvature * fluxes[row])
    return log_ratio
