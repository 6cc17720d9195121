"""Gaussian mixtures fitted to the rows of Markov chains, sized by how they predict other chains.

Chains repeat their rows, so criteria that count independent points cannot size them.
"""

import numpy as np

from marglik.arrays import Bools, Floats
from marglik.numerics.clustering import responsibilities
from marglik.numerics.gaussians import Gaussians
from marglik.numerics.weights import log_sum, normalised

MOST_COMPONENTS = 8
ROWS_PER_DIMENSION = 8
EM_ROUNDS = 10
# A finer mixture must gain this many nats a held-out row.
LEAST_GAIN = 0.03
CORRELATION_CUTS = (0.0, 0.05, 0.1, 0.2)


def log_density(mixture: Gaussians, x: Floats) -> Floats:
    return log_sum(mixture.log_terms(x, heavy=False), axis=0) if x.size else np.zeros(len(x))


def draw(mixture: Gaussians, n: int, rng: np.random.Generator) -> Floats:
    x = rng.standard_normal((n, mixture.means.shape[1]))
    chosen = rng.choice(len(mixture), size=n, p=normalised(mixture.log_weights))
    for each in np.unique(chosen):
        x[chosen == each] = mixture.means[each] + x[chosen == each] @ mixture.roots[each].T
    return x


def fit_mixture(x: Floats, held_out: Bools) -> Gaussians:
    """Split every component in two for as long as that helps on the held-out rows."""
    train, test = x[~held_out], x[held_out]
    if not (x.shape[1] and len(train) and len(test)):
        return _maximised(x, np.ones((1, len(x))))
    best = _maximised(train, np.ones((1, len(train))))
    score = log_density(best, test).mean()
    while 2 * len(best.means) <= min(MOST_COMPONENTS, len(train) / ROWS_PER_DIMENSION / x.shape[1]):
        finer = _maximised(train, _halved(best, train))
        for _ in range(EM_ROUNDS):
            finer = _maximised(train, _memberships(finer, train))
        finer_score = log_density(finer, test).mean()
        if finer_score < score + LEAST_GAIN:
            break
        best, score = finer, finer_score
    final = _maximised(x, _memberships(best, x))
    if len(best.means) > 1:
        return final
    cut = max(CORRELATION_CUTS, key=lambda cut: log_density(_sparser(best, cut), test).mean())
    return _sparser(final, cut)


def _sparser(gaussian: Gaussians, cut: float) -> Gaussians:
    """Regress each coordinate only on those earlier ones whose partial correlation exceeds `cut`.

    Most atoms do not feel each other, and in many dimensions chance correlations add up.
    """
    dense, covariance = gaussian.whiteners[0], gaussian.roots[0] @ gaussian.roots[0].T
    linked = np.abs(dense) > cut * np.sqrt(np.square(dense).cumsum(axis=0))
    whitener = np.zeros_like(dense)
    for row in range(len(dense)):
        kept = np.append(np.flatnonzero(linked[row, :row]), row)
        whitener[row, kept] = np.linalg.inv(np.linalg.cholesky(covariance[np.ix_(kept, kept)]))[-1]
    return Gaussians.of(gaussian.log_weights, gaussian.means, np.linalg.inv(whitener)[None])


def _memberships(mixture: Gaussians, x: Floats) -> Floats:
    return responsibilities(mixture.log_terms(x, heavy=False))


def _halved(mixture: Gaussians, x: Floats) -> Floats:
    """Memberships with each component cut across its longest axis."""
    axes = np.linalg.svd(mixture.roots)[0][:, :, 0]
    beyond = np.einsum("kni,ki->kn", x - mixture.means[:, None], axes) > 0
    memberships = _memberships(mixture, x)
    return np.concatenate([memberships * beyond, memberships * ~beyond])


def _maximised(x: Floats, memberships: Floats) -> Gaussians:
    memberships = memberships + 1e-12
    masses = memberships.sum(axis=1)
    means = memberships @ x / masses[:, None]
    offsets = x - means[:, None]
    scatter = (offsets * memberships[:, :, None]).transpose(0, 2, 1) @ offsets
    # Chains repeat their rows, so a small component needs a few rows' worth of the pooled scatter.
    pooled = scatter.sum(axis=0) / len(x)
    pooled += np.diag(1e-9 * np.diag(pooled) + 1e-28)
    extra = 2.0 * (x.shape[1] + 1)
    roots = np.linalg.cholesky((scatter + extra * pooled) / (masses + extra)[:, None, None])
    return Gaussians.of(np.log(masses / masses.sum()), means, roots)
