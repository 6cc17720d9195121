"""Priors on vectors whose elements are not independent."""

import math
from abc import abstractmethod
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from marglik.arrays import Bools, Floats
from marglik.priors.batched import Batched, gathered, lined_up, point_shape
from marglik.priors.families.family import Shape, common_shape, numbers
from marglik.priors.prior import Prior, require, whole_number
from marglik.priors.special.derivatives import pulled_back, summed_to
from marglik.priors.special.incomplete import (
    latent_of_logit_beta,
    logit_beta_density,
    logit_beta_quantile,
)
from marglik.priors.special.quantile_table import tabulated
from marglik.priors.special.tails import (
    TINY,
    log_normal_density,
)

# How far a given point may be from the surface on which a prior lives. Draws are often rounded.
SURFACE_TOLERANCE = 1e-5
# Floats next to 1 are too coarse to follow a distance from it that is smaller than this.
ROUNDS_AWAY = 4e-15


class VectorPrior(Prior):
    """A vector, or with `shape=` an array of them. Subclasses work along the last axis."""

    def _set_sizes(self, size: int, latents: int, shape: Shape, *leading: tuple[int, ...]) -> None:
        self.leading = common_shape(list(leading), shape)
        self.shape = (*self.leading, size)
        self.latents_each = latents
        self.n_latent = math.prod(self.leading) * latents

    @abstractmethod
    def _vector(self, z: Floats) -> Any: ...

    @abstractmethod
    def _latents(self, x: Floats, rng: np.random.Generator) -> Floats: ...

    @abstractmethod
    def _log_pdf(self, x: Floats) -> Floats: ...

    def beyond_limit(self, z: Floats) -> Bools:
        self.check()
        shaped = z.reshape(len(z), *self.leading, self.latents_each)
        with np.errstate(all="ignore"):
            return np.broadcast_to(self._is_clamped(shaped), shaped.shape).reshape(z.shape)

    def _is_clamped(self, z: Floats) -> Any:
        return False

    def pull_back(self, z: Floats, x: Floats, slope: Floats) -> Floats:
        shaped = z.reshape(len(z), *self.leading, self.latents_each)
        return self._pull_back(shaped, x, slope).reshape(z.shape)

    def _pull_back(self, z: Floats, x: Floats, slope: Floats) -> Floats:
        return pulled_back(self._vector, z, slope, range(self.latents_each))

    def _from_latent(self, z: Floats) -> Any:
        return self._vector(z.reshape(len(z), *self.leading, self.latents_each))

    def _to_latent(self, x: Floats, rng: np.random.Generator) -> Floats:
        inside = self._log_pdf(x)[..., None] > -np.inf
        return np.where(inside, self._latents(x, rng), np.nan).reshape(len(x), self.n_latent)

    def _log_density(self, x: Floats) -> Floats:
        return self._log_pdf(x).reshape(len(x), math.prod(self.leading)).sum(axis=1)


