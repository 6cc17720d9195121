"""A mixture of Gaussians, each lending a small share of its mass to a Student-t of its shape."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from math import lgamma, log, pi

import numpy as np

from marglik.arrays import Floats, Ints, Singles

LOG_2PI = log(2 * pi)
HEAVY_SHARE = 0.04
HEAVY_DEGREES = 3.0
HEAVY_SCALE = 1.4
CACHE_FLOATS = 50_000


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
        return cls(*map(np.concatenate, zip(*(part._arrays for part in parts), strict=True)))

    @property
    def _arrays(self) -> tuple[Floats, ...]:
        return self.log_weights, self.means, self.roots, self.whiteners, self.log_volumes

    @cached_property
    def _stacked(self) -> Floats:
        """Whitens a point for every component at once, when a 1 is appended to it."""
        offsets = self.whiteners @ self.means[:, :, None]
        return np.concatenate([self.whiteners, -offsets], axis=2).reshape(self.means.size, -1)

    def __len__(self) -> int:
        return len(self.means)

    def __getitem__(self, components: np.ndarray | slice) -> "Gaussians":
        return Gaussians(*(values[components] for values in self._arrays))

    def scaled(self, log_factor: Floats | float) -> "Gaussians":
        return Gaussians(self.log_weights + log_factor, *self._arrays[1:])

    def squared_distances(self, x: Floats) -> Floats:
        """(components, n): squared Mahalanobis distances."""
        count, ndim = self.means.shape
        padded, distances = np.empty((ndim + 1, len(x))), np.empty((count, len(x)))
        padded[:ndim], padded[ndim] = x.T, 1.0
        rows = max(128, CACHE_FLOATS // (count * ndim))
        for start in range(0, len(x), rows):
            white = (self._stacked @ padded[:, start : start + rows]).reshape(count, ndim, -1)
            np.einsum("kdn,kdn->kn", white, white, out=distances[:, start : start + rows])
        return distances

    def log_terms(self, x: Floats, heavy: bool = True) -> Floats:
        """(components, n): each component's weighted log density."""
        distances, ndim = self.squared_distances(x), x.shape[1]
        if heavy:
            terms = _log_core_and_tail(distances, ndim)
        else:
            terms = -0.5 * (distances + ndim * LOG_2PI)
        terms += (self.log_weights - self.log_volumes)[:, None]
        return terms

    def log_terms_of(self, x: Floats, labels: Ints) -> Floats:
        """The same for each row's own component alone."""
        density = _log_core_and_tail(squared_norm(self.whiten(x, labels)), x.shape[1])
        return density + (self.log_weights - self.log_volumes)[labels]

    def whiten(self, x: Floats, labels: Ints) -> Floats:
        return _apply(self.whiteners, x - self.means.take(labels, axis=0), labels)

    def unwhiten(self, white: Floats, labels: Ints) -> Floats:
        return self.means.take(labels, axis=0) + _apply(self.roots, white, labels)


def draw_scales(size: int, rng: np.random.Generator) -> Floats:
    """What to multiply standard normal rows by, to draw from a whitened component."""
    scales = np.ones(size)
    # A fixed count: were it left to chance, it would be most of a good fit's error, and skewed.
    heavy = rng.choice(size, int(HEAVY_SHARE * size + rng.random()), replace=False, shuffle=False)
    scales[heavy] = HEAVY_SCALE * np.sqrt(HEAVY_DEGREES / rng.chisquare(HEAVY_DEGREES, len(heavy)))
    return scales


def draw_scales_given(white: Floats, rng: np.random.Generator) -> Floats:
    """The same scales, given the whitened rows that they produced."""
    distances, ndim = squared_norm(white), white.shape[1]
    odds = _core_over_tail(distances, _log_tail(distances, ndim), ndim)
    heavy = np.flatnonzero(rng.random(len(white)) * (1 + odds) < 1)
    spread = HEAVY_DEGREES * HEAVY_SCALE**2 + distances[heavy]
    scales = np.ones(len(white))
    scales[heavy] = np.sqrt(spread / rng.chisquare(HEAVY_DEGREES + ndim, len(heavy)))
    return scales


def _log_core_and_tail(distances: Floats, ndim: int) -> Floats:
    density = _log_tail(distances, ndim)
    density += np.log(1 + _core_over_tail(distances, density, ndim))
    return density


def _core_over_tail(distances: Floats, log_tail: Floats, ndim: int) -> Singles:
    """The tail never lies far below the core, so single precision holds the log of this to 1e-6."""
    log_ratio = -0.5 * distances
    log_ratio -= log_tail
    log_ratio += log(1 - HEAVY_SHARE) - 0.5 * ndim * LOG_2PI
    return np.exp(np.maximum(log_ratio, -40.0, out=log_ratio).astype(np.float32))


def _log_tail(distances: Floats, ndim: int) -> Floats:
    spread, power = HEAVY_DEGREES * HEAVY_SCALE**2, (HEAVY_DEGREES + ndim) / 2
    constant = lgamma(power) - lgamma(HEAVY_DEGREES / 2) - 0.5 * ndim * log(pi * spread)
    density = np.log(distances + spread)
    density *= -power
    density += log(HEAVY_SHARE) + constant + power * log(spread)
    return density


def _apply(matrices: Floats, x: Floats, labels: Ints) -> Floats:
    """Multiply each row by the matrix that its label picks."""
    if len(matrices) == 1:
        return x @ matrices[0].T
    if x.size * (x.shape[1] - 4) < 4000 * len(matrices):
        return np.einsum("nij,nj->ni", matrices.take(labels, axis=0), x)
    product, labels = np.empty(x.shape), labels % len(matrices)
    for label in np.flatnonzero(np.bincount(labels)):
        rows = np.flatnonzero(labels == label)
        product[rows] = x.take(rows, axis=0) @ matrices[label].T
    return product
