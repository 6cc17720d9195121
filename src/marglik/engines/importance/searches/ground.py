"""What every targeted search works with."""

from dataclasses import dataclass

import numpy as np

from marglik.arrays import Floats
from marglik.engines.contract import Target
from marglik.engines.importance.modes.components import Components
from marglik.engines.importance.modes.peaks import Allowance, Peaks, climb
from marglik.engines.weighted.cloud import Cloud
from marglik.priors.spaces.space import LatentSpace


@dataclass(frozen=True)
class Ground:
    space: LatentSpace
    target: Target
    rng: np.random.Generator
    peaks: Peaks  # never empty
    components: Components
    allowance: Allowance
    thoroughness: float  # scales the number of points that a search tries

    @property
    def best_fit(self) -> Floats:
        """The peak of highest likelihood, which has more switched on than a broad one."""
        return self.peaks.z[self.peaks.log_l.argmax()]

    def affords(self, calls: float) -> bool:
        """If not, the search counts as cut short."""
        enough = calls <= self.allowance.share * self.target.calls_left
        self.allowance.ran_out |= not enough
        return enough

    def evaluate(self, z: Floats) -> Cloud:
        return Cloud.evaluate(z, self.target)

    def log_l_at(self, unsorted: Floats) -> Floats:
        """log L at points of any shape, given in the coordinates of `components.unsorted`."""
        z = self.components.sorted(unsorted.reshape(-1, self.space.ndim))
        return self.evaluate(z).log_l.reshape(unsorted.shape[:-1])

    def climb(self, starts: Floats, bases: Floats | None = None) -> Peaks:
        if not len(starts):
            return self.peaks[:0]
        return climb(self.space, self.target, starts, self.peaks, self.allowance, bases=bases)
