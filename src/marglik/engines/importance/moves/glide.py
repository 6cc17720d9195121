"""Many local steps on the emulator, then one true call: a surrogate transition (Liu 2001)."""

from dataclasses import dataclass

import numpy as np

from marglik.engines.importance.emulation.emulator import Emulator
from marglik.engines.importance.moves.chains import Chains, Offer
from marglik.engines.importance.moves.local import STEP_JITTER

STEPS = 6
STRIDE = 3.0  # the length of a whole step before its jitter, in standard deviations


@dataclass(frozen=True)
class Glide:
    emulator: Emulator

    def share(self, chains: Chains, guided: bool) -> float:
        return 0.0  # Only test chains have an emulator.

    def propose(self, chains: Chains) -> Offer:
        space, rng, frame = chains.space, chains.rng, self.emulator.frame
        x, log_jacobian = frame.to_base(space, chains.z)
        heights = first = self.emulator.guarded_heights(x)
        sizes = STRIDE / np.sqrt(space.ndim) * np.exp(rng.uniform(*STEP_JITTER, (STEPS, len(x), 1)))
        for steps in sizes * rng.standard_normal((STEPS, *x.shape)):
            offered = self.emulator.guarded_heights(x + steps)
            taken = offered - heights > -rng.standard_exponential(len(x))
            x, heights = x + taken[:, None] * steps, np.where(taken, offered, heights)
        z = chains.proposal.within_reach(frame.from_base(space, x))
        log_jacobian = log_jacobian - frame.to_base(space, np.nan_to_num(z))[1]
        z[heights == first] = np.nan  # A chain that stayed put needs no call.
        return Offer(z, first - heights + log_jacobian)

    def forgetting(self, chains: Chains) -> float:
        return 1.0
