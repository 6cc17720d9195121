"""The functions of the hubs on which the other coordinates' means and log scales depend."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from marglik.arrays import Floats

DRAWS_PER_FEATURE = 12
OUTER_SHARE = 0.01  # of the draws on each side, that the knots do not span
WIDTH = 0.5  # of the distance between knots; wider ones leave the slopes at the ends uncertain
# Past the draws, features go on in straight lines for this many times their range, then level off.
LINE_REACH = 1.5


@dataclass(frozen=True)
class Features:
    """A constant, each standardised hub, and soft hinges along some directions among the hubs.

    Polynomials would fit as well where the draws are, but ruin the map beyond them.
    """

    low: Floats  # the range of the draws
    high: Floats
    directions: Floats  # (hubs, hinges), over the width of each hinge
    knots: Floats  # in the same units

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
        directions, knots = [np.empty((k, 0))], [np.empty(0)]
        for line, count in lines:
            start, end = np.quantile(hubs @ line, [OUTER_SHARE, 1 - OUTER_SHARE])
            spacing = max(end - start, 1) / max(count - 0.7, 1)
            places = (start + end) / 2 / spacing + np.arange(count) - (count - 1) / 2
            directions.append(np.outer(line, np.ones(count)) / (WIDTH * spacing))
            knots.append(places / WIDTH)
        return cls(hubs.min(axis=0), hubs.max(axis=0), np.hstack(directions), np.hstack(knots))

    @cached_property
    def _ends(self) -> tuple[Floats, Floats]:
        reach = LINE_REACH * (self.high - self.low)
        return self.low - reach, self.high + reach

    def at(self, hubs: Floats) -> Floats:
        return self.forward(hubs)[0]

    def forward(self, hubs: Floats) -> tuple[Floats, Callable[[Floats], Floats]]:
        """The features, and the way from a slope along them to that along the hubs."""
        lines, k = np.minimum(np.maximum(hubs, self._ends[0]), self._ends[1]), hubs.shape[1]
        past = lines @ self.directions - self.knots
        hinges = np.logaddexp(0, past)

        def pull_back(slope: Floats) -> Floats:
            bent = (slope[:, 1 + k :] * np.exp(past - hinges)) @ self.directions.T
            return (slope[:, 1 : 1 + k] + bent) * (lines == hubs)

        return np.concatenate([np.ones((len(hubs), 1)), lines, hinges], axis=1), pull_back
