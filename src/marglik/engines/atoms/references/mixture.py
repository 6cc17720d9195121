"""Gaussian mixtures fitted to the rows of Markov chains, sized by how they predict other chains."""

from dataclasses import dataclass

import numpy as np

from marglik.arrays import Bools, Floats
from marglik.engines.atoms.moves.guide import LOG_ROOT_TWO_PI
from marglik.numerics.weights import log_sum

MOST_COMPONENTS = 8
ROWS_PER_DIMENSION = 8
EM_ROUNDS = 10
# Doubling the components must gain this many nats a held-out row.
LEAST_GAIN = 0.03
CORRELATION_CUTS = (0.0, 0.05, 0.1, 0.2)


@dataclass(frozen=True)
class Mixture:
    """Gaussians; `whiteners` are the inverses of the Cholesky factors in `roots`."""

    log_shares: Floats
    means: Floats
    roots: Floats
    whiteners: Floats

    def log_parts(self, x: Floats) -> Floats:
        """(components, n): each component's share times its density."""
        white = (x - self.means[:, None]) @ self.whiteners.transpose(0, 2, 1)
        log_volumes = (
            np.log(np.einsum("kii->ki", self.roots)).sum(axis=1) + x.shape[1] * LOG_ROOT_TWO_PI
        )
        return (self.log_shares - log_volumes)[:, None] - 0.5 * np.einsum(
            "kni,kni->kn", white, white
        )

    def log_density(self, x: Floats) -> Floats:
        return log_sum(self.log_parts(x), axis=0)

    def draw(self, n: int, rng: np.random.Generator) -> Floats:
        x = rng.standard_normal((n, self.means.shape[1]))
        chosen = rng.choice(len(self.means), size=n, p=np.exp(self.log_shares))
        for component, (mean, root) in enumerate(zip(self.means, self.roots, strict=True)):
            x[chosen == component] = mean + x[chosen == component] @ root.T
        return x


def fit_mixture(x: Floats, held_out: Bools) -> Mixture:
    """Split every component in two for as long as that helps on the held-out rows."""
    train, test = x[~held_out], x[held_out]
    if not (x.shape[1] and len(train) and len(test)):
        return _maximised(x, np.ones((1, len(x))))
    best = _maximised(train, np.ones((1, len(train))))
    score = best.log_density(test).mean()
    while 2 * len(best.means) <= min(MOST_COMPONENTS, len(train) / ROWS_PER_DIMENSION / x.shape[1]):
        finer = _maximised(train, _halved(best, train))
        for _ in range(EM_ROUNDS):
            finer = _maximised(train, _memberships(finer, train))
        finer_score = finer.log_density(test).mean()
        if finer_score < score + LEAST_GAIN:
            break
        best, score = finer, finer_score
    final = _maximised(x, _memberships(best, x))
    if len(best.means) > 1:
        return final
    cut = max(CORRELATION_CUTS, key=lambda cut: _sparser(best, cut).log_density(test).mean())
    return _sparser(final, cut)


def _sparser(gaussian: Mixture, cut: float) -> Mixture:
    """Regress each coordinate only on those earlier ones whose partial correlation exceeds `cut`.

    Most atoms do not feel each other, and in many dimensions chance correlations add up.
    """
    dense, covariance = gaussian.whiteners[0], gaussian.roots[0] @ gaussian.roots[0].T
    linked = np.abs(dense) > cut * np.sqrt(np.square(dense).cumsum(axis=0))
    whitener = np.zeros_like(dense)
    for row in range(len(dense)):
        kept = np.append(np.flatnonzero(linked[row, :row]), row)
        whitener[row, kept] = np.linalg.inv(np.linalg.cholesky(covariance[np.ix_(kept, kept)]))[-1]
    return Mixture(
        gaussian.log_shares, gaussian.means, np.linalg.inv(whitener)[None], whitener[None]
    )


def _memberships(mixture: Mixture, x: Floats) -> Floats:
    parts = mixture.log_parts(x)
    return np.exp(parts - log_sum(parts, axis=0))


def _halved(mixture: Mixture, x: Floats) -> Floats:
    """Memberships with each component cut across its longest axis."""
    axes = np.linalg.svd(mixture.roots)[0][:, :, 0]
    beyond = np.einsum("kni,ki->kn", x - mixture.means[:, None], axes) > 0
    memberships = _memberships(mixture, x)
    return np.concatenate([memberships * beyond, memberships * ~beyond])


def _maximised(x: Floats, memberships: Floats) -> Mixture:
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
    return Mixture(np.log(masses / masses.sum()), means, roots, np.linalg.inv(roots))
