"""Many Markov chains moved in step, with a proposal as their frame of reference."""

import numpy as np

from marglik.arrays import Bools, Floats, Ints
from marglik.engines.contract import Target
from marglik.engines.importance.cloud import Cloud, log_prior
from marglik.engines.importance.moves.funnel import Funnel
from marglik.engines.importance.proposals.proposal import Proposal
from marglik.numerics.weights import log_sum
from marglik.priors.spaces.space import LatentSpace

BEST_ACCEPTANCE = 0.3
LARGEST_STEP = 0.95
STEP_JITTER = (-1.2, 0.4)  # log range; varied steps suit regions of varied width
USEFUL_JUMP_RATE = 0.04
HEAVY_CHAINS = 0.1
STRETCH_FORGETTING = 0.3


def adapted(step: float, taken: Bools | Floats) -> float:
    return float(min(LARGEST_STEP, step * np.exp(2 * (taken.mean() - BEST_ACCEPTANCE))))


class Chains:
    """Each move leaves q^(1 - power) (prior L^beta)^power unchanged, and says who moved."""

    def __init__(
        self,
        space: LatentSpace,
        proposal: Proposal,
        target: Target,
        start: Cloud,
        rng: np.random.Generator,
        beta: float = 1.0,
        funnel: Funnel | None = None,
    ) -> None:
        self.space, self.proposal, self.target, self.rng = space, proposal, target, rng
        self.beta, self.power, self.funnel = beta, 1.0, funnel
        self.z, self.log_l = start.z.copy(), start.log_l.copy()
        self.terms = self._log_terms(self.z)
        self.log_q = log_sum(self.terms, axis=0)

    @property
    def cloud(self) -> Cloud:
        return Cloud(self.z.copy(), self.log_l.copy(), np.zeros(len(self.z)))

    @property
    def log_weights(self) -> Floats:
        """The importance weight that each chain's point would have as a draw from the proposal."""
        return self.beta * self.log_l + log_prior(self.z) - self.log_q

    def jump(self) -> Bools:
        """Propose independent draws."""
        return self._consider(self.proposal.draw(self.space, len(self.z), self.rng), 0.0)

    def wander(self, step: float | Floats, drift: bool = True) -> Bools:
        """Propose a nearby point, in the shape of a component that the chain belongs to."""
        steps = np.minimum(step * np.exp(self.rng.uniform(*STEP_JITTER, len(self.z))), 1.0)
        return self._consider(
            *self.proposal.perturb(self.space, self.z, self._labels(), steps, self.rng, drift)
        )

    def redraw(self) -> Bools:
        """Propose to reflect one coordinate, or to draw it again from its prior.

        This crosses between integer values, aliases, signs and the two ends of an angle.
        """
        size = len(self.z)
        moved, spot = (
            self.z.copy(),
            (np.arange(size), self.rng.integers(self.space.ndim, size=size)),
        )
        moved[spot] = np.where(
            self.rng.random(size) < 0.2, -moved[spot], self.rng.normal(size=size)
        )
        return self._consider(moved, log_prior(self.z) - log_prior(moved), absolute=True)

    def stretch(self, funnel: Funnel) -> Bools:
        moved, log_jacobian = funnel.propose(self.space, self.z, self.rng)
        return self._consider(self.proposal.within_reach(moved), log_jacobian, absolute=True)

    def mix(self, step: float, memory: float, most_moves: int) -> tuple[float, float, float]:
        """Move until about `memory` of the starting points is left.

        Chains of heavy weight are judged apart: they are the slowest to move, and they stand
        where the proposal is thinnest. Returns the adapted step, the acceptance of jumps, and
        the memory really left.
        """
        heavy = self.log_weights >= np.quantile(self.log_weights, 1 - HEAVY_CHAINS)
        taken = self.jump()
        jump_rate, heavy_rate, left = taken.mean(), taken[heavy].mean(), 1.0 - taken
        for move in range(1, most_moves):
            if left.mean() < memory and left[heavy].mean() < memory**0.5:
                break
            if move % 8 == 3 or (move == 1 and self.space.is_discrete.any()):
                left *= 1 - self.redraw() / self.space.ndim
            elif move % 4 == 1 and self.funnel is not None:
                left *= 1 - self.stretch(self.funnel) * STRETCH_FORGETTING
            elif move % 2 == 0 and heavy_rate > USEFUL_JUMP_RATE:
                left *= 1 - self.jump()
            else:
                taken = self.wander(step)
                left *= 1 - taken * (1 - np.sqrt(1 - 0.6 * step**2))
                step = adapted(step, (taken + taken[heavy].mean()) / 2)
        return step, float(jump_rate), float(left.mean())

    def spread(self, moves: int) -> Floats:
        """Move by steps that feel no pull from the proposal; returns the weights on the way."""
        step, seen = self.space.ndim**-0.5, []
        for move in range(moves):
            if move % 6 == 2:
                self.redraw()
            elif move % 2 == 1 and self.funnel is not None:
                self.stretch(self.funnel)
            else:
                step = adapted(step, self.wander(2 * step, drift=False))
            seen.append(self.log_weights)
        return np.array(seen)

    def scatter(self, moves: int) -> None:
        """Part copies of points, each with a step of its own. This is for fits: it is not exact."""
        steps = np.full(len(self.z), 2 * self.space.ndim**-0.5)
        for move in range(moves):
            if move % 6 == 5:
                self.redraw()
            elif move % 3 == 1 and self.funnel is not None:
                self.stretch(self.funnel)
            else:
                steps = np.minimum(steps * np.where(self.wander(steps, drift=False), 1.8, 0.6), 2.0)

    def _labels(self) -> Ints:
        cumulative = np.exp(self.terms - self.log_q).cumsum(axis=0)
        return (cumulative < self.rng.random(len(self.z)) * cumulative[-1]).sum(axis=0)

    def _log_terms(self, z: Floats) -> Floats:
        return np.maximum(self.proposal.log_terms(self.space, z), -1e300)

    def _consider(self, moved: Floats, log_ratio: Floats | float, absolute: bool = False) -> Bools:
        """Metropolis-Hastings. `log_ratio` is relative to the proposal unless it is `absolute`."""
        offered = Cloud.evaluate(moved, self.target)
        terms = self._log_terms(offered.z)
        log_q = log_sum(terms, axis=0)
        gain = self.beta * (offered.log_l - self.log_l) + log_prior(offered.z) - log_prior(self.z)
        gain = self.power * gain + (absolute - self.power) * (log_q - self.log_q) + log_ratio
        taken: Bools = gain > -self.rng.standard_exponential(len(gain))
        self.z[taken], self.log_l[taken] = offered.z[taken], offered.log_l[taken]
        self.terms[:, taken], self.log_q[taken] = terms[:, taken], log_q[taken]
        return taken
