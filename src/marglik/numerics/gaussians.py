"""A mixture of Gaussians, each lending a small share of its mass to a Student-t of its shape."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import lgamma, log, pi

import numpy as np

from marglik.arrays import Floats, Ints

LOG_2PI = log(2 * pi)
HEAVY_SHARE = 0.04
HEAVY_DEGREES = 3.0
HEAVY_SCALE = 1.4
CACHE_FLOATS = 200_000


def squared_norm(x: Floats) -> Floats:
    return np.einsum("...i,...i->...", x, x)


@dataclass(frozen=True)
class Gaussians:
    """Component k has covariance roots[k] @ roots[k].T. The weights need not sum to one."""

    log_weights: Floats
    means: Floats
    roots: Floats
    whiteners: Floats
    log_volumes: Floats

    @classmethod
    def of(cls, log_weights: Floats, means: Floats, roots: Floats) -> "Gaussians":
        return cls(log_weights, means, roots, np.linalg.inv(roots), np.linalg.slogdet(roots)[1])

    @classmethod
    def standard(cls, ndim: int) -> "Gaussians":
        return cls.of(np.zeros(1), np.zeros((1, ndim)), np.eye(ndim)[None])

    @classmethod
    def join(cls, parts: Sequence["Gaussians"]) -> "Gaussians":
        return cls(*map(np.concatenate, zip(*(vars(part).values() for part in parts), strict=True)))

    def __len__(self) -> int:
        return len(self.means)

    def __getitem__(self, components: np.ndarray | slice) -> "Gaussians":
        return Gaussians(*(values[components] for values in vars(self).values()))

    def scaled(self, log_factor: Floats | float) -> "Gaussians":
        return replace(self, log_weights=self.log_weights + log_factor)

    def squared_distances(self, x: Floats) -> Floats:
        """(components, n): squared Mahalanobis distances."""
        count, ndim = self.means.shape
        stacked = self.whiteners.reshape(count * ndim, ndim)
        offsets = (self.whiteners @ self.means[:, :, None]).reshape(-1, 1)
        distances = np.empty((count, len(x)))
        rows = max(64, CACHE_FLOATS // (count * ndim))
        for start in range(0, len(x), rows):
            white = stacked @ x[start : start + rows].T
            white -= offsets
            white = white.reshape(count, ndim, -1)
            distances[:, start : start + rows] = np.einsum("kdn,kdn->kn", white, white)
        return distances

    def log_terms(self, x: Floats, heavy: bool = True) -> Floats:
        """(components, n): each component's weighted log density."""
        distances, ndim = self.squared_distances(x), x.shape[1]
        if heavy:
            density = _log_core_and_tail(distances, ndim)
        else:
            density = -0.5 * (distances + ndim * LOG_2PI)
        return density + (self.log_weights - self.log_volumes)[:, None]

    def log_terms_of(self, x: Floats, labels: Ints) -> Floats:
        """The same for each row's own component alone."""
        density = _log_core_and_tail(squared_norm(self.whiten(x, labels)), x.shape[1])
        return density + (self.log_weights - self.log_volumes)[labels]

    def whiten(self, x: Floats, labels: Ints) -> Floats:
        return _apply(self.whiteners, x - self.means[labels], labels)

    def unwhiten(self, white: Floats, labels: Ints) -> Floats:
        return self.means[labels] + _apply(self.roots, white, labels)


def draw_scales(size: int, rng: np.random.Generator) -> Floats:
    """What to multiply standard normal rows by, to draw from a whitened component."""
    scales = np.ones(size)
    # A fixed count: were it left to chance, it would be most of a good fit's error, and skewed.
    heavy = rng.permutation(size) + rng.random() < HEAVY_SHARE * size
    scales[heavy] = HEAVY_SCALE * np.sqrt(HEAVY_DEGREES / rng.chisquare(HEAVY_DEGREES, heavy.sum()))
    return scales


def draw_scales_given(white: Floats, rng: np.random.Generator) -> Floats:
    """The same scales, given the whitened rows that they produced."""
    distances, ndim = squared_norm(white), white.shape[1]
    log_odds = _log_tail(distances, ndim) - _log_core(distances, ndim)
    heavy = rng.logistic(size=len(white)) < log_odds
    spread = HEAVY_DEGREES * HEAVY_SCALE**2 + distances[heavy]
    scales = np.ones(len(white))
    scales[heavy] = np.sqrt(spread / rng.chisquare(HEAVY_DEGREES + ndim, heavy.sum()))
    return scales


def _log_core_and_tail(distances: Floats, ndim: int) -> Floats:
    core, tail = _log_core(distances, ndim), _log_tail(distances, ndim)
    # The tail never lies far below the core, so this cannot overflow.
    return tail + np.log1p(np.exp(np.maximum(core - tail, -40.0)))


def _log_core(distances: Floats, ndim: int) -> Floats:
    return log(1 - HEAVY_SHARE) - 0.5 * ndim * LOG_2PI - 0.5 * distances


def _log_tail(distances: Floats, ndim: int) -> Floats:
    spread, power = HEAVY_DEGREES * HEAVY_SCALE**2, (HEAVY_DEGREES + ndim) / 2
    constant = lgamma(power) - lgamma(HEAVY_DEGREES / 2) - 0.5 * ndim * log(pi * spread)
    return log(HEAVY_SHARE) + constant - power * np.log(1 + distances / spread)


def _apply(matrices: Floats, x: Floats, labels: Ints) -> Floats:
    """Multiply each row by the matrix that its label picks."""
    if len(matrices) == 1:
        return x @ matrices[0].T
    if x.size * x.shape[1] < 5000 * len(matrices):
        return np.einsum("nij,nj->ni", matrices[labels], x)
    product = np.empty_like(x)
    for label in np.unique(labels):
        rows = labels == label
        product[rows] = x[rows] @ matrices[label].T
    return product
