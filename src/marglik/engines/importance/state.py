"""What one stage of a run hands to the next, and what every stage works with."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from marglik.arrays import Floats
from marglik.engines.contract import Target
from marglik.engines.importance.checks.audit import Audit
from marglik.engines.importance.cloud import Cloud
from marglik.engines.importance.modes.peaks import Peaks
from marglik.engines.importance.moves.chains import Chains
from marglik.engines.importance.moves.funnel import Funnel
from marglik.engines.importance.proposals.proposal import Piece, Proposal
from marglik.engines.importance.running_estimate import Tally
from marglik.engines.importance.samplers.sampler import Sampler
from marglik.engines.importance.samplers.tempering import Tempering
from marglik.engines.importance.settings import Sizes
from marglik.priors.spaces.space import LatentSpace
from marglik.verdict import Caveat

Stage = Literal[
    "survey",
    "adopt",
    "climb",
    "temper",
    "scout",
    "pilot",
    "fit",
    "train",
    "anneal",
    "audit",
    "measure",
    "done",
]


@dataclass(frozen=True)
class Start:
    """Posterior draws from elsewhere, as latents, to take the place of exploring."""

    points: Floats
    log_weights: Floats | None = None


@dataclass(frozen=True)
class Context:
    space: LatentSpace
    target: Target
    rng: np.random.Generator
    tol: float
    sizes: Sizes
    start: Start | None


@dataclass(frozen=True)
class State:
    stage: Stage
    survey: Tally  # draws from the prior
    peaks: Peaks
    trail: Cloud  # points met while exploring, for the scouts to start from
    sightings: Cloud  # those of them that are as high as posterior draws
    walkers: Cloud  # Markov chains at the posterior
    pool: Cloud  # what the proposal is fitted to; its weights count independent points
    pilot: Tally  # the last trial of the sampler, which never enters the answer
    measure: Tally
    tempering: Tempering | None = None
    seeds: tuple[Piece, ...] = ()  # where the next fit starts from
    sampler: Sampler | None = None
    replaced: Proposal | None = None  # by the last round of training
    unlearnt: float = 0.0  # the share of the posterior that more training might still reach
    audit: Audit | None = None
    pool_log_z: float = -np.inf
    variances: tuple[float, ...] = ()  # of the weights, in each pilot since the last discovery
    scouting_rounds: int = 0
    dry_rounds: int = 0
    fits: int = 0
    retries: int = 0
    step: float = 0.5
    planned: int = 0  # draws that the measurement is to reach
    caveats: tuple[Caveat, ...] = ()
    gave_up: bool = False

    @classmethod
    def blank(cls, stage: Stage, ndim: int) -> "State":
        cloud, tally = Cloud.empty(ndim), Tally.empty(ndim)
        return cls(stage, tally, Peaks.none(ndim), cloud, cloud, cloud, cloud, tally, tally)

    @property
    def broad_sample(self) -> Cloud:
        """The latest points that stand for the whole prior, and not just the peaks found in it."""
        return self.survey.kept if self.tempering is None else self.tempering.particles

    def doubting(self, *caveats: Caveat) -> "State":
        return replace(self, caveats=tuple(dict.fromkeys((*self.caveats, *caveats))))

    def chains(self, run: Context, start: Cloud) -> Chains:
        """Chains at the posterior, with every move that the run has learnt."""
        assert self.sampler is not None
        funnel = Funnel.fit(run.space, self.peaks, self.pool if len(self.pool) else self.pilot.kept)
        return Chains(run.space, self.sampler.proposal, run.target, start, run.rng, funnel=funnel)
