"""A sparse triangular map: each coordinate's mean and log scale regressed on earlier ones.

It straightens bananas and funnels. See Marzouk et al. (2016) for triangular transport.
"""

from dataclasses import dataclass

import numpy as np

from marglik.arrays import Floats, Ints

SELECTION_THRESHOLD = 14.0  # squared t statistic
MOST_TERMS = 8
SHORTLIST = 12
MOST_PRODUCTS = 2500  # candidate products x_j x_k for one coordinate
RANGE_MARGIN = 0.6  # polynomials are held constant this far beyond the sample's range
LARGEST_LOG_SCALE = 25.0
ORDERING_ROWS = 800


@dataclass(frozen=True)
class Polynomial:
    """A sum of products. Each row of `factors` names three rows of a table whose row 0 is ones."""

    factors: Ints
    coefficients: Floats

    def __call__(self, table: Floats) -> Floats:
        return self.coefficients @ _products(table, self.factors)


@dataclass(frozen=True)
class Triangular:
    """Works on standardised columns, taken in `order`."""

    order: Ints
    low: Floats
    high: Floats
    linear: Floats
    offsets: Floats
    log_scales: Floats
    bends: tuple[Polynomial | None, ...]
    flares: tuple[Polynomial | None, ...]

    def forward(self, x: Floats) -> tuple[Floats, Floats]:
        rows = x.T[self.order]
        table = _table(rows, self.low, self.high)
        residuals = rows - self.linear @ rows - self.offsets[:, None]
        residuals *= np.exp(-self.log_scales)[:, None]
        log_jacobian = np.full(len(x), -self.log_scales.sum())
        for i, (bend, flare) in enumerate(zip(self.bends, self.flares, strict=True)):
            if bend is not None:
                residuals[i] -= bend(table) * np.exp(-self.log_scales[i])
            if flare is not None:
                log_scale = _bounded(flare(table))
                residuals[i] *= np.exp(-log_scale)
                log_jacobian -= log_scale
        return residuals.T, log_jacobian

    def inverse(self, y: Floats) -> Floats:
        rows = np.ascontiguousarray(y.T) * np.exp(self.log_scales)[:, None]
        table = np.ones((len(rows) + 1, len(y)))
        for i, (bend, flare) in enumerate(zip(self.bends, self.flares, strict=True)):
            if flare is not None:
                rows[i] *= np.exp(_bounded(flare(table)))
            if bend is not None:
                rows[i] += bend(table)
            rows[i] += self.linear[i, :i] @ rows[:i] + self.offsets[i]
            np.minimum(np.maximum(rows[i], self.low[i]), self.high[i], out=table[i + 1])
        return rows[self.order.argsort()].T

    @property
    def n_parameters(self) -> float:
        """A term chosen from among many counts as several."""
        chosen = sum(len(part.factors) for part in self.bends + self.flares if part is not None)
        return np.count_nonzero(self.linear) + 4 * chosen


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
        flared = (residuals * np.exp(_bounded(-np.outer(slopes, cause)))) @ weights
        gains[j] = np.log(before / (np.minimum(residuals @ weights, flared) + 1e-30))
    np.fill_diagonal(gains, 0.0)
    advantage, order = gains - gains.T, _hubs(x, counts)
    left = [column for column in range(len(rows)) if column not in order]
    while left:
        order.append(left.pop(advantage[np.ix_(left, left)].sum(axis=1).argmax()))
    return np.array(order)


def _hubs(x: Floats, counts: Floats) -> list[int]:
    """Columns tied to far more others than is usual. Taking them first keeps the map sparse."""
    centred = (x - counts @ x / counts.sum()).T
    precision = _solve(_gram(centred, counts), np.eye(len(centred)))
    scale = np.sqrt(np.abs(precision.diagonal()))
    ties = np.abs(precision / np.outer(scale, scale))
    degrees = np.maximum(ties - counts.sum() ** -0.5, 0.0).sum(axis=1) - 1
    hubs = np.flatnonzero(degrees > 1 + 3 * np.median(degrees))
    return hubs[np.argsort(-degrees[hubs])].tolist()


