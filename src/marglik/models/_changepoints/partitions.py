"""Exact sums over every way to cut a series into segments (Fearnhead 2006)."""

from collections.abc import Callable
from typing import Any

import numpy as np

from marglik.arrays import Floats, Ints


class Partitions:
    """Cuts of n items, each weighted by its segments and by how many cuts it makes.

    `log_weight(start, stop)` is a segment's share; `log_count_weight[k]` is that of making k cuts.
    """

    def __init__(
        self, n: int, log_weight: Callable[[Any, Any], Floats], log_count_weight: Floats
    ) -> None:
        self.n, self.log_weight = n, log_weight
        # Row k, column j: the sum over all ways to cut the first j items into k segments.
        self.forward = np.full((len(log_count_weight) + 1, n + 1), -np.inf)
        self.forward[0, 0] = 0.0
        for stop in range(1, n + 1):
            terms = self.forward[:-1][:stop, :stop] + log_weight(np.arange(stop), stop)
            top = terms.max(axis=1, keepdims=True)
            terms -= top
            np.exp(terms, out=terms)
            self.forward[1 : stop + 1, stop] = top[:, 0] + np.log(terms.sum(axis=1))
        by_count = log_count_weight + self.forward[1:, n]
        self.log_total = float(np.logaddexp.reduce(by_count))
        self.count_probabilities = np.exp(by_count - self.log_total)

    def draw(self, size: int, rng: np.random.Generator) -> tuple[Ints, Ints]:
        """Each draw's number of cuts, and the first item after each cut, padded with 1."""
        # Evenly spaced quantiles keep the shares of the counts exact to 1 / size.
        cumulative = self.count_probabilities.cumsum()
        quantiles = (rng.permutation(size) + rng.random()) / size
        counts = np.searchsorted(cumulative, quantiles * cumulative[-1])
        cuts = np.ones((size, max(counts.max(), 1)), dtype=np.intp)
        stops = np.full(size, self.n)
        for k in range(counts.max(), 0, -1):
            waiting = counts >= k
            for stop in np.unique(stops[waiting]):
                rows = np.flatnonzero(waiting & (stops == stop))
                terms = self.forward[k, :stop] + self.log_weight(np.arange(stop), stop)
                weights = np.exp(terms - terms.max())
                cuts[rows, k - 1] = rng.choice(stop, len(rows), p=weights / weights.sum())
            stops[waiting] = cuts[waiting, k - 1]
        return counts, cuts
