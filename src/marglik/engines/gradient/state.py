"""What one stage of a run hands to the next, and what every stage works with."""

from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from marglik.arrays import Floats
from marglik.engines.contract import Leads
from marglik.engines.gradient.annealing import Annealer
from marglik.engines.gradient.density import Density
from marglik.engines.gradient.hamiltonian import Kernel
from marglik.engines.gradient.maps.learning import Learnt, usual_variance
from marglik.engines.gradient.settings import NEGLIGIBLE_MODE, Sizes
from marglik.engines.gradient.walkers import Walkers
from marglik.engines.weighted.audit import Audit
from marglik.engines.weighted.running_estimate import RunningEstimate
from marglik.verdict import Caveat

Stage = Literal["scatter", "temper", "fit", "gather", "winnow", "tune", "audit", "measure", "done"]


@dataclass(frozen=True)
class Context:
    density: Density
    rng: np.random.Generator
    tol: float
    sizes: Sizes

    @property
    def calls_left(self) -> int:
        return self.density.target.calls_left


@dataclass(frozen=True)
class Search:
    """Walkers from the prior, each of which is followed until it is known to be in some mode."""

    leads: Leads
    strays: Walkers  # those not yet in any
    homing: Walkers | None = None  # the same, with their scales in the latest mode's map
    transitions: int = 0  # of tempering, or of homing
    votes: int = 0  # that they began with
    passes: int = 0  # strays that have been fitted
    dry_passes: int = 0  # the latest of those, which found nothing that matters
    is_over: bool = False


@dataclass(frozen=True)
class Summary:
    """Of the chains' draws in one round."""

    means: Floats
    spreads: Floats
    log_w: Floats  # their weights under the map in which they moved
    farthest: Floats  # the largest squared length, and the largest element, of their points
    # Looks at the share of the posterior that may lie past the map's tails, since it was plain.
    unseen: tuple[float, ...]

    @property
    def variance(self) -> float:
        return usual_variance(self.log_w)

    @property
    def share_unseen(self) -> float:
        """One look is noisy."""
        return float(np.median(self.unseen[-3:]))


@dataclass(frozen=True)
class Fit:
    """Chains in one mode, and the map that is learnt from them."""

    kernel: Kernel
    learnt: Learnt  # its map is the kernel's
    chains: Floats
    votes: int  # of the walkers that arrived here
    last: Summary | None = None
    rounds: int = 0
    retries: int = 0

    @property
    def log_w(self) -> Floats:
        assert self.last is not None
        return self.last.log_w

    @property
    def variance(self) -> float:
        assert self.last is not None
        return self.last.variance

    @property
    def rough_log_z(self) -> float:
        """Exact if the log weights are normal. Their mean alone is an upper bound."""
        return float(self.log_w.mean() - self.variance / 2)


@dataclass(frozen=True)
class Measurement:
    """Fresh draws from a frozen map, and what the checks made of it."""

    annealer: Annealer
    draws: RunningEstimate
    variance: float = np.inf  # of the log weights, in the last pilot
    pilot_log_z: float = np.nan
    pilots: int = 0
    is_tuned: bool = False
    audit: Audit | None = None
    unseen: float = 0.0  # the share of the posterior that may lie past the map's tails
    planned: int = 0  # draws that it is to reach
    caveats: tuple[Caveat, ...] = ()


@dataclass(frozen=True)
class Mode:
    fit: Fit
    measurement: Measurement | None = None

    def with_measurement(self, **changes: Any) -> "Mode":
        assert self.measurement is not None
        return replace(self, measurement=replace(self.measurement, **changes))


@dataclass(frozen=True)
class State:
    stage: Stage  # the next to run
    search: Search
    fit: Fit | None = None  # of a mode that is not yet among `modes`
    modes: tuple[Mode, ...] = ()
    gave_up: bool = False

    def then(self, stage: Stage) -> "State":
        return replace(self, stage=stage)

    def with_search(self, **changes: Any) -> "State":
        return replace(self, search=replace(self.search, **changes))

    def with_mode(self, index: int, mode: Mode) -> "State":
        return replace(self, modes=(*self.modes[:index], mode, *self.modes[index + 1 :]))

    @property
    def floor(self) -> float:
        """The log mass under which a mode does not matter."""
        samples = [mode.fit.log_w for mode in self.modes]
        return (
            max((each.mean() - each.var() for each in samples), default=-np.inf) - NEGLIGIBLE_MODE
        )

    @property
    def weighty(self) -> list[int]:
        """The modes whose mass may matter."""
        return [i for i, mode in enumerate(self.modes) if mode.fit.log_w.mean() > self.floor]
