"""Chains that are far from any fitted mode, each of which learns its own scales as it goes."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from marglik.arrays import Floats, Ints
from marglik.engines.gradient.density import Density, Points
from marglik.engines.gradient.hamiltonian import reach_of
from marglik.engines.gradient.maps.image import Map, log_normal

STEPS = 8
FIRST_STEP, LONGEST_STEP = 0.3, 1.0
ACCEPTANCE = 0.7
LEARNING_RATE, LARGEST_CHANGE = 0.6, 1.0  # of a log scale, in one transition


@dataclass(frozen=True)
class Walkers:
    positions: Floats
    scales: Floats  # of each variable of the map in which they move
    steps: Floats
    betas: Floats  # the power of the likelihood that each has reached
    votes: Ints  # how many independent starts each stands for

    @classmethod
    def at(cls, points: Points, betas: Floats, votes: Ints) -> "Walkers":
        """With scales that suit a normal density of the gradient found there."""
        stiffness = betas[:, None] * np.abs(points.slopes) / (1 + np.abs(points.x))
        scales = 1 / np.sqrt(np.maximum(stiffness, 1))
        return cls(points.positions, scales, np.full(len(points), FIRST_STEP), betas, votes)

    @classmethod
    def none(cls, ndim: int) -> "Walkers":
        rows = np.empty((0, ndim))
        return cls(rows, rows, np.empty(0), np.empty(0), np.empty(0, dtype=int))

    def __len__(self) -> int:
        return len(self.positions)

    def __getitem__(self, rows: Any) -> "Walkers":
        return Walkers(*(each[rows] for each in vars(self).values()))

    def __add__(self, other: "Walkers") -> "Walkers":
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return Walkers(*map(np.concatenate, pairs))


def walk(
    density: Density,
    transport: Map,
    walkers: Walkers,
    start: Points,
    rng: np.random.Generator,
) -> tuple[Walkers, Points]:
    """One leapfrog trajectory each, at normal^(1 - beta) posterior^beta.

    Each scale then moves toward the square root of the distance travelled over the change in the
    gradient. For a normal density that is its standard deviation, however far out the walker is.
    """
    n, reach, betas = len(walkers), reach_of(start.positions), walkers.betas[:, None]
    steps = (walkers.steps * rng.uniform(0.7, 1.2, n))[:, None]
    strides = steps * walkers.scales

    def log_joint(points: Points, momenta: Floats) -> Floats:
        tempered = walkers.betas * points.log_p + (1 - walkers.betas) * log_normal(points.x)
        return tempered + log_normal(momenta)

    def kick_at(x: Floats, slopes: Floats) -> Floats:
        return strides * (betas * slopes + (betas - 1) * x)

    x, momenta = start.x, rng.standard_normal(start.x.shape)
    before, kick = log_joint(start, momenta), kick_at(x, start.slopes)
    momenta += 0.5 * kick
    travelled, turned = np.zeros(x.shape), np.zeros(x.shape)
    for step in range(STEPS):
        x, last_kick = x + strides * momenta, kick
        if step < STEPS - 1:
            kick = kick_at(x, density.slopes_through(transport, x, reach))
        else:
            end = density.at(transport, x, reach)
            kick = kick_at(x, end.slopes)
        if step % 3 == 0:
            travelled += np.square(momenta)
            turned += np.square(kick - last_kick)
        momenta += kick if step < STEPS - 1 else 0.5 * kick
    chances = np.nan_to_num(np.exp(np.minimum(log_joint(end, momenta) - before, 0)))
    end.restore(rng.random(n) >= chances, start)
    changes = np.nan_to_num(0.25 * np.log(travelled / turned) + np.log(steps))
    scales = walkers.scales * np.exp(LEARNING_RATE * changes.clip(-LARGEST_CHANGE, LARGEST_CHANGE))
    growth = np.where(chances > 0, np.exp(0.7 * (chances - ACCEPTANCE)), 0.4)
    steps = np.minimum(walkers.steps * growth, LONGEST_STEP)
    return replace(walkers, positions=end.positions, scales=scales, steps=steps), end
