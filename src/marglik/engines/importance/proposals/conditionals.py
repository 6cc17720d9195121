"""Sparse regression of one coordinate's mean and log scale on the coordinates before it.

Everything works on a *table*: a row of ones, a row for each coordinate, and last a scratch row
that holds the fitted scale of the coordinate in hand.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from marglik.arrays import Bools, Floats, Ints

SCALE_ROW = -1
SELECTION_THRESHOLD = 14.0  # squared t statistic
MOST_TERMS = 8
SHORTLIST = 10
MOST_PRODUCTS = 2500  # candidate products x_j x_k for one coordinate
MAIN_PARENTS = 2
MOST_SCREENED_FLOATS = 1_000_000
HINGE_QUANTILES = np.array([0.02, 0.15, 0.5, 0.85, 0.98])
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
        factors = np.concatenate([self.factors, other.factors])
        return Terms(factors, np.concatenate([self.floors, other.floors]))

    def __call__(self, table: Floats) -> Floats:
        values = np.maximum(table.take(self.factors[:, 0], axis=0), self.floors[:, None])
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


class Conditional(NamedTuple):
    """A coordinate's mean is linear plus a bend, and its log scale a constant plus a curve."""

    linear: Floats
    bend: Curve | None
    scale_curve: Curve | None
    log_scale: float


def bounded(log_scale: Floats) -> Floats:
    return np.minimum(np.maximum(log_scale, -LARGEST_LOG_SCALE), LARGEST_LOG_SCALE)


