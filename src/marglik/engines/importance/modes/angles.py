"""Turn each angle so that the two ends of its prior meet where the posterior is thinnest.

A peak that lies across those ends is otherwise in two pieces, far apart. A turn shifts a
coordinate's prior quantile round the unit circle, which changes neither the prior nor the evidence.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import ndtr, ndtri

from marglik.arrays import Floats, Ints
from marglik.engines.contract import Target
from marglik.engines.importance.modes.peaks import Peaks
from marglik.engines.importance.proposals.charts import bounded_chart, carried
from marglik.engines.weighted.cloud import Cloud, log_prior
from marglik.numerics.weights import log_sum
from marglik.priors.spaces.space import LatentSpace

PROBES = np.array([-6.0, 6.0, -0.3])  # latents: the two ends, and somewhere between
CLOSURE = 1e-4  # how nearly log L agrees at the ends, relative to its change between them
SEAMS = np.arange(64) / 64
MARGIN = 2.0  # widths are stretched by this, since Laplace's approximation has thin tails
CLEAR = -8.0  # the log of a density at the ends, relative to the peaks', that does no harm
EDGE = 1e-16


@dataclass(frozen=True)
class Turn:
    columns: Ints
    shifts: Floats

    @classmethod
    def none(cls) -> "Turn":
        return cls(np.empty(0, int), np.empty(0))

    @property
    def back(self) -> "Turn":
        return Turn(self.columns, -self.shifts)

    def __call__(self, z: Floats) -> Floats:
        if not len(self.columns):
            return z
        z = z.copy()
        shares = (ndtr(z[:, self.columns]) + self.shifts) % 1
        z[:, self.columns] = ndtri(np.clip(shares, EDGE, 1 - EDGE))
        return z

    def cloud(self, cloud: Cloud) -> Cloud:
        return replace(cloud, z=self(cloud.z))

    def peaks(self, peaks: Peaks) -> Peaks:
        if not len(self.columns):
            return peaks
        z, roots = carried(self, peaks.z, peaks.roots)
        return Peaks(z, peaks.log_l + log_prior(z), roots, peaks.converged)


@dataclass(frozen=True)
class TurnedTarget:
    """The likelihood of turned latents, with the budget of the target that it wraps."""

    target: Target
    turn: Turn

    def __call__(self, points: Floats) -> Floats:
        return self.target(self.turn.back(points))

    def __getattr__(self, name: str) -> Any:
        return getattr(self.target, name)


def best_turn(space: LatentSpace, target: Target, modes: Peaks) -> Turn:
    """An angle is known by its likelihood, which is the same at both ends of a bounded prior."""
    columns = np.flatnonzero(bounded_chart(space))
    if not len(modes) or 30 * len(columns) > target.calls_left:
        return Turn.none()
    latents = modes.z[:, columns]
    widths = np.linalg.norm(modes.roots[:, columns], axis=2) * np.exp(log_prior(latents[..., None]))
    apart = (SEAMS[:, None, None] - ndtr(latents) + 0.5) % 1 - 0.5
    terms = (modes.log_masses - modes.log_z)[:, None] - 0.5 * (apart / (MARGIN * widths)) ** 2
    densities = log_sum(terms, axis=1)
    crowded = (densities[0] > CLEAR) & (densities.argmin(axis=0) > 0)
    columns, seams = columns[crowded], SEAMS[densities.argmin(axis=0)][crowded]
    if not len(columns):
        return Turn.none()
    z = np.tile(modes.z[0], (len(columns), len(PROBES), 1))
    z[np.arange(len(columns)), :, columns] = PROBES
    low, high, between = target(z.reshape(-1, space.ndim)).reshape(-1, len(PROBES)).T
    closed = np.abs(high - low) < CLOSURE * np.abs(between - low)
    return Turn(columns[closed], -seams[closed])
