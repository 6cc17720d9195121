"""Many local steps on the emulator, then one true call: a surrogate transition (Liu 2001)."""

from dataclasses import dataclass
from typing import cast

import numpy as np

from marglik.arrays import Floats
from marglik.engines.contract import Target
from marglik.engines.importance.emulation.emulator import Emulator
from marglik.engines.importance.moves.chains import Chains, Offer
from marglik.engines.importance.moves.local import LocalStep
from marglik.engines.weighted.cloud import Cloud, log_prior

STEPS = 6


@dataclass(frozen=True)
class Glide:
    emulator: Emulator

    def share(self, chains: Chains, guided: bool) -> float:
        return 0.0  # Only test chains have an emulator.

    def propose(self, chains: Chains) -> Offer:
        space, proposal = chains.space, chains.proposal

        def emulated(z: Floats) -> Floats:
            log_q = proposal.log_density(space, z)
            return np.log(self.emulator.scores(space, z, log_q)) + log_q - log_prior(z)

        start = Cloud.evaluate(chains.z, target := cast(Target, emulated))
        inner = Chains(space, proposal, target, start, chains.rng)
        step = LocalStep(3 * space.ndim**-0.5, drift=False)
        moved = np.any([inner.make(step) for _ in range(STEPS)], axis=0)
        return Offer(np.where(moved[:, None], inner.z, np.nan), start.log_p - inner.cloud.log_p)

    def forgetting(self, chains: Chains) -> float:
        return 1.0
