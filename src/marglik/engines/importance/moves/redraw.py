"""Reflect one coordinate, or draw it again from its prior.

This crosses between integer values, aliases, signs and the two ends of an angle.
"""

import numpy as np

from marglik.engines.importance.moves.chains import Chains, Offer
from marglik.engines.weighted.cloud import log_prior

REFLECTED_SHARE = 0.2


class Redraw:
    def share(self, chains: Chains, guided: bool) -> float:
        return 1 / 4 if chains.space.is_discrete.any() else 1 / 8 if guided else 1 / 6

    def propose(self, chains: Chains) -> Offer:
        moved, rng, (size, ndim) = chains.z.copy(), chains.rng, chains.z.shape
        spot = np.arange(size), rng.integers(ndim, size=size)
        reflected = rng.random(size) < REFLECTED_SHARE
        moved[spot] = np.where(reflected, -moved[spot], rng.normal(size=size))
        return Offer(moved, log_prior(chains.z) - log_prior(moved))

    def forgetting(self, chains: Chains) -> float:
        return 1 / chains.space.ndim
