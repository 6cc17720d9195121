"""The peak of a smooth posterior of a few parameters, and its width there."""

from collections.abc import Callable

import numpy as np

from marglik.arrays import Floats
from marglik.models._regression.priors import LATENT_REACH

DIFFERENCE_STEP = 1e-3


def laplace(log_likelihood: Callable[[Floats], Floats], ndim: int) -> tuple[Floats, Floats]:
    """The peak in the prior's latents, and a root of the covariance there."""
    steps = DIFFERENCE_STEP * np.eye(ndim)
    offsets = np.vstack([np.zeros(ndim), steps, -steps])

    def depths_and_slopes(centres: Floats) -> tuple[Floats, Floats]:
        points = (centres[..., None, :] + offsets).reshape(-1, ndim)
        heights = log_likelihood(points.clip(-LATENT_REACH, LATENT_REACH))
        depths = np.square(points).sum(axis=1) / 2 - np.maximum(heights, -1e30)
        depths = depths.reshape(*centres.shape[:-1], -1)
        slopes = (depths[..., 1 : ndim + 1] - depths[..., ndim + 1 :]) / (2 * DIFFERENCE_STEP)
        return depths[..., 0], slopes

    start = float(depths_and_slopes(np.zeros(ndim))[0])

    def softened(point: Floats) -> tuple[float, Floats]:
        """The line search would stall at a cliff, so what is worse than the start is compressed."""
        depth, slopes = depths_and_slopes(point)
        excess = max(float(depth) - start, 0.0)
        return min(float(depth), start) + np.log1p(excess), slopes / (1 + excess)

    from scipy import optimize  # Slow to import.

    found = optimize.minimize(softened, np.zeros(ndim), method="L-BFGS-B", jac=True)
    _, slopes = depths_and_slopes(found.x + 5 * offsets[1:])
    hessian = (slopes[:ndim] - slopes[ndim:]) / (10 * DIFFERENCE_STEP)
    curvatures, axes = np.linalg.eigh((hessian + hessian.T) / 2)
    return found.x, axes / np.sqrt(np.maximum(curvatures, 1))  # No wider than the prior.
