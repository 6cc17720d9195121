"""Hamiltonian Monte Carlo in a map's variables, where the posterior is nearly standard normal.

The standard normal part of the motion is a rotation, and is made exactly (Shahbaba et al. 2014).
So the length of a step is set by the map's errors alone, and not by the number of parameters.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from marglik.arrays import Bools, Floats
from marglik.engines.gradient import loops
from marglik.engines.gradient.density import Density, Points
from marglik.engines.gradient.maps.image import log_normal
from marglik.engines.gradient.maps.transport import Transport
from marglik.numerics.weights import log_sum

TURN = 1.3  # radians; near a quarter turn, which gives an independent draw
MOST_STEPS = 16
WIDEST_ANGLE = 0.8  # with one step to a transition, chains seldom enter a tail that the map lacks
ACCEPTANCE, DIVERGENT = 0.8, 1e-8
# Short steps let chains into, and out of, places that are too stiff for the usual one.
SHARE_OF_SHORT_STEPS, SHORTEST_STEP = 0.1, 0.03
# The share of a hub's precision that the lure takes away, and the nats at which it levels off.
LURE, STRONGEST_LURE = 0.9, 10.0
# Latents stay within the first of these, or within so many times the farthest draw.
LEAST_REACH, FURTHER = 7.0, 2.0


def reach_of(positions: Floats) -> float:
    return max(LEAST_REACH, float(np.abs(positions).max()) * FURTHER)


@dataclass(frozen=True)
class Kernel:
    transport: Transport
    angle: float  # of one step
    reach: float
    is_lured: bool = False  # into the tails of the hubs, one hub at a time

    def log_lure(self, x: Floats) -> Floats | float:
        """The log of the factor by which the lure multiplies the posterior."""
        return log_sum(self._lures(x), axis=1) if self._has_lure else 0.0

    @property
    def _has_lure(self) -> bool:
        return self.is_lured and len(self.transport.hubs) > 0

    def _lures(self, x: Floats) -> Floats:
        hubs = x[:, self.transport.n_rest :]
        return -STRONGEST_LURE * np.expm1(-LURE * hubs * hubs / (2 * STRONGEST_LURE))

    def _add_lure(self, x: Floats, momenta: Floats, kicks: Floats) -> None:
        if self._has_lure:
            lures, hubs = self._lures(x), slice(self.transport.n_rest, None)
            shares = np.exp(lures)
            shares *= (kicks / shares.sum(axis=1))[:, None]
            momenta[:, hubs] += shares * (LURE - LURE / STRONGEST_LURE * lures) * x[:, hubs]

    def _log_joint(self, points: Points, momenta: Floats, beta: float) -> Floats:
        log_p = points.log_p + self.log_lure(points.x)
        return beta * log_p + (1 - beta) * log_normal(points.x) + log_normal(momenta)

    @property
    def steps(self) -> int:
        return min(math.ceil(TURN / self.angle), MOST_STEPS)

    def adapted(self, acceptance: float) -> "Kernel":
        angle = self.angle * math.exp(1.2 * (acceptance - ACCEPTANCE))
        return replace(self, angle=min(angle, WIDEST_ANGLE))

    def points_at(self, density: Density, positions: Floats) -> Points:
        return density.at(self.transport, self.transport.inverse(positions), self.reach)

    def move(
        self, density: Density, start: Points, rng: np.random.Generator, beta: float = 1.0
    ) -> tuple[Points, Floats, Bools]:
        """One transition at normal^(1 - beta) posterior^beta.

        Also each chance of acceptance, and whether each trajectory broke down.
        """
        n = len(start)
        factors = rng.uniform(0.8, 1.2, n)
        factors *= np.where(rng.random(n) < SHARE_OF_SHORT_STEPS, SHORTEST_STEP ** rng.random(n), 1)
        angles = self.angle * factors
        x, slopes, momenta = start.x, start.slopes, rng.standard_normal(start.x.shape)
        before, half = self._log_joint(start, momenta, beta), beta * angles / 2
        for step in range(self.steps):
            if step:
                slopes = density.slopes_through(self.transport, x, self.reach)
            x, last, kicks = np.empty(x.shape), x, 2 * half if step else half
            self._add_lure(last, momenta, kicks)
            loops.kick_and_turn(last, momenta, slopes, kicks, angles, x)
        end = density.at(self.transport, x, self.reach)
        self._add_lure(x, momenta, half)
        loops.kick_and_turn(x, momenta, end.slopes, half, np.zeros(n), np.empty(x.shape))
        after = self._log_joint(end, momenta, beta)
        chances = np.nan_to_num(np.exp(np.minimum(after - before, 0)))
        diverged = (chances < DIVERGENT) & np.isfinite(end.stated)  # A forbidden end is no fault.
        end.restore(rng.random(n) >= chances, start)
        return end, chances, diverged
