"""A sparse triangular map: each coordinate's mean and log scale regressed on earlier ones.

It straightens bananas and funnels. See Marzouk et al. (2016) for triangular transport.
"""

from dataclasses import dataclass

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

RANGE_MARGIN = 0.6  # curves are held constant this far beyond the sample's range
ORDERING_ROWS = 600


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
        table = _table(rows, self.low, self.high)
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
        return residuals.T * np.exp(-self.log_scales), log_jacobian

    def inverse(self, y: Floats) -> Floats:
        rows = np.ascontiguousarray(y.T) * np.exp(self.log_scales)[:, None]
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
    rows = (x[::stride] - weights @ x[::stride]).T
    rows /= np.sqrt(rows**2 @ weights)[:, None] + 1e-300
    gains = np.zeros((len(rows), len(rows)))
    for j, cause in enumerate(rows):
        residuals = rows - np.outer(rows @ (weights * cause), cause)
        square = cause**2 - 1 - (weights @ cause**3) * cause
        square /= np.sqrt(weights @ square**2) + 1e-300
        before = residuals**2 @ weights + 1e-30
        residuals = (residuals - np.outer(residuals @ (weights * square), square)) ** 2
        slopes = np.log(residuals + 1e-4 * (residuals @ weights)[:, None] + 1e-300) @ (
            weights * cause
        )
        rescaled = (residuals * np.exp(bounded(-np.outer(slopes, cause)))) @ weights
        gains[j] = np.log(before / (np.minimum(residuals @ weights, rescaled) + 1e-30))
    np.fill_diagonal(gains, 0.0)
    advantage, order = gains - gains.T, _hubs(x, counts)
    left = [column for column in range(len(rows)) if column not in order]
    while left:
        order.append(left.pop(advantage[np.ix_(left, left)].sum(axis=1).argmax()))
    return np.array(order)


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
    for i in range(ndim):
        coefficients, bend, scale_curve, log_scales[i] = regressor.conditional(i + 1)
        offsets[i], linear[i, :i] = coefficients[0], coefficients[1:]
        bends.append(bend)
        scale_curves.append(scale_curve)
    return Triangular(
        order, low, high, linear, offsets, log_scales, tuple(bends), tuple(scale_curves)
    )


def _table(rows: Floats, low: Floats, high: Floats) -> Floats:
    table = np.ones((len(rows) + 2, rows.shape[1]))
    np.clip(rows, low[:, None], high[:, None], out=table[1:-1])
    return table