class MultivariateNormal(VectorPrior):
    """A normal prior on a vector."""

    natural = "value"
    natural_is_linear = True

    def __init__(self, mean: ArrayLike, covariance: ArrayLike, *, shape: Shape = None) -> None:
        self.arguments = {"mean": mean, "covariance": covariance, "shape": shape}
        with self._deferring_problems():
            centre, matrix = numbers(mean, "mean"), numbers(covariance, "covariance")
            sides, length = point_shape(matrix), point_shape(centre)
            require(len(sides) == 2 and sides[0] == sides[1], "covariance must be a square matrix")
            require(length[-1:] in ((), sides[:1]), "mean and covariance differ in size")
            self._set_sizes(sides[0], sides[0], shape, length[:-1])
            (self._mean,) = lined_up([centre], len(self.shape))
            (matrix,) = lined_up([matrix], len(self.shape) + 1)
            require(np.isfinite(self._mean), "mean must be finite")
            require(np.isfinite(matrix), "covariance must be finite")
            try:
                self._root = np.linalg.cholesky(matrix)
            except np.linalg.LinAlgError:
                require(False, "covariance must be positive definite")
            sd = np.sqrt(np.diagonal(matrix, axis1=-2, axis2=-1))
            skew = np.abs(matrix - matrix.mT) / sd[..., None] / sd[..., None, :]
            require(skew < SURFACE_TOLERANCE, "covariance must be symmetric")

    def _vector(self, z: Floats) -> Floats:
        if self._root.ndim == 2:
            return self._mean + z @ self._root.T
        return self._mean + (self._root @ z[..., None])[..., 0]

    def _pull_back(self, z: Floats, x: Floats, slope: Floats) -> Floats:
        if self._root.ndim == 2:
            return slope @ self._root
        return (slope[..., None, :] @ self._root)[..., 0, :]

    def argument_slopes(self, z: Floats, x: Floats, slope: Floats) -> list[tuple[Batched, Floats]]:
        mean, covariance = (gathered(self.arguments[name]) for name in ("mean", "covariance"))
        slopes = [(mean, summed_to(slope, mean.shape))] if isinstance(mean, Batched) else []
        if isinstance(covariance, Batched):  # Through the Cholesky factor (Murray 2016).
            n, size = len(z), self.latents_each
            root = self._root.reshape(n, size, size)
            inner = np.tril((slope.reshape(n, -1, size) @ root).mT @ z.reshape(n, -1, size))
            inverse = np.linalg.inv(root)
            slopes.append((covariance, inverse.mT @ (inner * (1 - 0.5 * np.eye(size))) @ inverse))
        return slopes

    def to_chart(self, z: Floats, mask: Bools) -> tuple[Floats, Floats]:
        """The root is triangular, so an element's value can replace its latent alone."""
        x = self._from_latent(z).reshape(z.shape)
        return np.where(mask, x, z), self._log_slopes(len(z), mask)

    def from_chart(self, points: Floats, mask: Bools) -> tuple[Floats, Floats]:
        z, is_value = points.reshape(len(points), *self.shape).copy(), mask.reshape(self.shape)
        offsets = z - self._mean
        for index in range(self.latents_each):
            row = self._root[..., index, :]
            own = offsets[..., index] - np.vecdot(row[..., :index], z[..., :index])
            z[..., index] = np.where(is_value[..., index], own / row[..., index], z[..., index])
        return z.reshape(points.shape), self._log_slopes(len(points), mask)

    def _log_slopes(self, n: int, mask: Bools) -> Floats:
        logs = np.broadcast_to(np.log(np.linalg.diagonal(self._root)), (n, *self.shape))
        return np.where(mask, logs.reshape(n, self.n_latent), 0.0)

    def _latents(self, x: Floats, rng: Any = None) -> Floats:
        offset = x - self._mean
        if self._root.ndim == 2:
            return np.linalg.solve(self._root, offset.reshape(-1, x.shape[-1]).T).T.reshape(x.shape)
        return np.linalg.solve(self._root, offset[..., None])[..., 0]

    def _log_pdf(self, x: Floats) -> Floats:
        log_scales = np.log(np.diagonal(self._root, axis1=-2, axis2=-1))
        return (log_normal_density(self._latents(x)) - log_scales).sum(axis=-1)

    def widened(self, factor: float) -> Prior:
        return self._replaced(covariance=np.asarray(self.arguments["covariance"]) * factor**2)


