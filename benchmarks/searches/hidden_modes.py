"""Tame posteriors that hide a second mode, with random places, widths and dimensions."""

from itertools import product
from math import log

import numpy as np
from scipy import special, stats

import marglik as ml
from benchmarks.suite.case import Case, log_centred_gaussian, log_normal

SMALLEST_BASIN = 1e-4


def spike_on_a_shoulder(seed):
    """Its basin, where it is the higher, holds at least 1e-4 of the broad peak's mass."""
    rng, basin = np.random.default_rng([11, seed]), 0.0
    while basin < SMALLEST_BASIN:
        ndim, narrowing = rng.integers(2, 13), np.exp(rng.uniform(log(0.02), log(0.4)))
        distance, share = rng.uniform(0.5, 2.5), rng.uniform(0.2, 0.9)
        # The spike is the higher inside a ball.
        gain, spare = special.logit(share) - ndim * log(narrowing), 1 - narrowing**2
        radius = narrowing**2 * (2 * gain + distance**2 / spare) / spare
        basin = stats.ncx2.cdf(radius, ndim, (distance / spare) ** 2)
    centre, widths, direction = (
        rng.normal(size=ndim),
        rng.uniform(0.05, 0.3, ndim),
        rng.normal(size=ndim),
    )
    offset = distance * widths * direction / np.linalg.norm(direction)
    parts = [(1 - share, centre, widths), (share, centre + offset, narrowing * widths)]

    def mixture(x, extra=0.0):
        terms = [log(w) + log_normal(x, m, np.hypot(s, extra)).sum(-1) for w, m, s in parts]
        return np.logaddexp(*terms)

    prior = {"x": ml.Normal(0, 3, shape=ndim) if seed % 2 else ml.Uniform(-10, 10, shape=ndim)}
    exact = mixture(0.0, 3.0) if seed % 2 else -ndim * log(20)
    return Case(lambda: ml.Model(prior, lambda p: mixture(p["x"]), vectorized=True), lambda: exact)


def mirrored_block(seed):
    """A rank-one matrix seen in noise beside other means. The sign of its vector is all but free.

    One element is kept positive, as a factor's diagonal loading is, and lies near zero.
    """
    rng = np.random.default_rng([12, seed])
    size, others, sd = rng.integers(4, 13), rng.integers(2, 13), rng.uniform(0.05, 0.15)
    signs = rng.choice([-1, 1], size + others)
    block, rest = np.split(signs * rng.uniform(0.4, 1.2, size + others), [size])
    diagonal = sd * rng.uniform(0, 1.2)

    def log_likelihood(p):
        vector = np.column_stack([p["diagonal"], p["x"][:, :size]])
        either = [log_normal(sign * vector, [diagonal, *block], sd).sum(1) for sign in (1, -1)]
        return np.logaddexp(*either) + log_normal(p["x"][:, size:], rest, sd).sum(1)

    prior = {"diagonal": ml.HalfNormal(1), "x": ml.Normal(0, 1, shape=size + others)}
    exact = log(2) + log_normal(np.array([diagonal, *block, *rest]), 0, np.hypot(1, sd)).sum()
    return Case(lambda: ml.Model(prior, log_likelihood, vectorized=True), lambda: exact)


def similar_predictors(seed):
    """Indicators for predictors of which one nearly copies another, and one nearly sums two."""
    rng = np.random.default_rng([13, seed])
    count, rows, sd = rng.integers(6, 11), 40, np.exp(rng.uniform(log(0.2), 0))
    x = rng.normal(size=(count, rows))
    x[1] = x[0] + rng.uniform(0.02, 0.2) * sd * x[1]
    x[4] = x[2] + x[3] + rng.uniform(0.02, 0.2) * sd * x[4]
    y = rng.uniform(0.7, 1.5) * x[0] + rng.uniform(0.7, 1.5) * (x[2] + x[3])
    y += sd * rng.normal(size=rows)
    subsets = np.array(list(product([0, 1], repeat=count)))
    evidences = log_centred_gaussian(y, sd**2 * np.eye(rows) + (x.T * subsets[:, None]) @ x)
    prior = {"on": ml.Integer(0, 1, shape=count), "slope": ml.Normal(0, 1, shape=count)}

    def with_slopes(p):
        return log_normal(y, (p["on"] * p["slope"]) @ x, sd).sum(1)

    def summed(p):
        return evidences[(p["on"] @ 2 ** np.arange(count)[::-1]).astype(int)]

    parts = (prior, with_slopes) if seed % 4 else ({"on": prior["on"]}, summed)
    exact = special.logsumexp(evidences) - count * log(2)
    return Case(lambda: ml.Model(*parts, vectorized=True), lambda: exact)


FAMILIES = {
    each.__name__: each for each in (spike_on_a_shoulder, mirrored_block, similar_predictors)
}
