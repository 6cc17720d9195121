"""Hamiltonian Monte Carlo in a map's variables, where the posterior is nearly standard normal.

The standard normal part of the motion is a rotation, and is made exactly (Shahbaba et al. 2014).
So the length of a step is set by the map's errors alone, and not by the number of parameters.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from marglik.arrays import Bools, Floats
from marglik.engines.gradient.density import Density, Points
from marglik.engines.gradient.maps.transport import Transport, log_normal
from marglik.numerics.weights import log_sum

TURN = 1.3  # radians; near a quarter turn, which gives an independent draw
MOST_STEPS = 16
WIDEST_ANGLE = 0.8  # with one step to a transition, chains seldom enter a tail that the map lacks
ACCEPTANCE, DIVERGENT = 0.8, 1e-8
# Short steps let chains into, and out of, places that are too stiff for the usual one.
SHARE_OF_SHORT_STEPS, SHORTEST_STEP = 0.1, 0.03
# The share of a hub's precision that the lure takes away, and the nats at which it levels off.
LURE, STRONGEST_LURE = 0.9, 10.0
# Latents stay within the first of these, or within the second beyond the farthest draw.
LEAST_REACH, FURTHER = 7.0, 3.0


def reach_of(positions: Floats) -> float:
    return max(LEAST_REACH, float(np.abs(positions).max()) + FURTHER)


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

    def _force(self, x: Floats, slopes: Floats) -> Floats:
        """What is left of the gradient beside that of the standard normal density."""
        force, hubs = slopes + x, slice(self.transport.n_rest, None)
        if self._has_lure:
            lures = self._lures(x)
            shares = np.exp(lures)
            shares /= shares.sum(axis=1, keepdims=True)
            force[:, hubs] += shares * (LURE - LURE / STRONGEST_LURE * lures) * x[:, hubs]
        return force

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
        angles = (self.angle * factors)[:, None]
        cos, sin, kick = np.cos(angles), np.sin(angles), beta * angles
        x, momenta = start.x, rng.standard_normal(start.x.shape)
        before = self._log_joint(start, momenta, beta)
        momenta += 0.5 * kick * self._force(x, start.slopes)
        for steps_left in reversed(range(self.steps)):
            x, last = cos * x, x
            x += sin * momenta
            momenta *= cos
            momenta -= sin * last
            if steps_left:
                force = self._force(x, density.slopes_through(self.transport, x, self.reach))
                force *= kick
                momenta += force
        end = density.at(self.transport, x, self.reach)
        momenta += 0.5 * kick * self._force(x, end.slopes)
        after = self._log_joint(end, momenta, beta)
        chances = np.nan_to_num(np.exp(np.minimum(after - before, 0)))
        diverged = (chances < DIVERGENT) & np.isfinite(end.stated)  # A forbidden end is no fault.
        end.restore(rng.random(n) >= chances, start)
        return end, chances, diverged
