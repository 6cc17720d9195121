"""The functions of the hubs on which the other coordinates' means and log scales depend."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations, product

import numpy as np

from marglik.arrays import Floats, Ints

DRAWS_PER_FEATURE = 12
OUTER_SHARE = 0.01  # of the draws on each side, that the knots do not span
WIDTH = 0.5  # of the distance between knots; wider ones leave the slopes at the ends uncertain
# Features go on for this many times the range of some draws, or of a design, then level off.
PAST_DRAWS, PAST_A_DESIGN = 1.5, 0.5
FINE_KNOTS, COARSE_KNOTS = 10, 3
MOST_PRODUCTS = 400


@dataclass(frozen=True)
class Features:
    """Products of a constant, the standardised hubs, and soft hinges along lines among them.

    Polynomials would fit as well where the draws are, but ruin the map beyond them.
    """

    centre: Floats
    spread: Floats
    ends: Floats  # (2, hubs), standardised; past them nothing changes
    directions: Floats  # (hubs, hinges), over the width of each hinge
    knots: Floats  # in the same units
    factors: Ints  # (factors, features), among the constant, the hubs and the hinges

    @classmethod
    def spanning(cls, hubs: Floats, most_knots: int) -> "Features":
        """With as many knots as these draws can support, and with one, only along each hub."""
        (n, k), axes = hubs.shape, np.eye(hubs.shape[1])
        first, second = np.triu_indices(k if most_knots > 1 else 0, 1)
        room = n // DRAWS_PER_FEATURE - 1 - k
        own = int(np.clip((room - len(first)) // max(k, 1), 1, most_knots))
        shared = min((room - k * own) // max(len(first), 1), most_knots)
        # An effect shrinks by the ratio of two scales. A hinge on it also stands for their product.
        lines = [(axis, own) for axis in axes]
        lines += [(line, max(shared, 1)) for line in axes[first] - axes[second]]
        return cls._along(hubs, lines, PAST_DRAWS)

    @classmethod
    def dictionary(cls, hubs: Floats) -> "Features":
        """Many features from which to choose a few. The constant and the hubs come first."""
        k, axes = hubs.shape[1], np.eye(hubs.shape[1])
        lines = [(axis, count) for count in (COARSE_KNOTS, FINE_KNOTS) for axis in axes]
        single = cls._along(hubs, lines, PAST_A_DESIGN)
        plain, pairs = range(1, k + 1), list(combinations(range(k), 2))
        coarse = [[1 + i, *(1 + k + COARSE_KNOTS * i + np.arange(COARSE_KNOTS))] for i in range(k)]
        terms = [(each, 0, 0) for each in single.factors[0]]
        terms += [(a, b, 0) for a in plain for b in plain if a <= b]
        terms += [
            (a, 1 + j, 0) for i in range(k) for j in range(k) for a in coarse[i][1:] if i != j
        ]
        cubic = [(a, b, c) for a in plain for b in plain for c in plain if a <= b <= c]
        hinged = [(*ab, 0) for i, j in pairs for ab in product(coarse[i][1:], coarse[j][1:])]
        for more in cubic, hinged:
            terms += more if len(terms) + len(more) <= MOST_PRODUCTS else []
        return replace(single, factors=np.array(terms).T)

    @classmethod
    def _along(cls, hubs: Floats, lines: list[tuple[Floats, int]], past: float) -> "Features":
        centre, spread = hubs.mean(axis=0), hubs.std(axis=0)
        hubs, k = (hubs - centre) / spread, hubs.shape[1]
        directions, knots = [np.empty((k, 0))], [np.empty(0)]
        for line, count in lines:
            start, end = np.quantile(hubs @ line, [OUTER_SHARE, 1 - OUTER_SHARE])
            spacing = max(end - start, 1) / max(count - 0.7, 1)
            places = (start + end) / 2 / spacing + np.arange(count) - (count - 1) / 2
            directions.append(np.outer(line, np.ones(count)) / (WIDTH * spacing))
            knots.append(places / WIDTH)
        reach = past * np.ptp(hubs, axis=0)
        ends = np.array([hubs.min(axis=0) - reach, hubs.max(axis=0) + reach])
        factors = np.arange(1 + k + sum(count for _, count in lines))[None]
        return cls(centre, spread, ends, np.hstack(directions), np.hstack(knots), factors)

    def only(self, chosen: Ints) -> "Features":
        """Those features, and only the hinges that they use."""
        factors, k = self.factors[:, chosen], len(self.centre)
        used = np.union1d(np.arange(1 + k), factors)
        factors = np.searchsorted(used, factors[: max(1, factors.any(axis=1).sum())])
        hinges = used[1 + k :] - 1 - k
        return replace(
            self, directions=self.directions[:, hinges], knots=self.knots[hinges], factors=factors
        )

    def __len__(self) -> int:
        return self.factors.shape[1]

    @cached_property
    def _incidence(self) -> Floats:
        return np.eye(1 + len(self.centre) + len(self.knots))[self.factors.ravel(), 1:]

    def at(self, hubs: Floats) -> Floats:
        return self.forward(hubs)[0]

    def forward(self, hubs: Floats) -> tuple[Floats, Callable[[Floats], Floats]]:
        """The features, and the way from a slope along them to that along the hubs."""
        standard, (n, k) = (hubs - self.centre) / self.spread, hubs.shape
        lines = np.minimum(np.maximum(standard, self.ends[0]), self.ends[1])
        past = lines @ self.directions - self.knots
        rises = np.exp(np.minimum(past, 300))
        singles = np.concatenate([np.ones((n, 1)), lines, np.log1p(rises)], axis=1)
        parts = [singles.take(each, axis=1) for each in self.factors]

        def times_all_but(omitted: int, start: Floats) -> Floats:
            for index, part in enumerate(parts):
                start = start if index == omitted else start * part
            return start

        def pull_back(slope: Floats) -> Floats:
            slope = (
                np.hstack([times_all_but(i, slope) for i in range(len(parts))]) @ self._incidence
            )
            bent = (slope[:, k:] * rises / (1 + rises)) @ self.directions.T
            return (slope[:, :k] + bent) * (lines == standard) / self.spread

        return times_all_but(0, parts[0]), pull_back
