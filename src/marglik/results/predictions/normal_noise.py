"""The commonest noise, without `scipy.stats`, whose import takes longer than a short run."""

from dataclasses import dataclass
from math import log, pi
from types import SimpleNamespace

import numpy as np

from marglik.arrays import Floats


@dataclass(frozen=True)
class NormalNoise:
    """As much of a frozen `scipy.stats.norm` as predictions use."""

    loc: Floats
    scale: Floats | float
    dist = SimpleNamespace(name="norm")

    def std(self) -> Floats:
        return np.broadcast_arrays(self.loc, self.scale)[1]

    def logpdf(self, y: Floats) -> Floats:
        return -np.square((y - self.loc) / self.scale) / 2 - np.log(self.scale) - log(2 * pi) / 2

    def rvs(self, size: tuple[int, ...], random_state: np.random.Generator) -> Floats:
        return self.loc + self.scale * random_state.standard_normal(size)
