"""The log likelihood of many rows, in bounded memory and, when there are very many, quickly.

With many rows, the posterior moves each row's linear predictor so little that a quartic matches
its log likelihood, and quartics add up to one quartic in the coefficients (after Huggins, Adams
& Broderick 2017). Rows that no quartic matches, such as a rare category's, are kept as they are.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from math import factorial

import numpy as np
import pandas as pd

from marglik.arrays import Bools, Floats, Ints
from marglik.models._regression.design import Design
from marglik.models._regression.links import Link

BLOCK_CELLS = 2**15  # Small enough to stay in cache.
MOST_NEWTON_STEPS = 100
NEWTON_TOLERANCE = 1e-9

# The rows that are summarised may err by ERROR_BUDGET nats in all, with every one of them
# PROBE_SDS from its mode at once. The error in log Z is then about forty times smaller.
ERROR_BUDGET = 0.005
PROBE_SDS = 3.0
MOST_PREDICTOR_SD = 0.25
# The posterior has under e^-32 of its mass this many sds beyond its typical radius.
SPARE_RADIUS = 8.0
# A row costs about as much to evaluate as this many entries of the quartic.
ROW_COST = 50
# Beyond this, building the quartic costs about as much as the run that it would shorten.
MOST_SUMMARISED_COEFFICIENTS = 60


@dataclass(frozen=True)
class Rows:
    link: Link
    matrix: Floats  # (n, k)
    offset: Floats
    y: Floats
    weights: Floats  # how many observations each row stands for

    def log_likelihood(self, points: Floats) -> Floats:
        total = np.zeros(len(points))
        for rows in blocks(len(self.y), len(points)):
            eta = points @ self.matrix[rows].T + self.offset[rows]
            with np.errstate(over="ignore"):
                total += self.link.log_terms(eta, self.y[rows]) @ self.weights[rows]
        return total

    def predictor(self, point: Floats) -> Floats:
        return self.matrix @ point + self.offset

    def derivatives(self, eta: Floats) -> Floats:
        return np.array(self.link.derivatives(eta, self.y)) * self.weights

    def slope_and_curvature(self, point: Floats) -> tuple[Floats, Floats]:
        slope, curvature = np.zeros(len(point)), np.zeros((len(point), len(point)))
        for rows in blocks(len(self.y), 4):
            part = self.only(rows)
            first, second, _, _ = part.derivatives(part.predictor(point))
            slope += first @ part.matrix
            curvature -= (part.matrix.T * second) @ part.matrix
        return slope, curvature

    def mode(self, start: Floats, centre: Floats, precision: Floats) -> tuple[Floats, Floats]:
        """The posterior mode under a normal prior, and the likelihood's curvature there."""

        def height(point: Floats) -> float:
            gap = point - centre
            return float(self.log_likelihood(point[None])[0] - gap @ precision @ gap / 2)

        point, reached = start, height(start)
        for _ in range(MOST_NEWTON_STEPS):
            slope, curvature = self.slope_and_curvature(point)
            slope -= precision @ (point - centre)
            step = np.linalg.lstsq(curvature + precision, slope)[0]
            while step @ slope > NEWTON_TOLERANCE and (trial := height(point + step)) < reached:
                step /= 2
            if step @ slope <= NEWTON_TOLERANCE:
                break
            point, reached = point + step, trial
        return point, curvature

    def only(self, rows: slice | Bools | Ints) -> "Rows":
        arrays = (self.matrix, self.offset, self.y, self.weights)
        return Rows(self.link, *(each[rows] for each in arrays))


def distinct_rows(design: Design, link: Link, y: Floats) -> tuple[Rows, Ints]:
    """Each distinct row once, with its count; and where in the design each is first found.

    A row of trials becomes one of successes and one of failures.
    """
    response, source = design.response, np.arange(len(y))
    weights, offset = response.weights, design.offset
    if response.trials is not None:
        weights = np.concatenate([weights * y, weights * (response.trials - y)])
        source, y = np.tile(source, 2), np.repeat([1.0, 0.0], len(y))
        source, y, weights = source[weights > 0], y[weights > 0], weights[weights > 0]
    parts: list[np.ndarray] = [design.matrix, offset[:, None]]
    parts += [part for each in design.groupings for part in (each.codes[:, None], each.matrix)]
    inputs = pd.util.hash_pandas_object(pd.DataFrame(np.hstack(parts)), index=False).to_numpy()
    keys = pd.util.hash_pandas_object(pd.DataFrame({0: inputs[source], 1: y}), index=False)
    is_first = ~keys.duplicated().to_numpy()
    counts, source = np.bincount(keys.factorize()[0], weights), source[is_first]
    return Rows(
        link, design.matrix[source], offset[source], y[is_first], counts.astype(float)
    ), source


