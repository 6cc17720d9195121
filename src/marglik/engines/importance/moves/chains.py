"""Many Markov chains moved in step, with a proposal as their frame of reference."""

from typing import NamedTuple, Protocol

import numpy as np

from marglik.arrays import Bools, Floats, Ints
from marglik.engines.contract import Target
from marglik.engines.importance.modes.funnel import Funnel
from marglik.engines.importance.proposals.proposal import Proposal
from marglik.engines.weighted.cloud import Cloud, log_prior
from marglik.numerics.weights import log_mixture, relative_terms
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
        self.terms, bases = proposal.locate(space, start.z)
        self.bases, self.log_q = np.array(bases), _log_q(self.terms)
        self.log_prior = log_prior(self.z)

    @property
    def cloud(self) -> Cloud:
        return Cloud(self.z.copy(), self.log_l.copy(), np.zeros(len(self.z)))

    @property
    def log_weights(self) -> Floats:
        """The importance weight that each chain's point would have as a draw from the proposal."""
        return self.beta * self.log_l + self.log_prior - self.log_q

    def labels(self) -> Ints:
        """For each chain, a component of the proposal, drawn by its responsibility."""
        if len(self.terms) == 1:
            return np.zeros(len(self.z), int)
        cumulative = relative_terms(self.terms)[1].cumsum(axis=0)
        return (cumulative < self.rng.random(len(self.z)) * cumulative[-1]).sum(axis=0)

    def make(self, move: Move) -> Bools:
        """One Metropolis-Hastings step; returns who moved."""
        moved, log_ratio, relative = move.propose(self)
        offered = Cloud.evaluate(moved, self.target)
        terms, bases = self.proposal.locate(self.space, offered.z)
        log_q, prior = _log_q(terms), log_prior(offered.z)
        gain = self.beta * (offered.log_l - self.log_l) + prior - self.log_prior
        gain = self.power * gain + (1 - relative - self.power) * (log_q - self.log_q) + log_ratio
        taken: Bools = gain > -self.rng.standard_exponential(len(gain))
        rows = np.flatnonzero(taken)
        for old, new in zip([self.z, *self.bases], [offered.z, *bases], strict=True):
            old[rows] = new.take(rows, axis=0)
        self.terms[:, rows] = terms.take(rows, axis=1)
        self.log_l[rows], self.log_prior[rows] = offered.log_l[rows], prior[rows]
        self.log_q[rows] = log_q[rows]
        return taken


def _log_q(terms: Floats) -> Floats:
    """Finite even where the proposal has no density, so that a chain can leave such a point."""
    return np.maximum(log_mixture(terms), -1e300)