class Dirichlet(VectorPrior):
    """Positive weights that sum to 1. Each latent breaks a beta share off what remains."""

    def __init__(self, alpha: ArrayLike, *, shape: Shape = None) -> None:
        self.arguments = {"alpha": alpha, "shape": shape}
        with self._deferring_problems():
            self._set_alpha(numbers(alpha, "alpha"), shape)

    def _set_alpha(self, given: Any, shape: Shape) -> None:
        sizes = point_shape(given)
        require(len(sizes) > 0 and sizes[-1] > 0, "alpha must list one number for each weight")
        self._set_sizes(sizes[-1], sizes[-1] - 1, shape, sizes[:-1])
        self._varies = isinstance(given, Batched)
        (alpha,) = lined_up([given], len(self.shape))
        require(np.isfinite(alpha) & (alpha > 0), "alpha must be finite and above 0")
        self._alpha = alpha
        self._breaks = alpha[..., :-1], np.cumsum(alpha[..., :0:-1], axis=-1)[..., ::-1]

    def _logits(self, z: Floats) -> Floats:
        if self._varies or self.for_one_point or self.n_latent == 0:
            return logit_beta_quantile(*self._breaks, z)
        return tabulated(logit_beta_quantile, self._breaks, z)

    def _pull_back(self, z: Floats, x: Floats, slope: Floats) -> Floats:
        logit = self._logits(z)
        along_logs = np.zeros((*z.shape[:-1], z.shape[-1] + 1))
        along_logs[..., : x.shape[-1]] = x * slope
        later = np.cumsum(along_logs[..., :0:-1], axis=-1)[..., ::-1]
        along_logit = along_logs[..., :-1] * special.expit(-logit) - later * special.expit(logit)
        log_stretch = log_normal_density(z) - logit_beta_density(*self._breaks, logit)
        return along_logit * np.exp(log_stretch)

    def _vector(self, z: Floats) -> Floats:
        logit = self._logits(z)
        log_weights = np.zeros((*z.shape[:-1], z.shape[-1] + 1))
        log_weights[..., :-1] = special.log_expit(logit)
        log_weights[..., 1:] += np.cumsum(special.log_expit(-logit), axis=-1)
        return np.clip(np.exp(log_weights), TINY, np.nextafter(1, 0) if z.shape[-1] else 1)

    def _is_clamped(self, z: Floats) -> Any:
        underflows = Dirichlet._vector(self, z) <= TINY
        return underflows[..., :-1] | underflows[..., -1:]

    def _latents(self, x: Floats, rng: np.random.Generator) -> Floats:
        x = np.maximum(x, TINY)
        rest = np.cumsum(x[..., :0:-1], axis=-1)[..., ::-1]
        return latent_of_logit_beta(*self._breaks, np.log(x[..., :-1]) - np.log(rest))

    def _log_pdf(self, x: Floats) -> Floats:
        alpha = self._alpha
        terms = special.xlogy(alpha - 1, x) - special.gammaln(alpha)
        inside = (x >= 0).all(axis=-1) & (np.abs(x.sum(axis=-1) - 1) < SURFACE_TOLERANCE)
        return np.where(inside, terms.sum(axis=-1) + special.gammaln(alpha.sum(axis=-1)), -np.inf)

    def widened(self, factor: float) -> Prior | None:
        return self._replaced(alpha=self._alpha / factor**2)


class Simplex(Dirichlet):
    """`n` positive numbers, uniform over those that sum to 1, or with `solid` to less than 1."""

    def __init__(self, n: int, *, solid: bool = False, shape: Shape = None) -> None:
        self.arguments = {"n": n, "solid": solid or None, "shape": shape}
        self.solid = bool(solid)
        with self._deferring_problems():
            self._set_alpha(np.ones(whole_number(n, "n") + self.solid), shape)
            self.shape = (*self.leading, int(n))

    def _with_slack(self, x: Floats) -> Floats:
        if not self.solid:
            return x
        slack = 1 - x.sum(axis=-1, keepdims=True)
        return np.concatenate([x, np.where(slack > -1e-12, np.maximum(slack, 0), slack)], axis=-1)

    def _is_clamped(self, z: Floats) -> Any:
        # A likelihood can find the slack of a solid simplex only as 1 minus a sum.
        rounds_away = self.solid and super()._vector(z)[..., -1:] < ROUNDS_AWAY
        return super()._is_clamped(z) | rounds_away

    def _vector(self, z: Floats) -> Floats:
        return super()._vector(z)[..., : self.shape[-1]]

    def _latents(self, x: Floats, rng: np.random.Generator) -> Floats:
        return super()._latents(self._with_slack(x), rng)

    def _log_pdf(self, x: Floats) -> Floats:
        return super()._log_pdf(self._with_slack(x))

    def widened(self, factor: float) -> None:
        return None


class Permutation(VectorPrior):
    """The numbers 0 to n - 1 in an order, all orders equally likely.

    The order is that of the latents, so a small move swaps neighbours.
    """

    is_discrete = True

    def __init__(self, n: int, *, shape: Shape = None) -> None:
        self.arguments = {"n": n, "shape": shape}
        with self._deferring_problems():
            self._set_sizes(whole_number(n, "n"), int(n), shape)

    def _vector(self, z: Floats) -> Any:
        return np.argsort(z, axis=-1, kind="stable")

    def _latents(self, x: Floats, rng: np.random.Generator) -> Floats:
        ascending = np.sort(rng.normal(size=x.shape), axis=-1)
        return np.take_along_axis(ascending, np.argsort(x, axis=-1), axis=-1)

    def _log_pdf(self, x: Floats) -> Floats:
        n = self.shape[-1]
        valid = (np.sort(x, axis=-1) == np.arange(n)).all(axis=-1)
        return np.where(valid, -math.lgamma(n + 1), -np.inf)
