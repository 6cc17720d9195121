"""The local maxima found so far, each with its Laplace approximation."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from marglik.arrays import Bools, Floats
from marglik.engines.contract import Target
from marglik.engines.importance.modes.climbing import Climbers
from marglik.engines.importance.proposals.charts import (
    bounded_chart,
    from_chart,
    tangent_in_chart,
    tangent_in_latent,
    to_chart,
)
from marglik.engines.importance.proposals.proposal import Piece, reach_of
from marglik.engines.weighted.cloud import Cloud, log_prior
from marglik.numerics.gaussians import LOG_2PI, Gaussians
from marglik.numerics.rows import finite_rows
from marglik.numerics.weights import log_sum
from marglik.priors.spaces.space import LatentSpace

Explored = Callable[[Floats, Floats], Bools]  # of latents and their log densities

FIRST_WIDTH = 0.3  # of a climber's basis, in prior standard deviations
CALIBRATION_STEP = 1.5  # widths matched here give the right mass for a cusp as for a Gaussian
NECK_DEPTH = 1e-3
CROWD = 40  # more modes than particles can be relied on to keep
MOST_PEAKS = 1100
PEAK_FLOATS = 4_000_000


@dataclass(frozen=True)
class Peaks:
    """In latent space, most massive first. A climb that did not converge still marks its place."""

    z: Floats
    log_p: Floats
    roots: Floats
    converged: Bools

    @classmethod
    def none(cls, ndim: int) -> "Peaks":
        return cls(np.empty((0, ndim)), np.empty(0), np.empty((0, ndim, ndim)), np.empty(0, bool))

    @property
    def _arrays(self) -> tuple[Any, ...]:
        return self.z, self.log_p, self.roots, self.converged

    def __len__(self) -> int:
        return len(self.z)

    def __getitem__(self, rows: np.ndarray | slice) -> "Peaks":
        return Peaks(*(values[rows] for values in self._arrays))

    def __add__(self, other: "Peaks") -> "Peaks":
        both = Peaks(*map(np.concatenate, zip(self._arrays, other._arrays, strict=True)))
        return both[np.argsort(-both.log_masses, kind="stable")[: self._room]]

    @property
    def _room(self) -> int:
        return min(MOST_PEAKS, PEAK_FLOATS // self.z.shape[1] ** 2 + 1)

    @property
    def is_full(self) -> bool:
        return len(self) == self._room

    def main(self, log_z: float) -> "Peaks":
        """The true peaks that matter in a posterior of this mass, alone or as one of many alike."""
        floor = min(log_z - 5, self.log_masses.max(initial=-np.inf) - 3)
        return self[self.converged & (self.log_masses > floor)]

    @property
    def log_l(self) -> Floats:
        return self.log_p - log_prior(self.z)

    @cached_property
    def log_masses(self) -> Floats:
        return self.log_p + np.linalg.slogdet(self.roots)[1] + 0.5 * self.z.shape[1] * LOG_2PI

    @cached_property
    def log_z(self) -> float:
        return float(log_sum(self.log_masses))

    def towering(self, cloud: Cloud) -> Bools:
        """Which climbers went on rising far above every point, as into the neck of a funnel."""
        ceiling = cloud.log_p.max(initial=-np.inf) + 3 + self.z.shape[1] / 2
        return ~self.converged & (self.log_p > ceiling)

    def tower_over(self, cloud: Cloud) -> bool:
        return bool(self.towering(cloud).any())

    def in_chart(self, space: LatentSpace, chart: Bools) -> Gaussians:
        """The Laplace approximations, weighted by their masses."""
        centres, roots = tangent_in_chart(space, self.z, self.roots, chart)
        return Gaussians.of(self.log_masses, centres, invertible(roots, centres))

    def piece(self, space: LatentSpace) -> Piece:
        """The same, taking uniform parameters as they are unless the peaks feel their edges."""
        widths = np.linalg.norm(self.roots, axis=2)
        interior = np.median(widths * np.maximum(1.0, np.abs(self.z)), axis=0) < 0.3
        thin = np.linalg.cond(self.roots[0] / widths[0, :, None]) > 100
        chart = bounded_chart(space) & (interior | thin) & (np.abs(self.z) < 6).all(axis=0)
        return Piece(chart, (), self.in_chart(space, chart))


def uncovered(space: LatentSpace, peaks: Peaks, pieces: list[Piece], log_z: float) -> Bools:
    """Which peaks stand far above a proposal fitted to a posterior of mass exp(log_z)."""
    if not pieces or not len(peaks):
        return np.ones(len(peaks), bool)
    log_q = log_sum(np.vstack([piece.log_terms(space, peaks.z) for piece in pieces]), axis=0)
    excess = peaks.log_p - log_q - log_z
    # In many dimensions even a good fit misses a peak's height, but it misses like peaks alike.
    alike = peaks.converged & (peaks.log_masses > peaks.log_masses.max() - 3)
    fair = max(0.0, excess[alike].min(initial=np.inf)) + 3
    return (excess > 2.5 + space.ndim / 5) | alike & (excess > fair)


def invertible(roots: Floats, centres: Floats) -> Floats:
    """Replace the roots that rounding has made singular with the smallest that floats resolve."""
    smallest = np.eye(roots.shape[1]) * (1e-10 * np.abs(centres) + 1e-100)[:, None, :]
    return np.where(np.isfinite(np.linalg.slogdet(roots)[1])[:, None, None], roots, smallest)


@dataclass
class Allowance:
    """The share of the remaining calls that a climb may take, and whether one has needed more."""

    share: float
    ran_out: bool = False


def climb(
    space: LatentSpace,
    target: Target,
    starts: Floats,
    known: Peaks,
    allowance: Allowance,
    explored: Explored | None = None,
    bases: Floats | float | None = None,
) -> Peaks:
    """Climb from each start, and return the peaks that are new.

    Climbers borrow the shape of the best known peak, which is quick but draws them toward its
    like. To prevent that, give their first `bases`, or one width for all.
    """
    ndim, limit = space.ndim, target.n_calls + int(allowance.share * target.calls_left)
    if bases is None:
        bases = known.roots[0] if len(known) and known.converged[0] else FIRST_WIDTH
    bases = np.ones((len(starts), 1, 1)) * (bases if np.ndim(bases) else bases * np.eye(ndim))
    # A likelihood is most often simple in its own parameters, but their edges hamper a climber.
    bounded, found = bounded_chart(space), Peaks.none(ndim)
    charts = [bounded, np.zeros(ndim, bool)] if bounded.any() else [bounded]
    for chart in charts:
        y, bases = tangent_in_chart(space, starts, bases, chart)
        climbers = Climbers(space, target, chart, y, invertible(bases, y))
        arrival = _Arrival(known + found, space, chart, explored)
        # A lone climber is cheap, and the others will borrow the shape that it learns.
        iterations = (30 + 2 * min(ndim, 25)) // (1 if len(y) == 1 else 2 * len(charts)) + 6
        arrived = climbers.run(iterations, arrival, limit - target.n_calls)
        allowance.ran_out |= climbers.ran_out
        if climbers.ran_out and len(known):
            arrived |= ~climbers.converged & (climbers.heights < known.log_p.max())
        ended = np.flatnonzero(~arrived & (climbers.converged | (chart is charts[-1])))
        found += _as_peaks(climbers, _distinct(climbers, ended, arrival), limit)
        going = ~arrived & ~climbers.converged
        starts, bases = tangent_in_latent(space, climbers.y[going], climbers.bases[going], chart)
        usable = finite_rows(starts)
        starts, bases = starts[usable], bases[usable]
        bases[~finite_rows(bases)] = 0.1 * FIRST_WIDTH * np.eye(ndim)
        if not len(starts):
            break
    return found


class _Arrival:
    """Tells which points are on explored ground, or on a known peak where its quadratic holds."""

    def __init__(
        self, peaks: Peaks, space: LatentSpace, chart: Bools, explored: Explored | None
    ) -> None:
        self.space, self.chart, self.explored = space, chart, explored
        self.log_p = peaks.log_p[:, None]
        self.gaussians = peaks.in_chart(space, chart) if len(peaks) else None

    def __call__(self, y: Floats, heights: Floats) -> Bools:
        arrived: Any = np.zeros(len(y), bool)
        if self.gaussians is not None:
            drops = self.gaussians.squared_distances(y) / 2
            arrived = _on_slope(drops, self.log_p - heights, y.shape[1]).any(axis=0)
        if self.explored is not None:
            arrived |= self.explored(from_chart(self.space, y, self.chart), heights)
        return arrived


def _on_slope(predicted: Floats, actual: Floats, ndim: int) -> Bools:
    return (predicted < 2 + ndim / 2) & (np.abs(actual - predicted) < 0.1 + 0.35 * predicted)


def _distinct(climbers: Climbers, rows: np.ndarray, arrival: _Arrival) -> list[int]:
    rows = rows[np.isfinite(climbers.heights[rows]) & ~arrival(climbers.y, climbers.heights)[rows]]
    rows, kept = rows[np.argsort(-climbers.heights[rows])], []
    while len(rows):
        top, rows = rows[0], rows[1:]
        kept.append(top)
        basis = invertible(climbers.bases[top, None], climbers.y[top, None])[0]
        drops = (np.linalg.solve(basis, (climbers.y[rows] - climbers.y[top]).T) ** 2).sum(
            axis=0
        ) / 2
        actual = climbers.heights[top] - climbers.heights[rows]
        rows = rows[~_on_slope(drops, actual, len(basis)) & (drops > 0.5)]
    return kept


def _as_peaks(climbers: Climbers, rows: list[int], limit: int) -> Peaks:
    """Match each width to the fall over a typical distance, and return to latent space."""
    space, y, bases = climbers.space, climbers.y[rows], climbers.bases[rows]
    heights, unsure = climbers.heights[rows], np.arange(len(rows))
    for _ in range(3):
        if not len(unsure) or climbers.target.n_calls + 2 * y[unsure].size > limit:
            break
        offsets = CALIBRATION_STEP * bases[unsure].swapaxes(1, 2)
        sides = np.array([y[unsure, None] + offsets, y[unsure, None] - offsets])
        falls = heights[unsure, None] - climbers.height_at(sides, np.array(rows)[unsure])
        stretch = np.clip(CALIBRATION_STEP / np.sqrt(2 * np.maximum(falls, 1e-9)), 0.7, 4).mean(
            axis=0
        )
        longest = np.linalg.norm(bases[unsure] / climbers.unit[:, None], axis=1)
        stretch = np.minimum(stretch, np.maximum(1.0, 1.5 / longest))
        bases[unsure] *= stretch[:, None, :]
        unsure = unsure[stretch.max(axis=1) > 1.5]
    if not len(rows):
        return Peaks.none(space.ndim)
    z, roots = tangent_in_latent(space, y, bases, climbers.chart)
    usable = finite_rows(z) & finite_rows(roots)
    return Peaks(z, heights, invertible(roots, z), climbers.converged[rows])[usable]


def part_way_up(space: LatentSpace, target: Target, peaks: Peaks, below: Floats) -> Peaks:
    """The shape of the posterior most of the way from a point to the highest peak.

    A climber in a bottomless funnel runs out of floats, and loses the shape of the neck.
    """
    chart, top = space.has_natural, peaks.z[[peaks.log_p.argmax()]]
    low, basis = tangent_in_chart(space, below, NECK_DEPTH**2 * np.eye(space.ndim)[None], chart)
    y = (1 - NECK_DEPTH) * to_chart(space, top, chart)[0] + NECK_DEPTH * low
    climbers = Climbers(space, target, chart, y, invertible(basis, y))
    climbers.settle(7)
    z, roots = tangent_in_latent(space, y, climbers.bases, chart)
    usable = np.isfinite(climbers.heights) & finite_rows(roots)
    return Peaks(z, climbers.heights, invertible(roots, z), np.zeros(1, bool))[usable]


def has_slab(
    space: LatentSpace, target: Target, peaks: Peaks, rays: int, rng: np.random.Generator
) -> bool:
    """Does the mass along rays from the first peak rise again, as from a broad base under it?"""
    ratio, rise = 1.5, 1.0
    piece = peaks[:1].piece(space)
    narrowest = np.linalg.svd(peaks.roots[0], compute_uv=False)[-1]
    radii = ratio ** np.arange(1, min(60, 2 + np.log(1 / max(narrowest, 1e-30)) / np.log(ratio)))
    white = rng.standard_normal((rays, 1, space.ndim))
    white *= np.sqrt(space.ndim) / np.linalg.norm(white, axis=2, keepdims=True)
    white = (white * radii[:, None]).reshape(-1, space.ndim)
    z = piece.from_base(space, piece.gaussians.unwhiten(white, np.zeros(len(white), int)))
    z[(np.abs(z) > reach_of(peaks.z)).any(axis=1)] = np.nan
    cloud = Cloud.evaluate(z, target)
    density = cloud.log_p - to_chart(space, cloud.z, piece.chart)[1]
    masses = density.reshape(rays, -1) + space.ndim * np.log(radii)
    rises = masses - np.minimum.accumulate(masses, axis=1) > rise
    return bool((rises & (masses > masses[:, :1] - 25)).any())
