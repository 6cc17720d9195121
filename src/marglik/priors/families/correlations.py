"""A prior on correlation matrices."""

import math
from typing import Any

import numpy as np
from scipy import special

from marglik.arrays import Bools, Floats
from marglik.priors.batched import Batched, lined_up, point_shape
from marglik.priors.families.family import Shape, numbers
from marglik.priors.families.vectors import SURFACE_TOLERANCE, VectorPrior
from marglik.priors.prior import Prior, require, whole_number
from marglik.priors.special.incomplete import latent_of_logit_beta, logit_beta_quantile
from marglik.priors.special.quantile_table import tabulated
from marglik.priors.special.tails import LOG_2

# Every eigenvalue is at least this, so that a likelihood can always factor the matrix.
LEAST_EIGENVALUE = 1e-13


class LKJ(VectorPrior):
    """A correlation matrix with density proportional to det^(eta - 1).

    Each latent sets one partial correlation of a C-vine. Those are independent beta variables
    (Lewandowski, Kurowicka & Joe 2009).
    """

    def __init__(self, size: int, eta: float, *, shape: Shape = None) -> None:
        self.arguments = {"size": size, "eta": eta, "shape": shape}
        with self._deferring_problems():
            size = whole_number(size, "size")
            self._set_sizes(size, math.comb(size, 2), shape)
            given = numbers(eta, "eta")
            require(point_shape(given) == (), "eta must be one number")
            self._varies = isinstance(given, Batched)
            (self._eta,) = lined_up([given], len(self.shape))
            require((self._eta > 0) & (self._eta < np.inf), "eta must be finite and above 0")
            self.shape = (*self.shape, size)
            self._rows, self._columns = np.tril_indices(size, -1)
            self._beta_shapes = self._eta + 0.5 * (size - 2 - self._columns)

    def _root(self, z: Floats) -> Floats:
        """The Cholesky factor. Each partial correlation takes its share of a row's unit length."""
        shapes = self._beta_shapes, self._beta_shapes
        if self._varies or self.for_one_point or self.n_latent == 0:
            logit = logit_beta_quantile(*shapes, z)
        else:
            logit = tabulated(logit_beta_quantile, shapes, z)
        size = self.shape[-1]
        partial = np.broadcast_to(np.eye(size), (*z.shape[:-1], size, size)).copy()
        partial[..., self._rows, self._columns] = np.tanh(0.5 * logit)
        left = np.ones(partial.shape)
        left[..., self._rows, self._columns + 1] = 1 / np.cosh(0.5 * logit)
        return partial * np.cumprod(left, axis=-1)

    def _vector(self, z: Floats) -> Floats:
        root = self._root(z)
        below = (1 - LEAST_EIGENVALUE) * np.tril(root @ root.mT, -1)
        return below + below.mT + np.eye(self.shape[-1])

    def _is_clamped(self, z: Floats) -> Bools:
        unexplained = np.diagonal(self._root(z), axis1=-2, axis2=-1) ** 2
        return unexplained[..., self._rows] < LEAST_EIGENVALUE

    def _latents(self, x: Floats, rng: np.random.Generator) -> Floats:
        root, _ = _cholesky(x)
        rest = np.sqrt(np.cumsum(root[..., ::-1] ** 2, axis=-1)[..., ::-1])
        odds = root[..., self._rows, self._columns] / rest[..., self._rows, self._columns + 1]
        return latent_of_logit_beta(self._beta_shapes, self._beta_shapes, 2 * np.arcsinh(odds))

    def _log_pdf(self, x: Floats) -> Floats:
        root, valid = _cholesky(x)
        log_det = 2 * np.log(np.diagonal(root, axis1=-2, axis2=-1)).sum(axis=-1, keepdims=True)
        b = self._beta_shapes
        log_norm = ((2 * b - 1) * LOG_2 + special.betaln(b, b)).sum(axis=-1)
        return np.where(valid, ((self._eta - 1) * log_det)[..., 0] - log_norm, -np.inf)

    def widened(self, factor: float) -> Prior:
        return self._replaced(eta=float(self._eta) / factor**2)


def _cholesky(x: Floats) -> tuple[Floats, Any]:
    """The factor of each matrix that is a correlation matrix, and which those are."""
    identity = np.eye(x.shape[-1])
    mirrored = np.where(identity == 1, 1.0, x.mT)
    valid = (np.abs(x - mirrored) < SURFACE_TOLERANCE).all(axis=(-2, -1))
    x = np.where(valid[..., None, None], x, identity)
    valid &= np.linalg.eigvalsh(x)[..., 0] > 0.1 * LEAST_EIGENVALUE
    return np.linalg.cholesky(np.where(valid[..., None, None], x, identity)), valid
