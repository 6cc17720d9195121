"""Independent weighted draws from a frozen proposal, annealed to the posterior if need be.

With no steps this is plain importance sampling. With steps it is annealed importance sampling
(Neal 2001), begun at the proposal in place of the prior. With several candidates for each draw, an
emulator picks the one that gets the call: resampled importance sampling (Talbot et al. 2005).
"""

from dataclasses import dataclass, field

import numpy as np

from marglik.arrays import Floats
from marglik.engines.contract import Target
from marglik.engines.importance.emulation.emulator import Emulator
from marglik.engines.importance.moves.chains import Chains
from marglik.engines.importance.moves.local import LocalStep, adapted
from marglik.engines.importance.proposals.proposal import Proposal
from marglik.engines.weighted.cloud import Cloud
from marglik.numerics.rows import finite_rows
from marglik.priors.spaces.space import LatentSpace

CANDIDATE_FLOATS = 100_000


@dataclass(frozen=True)
class Sampler:
    proposal: Proposal
    steps: Floats = field(default_factory=lambda: np.empty(0))
    emulator: Emulator | None = None
    candidates: int = 1

    @property
    def cost(self) -> int:
        """Likelihood calls for each draw."""
        return 1 + len(self.steps)

    def draw(
        self, space: LatentSpace, target: Target, size: int, rng: np.random.Generator
    ) -> Cloud:
        if self.candidates == 1:
            return self._forward(space, target, size, rng, None)
        block = max(1, CANDIDATE_FLOATS // (self.candidates * space.ndim))
        picks = [self._pick(space, min(block, size - n), rng) for n in range(0, size, block)]
        z, log_densities = map(np.concatenate, zip(*picks, strict=True))
        draws = Cloud.evaluate(z, target)
        return draws.weighted(np.where(draws.log_l > -np.inf, draws.log_p - log_densities, -np.inf))

    def variance_given(self, plain: float) -> float:
        """Of the weights, if that of draws with no rival candidates is `plain`."""
        if self.emulator is None or self.candidates == 1:
            return plain
        return self.emulator.variance + (plain - self.emulator.variance) / self.candidates

    def tuned(
        self, space: LatentSpace, target: Target, size: int, moves: int, rng: np.random.Generator
    ) -> tuple["Sampler", Cloud]:
        """A sampler of `moves` steps sized to suit this posterior, and the draws that did so."""
        steps = np.full(moves, 0.7)
        sampler = Sampler(self.proposal, steps)
        return sampler, sampler._forward(space, target, size, rng, steps)

    def log_weights_at(
        self, space: LatentSpace, target: Target, posterior: Cloud, rng: np.random.Generator
    ) -> Floats:
        """The weights of draws that ended at these points, found by drawing backward."""
        if not len(self.steps):
            rivals = self._scored(space, len(posterior), self.candidates - 1, rng)[2].sum(axis=1)
            return self._log_weights_beside(space, posterior, rivals)
        chains, powers = Chains(space, self.proposal, target, posterior, rng), self._powers()
        log_w = (1 - powers[-2]) * chains.log_weights
        for t in range(len(self.steps), 0, -1):
            chains.power = powers[t]
            chains.make(LocalStep(self.steps[t - 1]))
            log_w += (powers[t] - powers[t - 1]) * chains.log_weights
        return log_w

    def usual_log_weights(self, space: LatentSpace, cloud: Cloud) -> Floats:
        """The same with no annealing, and rivals of average score."""
        return self._log_weights_beside(space, cloud, self.candidates - 1.0)

    def _log_weights_beside(
        self, space: LatentSpace, cloud: Cloud, rivals: Floats | float
    ) -> Floats:
        log_q = self.proposal.log_density(space, cloud.z)
        if self.emulator is None or self.candidates == 1:
            return cloud.log_p - log_q
        scores = self.emulator.scores(space, cloud.z, log_q)
        return cloud.log_p - log_q + np.log((1 + rivals / scores) / self.candidates)

    def _scored(
        self, space: LatentSpace, groups: int, size: int, rng: np.random.Generator
    ) -> tuple[Floats, Floats, Floats]:
        """Groups of candidates, with their log densities and scores."""
        assert self.emulator is not None
        z = self.proposal.draw(space, groups * size, rng)
        inside = finite_rows(z)
        usable = np.where(inside[:, None], z, 0.0)
        log_q = self.proposal.log_density(space, usable)
        scores = np.where(inside, self.emulator.scores(space, usable, log_q), 0.0)
        return z, log_q, scores.reshape(groups, size)

    def _pick(
        self, space: LatentSpace, size: int, rng: np.random.Generator
    ) -> tuple[Floats, Floats]:
        """One point from each group, and the log of what its posterior density is divided by."""
        z, log_q, scores = self._scored(space, size, self.candidates, rng)
        sums = scores.cumsum(axis=1)
        rows = (sums < rng.random((size, 1)) * sums[:, -1:]).sum(axis=1)
        rows += self.candidates * np.arange(size)
        return z[rows], log_q[rows] + np.log(scores.flat[rows] * self.candidates / sums[:, -1])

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
