"""Independent weighted draws from a frozen proposal, annealed to the posterior if need be.

With no steps this is plain importance sampling. With steps it is annealed importance sampling
(Neal 2001), begun at the proposal in place of the prior.
"""

from dataclasses import dataclass, field, replace

import numpy as np

from marglik.arrays import Floats
from marglik.engines.contract import Target
from marglik.engines.importance.moves.chains import Chains
from marglik.engines.importance.moves.local import LocalStep, adapted
from marglik.engines.importance.proposals.proposal import Proposal
from marglik.engines.weighted.cloud import Cloud
from marglik.priors.spaces.space import LatentSpace


@dataclass(frozen=True)
class Sampler:
    proposal: Proposal
    steps: Floats = field(default_factory=lambda: np.empty(0))

    @property
    def cost(self) -> int:
        """Likelihood calls for each draw."""
        return 1 + len(self.steps)

    def draw(
        self, space: LatentSpace, target: Target, size: int, rng: np.random.Generator
    ) -> Cloud:
        return self._forward(space, target, size, rng, None)

    def tuned(
        self, space: LatentSpace, target: Target, size: int, moves: int, rng: np.random.Generator
    ) -> tuple["Sampler", Cloud]:
        """A sampler of `moves` steps sized to suit this posterior, and the draws that did so."""
        steps = np.full(moves, 0.7)
        sampler = replace(self, steps=steps)
        return sampler, sampler._forward(space, target, size, rng, steps)

    def log_weights_at(
        self, space: LatentSpace, target: Target, posterior: Cloud, rng: np.random.Generator
    ) -> Floats:
        """The weights of draws that ended at these points, found by annealing backward."""
        chains, powers = Chains(space, self.proposal, target, posterior, rng), self._powers()
        log_w = (1 - powers[-2]) * chains.log_weights
        for t in range(len(self.steps), 0, -1):
            chains.power = powers[t]
            chains.make(LocalStep(self.steps[t - 1]))
            log_w += (powers[t] - powers[t - 1]) * chains.log_weights
        return log_w

    def _powers(self) -> Floats:
        # Weights vary most at the two ends of the path, so the steps are shortest there.
        return np.sin(np.linspace(0, np.pi / 2, self.cost + 1)) ** 2

    def _forward(
        self,
        space: LatentSpace,
        target: Target,
        size: int,
        rng: np.random.Generator,
        tune: Floats | None,
    ) -> Cloud:
        draws = Cloud.evaluate(self.proposal.draw(space, size, rng), target)
        alive = np.isfinite(draws.log_l)
        lost, draws = draws[~alive].weighted(-np.inf), draws[alive]
        if not len(self.steps) or not len(draws):
            return draws.weighted(draws.log_p - self.proposal.log_density(space, draws.z)) + lost
        chains, powers = Chains(space, self.proposal, target, draws, rng), self._powers()
        log_w = powers[1] * chains.log_weights
        for t in range(1, self.cost):
            chains.power = powers[t]
            taken = chains.make(LocalStep(self.steps[t - 1]))
            if tune is not None and t < len(tune):
                tune[t] = adapted(tune[t - 1], taken)
            log_w += (powers[t + 1] - powers[t]) * chains.log_weights
        return chains.cloud.weighted(log_w) + lost
