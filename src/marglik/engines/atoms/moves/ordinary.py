"""Moves of the ordinary parameters."""

from dataclasses import dataclass

import numpy as np

from marglik.arrays import Floats
from marglik.engines.atoms.moves.guide import Guide
from marglik.engines.atoms.moves.walk import Walk, log_prior_change


@dataclass(frozen=True)
class RandomWalk:
    """A random walk along one ordinary coordinate.

    Attributes whose priors depend on it follow it, as their latents stay put. With `hold_atoms`
    their values stay put instead, which is the only way to move when the data pin them down
    (the interweaving of Yu & Meng 2011).
    """

    coordinate: int
    hold_atoms: bool = False
    n_scales: int = 1

    def repeats(self, guide: Guide, rates: Floats) -> float:
        return 1.0

    def __call__(self, walk: Walk, scales: Floats) -> float:
        n, column = len(walk.points), [self.coordinate]
        proposed = walk.points.copy()
        proposed[:, column] += walk.step_sizes(scales, n) * walk.rng.standard_normal((n, 1))
        log_ratio = log_prior_change(walk.points[:, column], proposed[:, column])
        if self.hold_atoms:
            for family in walk.space.families:
                log_ratio += family.hold_values(walk.points, proposed, walk.rng)
        return walk.offer(np.arange(n), proposed, log_ratio)
