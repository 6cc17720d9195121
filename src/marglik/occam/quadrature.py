"""The evidence of every data set under one model, with its error."""

import numpy as np
from scipy.stats import qmc

from marglik.arrays import Floats
from marglik.occam.grid import MAX_GRID_DIMENSIONS, USEFUL_ERROR, on_grid
from marglik.occam.integrand import (
    REPLICATES,
    Integral,
    Integrand,
    sum_and_squares,
    weighted_sum,
)
from marglik.occam.proposal import EXTRA_UNIFORMS, Mixture, adapt

# What each rule may spend on one model, in the units of `Integrand.node_cost`.
BUDGETS = {"quick": 2e8, "normal": 2e9, "thorough": 2e10}
LATENT_COST, COMPONENT_COST = 30, 4
SOBOL_BITS = 30
FEWEST_POINTS, BATCH_POINTS = 2**9, 2**12
MONTE_CARLO_BATCH = 2**15


def integrate(
    integrand: Integrand, tol: float, budget: float, rng: np.random.Generator
) -> Integral:
    """Use a grid if it resolves every data set; otherwise the better of it and Sobol points."""
    if integrand.ndim == 0:
        return _exact(integrand)
    grid = on_grid(integrand, tol, budget, rng) if integrand.ndim <= MAX_GRID_DIMENSIONS else None
    if grid is not None and grid.within(max(tol, USEFUL_ERROR)).all():
        return grid
    sampled = _on_sobol_points(integrand, adapt(integrand, budget, rng), tol, budget, rng)
    if grid is None:
        return sampled
    better = grid.error < sampled.error
    replicates = np.where(better, grid.replicates, sampled.replicates)
    # Each rule keeps the model's total probability, but a patchwork of the two does not.
    replicates *= sampled.value.sum() / replicates.sum(axis=1, keepdims=True)
    return Integral(replicates, np.where(better, grid.error, sampled.error))


def simple_monte_carlo(integrand: Integrand, samples: int, seed: int) -> Integral:
    """The mean of P(D | w) over draws from the prior: Murray & Ghahramani (2005), equation 5.

    Each latent has its own stream, so models given one seed share their samples.
    """
    if integrand.ndim == 0:
        return _exact(integrand)
    streams = [np.random.default_rng([seed, axis]) for axis in range(integrand.ndim)]
    sums = np.zeros((REPLICATES, 2, integrand.n_data_sets))
    for replicate in range(REPLICATES):
        size = (samples + replicate) // REPLICATES
        for start in range(0, size, MONTE_CARLO_BATCH):
            count = min(MONTE_CARLO_BATCH, size - start)
            latent = np.array([stream.standard_normal(count) for stream in streams]).T
            sums[replicate] += sum_and_squares(integrand, latent)
    total, squares = sums.sum(axis=0)
    variance = np.maximum(squares - total**2 / samples, 0) / (samples - 1)
    return Integral.guarded(
        sums[:, 0] * REPLICATES / samples, np.sqrt(variance / samples), 1 / samples
    )


def _exact(integrand: Integrand) -> Integral:
    value = weighted_sum(integrand, np.empty((1, 0)), np.ones(1))
    return Integral(np.tile(value, (REPLICATES, 1)), np.zeros_like(value))


def _on_sobol_points(
    integrand: Integrand, mixture: Mixture, tol: float, budget: float, rng: np.random.Generator
) -> Integral:
    """Randomised quasi-Monte Carlo (Owen 1998), doubling the points until `tol` or `budget`."""
    ndim = integrand.ndim
    cost = integrand.node_cost + ndim * (LATENT_COST + COMPONENT_COST * len(mixture))
    affordable = budget / cost / REPLICATES / (2 if len(mixture) else 1)
    # Sobol points are balanced in powers of two.
    thinning = 2 ** round(np.log2(max(1, len(mixture))))
    sequences = [
        [qmc.Sobol(size, bits=SOBOL_BITS, rng=rng) for size in (ndim, ndim + EXTRA_UNIFORMS)]
        for _ in range(REPLICATES)
    ]
    sums, masses = np.zeros((REPLICATES, integrand.n_data_sets)), np.zeros((REPLICATES, 1))
    done = 0
    while True:
        more = max(done, FEWEST_POINTS)
        batch = min(more, BATCH_POINTS)
        for replicate, (for_prior, for_each) in enumerate(sequences):
            for _ in range(more // batch):
                latent, weights = mixture.defended_nodes(
                    _next_points(for_prior, batch), _next_points(for_each, batch // thinning)
                )
                sums[replicate] += weighted_sum(integrand, latent, weights)
                masses[replicate] += weights.sum()
        done += more
        integral = Integral.from_replicates(sums / masses, 1 / (REPLICATES * done))
        if integral.within(tol).all() or 2 * done > affordable:
            return integral


def _next_points(sequence: qmc.Sobol, count: int) -> Floats:
    """The centres of the sequence's cells, since a point at exactly 0 has no normal quantile."""
    return sequence.random(count) + 0.5 ** (SOBOL_BITS + 1)
