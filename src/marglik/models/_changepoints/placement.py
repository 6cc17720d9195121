"""How the time of a change maps to a place among the data, and the prior on those places."""

from dataclasses import dataclass

import numpy as np
from scipy.special import gammaln

from marglik.arrays import Floats, Ints


@dataclass(frozen=True)
class AmongEvents:
    """`times` holds the start of the window, the events, and its end. A change is anywhere."""

    times: Floats

    def places(self, times: Floats) -> Floats:
        return np.interp(times, self.times, np.arange(len(self.times)))

    def times_at(self, places: Floats, rng: np.random.Generator) -> Floats:
        return np.interp(places, np.arange(len(self.times)), self.times)

    def log_normalisers(self, counts: Ints) -> Floats:
        """Less the log integral of the product of the segments' shares of the window."""
        return gammaln(2 * counts + 2)

    def log_shares(self, places: Floats) -> Floats:
        return np.zeros(places.shape)


@dataclass(frozen=True)
class BetweenValues:
    """`times` holds a series' different times. A change falls in a gap between two."""

    times: Floats

    def places(self, times: Floats) -> Floats:
        return self.times.searchsorted(times).astype(float)

    def times_at(self, places: Floats, rng: np.random.Generator) -> Floats:
        following = np.minimum(places.astype(np.intp), len(self.times) - 1)
        before, after = self.times[following - 1], self.times[following]
        return np.maximum(rng.uniform(before, after), np.nextafter(before, np.inf))

    def log_normalisers(self, counts: Ints) -> Floats:
        """The product of the lengths, summed over all partitions, is (n + k) choose (2k + 1)."""
        n = len(self.times)
        return gammaln(2 * counts + 2) + gammaln(n - counts) - gammaln(n + counts + 1)

    def log_shares(self, places: Floats) -> Floats:
        """The log of each gap's share of the span; 0 for the padding, which lies at the end."""
        log_shares = np.pad(np.log(np.diff(self.times) / np.ptp(self.times)), 1)
        return log_shares[places.astype(np.intp)]
