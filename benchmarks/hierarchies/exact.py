"""Quadrature over the few parameters that are left once a family's latents are summed out."""

import numpy as np
from scipy import optimize, special

from benchmarks.suite.case import log_normal

NODES, NODE_WEIGHTS = np.polynomial.hermite_e.hermegauss(41)
LOG_NODE_WEIGHTS = np.log(NODE_WEIGHTS / NODE_WEIGHTS.sum())


def integrate(log_likelihood, priors, spacing=0.8, reach=6.5):
    """log Z by the trapezoid rule, in the normal scores of some SciPy priors.

    The grid is a ball about the peak, in units of its width. `log_likelihood` takes one column of
    values for each prior.
    """

    def log_joint(scores):
        values = [
            np.where(t < 0, prior.ppf(special.ndtr(t)), prior.isf(special.ndtr(-t)))
            for prior, t in zip(priors, scores.T, strict=True)
        ]
        return log_likelihood(*values) + log_normal(scores, 0, 1).sum(axis=1)

    k = len(priors)
    shifts = 1e-4 * np.concatenate([np.zeros((1, k)), np.eye(k), -np.eye(k)])

    def descent(t):
        heights = -log_joint(t + shifts)
        return heights[0], (heights[1 : k + 1] - heights[k + 1 :]) / 2e-4

    peak = optimize.minimize(descent, np.zeros(k), jac=True, bounds=[(-4, 4)] * k).x
    curvature = [(descent(peak + h)[1] - descent(peak - h)[1]) / 2e-3 for h in 1e-3 * np.eye(k)]
    root = np.linalg.cholesky(np.linalg.inv(curvature))
    axis = spacing * np.arange(-int(reach / spacing), int(reach / spacing) + 1)
    grid = np.stack(np.meshgrid(*[axis] * k), axis=-1).reshape(-1, k)
    grid = grid[np.linalg.norm(grid, axis=1) <= reach]
    parts = np.array_split(grid, -(-len(grid) // 64))
    heights = np.nan_to_num(
        np.concatenate([log_joint(peak + part @ root.T) for part in parts]), nan=-np.inf
    )
    total = special.logsumexp(heights)
    edge = special.logsumexp(heights[np.linalg.norm(grid, axis=1) > reach - spacing]) - total
    assert edge < np.log(5e-4), f"The grid's edge holds {np.exp(edge):.2g} of the mass."
    return total + np.log(spacing**k * np.linalg.det(root))


def over_a_normal(log_values):
    """The log mean over a standard normal variable, whose NODES run along the last axis."""
    return special.logsumexp(log_values + LOG_NODE_WEIGHTS, axis=-1)


def log_strata(*strata):
    """A normal density from the (sum of squares, dimension, variance) of each eigenspace."""
    return sum(-0.5 * (squares / v + n * np.log(2 * np.pi * v)) for squares, n, v in strata)


def filtered(first, transition, log_emissions):
    """The log likelihood of a hidden Markov chain on a grid, by the forward recursion."""
    belief, total = first, 0.0
    for emission in np.exp(log_emissions):
        belief = belief * emission
        total += np.log(belief.sum())
        belief = (belief / belief.sum()) @ transition
    return total
