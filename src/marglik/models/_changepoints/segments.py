"""Data as the recursions see them: running totals, from which any segment's evidence follows."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from marglik.arrays import Floats, Ints
from marglik.models._changepoints.evidence import Family, log_evidences

NUMBERS_PER_CHUNK = 1_000_000


@dataclass(frozen=True)
class Segments:
    """Places run from 0 to `end`, and `totals(places)` has a row of sums for each.

    In a series a place is whole: the number of different times before a cut. Among events it is
    continuous, and event i is at place i. `log_constant` is the part of the log likelihood that
    no choice of segments alters.
    """

    family: Family
    totals: Callable[[Any], Floats]
    end: int
    continuous: bool = False
    log_constant: float = 0.0

    @property
    def chunk(self) -> int:
        """How many rows of sums to hold at once."""
        return NUMBERS_PER_CHUNK // self.family.width

    def sums(self, starts: Floats | Ints, stops: Floats | Ints) -> Floats:
        return self.totals(stops) - self.totals(starts)

    def log_weights(self, starts: Floats, stops: Floats) -> Floats:
        """The log of each segment's evidence times its length."""
        weights = np.empty(len(starts))
        for first in range(0, len(starts), self.chunk):
            part = slice(first, first + self.chunk)
            sums = self.sums(starts[part], stops[part])
            with np.errstate(divide="ignore"):
                weights[part] = log_evidences(self.family, sums) + np.log(sums[:, 0])
        return weights

    def log_products(self, cuts: Floats, counts: Any) -> Floats:
        """The log weight of each row of cuts, which is in order and padded with `end`."""
        edges = np.pad(cuts, ((0, 0), (1, 1)), constant_values=(0, self.end))
        used = np.arange(edges.shape[1] - 1) <= counts[:, None]
        weights = self.log_weights(edges[:, :-1][used], edges[:, 1:][used])
        return np.add.reduceat(weights, np.cumsum(counts + 1) - counts - 1)

    def outlier_shares(self, sums: Floats) -> Floats:
        """For each row of sums, the probability that its suspects are outliers."""
        suspects = 1 + self.family.width
        if sums.shape[1] == suspects:
            return np.ones(len(sums))
        without = log_evidences(self.family, sums[:, :suspects].copy()) + sums[:, suspects + 1]
        return np.exp(np.minimum(without - log_evidences(self.family, sums), 0))
