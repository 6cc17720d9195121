"""A sparse triangular map: each coordinate's mean and log scale regressed on earlier ones.

It straightens bananas and funnels. See Marzouk et al. (2016) for triangular transport.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from marglik.arrays import Floats, Ints
from marglik.engines.importance.proposals.conditionals import (
    SCALE_ROW,
    Curve,
    Regressor,
    bounded,
    gram_of,
    solve,
)
from marglik.engines.importance.proposals.warps import Affine

RANGE_MARGIN = 0.6  # curves are held constant this far beyond the sample's range
ORDERING_ROWS = 600
ORDERING_FLOATS = 40_000


@dataclass(frozen=True)
class Triangular:
    """Works on standardised columns, taken in `order`."""

    order: Ints
    low: Floats
    high: Floats
    linear: Floats
    offsets: Floats
    log_scales: Floats
    bends: tuple[Curve | None, ...]
    scale_curves: tuple[Curve | None, ...]

    def forward(self, x: Floats) -> tuple[Floats, Floats]:
        rows = x.T[self.order]
        table = _table(rows, self.low, self.high) if self.is_curved else rows
        residuals = rows - self.linear @ rows - self.offsets[:, None]
        log_jacobian = np.full(len(x), -self.log_scales.sum())
        for i, (bend, scale_curve) in enumerate(zip(self.bends, self.scale_curves, strict=True)):
            if scale_curve is not None:
                log_scale = bounded(scale_curve(table))
                table[SCALE_ROW] = np.exp(log_scale)
                log_jacobian -= log_scale
            if bend is not None:
                residuals[i] -= bend(table)
            if scale_curve is not None:
                residuals[i] /= table[SCALE_ROW]
        residuals *= np.exp(-self.log_scales)[:, None]
        return residuals.T, log_jacobian

    def inverse(self, y: Floats) -> Floats:
        rows = np.ascontiguousarray(y.T) * np.exp(self.log_scales)[:, None]
        if not self.is_curved:
            return (rows + self.offsets[:, None]).T @ self._unmixing.T
        table = np.ones((len(rows) + 2, len(y)))
        for i, (bend, scale_curve) in enumerate(zip(self.bends, self.scale_curves, strict=True)):
            if scale_curve is not None:
                table[SCALE_ROW] = np.exp(bounded(scale_curve(table)))
                rows[i] *= table[SCALE_ROW]
            if bend is not None:
                rows[i] += bend(table)
            rows[i] += self.linear[i, :i] @ rows[:i] + self.offsets[i]
            np.minimum(np.maximum(rows[i], self.low[i]), self.high[i], out=table[i + 1])
        return rows[self.order.argsort()].T

    @property
    def is_curved(self) -> bool:
        return any(self.bends) or any(self.scale_curves)

    @cached_property
    def _unmixing(self) -> Floats:
        return np.linalg.inv(np.eye(len(self.order)) - self.linear)[self.order.argsort()]

    def as_affine(self) -> Affine:
        """The map without its curves."""
        return Affine.of(self._unmixing @ self.offsets, self._unmixing * np.exp(self.log_scales))

    @property
    def scale_columns(self) -> Ints:
        """The columns that chiefly set the scale of another, each as often as it does."""
        scale_curves = [
            scale_curve.terms.factors
            for scale_curve in self.scale_curves
            if scale_curve is not None
        ]
        return self.order[[factors[1, 0] - 1 for factors in scale_curves]]

    @property
    def n_parameters(self) -> float:
        """A term chosen from among many counts as several."""
        chosen = sum(len(part.terms) for part in self.bends + self.scale_curves if part is not None)
        return float(np.count_nonzero(self.linear) + 4 * chosen)


def causal_order(x: Floats, counts: Floats) -> Ints:
    """Put first the columns that explain others better than the others explain them."""
    stride = 1 + len(x) // (ORDERING_ROWS if x.shape[1] < 50 else ORDERING_ROWS // 2)
    weights = counts[::stride] / counts[::stride].sum()
    rows = np.subtract(x[::stride].T, (weights @ x[::stride])[:, None], order="C")
    rows /= np.sqrt(rows**2 @ weights)[:, None] + 1e-300
    size = max(1, ORDERING_FLOATS // rows.size)
    gains = np.vstack(
        [_gains(rows[j : j + size], rows, weights) for j in range(0, len(rows), size)]
    )
    np.fill_diagonal(gains, 0.0)
    advantage, order = gains - gains.T, _hubs(x, counts)
    left = np.ones(len(rows), bool)
    left[order] = False
    for _ in range(len(rows) - len(order)):
        order.append(int(np.where(left, advantage @ left, -np.inf).argmax()))
        left[order[-1]] = False
    return np.array(order)


def _gains(causes: Floats, rows: Floats, weights: Floats) -> Floats:
    """(causes, rows): the log variance that a cause explains, by a bend and a varying scale."""
    squares = causes**2 - 1
    squares -= ((squares * causes) @ weights)[:, None] * causes
    squares /= np.sqrt(squares**2 @ weights)[:, None] + 1e-300
    basis = np.stack([causes, squares], axis=1)
    coefficients = rows @ (basis * weights).swapaxes(1, 2)
    residuals = np.square(rows - coefficients @ basis)
    after = residuals @ weights + 1e-30
    # The scale's gain is taken from its slope alone, which a few far points cannot upset.
    logs = np.log((residuals / after[:, :, None]).astype(np.float32) + 1e-4)
    slopes = (logs @ (weights * causes).astype(np.float32)[:, :, None])[:, :, 0]
    return np.log1p(coefficients[:, :, 1] ** 2 / after) + slopes**2 / 2


def _hubs(x: Floats, counts: Floats) -> list[int]:
    """Columns tied to far more others than is usual. Taking them first keeps the map sparse."""
    centred = (x - counts @ x / counts.sum()).T
    precision = solve(gram_of(centred, counts), np.eye(len(centred)))
    scale = np.sqrt(np.abs(precision.diagonal()))
    ties = np.abs(precision / np.outer(scale, scale))
    degrees = np.maximum(ties - counts.sum() ** -0.5, 0.0).sum(axis=1) - 1
    hubs = np.flatnonzero(degrees > 1 + 3 * np.median(degrees))
    return hubs[np.argsort(-degrees[hubs])].tolist()


def fit_triangular(x: Floats, counts: Floats, order: Ints) -> Triangular:
    rows = x.T[order]
    ndim, margin = len(rows), RANGE_MARGIN * np.ptp(rows, axis=1)
    low, high = rows.min(axis=1) - margin, rows.max(axis=1) + margin
    regressor = Regressor(_table(rows, low, high), counts)
    linear, offsets, log_scales = np.zeros((ndim, ndim)), np.zeros(ndim), np.zeros(ndim)
    bends, scale_curves = [], []
    for i, conditional in enumerate(regressor.conditionals()):
        coefficients, bend, scale_curve, log_scales[i] = conditional
        offsets[i], linear[i, :i] = coefficients[0], coefficients[1:]
        bends.append(bend)
        scale_curves.append(scale_curve)
    return Triangular(
        order, low, high, linear, offsets, log_scales, tuple(bends), tuple(scale_curves)
    )


def _table(rows: Floats, low: Floats, high: Floats) -> Floats:
    table = np.ones((len(rows) + 2, rows.shape[1]))
    np.minimum(np.maximum(rows, low[:, None]), high[:, None], out=table[1:-1])
    return table
