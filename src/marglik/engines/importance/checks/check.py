"""What a check of a frozen sampler is given, and what it gives back."""

from dataclasses import dataclass
from typing import Protocol

from marglik.engines.contract import Target
from marglik.engines.importance.proposals.proposal import Piece
from marglik.engines.importance.samplers.sampler import Sampler
from marglik.engines.weighted.cloud import Cloud
from marglik.engines.weighted.running_estimate import RunningEstimate
from marglik.priors.spaces.space import LatentSpace
from marglik.verdict import Caveat


@dataclass(frozen=True)
class Trial:
    space: LatentSpace
    target: Target
    sampler: Sampler
    plain: Piece  # the unwarped mixture that the proposal was fitted from
    pilot: RunningEstimate
    typical: Cloud  # points from the search that are as high as posterior draws
    archive: Cloud
    log_limit: float  # a point that would weigh more is as good as unreached
    retries: int
    tol: float
    n_followed: int  # of the heaviest draws

    def unreached(self, seen: Cloud) -> Cloud | None:
        """The points that would weigh too much as draws, with those weights. One may be a fluke."""
        if not len(seen):
            return None
        seen = seen.weighted(self.sampler.usual_log_weights(self.space, seen))
        seen = seen[seen.log_w > self.log_limit]
        return seen if len(seen) > 1 else None


@dataclass(frozen=True)
class Finding:
    missed: Cloud | None = None  # ground that a refit should cover
    caveat: Caveat | None = None  # stands unless there is a refit
    is_apart: bool = False  # whether that ground needs a peak of its own


class Check(Protocol):
    """`stages.measurement.CHECKS` lists them."""

    def __call__(self, trial: Trial, /) -> Finding: ...
