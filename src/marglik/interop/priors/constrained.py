"""Priors on arrays with a constraint: a sum of zero, or other forms of a correlation matrix."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from marglik.arrays import Floats
from marglik.interop.priors.composite import Composite, LinearComposite
from marglik.priors.prior import Prior


class ZeroSum(LinearComposite):
    """Normals that sum to 0 along each of the last `n_axes`.

    `free` has one fewer along those axes, and a reflection turns it into the plane of zero sum.
    """

    def __init__(self, shape: tuple[int, ...], n_axes: int, free: Prior) -> None:
        super().__init__([free], shape, free=free)
        self.axes = range(-n_axes, 0)

    def _join(self, *parts: Any) -> Any:
        (x,) = parts
        for axis in self.axes:
            n, total = self.shape[axis], x.sum(axis=axis, keepdims=True)
            x = np.concatenate([x - total / (n + np.sqrt(n)), -total / np.sqrt(n)], axis=axis)
        return x

    def _split(self, x: Floats) -> Sequence[Floats]:
        for axis in self.axes:
            rest, last = np.split(x - x.mean(axis=axis, keepdims=True), [-1], axis=axis)
            x = rest - last / (1 + np.sqrt(self.shape[axis]))
        return [x]

    def _transposed(self, slope: Floats) -> Sequence[Floats]:
        return self._split(slope)  # The map keeps lengths, so its transpose is its inverse.

    def widened(self, factor: float) -> Prior | None:
        wider = self.parts[0].widened(factor)
        return None if wider is None else ZeroSum(self.shape, len(self.axes), wider)


class CorrelationEntries(Composite):
    """The entries above the diagonal of a correlation matrix, row by row."""

    def __init__(self, matrix: Prior) -> None:
        self._rows, self._columns = np.triu_indices(matrix.shape[-1], 1)
        super().__init__([matrix], (*matrix.shape[:-2], len(self._rows)), matrix=matrix)

    def _join(self, *parts: Any) -> Any:
        return parts[0][..., self._rows, self._columns]

    def _split(self, x: Floats) -> Sequence[Floats]:
        matrix = np.ones((len(x), *self.parts[0].shape))
        matrix[..., self._rows, self._columns] = matrix[..., self._columns, self._rows] = x
        return [matrix]


class CorrelationFactor(Composite):
    """The lower Cholesky factor of a correlation matrix."""

    def __init__(self, matrix: Prior) -> None:
        super().__init__([matrix], matrix.shape, matrix=matrix)

    def _join(self, *parts: Any) -> Any:
        return np.linalg.cholesky(parts[0])

    def _split(self, x: Floats) -> Sequence[Floats]:
        return [x @ x.mT]

    def _log_density(self, x: Floats) -> Floats:
        powers = np.arange(self.shape[-1])[::-1]
        log_slope = (powers * _log_diagonal(x)).reshape(len(x), -1).sum(axis=1)
        return np.nan_to_num(super()._log_density(x) + log_slope, nan=-np.inf, neginf=-np.inf)


class CovarianceFactor(Composite):
    """The lower triangle, row by row, of the Cholesky factor of a covariance matrix."""

    def __init__(self, correlation: Prior, sd: Prior) -> None:
        self._rows, self._columns = np.tril_indices(correlation.shape[-1])
        parts = [CorrelationFactor(correlation), sd]
        super().__init__(parts, (len(self._rows),), correlation=correlation, sd=sd)

    def _join(self, *parts: Any) -> Any:
        factor, sd = parts
        return (sd[..., None] * factor)[:, self._rows, self._columns]

    def _split(self, x: Floats) -> Sequence[Floats]:
        factor = np.zeros((len(x), *self.parts[0].shape))
        factor[:, self._rows, self._columns] = x
        sd = np.hypot.reduce(factor, axis=-1)
        return factor / sd[..., None], sd

    def _log_jacobian(self, *values: Floats) -> Any:
        factor, sd = values
        return (np.arange(sd.shape[-1]) * np.log(sd) - _log_diagonal(factor)).sum(axis=1)


def _log_diagonal(matrices: Floats) -> Floats:
    return np.log(np.diagonal(matrices, axis1=-2, axis2=-1))
