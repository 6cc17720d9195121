"""The evidence of a stretch of data that has one level, with that level integrated out."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import gammaln

from marglik.arrays import Floats, Ints

# A segment's variance is the typical one times an InverseGamma of this shape and scale.
VARIANCE_SHAPE = 1.0


def _totals(terms: Floats, bounds: Ints) -> Floats:
    return np.append(0.0, np.cumsum(terms))[bounds]


@dataclass(frozen=True)
class GammaRate:
    """A Poisson rate with a Gamma prior."""

    shape: float
    rate: float

    def log_evidence(self, events: Any, exposure: Any) -> Floats:
        constant = self.shape * np.log(self.rate) - gammaln(self.shape)
        shape = self.shape + events
        return constant + gammaln(shape) - shape * np.log(self.rate + exposure)

    def mean(self, events: Any, exposure: Any) -> Floats:
        return (self.shape + events) / (self.rate + exposure)


class CountSegments:
    """Poisson counts. A segment runs from `bounds[start]` up to `bounds[stop]` in the values.

    `log_constant` is the part of the log likelihood that no choice of segments alters.
    """

    def __init__(self, values: Floats, bounds: Ints, prior: GammaRate) -> None:
        self.bounds, self.prior = bounds, prior
        self.log_constant = -float(gammaln(values + 1).sum())
        self._events = _totals(values, bounds)

    def log_evidence(self, start: Any, stop: Any) -> Floats:
        return self.prior.log_evidence(*self._sums(start, stop))

    def level(self, start: Any, stop: Any) -> Floats:
        return self.prior.mean(*self._sums(start, stop))

    def _sums(self, start: Any, stop: Any) -> tuple[Any, Any]:
        return self._events[stop] - self._events[start], self.bounds[stop] - self.bounds[start]


class LevelSegments:
    """Gaussian noise about a level whose prior is Normal(mean, sd); otherwise as CountSegments.

    Unless the noise is known, each segment scales both `noise` and `sd` by a factor of its own,
    which is integrated out too (the normal-inverse-gamma model).
    """

    def __init__(
        self, values: Floats, bounds: Ints, mean: float, sd: float, noise: Floats, known: bool
    ) -> None:
        self.bounds, self.mean, self.sd, self.known = bounds, mean, sd, known
        self.log_constant = -float(np.log(np.sqrt(2 * np.pi) * noise).sum())
        standard, weights = (values - mean) / sd, (sd / noise) ** 2
        self._sums = [_totals(weights * standard**power, bounds) for power in range(3)]
        self._shapes = VARIANCE_SHAPE + np.arange(len(values) + 1) / 2
        self._log_gammas = gammaln(self._shapes) - gammaln(VARIANCE_SHAPE)

    def log_evidence(self, start: Any, stop: Any) -> Floats:
        weight, pull, square = (total[stop] - total[start] for total in self._sums)
        misfit = np.maximum(square - pull**2 / (1 + weight), 0) / 2
        if not self.known:
            size = self.bounds[stop] - self.bounds[start]
            misfit = self._shapes[size] * np.log(VARIANCE_SHAPE + misfit) - self._log_gammas[size]
            misfit -= VARIANCE_SHAPE * np.log(VARIANCE_SHAPE)
        return -misfit - np.log1p(weight) / 2

    def level(self, start: Any, stop: Any) -> Floats:
        weight, pull = (total[stop] - total[start] for total in self._sums[:2])
        return self.mean + self.sd * pull / (1 + weight)
