"""The posterior as this engine sees it: a log density over *positions*, with its gradient.

Positions are the latents of a named prior, or the vectors that a log density takes. Chains move in
the standard normal variables of a map to the positions.
"""

from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from marglik.arrays import Bools, Floats
from marglik.engines.contract import Target
from marglik.engines.gradient.maps.image import Map, log_normal
from marglik.priors.spaces.space import LatentSpace
from marglik.priors.spaces.unconstrained import Unconstrained


@dataclass(frozen=True)
class Points:
    """Some points x of a map, with the log density over them and its gradient."""

    x: Floats
    log_p: Floats
    slopes: Floats
    positions: Floats
    position_slopes: Floats
    stated: Floats  # the user's function

    def __len__(self) -> int:
        return len(self.x)

    def __getitem__(self, rows: Any) -> "Points":
        return Points(*(getattr(self, each.name)[rows] for each in fields(self)))

    @property
    def log_w(self) -> Floats:
        """The importance weights that they would have as the map's own draws."""
        return self.log_p - log_normal(self.x)

    def restore(self, rows: Bools, earlier: "Points") -> None:
        for each in fields(self):
            getattr(self, each.name)[rows] = getattr(earlier, each.name)[rows]


class Density:
    def __init__(self, space: LatentSpace, target: Target) -> None:
        self.space, self.target = space, target
        self.has_prior = not isinstance(space, Unconstrained)

    def slopes_through(self, transport: Map, x: Floats, reach: float) -> Floats:
        """The gradient over the map's points. NaN where they lie out of `reach`."""
        image = transport.forward(x)
        lost = self._hold_back(image.positions, reach)
        slopes = self.target.gradients(image.positions)[1]
        slopes = image.pull_back(slopes - image.positions if self.has_prior else slopes)
        slopes[lost] = np.nan
        return slopes

    def at(self, transport: Map, x: Floats, reach: float, *, strict: bool = False) -> Points:
        """A trajectory can end at absurd values, so only if `strict` is a NaN there an error."""
        image = transport.forward(x)
        positions = image.positions
        lost = self._hold_back(positions, reach)
        stated, slopes = self.target.gradients(positions, "strict" if strict else "lenient")
        log_p = stated + image.log_det()
        if self.has_prior:
            log_p, slopes = log_p + log_normal(positions), slopes - positions
        # Any fixed force keeps a chain exact, so a gradient that fails need not forbid its point.
        slopes[~np.isfinite(np.vecdot(slopes, slopes))] = 0
        log_p[lost | np.isnan(log_p)] = -np.inf
        return Points(x, log_p, image.pull_back(slopes), positions, slopes, stated)

    def _hold_back(self, positions: Floats, reach: float) -> Bools:
        """Keep the user's functions from absurd values, but leave the batch its shape."""
        limit = reach if self.has_prior else np.finfo(float).max
        if not len(positions) or (positions.max() <= limit and positions.min() >= -limit):
            return np.zeros(len(positions), dtype=bool)
        lost = ~((positions.max(axis=1) <= limit) & (positions.min(axis=1) >= -limit))
        positions[lost] = 0 if lost.all() else positions[lost.argmin()]
        return lost


@dataclass(frozen=True)
class Surface:
    """The log density in the coordinates of one chart, for any number of points."""

    density: Density
    chart: Map
    reach: float

    def slopes(self, x: Floats) -> Floats:
        return self.density.slopes_through(self.chart, x, self.reach)

    def at(self, x: Floats) -> Points:
        return self.density.at(self.chart, x, self.reach)


def positions_of(space: LatentSpace, latents: Floats) -> Floats:
    return space.vectors(space.values(latents)) if isinstance(space, Unconstrained) else latents


def as_latents(space: LatentSpace, positions: Floats, stated: Floats) -> tuple[Floats, Floats]:
    """The points and log likelihoods that every engine reports."""
    if not isinstance(space, Unconstrained):
        return positions, stated
    values = space.named(positions)
    return space.to_latent(values), stated - space.log_stand_in(values)
