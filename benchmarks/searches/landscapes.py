"""Random landscapes under a unit normal prior, each turned so that no axis is special."""

from math import log

import numpy as np
from scipy import special, stats

import marglik as ml
from benchmarks.suite.case import Case, log_integral, log_normal, midpoints

GRID = midpoints(-8, 8, 40_000)
SMALLEST_BASIN = 1e-3  # of the prior, for the ground on which one mode is the highest


def _turned(rng, ndim, log_likelihood, exact):
    axes = stats.ortho_group.rvs(ndim, random_state=rng)
    prior = {"x": ml.Normal(0, 1, shape=ndim)}
    model = ml.Model(prior, lambda p: log_likelihood(p["x"] @ axes), vectorized=True)
    return Case(lambda: model, exact)


def _separable(rng, ndim, terms):
    """`terms` gives log L for each axis, so the evidence is a product of quadratures."""

    def exact():
        column = GRID[:, None]
        return log_integral(terms(column) + log_normal(column, 0, 1), GRID, axis=0).sum()

    return _turned(rng, ndim, lambda x: terms(x).sum(1), exact)


def _log_uniform(rng, low, high, size=None):
    return np.exp(rng.uniform(log(low), log(high), size))


def scattered_modes(seed):
    """Two to five modes of like mass, whose widths differ between modes and between axes."""
    rng, basin = np.random.default_rng([21, seed]), 0.0
    while basin < SMALLEST_BASIN:
        ndim, count = rng.integers(2, 13), rng.integers(2, 6)
        means, spread = rng.normal(size=(count, ndim)), rng.normal(size=(count, 1))
        widths = _log_uniform(rng, 0.02, 0.2) * np.exp(
            0.3 * (spread + rng.normal(size=means.shape))
        )
        log_masses = np.log(rng.dirichlet(np.full(count, 2.0)))
        log_weights = log_masses - log_normal(means, 0, np.hypot(1, widths)).sum(1)
        terms = log_weights + log_normal(rng.normal(size=(20_000, 1, ndim)), means, widths).sum(2)
        basin = np.bincount(terms.argmax(1), minlength=count).min() / len(terms)

    def log_likelihood(x):
        return np.logaddexp.reduce(log_weights + log_normal(x[:, None], means, widths).sum(2), 1)

    return _turned(rng, ndim, log_likelihood, lambda: 0.0)


def false_summits(seed):
    """One narrow mode holds the mass, and a few broader ones, far lower, catch most climbers."""
    rng = np.random.default_rng([22, seed])
    ndim, count = rng.integers(3, 11), rng.integers(2, 7)
    means, narrow = rng.normal(size=(count, ndim)), _log_uniform(rng, 0.02, 0.1)
    widths = narrow * np.append(1, rng.uniform(1.1, 2, count - 1))[:, None]
    widths = widths * np.exp(0.2 * rng.normal(size=means.shape))
    heights, degrees = np.append(0, -rng.uniform(10, 40, count - 1)), rng.uniform(20, 100)

    def log_likelihood(x):
        # The tails of a sum of squares with an unknown noise level.
        distances = (((x[:, None] - means) / widths) ** 2).sum(2)
        falls = (degrees + ndim) / 2 * np.log1p(distances / degrees)
        return np.logaddexp.reduce(heights - falls, 1)

    def exact():
        # A Student law is a mixture of normal ones, over a gamma law of precisions.
        precisions = stats.gamma.ppf(midpoints(0, 1, 20_000), degrees / 2, scale=2 / degrees)
        spreads = np.sqrt(1 + widths**2 / precisions[:, None, None])
        averages = special.logsumexp(log_normal(means, 0, spreads).sum(2), 0) - log(20_000)
        tops = stats.multivariate_t(np.zeros(ndim), df=degrees).logpdf(np.zeros(ndim))
        return special.logsumexp(heights + averages + np.log(widths).sum(1) - tops)

    return _turned(rng, ndim, log_likelihood, exact)


def rippled_bowl(seed):
    """Rastrigin's function: countless local peaks, of which a few near the centre matter."""
    rng = np.random.default_rng([23, seed])
    ndim = rng.integers(2, 7)
    centres, bowls = 0.8 * rng.normal(size=ndim), _log_uniform(rng, 0.05, 0.2, ndim)
    periods, depth = bowls * rng.uniform(2.5, 6, ndim), _log_uniform(rng, 2, 15)
    phases = rng.uniform(0, 2 * np.pi, ndim)

    def terms(x):
        ripple = depth * np.cos(2 * np.pi * x / periods + phases)
        return ripple - 0.5 * ((x - centres) / bowls) ** 2

    return _separable(rng, ndim, terms)


def lopsided_peak(seed):
    """One peak, which is skewed along some axes, heavy-tailed along others and flat on a side."""
    rng = np.random.default_rng([24, seed])
    ndim = rng.integers(2, 13)
    centres, widths = 0.8 * rng.normal(size=ndim), _log_uniform(rng, 0.01, 0.3, ndim)
    kinds, shapes = rng.integers(6, size=ndim), _log_uniform(rng, 1.5, 20, ndim)

    def terms(x):
        u = (x - centres) / widths
        skewed = u * np.sqrt(shapes) - shapes * np.exp(np.minimum(u / np.sqrt(shapes), 20))
        heavy = -(shapes + 1) / 2 * np.log1p(u**2 / shapes)
        shelf = np.logaddexp(-0.5 * u**2, special.log_expit(u) - shapes)
        return np.choose(kinds, [skewed, heavy, shelf, -0.5 * u**2], mode="clip")

    return _separable(rng, ndim, terms)


FAMILIES = {
    each.__name__: each for each in (scattered_modes, false_summits, rippled_bowl, lopsided_peak)
}
