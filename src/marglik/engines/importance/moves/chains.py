"""Many Markov chains moved in step, with a proposal as their frame of reference."""

from typing import NamedTuple, Protocol

import numpy as np

from marglik.arrays import Bools, Floats, Ints
from marglik.engines.contract import Target
from marglik.engines.importance.modes.funnel import Funnel
from marglik.engines.importance.proposals.proposal import Proposal
from marglik.engines.weighted.cloud import Cloud, log_prior
from marglik.numerics.weights import log_sum
from marglik.priors.spaces.space import LatentSpace


class Offer(NamedTuple):
    """Proposed points, with a log Hastings ratio that is `relative` to the proposal or is not."""

    z: Floats
    log_ratio: Floats | float
    relative: bool = False


class Move(Protocol):
    """A kind of Metropolis-Hastings step. `schedule.MOVES` lists them."""

    def share(self, chains: "Chains", guided: bool) -> float:
        """Of all steps. Unless they are `guided`, chains must feel no pull from the proposal."""

    def propose(self, chains: "Chains") -> Offer: ...

    def forgetting(self, chains: "Chains") -> float:
        """How much of its starting point a chain forgets when it takes this step."""


class Chains:
    """Each move leaves q^(1 - power) (prior L^beta)^power unchanged."""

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

    def labels(self) -> Ints:
        """For each chain, a component of the proposal, drawn by its responsibility."""
        cumulative = np.exp(self.terms - self.log_q).cumsum(axis=0)
        return (cumulative < self.rng.random(len(self.z)) * cumulative[-1]).sum(axis=0)

    def make(self, move: Move) -> Bools:
        """One Metropolis-Hastings step; returns who moved."""
        moved, log_ratio, relative = move.propose(self)
        offered = Cloud.evaluate(moved, self.target)
        terms = self._log_terms(offered.z)
        log_q = log_sum(terms, axis=0)
        gain = self.beta * (offered.log_l - self.log_l) + log_prior(offered.z) - log_prior(self.z)
        gain = self.power * gain + (1 - relative - self.power) * (log_q - self.log_q) + log_ratio
        taken: Bools = gain > -self.rng.standard_exponential(len(gain))
        self.z[taken], self.log_l[taken] = offered.z[taken], offered.log_l[taken]
        self.terms[:, taken], self.log_q[taken] = terms[:, taken], log_q[taken]
        return taken

    def _log_terms(self, z: Floats) -> Floats:
        return np.maximum(self.proposal.log_terms(self.space, z), -1e300)
