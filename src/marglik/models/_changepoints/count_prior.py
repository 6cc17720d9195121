"""The default prior on the number of changes."""

from dataclasses import dataclass

import numpy as np
from scipy.special import gammaln

from marglik.arrays import Floats, Ints

# How likely each further change is. A segment of yes/no answers pays so small an Occam penalty
# that at a half, four clear steps are overcounted in two series of five.
RATIO, RATIO_FOR_CATEGORIES = 0.5, 0.2
GEOMETRIC_UP_TO = 6


@dataclass(frozen=True)
class DefaultCount:
    """Geometric at first, with a Poisson tail: change k is `ratio` min(1, 6 / k) times as likely.

    Every segment offers room for a false change. Under a geometric tail each has the same chance,
    so 45 clear steps would be counted as 48. This tail keeps the expected number of false ones
    below one, however many are real. Atoms normalises it.
    """

    ratio: float = RATIO

    def logpmf(self, counts: Ints) -> Floats:
        beyond = np.maximum(counts, GEOMETRIC_UP_TO)
        tail = (beyond - GEOMETRIC_UP_TO) * np.log(GEOMETRIC_UP_TO) - gammaln(beyond + 1)
        return np.where(counts < 0, -np.inf, tail + counts * np.log(self.ratio))
