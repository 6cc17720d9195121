"""The functions of the hubs on which the other coordinates' means and log scales depend."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from marglik.arrays import Floats, Ints

DRAWS_PER_FEATURE = 16
OUTER_SHARE = 0.01  # of the draws on each side, that the knots do not span
WIDTH = 0.4  # of the distance between knots; wider ones leave the slopes at the ends uncertain
# Past the draws, features go on in straight lines for this many times their range, then level off.
LINE_REACH = 1.5


@dataclass(frozen=True)
class Features:
    """A constant, each standardised hub, its soft hinges at some knots, and products of pairs.

    Polynomials would fit as well where the draws are, but ruin the map beyond them.
    """

    low: Floats  # the range of the draws
    high: Floats
    knots: Floats  # (hubs, knots); with only one, there are no products
    widths: Floats

    @classmethod
    def spanning(cls, hubs: Floats, most_knots: int) -> "Features":
        """With as many knots as these draws can support."""
        n, k = hubs.shape
        room = n // DRAWS_PER_FEATURE - 1 - k * (k + 1) // 2
        count = int(np.clip(room // max(k, 1), 1, most_knots))
        first, last = np.quantile(hubs, [OUTER_SHARE, 1 - OUTER_SHARE], axis=0).reshape(2, k)
        widths = np.maximum(last - first, 1)[:, None] / count
        knots = first[:, None] + widths * (np.arange(count) + 0.5)
        return cls(hubs.min(axis=0), hubs.max(axis=0), knots, WIDTH * widths)

    @cached_property
    def _pairs(self) -> tuple[Ints, ...]:
        return np.triu_indices(len(self.low) if self.knots.shape[1] > 1 else 0, 1)

    @cached_property
    def _ends(self) -> tuple[Floats, Floats]:
        reach = LINE_REACH * (self.high - self.low)
        return self.low - reach, self.high + reach

    def at(self, hubs: Floats) -> Floats:
        return self.forward(hubs)[0]

    def forward(self, hubs: Floats) -> tuple[Floats, Callable[[Floats], Floats]]:
        """The features, and the way from a slope along them to that along the hubs."""
        (n, k), (first, second) = hubs.shape, self._pairs
        lines = np.minimum(np.maximum(hubs, self._ends[0]), self._ends[1])
        held = np.minimum(np.maximum(hubs, self.low), self.high)
        past = (lines[:, :, None] - self.knots) / self.widths
        curves = np.logaddexp(0, past)
        columns = np.ones((n, 1)), lines, curves.reshape(n, -1), held[:, first] * held[:, second]

        def pull_back(slope: Floats) -> Floats:
            bent = slope[:, 1 + k : 1 + k + self.knots.size].reshape(past.shape)
            rates = np.exp(past - curves) / self.widths
            along = (slope[:, 1 : 1 + k] + np.vecdot(bent, rates)) * (lines == hubs)
            if len(first):
                products = np.zeros((n, k, k))
                products[:, first, second] = products[:, second, first] = slope[:, -len(first) :]
                along += np.vecdot(products, held[:, None, :]) * (held == hubs)
            return along

        return np.concatenate(columns, axis=1), pull_back
