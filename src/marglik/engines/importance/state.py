"""What one stage of a run hands to the next, and what every stage works with."""

from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np

from marglik.arrays import Ints
from marglik.engines.contract import Leads, Target
from marglik.engines.importance.modes.angles import Turn
from marglik.engines.importance.modes.funnel import Funnel
from marglik.engines.importance.modes.peaks import CROWD, Peaks
from marglik.engines.importance.moves.chains import Chains
from marglik.engines.importance.proposals.cells import Cells
from marglik.engines.importance.proposals.proposal import Piece, Proposal
from marglik.engines.importance.samplers.sampler import Sampler
from marglik.engines.importance.samplers.tempering import Tempering
from marglik.engines.importance.searches.resolution import Axis
from marglik.engines.importance.searches.scan import n_elements
from marglik.engines.importance.settings import (
    DISCOVERY,
    FEWEST_DRAWS,
    FINE_SCAN,
    FOREST_PEAK,
    LARGEST_PILOT,
    LOOSEST_FIT,
    PILOT_GROWTH,
    Sizes,
)
from marglik.engines.weighted.audit import Audit
from marglik.engines.weighted.cloud import Cloud
from marglik.engines.weighted.running_estimate import RunningEstimate
from marglik.priors.spaces.space import LatentSpace
from marglik.verdict import Caveat

Stage = Literal[
    "adopt", "guess", "survey", "climb", "temper", "search",
    "fit", "pilot", "anneal", "audit", "measure", "done"
]  # fmt: skip
SEARCH_STAGES = ("adopt", "guess", "survey", "climb", "temper", "search")
Task = tuple[str, tuple[int, ...]]  # a targeted search, and the axes that it is along


@dataclass(frozen=True)
class Context:
    space: LatentSpace
    target: Target
    rng: np.random.Generator
    tol: float
    sizes: Sizes

    @property
    def smallest_measure(self) -> int:
        """Draws. Fewer would not meet the rare heavy weights that matter at this tol."""
        share = min(1.0, (LOOSEST_FIT / self.tol) ** 0.5)
        return max(FEWEST_DRAWS, int(share * self.sizes.smallest_measure))


@dataclass(frozen=True)
class Search:
    """Where the posterior's mass has been looked for, and found."""

    survey: RunningEstimate  # draws from the prior
    peaks: Peaks
    trail: Cloud  # points met while exploring, for climbers to start from
    typical: Cloud  # those of them that are as high as posterior draws
    tempering: Tempering | None = None
    rounds: int = 0  # of multistart, since tempering
    dry_rounds: int = 0  # the latest of those, which found nothing that matters
    settled: bool = False  # whether multistart has done
    groups: tuple[Ints, ...] = ()  # of attributes that make up interchangeable components
    axes: tuple[Axis, ...] = ()  # the rugged coordinates
    cells: Cells | None = None  # the likely settings of the switches
    tasks: tuple[Task, ...] = ()  # the targeted searches that this model calls for
    agenda: tuple[Task, ...] = ()  # those of them that are due
    tasks_done: int = 0
    exhausted: bool = False  # they were still making discoveries when they were stopped
    scattered: int = 0  # points tried all over the prior
    cut_short: bool = False  # by the budget
    budget: int = 0  # the calls that the run was allowed in all, when it was cut short
    unsettled: bool = False  # it ended while it was still finding modes
    leads: Leads = field(default_factory=Leads)
    blind_starts: int = 0  # climbed before the first round
    trial: Cloud | None = None  # draws from the Laplace approximations of the first peaks
    plain_log_z: float = np.inf  # the mass of the peaks that were found to need no tempering

    @property
    def log_mass(self) -> float:
        """Of the greatest peak, or of the cells, by Laplace's approximation."""
        in_cells = -np.inf if self.cells is None else self.cells.log_z
        return float(self.peaks.log_masses.max(initial=in_cells))

    def improves_on(self, earlier: "Search") -> bool:
        """Searches are made about the best fit, so they are worth repeating about a better one."""
        gain = self.log_mass - earlier.log_mass
        best, before = (each.peaks.log_l.max(initial=-np.inf) for each in (self, earlier))
        return gain > DISCOVERY and (best > before + DISCOVERY / 2 or not self.is_scanned)

    @property
    def is_scanned(self) -> bool:
        sizes = [n_elements([self.axes[i] for i in task[1]]) for task in self.tasks]
        return max(sizes, default=0) > FINE_SCAN

    @property
    def is_a_forest(self) -> bool:
        """Whether the mass is spread over scanned peaks too many for any fit to learn."""
        minor = self.peaks.log_masses > self.peaks.log_z + np.log(FOREST_PEAK)
        return self.is_scanned and minor.sum() > CROWD

    @property
    def broad_sample(self) -> Cloud:
        """The latest points that stand for the whole prior, and not just the peaks found in it."""
        return self.survey.kept if self.tempering is None else self.tempering.particles


