"""The map from standard normal variables to a posterior's positions.

hubs = margins(mixing @ x_hubs)
rest = body(skews(x_rest), hubs)
positions = funnels(hubs, rest)
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from marglik.arrays import Floats, Ints
from marglik.engines.gradient.maps.features import Features
from marglik.engines.gradient.maps.funnels import Funnels
from marglik.engines.gradient.maps.hubs import Hubs
from marglik.engines.gradient.maps.image import Image, log_normal
from marglik.engines.gradient.maps.spectral import Spectral
from marglik.engines.gradient.maps.triangular import Triangular
from marglik.engines.gradient.maps.warps import Skews

Body = Spectral | Triangular
ROWS_AT_ONCE = 128  # each has its own links, which may be many


@dataclass(frozen=True)
class Transport:
    hubs: Hubs
    body: Body
    skews: Skews | None = None
    funnels: Funnels | None = None

    @classmethod
    def diagonal(cls, centre: Floats, scales: Floats) -> "Transport":
        columns, constant = np.arange(len(centre)), Features.spanning(np.empty((1, 0)), 1)
        body = Spectral.diagonal(columns, constant, centre[None], np.log(scales)[None])
        return cls(Hubs.none(), body)

    @property
    def n_rest(self) -> int:
        return len(self.body.columns)

    @cached_property
    def _places(self) -> Ints:
        return np.argsort(np.concatenate([self.body.columns, self.hubs.columns]))

    def forward(self, x: Floats) -> Image:
        hubs = self.hubs.forward(x[:, self.n_rest :])
        skewed = None if self.skews is None else self.skews.forward(x)
        rest = skewed.positions if skewed else x[:, : self.n_rest]
        body = self.body.forward(rest, hubs.positions)
        positions = np.hstack([body.values, hubs.positions]).take(self._places, axis=1)
        bent = None if self.funnels is None else self.funnels.forward(positions)

        def log_det() -> Floats:
            return body.log_det() + sum(each.log_det() for each in (hubs, skewed, bent) if each)

        def pull_back(slopes: Floats) -> Floats:
            slopes = bent.pull_back(slopes) if bent else slopes
            rest, along_hubs = body.pull_back(slopes.take(self.body.columns, axis=1))
            along_hubs = hubs.pull_back(along_hubs + slopes.take(self.hubs.columns, axis=1))
            return np.hstack([skewed.pull_back(rest) if skewed else rest, along_hubs])

        return Image(bent.positions if bent else positions, log_det, pull_back)

    def inverse(self, positions: Floats) -> Floats:
        if self.funnels is not None:
            positions = self.funnels.inverse(positions)
        values, hubs = positions.take(self.body.columns, axis=1), positions[:, self.hubs.columns]
        x = np.vstack([self.body.inverse(values[at], hubs[at]) for at in batches(len(hubs))])
        x = x if self.skews is None else self.skews.inverse(x)
        return np.hstack([x, self.hubs.inverse(hubs)])

    def log_density(self, positions: Floats) -> Floats:
        """Of the map's draws."""
        x = self.inverse(positions)
        return log_normal(x) - np.hstack([self.forward(x[at]).log_det() for at in batches(len(x))])


def batches(n: int) -> list[slice]:
    return [slice(start, start + ROWS_AT_ONCE) for start in range(0, max(n, 1), ROWS_AT_ONCE)]