def fit_triangular(x: Floats, counts: Floats, order: Ints) -> Triangular:
    rows = x.T[order]
    ndim, margin = len(rows), RANGE_MARGIN * np.ptp(rows, axis=1)
    low, high = rows.min(axis=1) - margin, rows.max(axis=1) + margin
    regressor = _Regressor(_table(rows, low, high), counts)
    linear, offsets, log_scales = np.zeros((ndim, ndim)), np.zeros(ndim), np.zeros(ndim)
    bends, flares = [], []
    for i in range(ndim):
        coefficients, bend, flare, log_scales[i] = regressor.conditional(i + 1)
        offsets[i], linear[i, :i] = coefficients[0], coefficients[1:]
        bends.append(bend)
        flares.append(flare)
    return Triangular(order, low, high, linear, offsets, log_scales, tuple(bends), tuple(flares))


class _Regressor:
    """Regresses each row of a table on the rows above it, sharing what all the fits need."""

    def __init__(self, table: Floats, counts: Floats) -> None:
        self.table, self.counts, self.count = table, counts, counts.sum()
        self.gram = _gram(table, counts)
        self.squares = table**2
        self.fourth = _gram(self.squares, counts)
        index = np.arange(1, len(table))
        self.scale_factors = np.zeros((2 * len(table) - 1, 3), int)
        self.scale_factors[1::2, 0] = self.scale_factors[2::2, 0] = index
        self.scale_factors[2::2, 1] = index
        self.scale_terms = _products(table, self.scale_factors)
        self.scale_gram = _gram(self.scale_terms, counts)

    def conditional(self, i: int) -> tuple[Floats, Polynomial | None, Polynomial | None, float]:
        """Row i's linear coefficients, nonlinear mean, varying log scale and constant log scale."""
        residuals = self.table[i] - _solve(self.gram[:i, :i], self.gram[:i, i]) @ self.table[:i]
        flare = self._flare(i, residuals)
        linear, bend, residuals = self._mean(i, residuals, flare)
        if bend is not None or flare is not None:
            flare = self._flare(i, residuals)
            linear, bend, residuals = self._mean(i, residuals, flare)
        if flare is not None:
            residuals = residuals * np.exp(-_bounded(flare(self.table)))
        freedom = max(self.count - 2 * np.count_nonzero(linear), self.count / 2)
        return linear, bend, flare, 0.5 * np.log(self.counts @ residuals**2 / freedom + 1e-28)

    def _flare(self, i: int, residuals: Floats) -> Polynomial | None:
        size, squares = 2 * i - 1, residuals**2 + 1e-28
        terms, gram = self.scale_terms[:size], self.scale_gram[:size, :size]
        logs = 0.5 * np.log(squares + 1e-3 * np.median(squares))
        cross = terms @ (self.counts * logs)
        chosen = _select(gram, cross, self.counts @ logs**2, 1, self.count)
        if len(chosen) == 1:
            return None
        terms, gram = terms[chosen], gram[np.ix_(chosen, chosen)]
        coefficients = _solve(gram, cross[chosen])
        coefficients[0] += 0.6  # the mean log of |N(0, 1)| is -0.64
        for _ in range(3):  # Fisher scoring
            ratio = np.minimum(squares * np.exp(-2 * _bounded(coefficients @ terms)), 50.0)
            coefficients += _solve(gram, terms @ (self.counts * (ratio - 1))) / 2
        return Polynomial(self.scale_factors[chosen], coefficients)

    def _mean(
        self, i: int, residuals: Floats, flare: Polynomial | None
    ) -> tuple[Floats, Polynomial | None, Floats]:
        earlier, response, weights, head = self.table[:i], self.table[i], self.counts, self.gram
        if flare is not None:
            weights = weights * np.exp(-2 * _bounded(flare(self.table)))
            head = _gram(self.table[: i + 1], weights)
        factors = self._shortlist(i, weights * residuals)
        extra = _products(self.table, factors)
        mixed = (extra * weights) @ self.table[: i + 1].T
        gram = np.block([[head[:i, :i], mixed[:, :i].T], [mixed[:, :i], _gram(extra, weights)]])
        cross = np.concatenate([head[:i, i], mixed[:, i]])
        chosen = _select(gram, cross, head[i, i], i, self.count)
        chosen = _prune(gram, cross, head[i, i], chosen, self.count)
        coefficients = np.zeros(len(cross))
        coefficients[chosen] = _solve(gram[np.ix_(chosen, chosen)], cross[chosen])
        linear, used = coefficients[:i], coefficients[i:] != 0
        bend = Polynomial(factors[used], coefficients[i:][used]) if used.any() else None
        return linear, bend, response - linear @ earlier - coefficients[i:] @ extra

    def _shortlist(self, i: int, weighted_residuals: Floats) -> Ints:
        """The squares, cubes and products of earlier rows most likely to explain the residuals."""
        earlier, hubs = self.table[1:i], min(i - 1, MOST_PRODUCTS // i)
        noise = np.sqrt(weighted_residuals**2 @ (1 / self.counts)) / self.count**0.5
        scores = np.triu((earlier[:hubs] * weighted_residuals) @ earlier.T, 1)
        scores = np.abs(scores) / np.sqrt(self.fourth[1 : hubs + 1, 1:i] + 1e-300)
        # Among many candidates, the best few are worth a closer look only if chance cannot explain them.
        chance = noise * np.sqrt(2 * np.log(max(scores.size / SHORTLIST, 1.0)))
        pairs = np.argsort(-scores, axis=None)[: min(SHORTLIST, np.sum(scores > 1.1 * chance))]
        single = np.abs(self.squares[1:i] @ weighted_residuals)
        single /= np.sqrt(self.fourth.diagonal()[1:i] + 1e-300)
        powers = 1 + np.argsort(-single)[: min(SHORTLIST, np.sum(single > 0.7 * chance))]
        factors = [(1 + pair // (i - 1), 1 + pair % (i - 1), 0) for pair in pairs]
        factors += [(j, j, 0) for j in powers] + [(j, j, j) for j in powers]
        return np.array(factors, int).reshape(-1, 3)


def _select(gram: Floats, cross: Floats, total: float, forced: int, count: float) -> Ints:
    """Forward selection of regression terms, after the first `forced`."""
    explained = _solve(gram[:forced, :forced], np.c_[gram[:forced, forced:], cross[:forced]])
    rest = gram[forced:, forced:] - gram[forced:, :forced] @ explained[:, :-1]
    left = cross[forced:] - gram[forced:, :forced] @ explained[:, -1]
    total -= cross[:forced] @ explained[:, -1]
    chosen, floor = list(range(forced)), 1e-9 * gram.diagonal()[forced:] + 1e-300
    for _ in range(min(MOST_TERMS, len(left))):
        gains = np.where(rest.diagonal() > floor, left**2 / np.maximum(rest.diagonal(), floor), 0.0)
        best = gains.argmax()
        if total <= 0 or gains[best] * (count - len(chosen)) <= SELECTION_THRESHOLD * total:
            break
        chosen.append(forced + best)
        pivot = rest[best] / rest[best, best]
        left, rest = left - pivot * left[best], rest - np.outer(pivot, rest[best])
        total -= gains[best]
    return np.array(chosen)


def _prune(gram: Floats, cross: Floats, total: float, chosen: Ints, count: float) -> Ints:
    """Drop all the weak terms if, taken together, they explain no more than noise would."""
    inverse = _solve(gram[np.ix_(chosen, chosen)], np.eye(len(chosen)))
    coefficients = inverse @ cross[chosen]
    noise = (total - coefficients @ cross[chosen]) / max(count - len(chosen), 1.0)
    weak = coefficients**2 < 9 * noise * inverse.diagonal()
    weak[0] = False
    if not weak.any():
        return chosen
    lost = coefficients[weak] @ _solve(inverse[np.ix_(weak, weak)], coefficients[weak])
    return chosen[~weak] if lost < 2 * noise * weak.sum() else chosen


def _solve(gram: Floats, right: Floats) -> Floats:
    return np.linalg.solve(gram + np.diag(1e-14 * gram.diagonal() + 1e-300), right)


def _gram(terms: Floats, weights: Floats) -> Floats:
    scaled = terms * np.sqrt(weights)
    return scaled @ scaled.T


def _table(rows: Floats, low: Floats, high: Floats) -> Floats:
    return np.vstack([np.ones(rows.shape[1]), np.clip(rows, low[:, None], high[:, None])])


def _products(table: Floats, factors: Ints) -> Floats:
    return table[factors[:, 0]] * table[factors[:, 1]] * table[factors[:, 2]]


def _bounded(log_scale: Floats) -> Floats:
    return np.minimum(np.maximum(log_scale, -LARGEST_LOG_SCALE), LARGEST_LOG_SCALE)
