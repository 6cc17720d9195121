"""Integrate over a few g's by randomised quasi-Monte Carlo (Owen 1997).

The integrand is smooth and has one peak, so 4,096 Sobol points about it give an error that
random ones would need a hundred times as many for.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
from scipy import special

from marglik.arrays import Floats, Values
from marglik.models._regression.laplace import laplace
from marglik.numerics.weights import effective_size, log_mean, normalised, resample
from marglik.priors import Prior
from marglik.priors.spaces.joint import JointPrior

MOST_DIMENSIONS = 16
REPLICATES, POINTS = 16, (256, 1024, 4096)
# In units of the peak's sd. The logistic's tails are heavier than any posterior's in the latents.
LOGISTIC_SCALE = 0.65
# Weights more uneven than this mean that the one peak does not describe the integrand.
LEAST_EFFECTIVE_SHARE = 0.25


@dataclass(frozen=True)
class Integral:
    log_value: float
    error: float
    values: Values
    log_weights: Floats

    def draws(self, n: int, rng: np.random.Generator) -> Values:
        rows = resample(self.log_weights, n, rng)
        return {name: each[rows] for name, each in self.values.items()}


def integral_of(
    log_integrand: Callable[[Values], Floats],
    priors: Mapping[str, Prior],
    tol: float,
    rng: np.random.Generator,
) -> Integral | None:
    """Its mean over the priors, or None where only a full run can be believed."""
    from scipy.stats import qmc  # Slow to import.

    space = JointPrior(priors)
    if space.ndim > MOST_DIMENSIONS:
        return None
    peak, root = laplace(lambda points: log_integrand(space.values(points)), space.ndim)
    root = LOGISTIC_SCALE * root
    sequences = [qmc.Sobol(space.ndim, rng=rng) for _ in range(REPLICATES)]
    for size in POINTS:
        uniform = np.vstack([each.reset().random(size) for each in sequences]) + 2.0**-31
        points = peak + special.logit(uniform) @ root.T
        log_proposal = np.log(uniform * (1 - uniform)).sum(axis=1) - np.linalg.slogdet(root)[1]
        log_prior = -(np.square(points) + np.log(2 * np.pi)).sum(axis=1) / 2
        values = space.values(points)
        log_weights = log_integrand(values) + log_prior - log_proposal
        if not effective_size(log_weights) > LEAST_EFFECTIVE_SHARE * len(points):
            return None
        weights = normalised(log_weights)
        error = weights.reshape(REPLICATES, -1).sum(axis=1).std(ddof=1) * np.sqrt(REPLICATES)
        if error <= tol:
            return Integral(log_mean(log_weights), float(error), values, log_weights)
    return None