class Summarised:
    """Rows as a quartic about the posterior mode, with the awkward ones kept whole."""

    def __init__(self, rows: Rows, mode: Floats, smooth: Bools) -> None:
        self.kept, self.mode, self.n_summarised = rows.only(~smooth), mode, int(smooth.sum())
        size = len(mode)
        self.pairs = left, right = np.triu_indices(size)
        self.height, self.slope, self.curvature = 0.0, np.zeros(size), np.zeros((size, size))
        self.cubic, self.quartic = np.zeros((len(left), size)), np.zeros((len(left), len(left)))
        for block in blocks(len(rows.y), 16):
            part = rows.only(block).only(smooth[block])
            eta, columns = part.predictor(mode), np.ascontiguousarray(part.matrix.T)
            first, second, third, fourth = part.derivatives(eta)
            products = columns[left] * columns[right]
            self.height += float(rows.link.log_terms(eta, part.y) @ part.weights)
            self.slope += columns @ first
            self.curvature -= (columns * second) @ part.matrix
            self.cubic += products @ (columns * third).T / 6
            self.quartic += (products * fourth) @ products.T / 24

    def log_likelihood(self, points: Floats) -> Floats:
        gaps = points - self.mode
        squared_radius = ((gaps @ self.curvature) * gaps).sum(axis=1)
        # Far out, where there is no posterior mass, a quartic could turn upwards.
        reach = np.sqrt(len(self.mode)) + SPARE_RADIUS
        near = gaps * (reach / np.sqrt(np.maximum(squared_radius, reach**2)))[:, None]
        left, right = self.pairs
        products = near[:, left] * near[:, right] * np.where(left == right, 1, 2)
        higher = ((near @ self.cubic.T + products @ self.quartic) * products).sum(axis=1)
        quadratic = self.height + gaps @ self.slope - squared_radius / 2
        return quadratic + higher + self.kept.log_likelihood(points)


def summarise(rows: Rows, mode: Floats, covariance: Floats) -> Summarised | None:
    """A faster likelihood that agrees wherever the posterior has mass, if there is one."""
    if len(mode) > MOST_SUMMARISED_COEFFICIENTS:
        return None
    errors = np.concatenate(
        [_quartic_errors(rows.only(block), mode, covariance) for block in blocks(len(rows.y), 4)]
    )
    smooth = np.isfinite(errors)
    if errors[smooth].sum() > ERROR_BUDGET:
        order = np.argsort(errors)
        smooth[order] = np.cumsum(errors[order]) <= ERROR_BUDGET
    n_pairs = len(mode) * (len(mode) + 1) // 2
    return Summarised(rows, mode, smooth) if n_pairs**2 < ROW_COST * smooth.sum() else None


def blocks(n_rows: int, cells_a_row: int) -> Iterator[slice]:
    size = max(BLOCK_CELLS // max(cells_a_row, 1), 16)
    return (slice(start, start + size) for start in range(0, n_rows, size))


def _quartic_errors(rows: Rows, mode: Floats, covariance: Floats) -> Floats:
    eta = rows.predictor(mode)
    sd = np.sqrt(np.abs(((rows.matrix @ covariance) * rows.matrix).sum(axis=1)))
    derivatives = (rows.link.log_terms(eta, rows.y), *rows.link.derivatives(eta, rows.y))
    series = [each / factorial(order) for order, each in enumerate(derivatives)]
    moves = np.outer([-PROBE_SDS, PROBE_SDS], sd)
    quartic = np.polynomial.polynomial.polyval(moves, np.array(series), tensor=False)
    errors = np.abs(rows.link.log_terms(eta + moves, rows.y) - quartic).max(axis=0)
    return np.where(sd < MOST_PREDICTOR_SD, errors * rows.weights, np.inf)
