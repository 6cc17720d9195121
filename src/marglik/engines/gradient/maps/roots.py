"""Square roots R of the covariance of the coordinates that are not hubs.

Rows are points, and `features` are those of the hubs on which scales may depend.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.linalg import splu

from marglik.arrays import Floats, Ints

# From a slope along R x to the slope along x, and that of it plus log det R along the features.
PullBack = Callable[[Floats], tuple[Floats, Floats | float]]
FEW_AXES = 80  # up to here, dense products are quicker than a sparse solve
DAMPING = 0.05
DRAWS_FOR_A_SPARSE_METRIC, LEVEL_WIDTH = 64, 0.7


@dataclass(frozen=True)
class Pulls:
    """Of a fit's loss, at each draw, on the coordinates' log scales and on the axes'.

    `scale_steps` turns them into a Gauss-Newton step for each. The information on the first is
    I + precision * covariance, element by element, and on the second 2 I.
    """

    outer: Floats
    inner: Floats
    draws: Floats  # less their means, and over their scales
    features: Floats
    regress: Callable[[Floats], Floats]  # on the features
    memo: list[Any]  # for the root to keep things in during one fit


@dataclass(frozen=True)
class SpectralRoot:
    """The identity, stretched along some orthonormal axes by factors that depend on the hubs."""

    axes: Floats  # (axes, coordinates)
    log_scales: Floats  # (features, axes)

    @classmethod
    def identity(cls, size: int, n_features: int) -> "SpectralRoot":
        return cls(np.empty((0, size)), np.empty((n_features, 0)))

    def along_axes(self, x: Floats) -> Floats:
        return x @ self.axes.T

    def forward(self, x: Floats, features: Floats) -> tuple[Floats, PullBack]:
        if not len(self.axes):
            return x, lambda slope: (slope, 0.0)
        scales, along = np.exp(features @ self.log_scales), x @ self.axes.T
        excess = scales - 1

        def pull_back(slope: Floats) -> tuple[Floats, Floats]:
            rates = slope @ self.axes.T
            return (
                slope + (rates * excess) @ self.axes,
                (rates * along * scales + 1) @ self.log_scales.T,
            )

        return x + (along * excess) @ self.axes, pull_back

    def log_det(self, features: Floats) -> Floats | float:
        return features @ self.log_scales.sum(axis=1)

    def times(self, x: Floats, features: Floats, transposed: bool = False) -> Floats:
        return self._stretched(x, features @ self.log_scales)

    def solve(self, x: Floats, features: Floats, transposed: bool = False) -> Floats:
        return self._stretched(x, -features @ self.log_scales)

    def _stretched(self, x: Floats, log_scales: Floats) -> Floats:
        return x + (x @ self.axes.T * np.expm1(log_scales)) @ self.axes if len(self.axes) else x

    def scale_steps(self, pulls: Pulls) -> tuple[Floats, Floats]:
        """The two kinds of scale can nearly stand in for each other, so are solved together."""
        outer, inner = pulls.regress(pulls.outer), pulls.regress(pulls.inner)
        if not len(self.axes):
            return outer / 2, inner
        centre, shares = pulls.features.mean(axis=0), self.axes**2
        if not pulls.memo:  # It is costly, and hardly changes from one step to the next.
            metric = self._power(-2 * centre)
            metric *= self._power(2 * centre)
            metric -= 2 * (shares.T @ shares)
            metric[np.diag_indices_from(metric)] += 1 + DAMPING
            pulls.memo.append(linalg.lu_factor(metric.T, overwrite_a=True, check_finite=False))
        change = linalg.lu_solve(pulls.memo[0], (outer - inner @ shares).T, check_finite=False).T
        return change, inner / 2 - change @ shares.T

    def _power(self, features: Floats) -> Floats:
        matrix = self.axes.T * np.expm1(features @ self.log_scales) @ self.axes
        matrix[np.diag_indices_from(matrix)] += 1
        return matrix


@dataclass(frozen=True)
class SparseRoot:
    """R stretches some variables, then solves by L', a sparse Cholesky factor of the precision.

    Its axes are the variables that move other coordinates with them, as an intercept does.
    """

    entries: Floats
    rows: Ints
    column_starts: Ints
    axes: Ints
    log_scales: Floats  # (features, axes)

    @classmethod
    def of(cls, factor: Any) -> "SparseRoot":
        axes = np.flatnonzero(np.bincount(factor.indices) > 1)
        return cls(factor.data, factor.indices, factor.indptr, axes, np.zeros((1, len(axes))))

    @cached_property
    def _factor(self) -> Any:
        return sparse.csc_array((self.entries, self.rows, self.column_starts))

    @cached_property
    def _solver(self) -> Any:
        return splu(self._factor, permc_spec="NATURAL", diag_pivot_thresh=0)

    @cached_property
    def _inverse(self) -> tuple[Floats, Floats]:
        """Only the axes' rows of the inverse of L have entries off its diagonal."""
        units, diagonal = np.zeros((len(self.axes), self._factor.shape[0])), self._factor.diagonal()
        units[np.arange(len(self.axes)), self.axes] = 1
        return 1 / diagonal, self._solver.solve(units.T, "T").T - units / diagonal

    def _by_inverse(self, x: Floats) -> Floats:
        if len(self.axes) > FEW_AXES:
            return self._solver.solve(x.T).T
        result = x * self._inverse[0]
        result[:, self.axes] += x @ self._inverse[1].T
        return result

    def _by_inverse_transpose(self, x: Floats) -> Floats:
        if len(self.axes) > FEW_AXES:
            return self._solver.solve(x.T, "T").T
        result = self.along_axes(x) @ self._inverse[1]
        result += x * self._inverse[0]
        return result

    def along_axes(self, x: Floats) -> Floats:
        return x.take(self.axes, axis=1)

    def forward(self, x: Floats, features: Floats) -> tuple[Floats, PullBack]:
        scales, x = np.exp(features @ self.log_scales), x.copy()
        x[:, self.axes] = along = self.along_axes(x) * scales

        def pull_back(slope: Floats) -> tuple[Floats, Floats]:
            slope = self._by_inverse(slope)
            rates = self.along_axes(slope)
            slope[:, self.axes] = rates * scales
            return slope, (rates * along + 1) @ self.log_scales.T

        return self._by_inverse_transpose(x), pull_back

    def log_det(self, features: Floats) -> Floats | float:
        return features @ self.log_scales.sum(axis=1) - self._log_det_of_factor

    @cached_property
    def _log_det_of_factor(self) -> float:
        return float(np.log(self._factor.diagonal()).sum())

    def times(self, x: Floats, features: Floats, transposed: bool = False) -> Floats:
        if transposed:
            return self._stretched(self._by_inverse(x), features)
        return self._by_inverse_transpose(self._stretched(x, features))

    def solve(self, x: Floats, features: Floats, transposed: bool = False) -> Floats:
        if transposed:
            return np.ascontiguousarray(self._stretched(x, -features) @ self._factor.T)
        return self._stretched(x @ self._factor, -features)

    def _stretched(self, x: Floats, features: Floats) -> Floats:
        x = x.copy()
        x[:, self.axes] *= np.exp(features @ self.log_scales)
        return x

    def scale_steps(self, pulls: Pulls) -> tuple[Floats, Floats]:
        """The information grows with the axes' scales, so rows are grouped by those."""
        if not pulls.memo:
            pulls.memo.append((self._factor @ self._factor.T).tocoo())
        levels = pulls.features @ self.log_scales.sum(axis=1) / max(len(self.axes), 1)
        groups, steps = np.round(levels.clip(-8, 8) / LEVEL_WIDTH), np.empty(pulls.outer.shape)
        for group in np.unique(groups):
            rows, metric = np.flatnonzero(groups == group), pulls.memo[0].copy()
            some = pulls.draws[rows[:: -(-len(rows) // DRAWS_FOR_A_SPARSE_METRIC)]]
            metric.data *= sum(draw[metric.row] * draw[metric.col] for draw in some) / len(some)
            solver = symmetric_lu(metric + sparse.eye_array(pulls.draws.shape[-1]))
            steps[rows] = solver.solve(pulls.outer[rows].T).T
        change = pulls.regress(steps)
        return change, pulls.regress(pulls.inner) / 2 - self.along_axes(change)


Root = SpectralRoot | SparseRoot


def symmetric_lu(matrix: Any) -> Any:
    """SuperLU with no pivoting, which makes it L D L' in an order that keeps L sparse."""
    options = {"SymmetricMode": True}
    return splu(matrix.tocsc(), "MMD_AT_PLUS_A", diag_pivot_thresh=0, options=options)