@dataclass(frozen=True)
class Fit:
    """The proposal, and what it is learnt from."""

    walkers: Cloud  # Markov chains at the posterior
    pool: Cloud  # what the proposal is fitted to; its weights count independent points
    pilot: RunningEstimate  # the last trial of the sampler, which never enters the answer
    pool_log_z: float = -np.inf
    seeds: tuple[Piece, ...] = ()  # where the next fit starts from
    sampler: Sampler | None = None
    replaced: Proposal | None = None  # by the last round of training
    unlearnt: float = 0.0  # the share of the posterior that more training might still reach
    variances: tuple[float, ...] = ()  # of the weights, in each pilot since the last discovery
    rounds: int = 0
    step: float = 0.5
    defies_emulation: bool = False

    def pilot_size(self, run: Context) -> int:
        growth = PILOT_GROWTH ** max(self.rounds - 1, 0)
        # Laplace's approximation is only tried, but a fit is also to be learnt from its draws.
        smallest = run.space.ndim * (24 if self.rounds else 16)
        return int(min(max(run.sizes.pilot, smallest) * growth, LARGEST_PILOT))


@dataclass(frozen=True)
class Measurement:
    """Fresh draws from the frozen sampler, and what the checks made of it."""

    draws: RunningEstimate
    audit: Audit | None = None
    planned: int = 0  # draws that it is to reach
    retries: int = 0
    caveats: tuple[Caveat, ...] = ()
    gave_up: bool = False


@dataclass(frozen=True)
class State:
    stage: Stage  # the next to run
    search: Search
    fit: Fit
    measurement: Measurement
    turn: Turn = field(default_factory=Turn.none)  # from the model's latents to those held here
    archive: Cloud | None = None  # the calls near the posterior, in the model's latents

    @classmethod
    def blank(cls, stage: Stage, ndim: int, leads: Leads) -> "State":
        cloud, estimate = Cloud.empty(ndim), RunningEstimate.empty(ndim)
        search = Search(estimate, Peaks.none(ndim), cloud, cloud, leads=leads)
        return cls(stage, search, Fit(cloud, cloud, estimate), Measurement(estimate))

    def then(self, stage: Stage) -> "State":
        return replace(self, stage=stage)

    def with_search(self, **changes: Any) -> "State":
        return replace(self, search=replace(self.search, **changes))

    def with_fit(self, **changes: Any) -> "State":
        return replace(self, fit=replace(self.fit, **changes))

    def with_measurement(self, **changes: Any) -> "State":
        return replace(self, measurement=replace(self.measurement, **changes))

    @property
    def sampler(self) -> Sampler:
        assert self.fit.sampler is not None
        return self.fit.sampler

    @property
    def archived(self) -> Cloud:
        return self.fit.pool[:0] if self.archive is None else self.turn.cloud(self.archive)

    @property
    def typical_floor(self) -> float:
        """About the lowest log density that posterior draws have."""
        if len(heights := self.fit.walkers.log_p):
            return float(np.sort(heights)[len(heights) // 50]) - 2
        ndim = self.search.peaks.z.shape[1]
        return float(self.search.peaks.log_p.max(initial=-np.inf)) - ndim / 2 - 1.5 * ndim**0.5 - 2

    def chains(self, run: Context, start: Cloud) -> Chains:
        """Chains at the posterior, with every move that the run has learnt."""
        sample = self.fit.pool if len(self.fit.pool) else self.fit.pilot.kept
        funnel = Funnel.fit(run.space, self.search.peaks, sample)
        return Chains(run.space, self.sampler.proposal, run.target, start, run.rng, funnel=funnel)
