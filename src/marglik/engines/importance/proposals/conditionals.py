"""Sparse regression of one coordinate's mean and log scale on the coordinates before it.

Everything works on a *table*: a row of ones, a row for each coordinate, and last a scratch row
that holds the fitted scale of the coordinate in hand.
"""

from dataclasses import dataclass

import numpy as np

from marglik.arrays import Floats, Ints

SCALE_ROW = -1
SELECTION_THRESHOLD = 14.0  # squared t statistic
MOST_TERMS = 8
SHORTLIST = 10
MOST_PRODUCTS = 2500  # candidate products x_j x_k for one coordinate
MAIN_PARENTS = 2
HINGE_QUANTILES = (0.02, 0.15, 0.5, 0.85, 0.98)
LARGEST_LOG_SCALE = 25.0


@dataclass(frozen=True)
class Terms:
    """Products of three table rows each, with the first row of each held above a floor."""

    factors: Ints
    floors: Floats

    @classmethod
    def of(cls, factors: list[tuple[int, int, int]]) -> "Terms":
        return cls(np.array(factors, int).reshape(-1, 3), np.full(len(factors), -np.inf))

    def __len__(self) -> int:
        return len(self.floors)

    def __getitem__(self, chosen: np.ndarray | slice) -> "Terms":
        return Terms(self.factors[chosen], self.floors[chosen])

    def __add__(self, other: "Terms") -> "Terms":
        factors = np.vstack([self.factors, other.factors])
        return Terms(factors, np.concatenate([self.floors, other.floors]))

    def __call__(self, table: Floats) -> Floats:
        values = np.maximum(table[self.factors[:, 0]], self.floors[:, None])
        for row, (_, second, third) in zip(values, self.factors.tolist(), strict=True):
            if second:
                row *= table[second]
            if third:
                row *= table[third]
        return values


@dataclass(frozen=True)
class Curve:
    terms: Terms
    coefficients: Floats

    def __call__(self, table: Floats) -> Floats:
        return self.coefficients @ self.terms(table)


def bounded(log_scale: Floats) -> Floats:
    return np.minimum(np.maximum(log_scale, -LARGEST_LOG_SCALE), LARGEST_LOG_SCALE)


