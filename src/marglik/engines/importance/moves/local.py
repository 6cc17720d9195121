"""A nearby point, in the shape of a component of the proposal that the chain belongs to."""

from dataclasses import dataclass

import numpy as np

from marglik.arrays import Bools, Floats
from marglik.engines.importance.moves.chains import Chains, Offer

BEST_ACCEPTANCE = 0.3
LARGEST_STEP = 0.95
STEP_JITTER = (-1.2, 0.4)  # log range; varied steps suit regions of varied width


@dataclass(frozen=True)
class LocalStep:
    """Preconditioned Crank-Nicolson with `drift`, and a random walk without."""

    size: float | Floats
    drift: bool = True

    def share(self, chains: Chains, guided: bool) -> float:
        return 0.0  # It fills the turns that the other moves leave.

    def propose(self, chains: Chains) -> Offer:
        rng = chains.rng
        sizes = np.minimum(self.size * np.exp(rng.uniform(*STEP_JITTER, len(chains.z))), 1.0)
        moved = chains.proposal.perturb(
            chains.space, chains.z, chains.bases, chains.labels(), sizes, rng, self.drift
        )
        return Offer(*moved, relative=True)

    def forgetting(self, chains: Chains) -> float:
        return float(1 - np.sqrt(1 - 0.6 * np.mean(self.size) ** 2))


def adapted(size: float, taken: Bools | Floats) -> float:
    return float(min(LARGEST_STEP, size * np.exp(2 * (taken.mean() - BEST_ACCEPTANCE))))