class Regressor:
    """Regresses each row of a table on the rows above it, sharing what all the fits need."""

    def __init__(self, table: Floats, counts: Floats) -> None:
        self.table, self.counts, self.count = table, counts, counts.sum()
        self.gram = gram_of(table, counts)
        self.squares = table**2
        scales = (gram_of(self.squares[1:-1], counts) + 1e-300) ** -0.5
        self.square_scales, self.product_scales = scales.diagonal(), np.triu(scales, 1)
        ordered = np.sort(table[:, :: 1 + len(counts) // 500], axis=1)
        self.knots = ordered[:, (HINGE_QUANTILES * ordered.shape[1]).astype(int)]
        powers = [(j, second, 0) for j in range(1, len(table) - 1) for second in (0, j)]
        self.scale_terms = Terms.of([(0, 0, 0), *powers])
        self.scale_values = np.stack([table, self.squares], axis=1).reshape(-1, len(counts))[1:-2]
        self.scale_gram = gram_of(self.scale_values, counts)

    def conditionals(self) -> Iterator[Conditional]:
        """For each coordinate in turn."""
        ndim = len(self.table) - 2
        linear = np.zeros((ndim, ndim))
        for i in range(1, ndim + 1):
            linear[i - 1, :i] = solve(self.gram[:i, :i], self.gram[:i, i])
        residuals = self.table[1:-1] - linear @ self.table[:ndim]
        is_curved = self._may_bend(residuals) | self._may_scale(residuals)
        for i in range(1, ndim + 1):
            if is_curved[i - 1]:
                yield self._curved(i, linear[i - 1, :i], residuals[i - 1])
            else:
                own = _pruned(
                    self.gram[:i, :i], self.gram[:i, i], self.gram[i, i], np.arange(i), self.count
                )
                yield self._conditional(own, None, None, self.table[i] - own @ self.table[:i])

    def _may_bend(self, residuals: Floats) -> Bools:
        """Would any one term pass the test for a bend? Most rows need no closer look than this.

        The residuals of the linear fits are orthogonal, so one product serves for every row.
        """
        ndim, size = residuals.shape
        if ndim * (ndim + 13) // 2 * size > MOST_SCREENED_FLOATS:
            return np.ones(ndim, bool)
        rows, basis = self.table[1:ndim], np.vstack([self.table[:1], residuals])
        basis *= self.counts / np.sqrt(basis**2 @ self.counts + 1e-300)[:, None]
        bends = np.zeros(ndim + 1, bool)
        for j, row in enumerate(rows, 1):
            hinges = np.maximum(row, self.knots[j, :, None])
            terms = np.concatenate([hinges, row * rows[:j], row * self.squares[j : j + 1]])
            parts, whole = (terms @ basis.T) ** 2, (terms**2 @ self.counts)[:, None]
            apart = np.maximum(whole - parts.cumsum(axis=1)[:, j:-1], 1e-9 * whole)
            bends[j + 1 :] |= (parts[:, j + 1 :] * self.count > SELECTION_THRESHOLD * apart).any(
                axis=0
            )
        return bends[1:]

    def _may_scale(self, residuals: Floats) -> Bools:
        """The same for a varying scale."""
        logs = _log_sizes(residuals**2 + 1e-28)
        logs -= (logs @ self.counts / self.count)[:, None]
        spreads = self.scale_gram.diagonal() - self.scale_gram[0] ** 2 / self.count
        gains = ((logs * self.counts) @ self.scale_values[1:].T) ** 2 / (spreads[1:] + 1e-300)
        is_earlier = np.arange(gains.shape[1]) < 2 * np.arange(len(gains))[:, None]
        best = np.where(is_earlier, gains, 0.0).max(axis=1)
        return best * self.count > SELECTION_THRESHOLD * (logs**2 @ self.counts)

    def _curved(self, i: int, linear: Floats, residuals: Floats) -> Conditional:
        bend, was_scaled = None, True
        # The mean and the scale each mislead the other's fit, so they take turns.
        for _ in range(2):
            scale_curve = self._scale_curve(i, residuals)
            if scale_curve is None and not was_scaled:
                break
            linear, bend, residuals = self._mean(i, linear, residuals, scale_curve, bend)
            was_scaled = scale_curve is not None
            if bend is None and scale_curve is None:
                break
        if scale_curve is not None:
            residuals = residuals / self.table[SCALE_ROW]
        return self._conditional(linear, bend, scale_curve, residuals)

    def _conditional(
        self, linear: Floats, bend: Curve | None, scale_curve: Curve | None, residuals: Floats
    ) -> Conditional:
        freedom = max(self.count - 2 * np.count_nonzero(linear), self.count / 2)
        log_scale = 0.5 * np.log(self.counts @ residuals**2 / freedom + 1e-28)
        return Conditional(linear, bend, scale_curve, log_scale)

    def _scale_curve(self, i: int, residuals: Floats) -> Curve | None:
        size, squares = 2 * i - 1, residuals**2 + 1e-28
        logs = _log_sizes(squares)
        total, cross = float(self.counts @ logs**2), self.scale_values[:size] @ (self.counts * logs)
        chosen = _select(self.scale_gram[:size, :size], cross, total, 1, self.count)
        if len(chosen) == 1:
            return None
        terms = self.scale_terms[chosen] + self._hinges(self.scale_terms.factors[chosen[1:2], 0])
        values = terms(self.table)
        gram, cross = gram_of(values, self.counts), values @ (self.counts * logs)
        chosen = _select(gram, cross, total, len(chosen), self.count)
        values, inverse = values[chosen], solve(_among(gram, chosen), np.eye(len(chosen)))
        coefficients = inverse @ cross[chosen]
        coefficients[0] += 0.6  # the mean log of |N(0, 1)| is -0.64
        for _ in range(3):  # Fisher scoring
            ratio = np.minimum(squares * np.exp(-2 * bounded(coefficients @ values)), 50.0)
            coefficients += inverse @ (values @ (self.counts * (ratio - 1))) / 2
        return Curve(terms[chosen], coefficients)

    def _mean(
        self,
        i: int,
        linear: Floats,
        residuals: Floats,
        scale_curve: Curve | None,
        last: Curve | None,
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
        if last is not None:  # The residuals no longer show the terms that it took out of them.
            terms += last.terms[last.terms.factors[:, 0] != SCALE_ROW]
        extra = terms(table)
        mixed = (extra * weights) @ table[: i + 1].T
        gram = np.empty((i + len(terms),) * 2)
        gram[:i, :i], gram[i:, i:] = head[:i, :i], gram_of(extra, weights)
        gram[i:, :i], gram[:i, i:] = mixed[:, :i], mixed[:, :i].T
        cross = np.concatenate([head[:i, i], mixed[:, i]])
        chosen = _select(gram, cross, head[i, i], i, self.count)
        coefficients = _pruned(gram, cross, head[i, i], chosen, self.count)
        linear, used = coefficients[:i], coefficients[i:] != 0
        bend = Curve(terms[used], coefficients[i:][used]) if used.any() else None
        return linear, bend, table[i] - linear @ table[:i] - coefficients[i:] @ extra

    def _hinges(self, rows: Ints) -> Terms:
        factors = np.zeros((len(rows) * len(HINGE_QUANTILES), 3), int)
        factors[:, 0] = rows.repeat(len(HINGE_QUANTILES))
        return Terms(factors, self.knots[rows].ravel())

    def _shortlist(self, i: int, weighted_residuals: Floats) -> Terms:
        """The squares, cubes and products of earlier rows most likely to explain the residuals."""
        earlier, hubs = self.table[1:i], min(i - 1, MOST_PRODUCTS // i)
        noise = math.sqrt(weighted_residuals**2 @ (1 / self.counts) / self.count)
        scores = np.abs((earlier[:hubs] * weighted_residuals) @ earlier.T)
        scores *= self.product_scales[:hubs, : i - 1]
        # The best of many candidates deserves a closer look only if chance cannot explain it.
        chance = noise * math.sqrt(2 * math.log(max(scores.size / SHORTLIST, 1.5)))
        single = np.abs(self.squares[1:i] @ weighted_residuals) * self.square_scales[: i - 1]
        pairs = _highest(scores.ravel(), SHORTLIST, 1.1 * chance)
        powers = _highest(single, SHORTLIST // 2, 0.7 * chance)
        factors = [(1 + pair // (i - 1), 1 + pair % (i - 1), 0) for pair in pairs]
        return Terms.of(factors + [(j + 1, j + 1, third) for j in powers for third in (0, j + 1)])


def _highest(scores: Floats, most: int, floor: float) -> list[int]:
    return (-scores).argsort()[: min(most, np.count_nonzero(scores > floor))].tolist()


def _log_sizes(squares: Floats) -> Floats:
    return 0.5 * np.log(squares + 1e-6 / squares.shape[-1] * squares.sum(axis=-1, keepdims=True))


def _select(gram: Floats, cross: Floats, total: float, forced: int, count: float) -> Ints:
    """Forward selection of regression terms, after the first `forced`."""
    right = np.concatenate([gram[:forced, forced:], cross[:forced, None]], axis=1)
    explained = right.T @ solve(gram[:forced, :forced], right)
    rest, left = gram[forced:, forced:] - explained[:-1, :-1], cross[forced:] - explained[:-1, -1]
    total -= float(explained[-1, -1])
    chosen, floor = list(range(forced)), 1e-9 * gram.diagonal()[forced:] + 1e-300
    apart = rest.diagonal()
    for _ in range(min(MOST_TERMS, len(left))):
        gains = left**2 / np.where(apart > floor, apart, np.inf)
        best = int(gains.argmax())
        if not 0 < SELECTION_THRESHOLD * total < gains[best] * (count - len(chosen)):
            break
        chosen.append(forced + best)
        pivot = rest[best] / rest[best, best]
        left -= pivot * left[best]
        rest -= pivot[:, None] * rest[best]
        total -= gains[best]
    return np.array(chosen)


def _pruned(gram: Floats, cross: Floats, total: float, chosen: Ints, count: float) -> Floats:
    """The coefficients. Weak terms get none if, together, they explain no more than noise would."""
    inverse = solve(_among(gram, chosen), np.eye(len(chosen)))
    fitted = inverse @ cross[chosen]
    noise = (total - fitted @ cross[chosen]) / max(count - len(chosen), 1.0)
    is_weak = fitted**2 < 9 * noise * inverse.diagonal()
    is_weak[0] = False
    if len(weak := is_weak.nonzero()[0]):
        lost = fitted[weak] @ solve(_among(inverse, weak), fitted[weak])
        chosen = chosen[~is_weak] if lost < 2 * noise * len(weak) else chosen
    coefficients = np.zeros(len(cross))
    coefficients[chosen] = solve(_among(gram, chosen), cross[chosen])
    return coefficients


def _among(gram: Floats, chosen: Ints) -> Floats:
    return gram.take(chosen, axis=0).take(chosen, axis=1)


def solve(gram: Floats, right: Floats) -> Floats:
    if len(gram) == 1:
        return right / (gram[0, 0] + 1e-300)
    ridged = gram.copy()
    ridged.ravel()[:: len(gram) + 1] = (1 + 1e-14) * gram.diagonal() + 1e-300
    return np.linalg.solve(ridged, right)


def gram_of(terms: Floats, weights: Floats) -> Floats:
    scaled = terms * np.sqrt(weights)
    return scaled @ scaled.T