class Regressor:
    """Regresses each row of a table on the rows above it, sharing what all the fits need."""

    def __init__(self, table: Floats, counts: Floats) -> None:
        self.table, self.counts, self.count = table, counts, counts.sum()
        self.gram = gram_of(table, counts)
        self.squares = table**2
        self.fourth = gram_of(self.squares, counts) + 1e-300
        self.knots = np.quantile(table[:, :: 1 + len(counts) // 500], HINGE_QUANTILES, axis=1).T
        powers = [(j, second, 0) for j in range(1, len(table) - 1) for second in (0, j)]
        self.scale_terms = Terms.of([(0, 0, 0), *powers])
        self.scale_values = self.scale_terms(table)
        self.scale_gram = gram_of(self.scale_values, counts)

    def conditional(self, i: int) -> tuple[Floats, Curve | None, Curve | None, float]:
        """Row i's linear coefficients, nonlinear mean, varying log scale and constant log scale."""
        linear = solve(self.gram[:i, :i], self.gram[:i, i])
        residuals = self.table[i] - linear @ self.table[:i]
        # The mean and the scale each mislead the other's fit, so they take turns.
        for _ in range(2):
            scale_curve = self._scale_curve(i, residuals)
            linear, bend, residuals = self._mean(i, linear, residuals, scale_curve)
            if bend is None and scale_curve is None:
                break
        if scale_curve is not None:
            residuals = residuals / self.table[SCALE_ROW]
        freedom = max(self.count - 2 * np.count_nonzero(linear), self.count / 2)
        return linear, bend, scale_curve, 0.5 * np.log(self.counts @ residuals**2 / freedom + 1e-28)

    def _scale_curve(self, i: int, residuals: Floats) -> Curve | None:
        size, squares = 2 * i - 1, residuals**2 + 1e-28
        logs = 0.5 * np.log(squares + 1e-6 * squares.mean())
        total, cross = self.counts @ logs**2, self.scale_values[:size] @ (self.counts * logs)
        chosen = _select(self.scale_gram[:size, :size], cross, total, 1, self.count)
        if len(chosen) == 1:
            return None
        terms = self.scale_terms[chosen] + self._hinges(self.scale_terms.factors[chosen[1:2], 0])
        values = terms(self.table)
        gram, cross = gram_of(values, self.counts), values @ (self.counts * logs)
        chosen = _select(gram, cross, total, len(chosen), self.count)
        values, inverse = values[chosen], solve(gram[np.ix_(chosen, chosen)], np.eye(len(chosen)))
        coefficients = inverse @ cross[chosen]
        coefficients[0] += 0.6  # the mean log of |N(0, 1)| is -0.64
        for _ in range(3):  # Fisher scoring
            ratio = np.minimum(squares * np.exp(-2 * bounded(coefficients @ values)), 50.0)
            coefficients += inverse @ (values @ (self.counts * (ratio - 1))) / 2
        return Curve(terms[chosen], coefficients)

    def _mean(
        self, i: int, linear: Floats, residuals: Floats, scale_curve: Curve | None
    ) -> tuple[Floats, Curve | None, Floats]:
        table, weights, head = self.table, self.counts, self.gram
        parents = 1 + np.argsort(-np.abs(linear[1:]))[:MAIN_PARENTS]
        terms = self._hinges(parents[np.abs(linear[parents]) > 0.2])
        if scale_curve is not None:
            table[SCALE_ROW] = np.exp(bounded(scale_curve(table)))
            weights = weights / table[SCALE_ROW] ** 2
            head = gram_of(table[: i + 1], weights)
            # In a hierarchy the data pull an effect off its group's mean by variance x distance.
            pulls = [(SCALE_ROW, SCALE_ROW, j) for j in (0, *parents)]
            terms += Terms.of([(SCALE_ROW, 0, 0), *pulls])
        terms += self._shortlist(i, weights * residuals)
        extra = terms(table)
        mixed = (extra * weights) @ table[: i + 1].T
        gram = np.empty((i + len(terms),) * 2)
        gram[:i, :i], gram[i:, i:] = head[:i, :i], gram_of(extra, weights)
        gram[i:, :i], gram[:i, i:] = mixed[:, :i], mixed[:, :i].T
        cross = np.concatenate([head[:i, i], mixed[:, i]])
        chosen = _select(gram, cross, head[i, i], i, self.count)
        chosen = _prune(gram, cross, head[i, i], chosen, self.count)
        coefficients = np.zeros(len(cross))
        coefficients[chosen] = solve(gram[chosen][:, chosen], cross[chosen])
        linear, used = coefficients[:i], coefficients[i:] != 0
        bend = Curve(terms[used], coefficients[i:][used]) if used.any() else None
        return linear, bend, table[i] - linear @ table[:i] - coefficients[i:] @ extra

    def _hinges(self, rows: Ints) -> Terms:
        factors = np.outer(np.repeat(rows, len(HINGE_QUANTILES)), [1, 0, 0])
        return Terms(factors, self.knots[rows].ravel())

    def _shortlist(self, i: int, weighted_residuals: Floats) -> Terms:
        """The squares, cubes and products of earlier rows most likely to explain the residuals."""
        earlier, hubs = self.table[1:i], min(i - 1, MOST_PRODUCTS // i)
        noise = np.sqrt(weighted_residuals**2 @ (1 / self.counts) / self.count)
        scores = np.triu((earlier[:hubs] * weighted_residuals) @ earlier.T, 1)
        scores = np.abs(scores) / np.sqrt(self.fourth[1 : hubs + 1, 1:i])
        # The best of many candidates deserves a closer look only if chance cannot explain it.
        chance = noise * np.sqrt(2 * np.log(max(scores.size / SHORTLIST, 1.5)))
        pairs = np.argsort(-scores, axis=None)[: min(SHORTLIST, np.sum(scores > 1.1 * chance))]
        single = np.abs(self.squares[1:i] @ weighted_residuals)
        single /= np.sqrt(self.fourth.diagonal()[1:i])
        powers = 1 + np.argsort(-single)[: min(SHORTLIST // 2, np.sum(single > 0.7 * chance))]
        factors = [(1 + pair // (i - 1), 1 + pair % (i - 1), 0) for pair in pairs]
        return Terms.of(factors + [(j, j, third) for j in powers for third in (0, j)])


def _select(gram: Floats, cross: Floats, total: float, forced: int, count: float) -> Ints:
    """Forward selection of regression terms, after the first `forced`."""
    right = np.hstack([gram[:forced, forced:], cross[:forced, None]])
    explained = solve(gram[:forced, :forced], right)
    rest = gram[forced:, forced:] - gram[forced:, :forced] @ explained[:, :-1]
    left = cross[forced:] - gram[forced:, :forced] @ explained[:, -1]
    total -= float(cross[:forced] @ explained[:, -1])
    chosen, floor = list(range(forced)), 1e-9 * gram.diagonal()[forced:] + 1e-300
    for _ in range(min(MOST_TERMS, len(left))):
        gains = np.where(rest.diagonal() > floor, left**2 / np.maximum(rest.diagonal(), floor), 0.0)
        best = int(gains.argmax())
        if not 0 < SELECTION_THRESHOLD * total < gains[best] * (count - len(chosen)):
            break
        chosen.append(forced + best)
        pivot = rest[best] / rest[best, best]
        left, rest = left - pivot * left[best], rest - pivot[:, None] * rest[best]
        total -= gains[best]
    return np.array(chosen)


def _prune(gram: Floats, cross: Floats, total: float, chosen: Ints, count: float) -> Ints:
    """Drop all the weak terms if, taken together, they explain no more than noise would."""
    inverse = solve(gram[chosen][:, chosen], np.eye(len(chosen)))
    coefficients = inverse @ cross[chosen]
    noise = (total - coefficients @ cross[chosen]) / max(count - len(chosen), 1.0)
    weak = coefficients**2 < 9 * noise * inverse.diagonal()
    weak[0] = False
    if not weak.any():
        return chosen
    lost = coefficients[weak] @ solve(inverse[weak][:, weak], coefficients[weak])
    return chosen[~weak] if lost < 2 * noise * weak.sum() else chosen


def solve(gram: Floats, right: Floats) -> Floats:
    ridged = gram.copy()
    ridged.flat[:: len(gram) + 1] += 1e-14 * gram.diagonal() + 1e-300
    return np.linalg.solve(ridged, right)


def gram_of(terms: Floats, weights: Floats) -> Floats:
    scaled = terms * np.sqrt(weights)
    return scaled @ scaled.T
