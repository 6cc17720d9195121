"""Scan rugged coordinates to their resolution, with the rest of the best fit held.

That replaces one component of the fit, such as a planet, by trials all over its prior. Its other
parameters must suit a trial too, so they are bred as the scan goes: each generation's parents are
the best trials of the last. That finds a useful amplitude, keeps a phase varied, and leaves the
other components alone, with no need to know which is which.
"""

from math import prod

import numpy as np
from scipy.special import ndtr

from marglik.arrays import Floats
from marglik.engines.importance.modes.peaks import Peaks
from marglik.engines.importance.proposals.charts import carried
from marglik.engines.importance.searches.ground import Ground
from marglik.engines.importance.searches.resolution import PEAK_SPAN, Axis, latent_of
from marglik.engines.importance.settings import (
    FEWEST_TRIALS_PER_ELEMENT,
    FINE_SCAN,
    TRIALS_PER_ELEMENT,
)
from marglik.engines.weighted.cloud import log_prior
from marglik.numerics.rows import finite_rows
from marglik.numerics.sequences import kronecker

MOST_JOINT_AXES = 3  # no grid in more can be afforded, so further ones are only sampled
FEWEST_TRIALS = 1000
GENERATION = (200, 4000)
PARENT_SHARE = 0.05
SMALLEST_STEP = 0.01  # of a mutation, in prior standard deviations
TRIALS_PER_CANDIDATE = 200
CANDIDATES = (20, 4000)
POLISHING_STEPS = (12, 24)  # for all candidates, then for the better third
RIVAL_DEPTH = 9.0  # nats below the best candidate
FEWEST_CLIMBS, MOST_CLIMBS = 4, 800
FEWEST_AMONG_COMPONENTS = 24
FIRST_WIDTH = 0.05  # of a climber's basis, in prior standard deviations or resolution elements


def n_elements(axes: list[Axis]) -> float:
    """A peak spans several elements along each further axis, so fewer of those need be tried."""
    totals = sorted(axis.total for axis in axes)[::-1][:MOST_JOINT_AXES]
    return prod(totals[:1]) * prod(max(total / PEAK_SPAN, 1.0) for total in totals[1:])


def n_trials(ground: Ground, axes: list[Axis]) -> int:
    """As many as the resolution asks for, or as the budget allows."""
    wanted = max(FEWEST_TRIALS, TRIALS_PER_ELEMENT * max(ground.thoroughness, 1) * n_elements(axes))
    return int(min(wanted, 0.8 * ground.allowance.share * ground.target.calls_left))


def scan(ground: Ground, axes: list[Axis]) -> Peaks:
    trials = n_trials(ground, axes)
    if not ground.affords(FEWEST_TRIALS):
        return ground.peaks[:0]
    ground.allowance.ran_out |= trials < FEWEST_TRIALS_PER_ELEMENT * n_elements(axes)
    breeder = _Breeder(ground, axes)
    size, shift = int(np.clip(trials / 30, *GENERATION)), ground.rng.random(len(axes))
    room = int(np.clip(trials / TRIALS_PER_CANDIDATE, *CANDIDATES))
    points: Floats = np.empty((0, ground.space.ndim))
    scores: Floats = np.empty(0)
    for first in range(0, trials, size):
        fresh, fresh_scores = breeder.generation(kronecker(first, size, shift))
        better = fresh_scores > (scores[-1] if len(scores) == room else -np.inf)
        points, scores = np.vstack([points, fresh[better]]), np.append(scores, fresh_scores[better])
        points, scores = _best_apart(axes, points, scores, room)
    for steps, kept in zip(POLISHING_STEPS, (max(room // 3, 10), MOST_CLIMBS), strict=True):
        for _ in range(steps if len(points) and ground.affords(steps * len(points)) else 0):
            breeder.polish(points, scores)
        points, scores = _best_apart(axes, points, scores, kept)
    ndim = ground.space.ndim
    affordable = trials // (100 * ndim + 4 * ndim**2)
    rivals = (scores > scores.max(initial=-np.inf) - RIVAL_DEPTH).sum()
    # Even a low candidate may gain much once the other components are refitted.
    is_masked = ground.components.groups and n_elements(axes) > FINE_SCAN
    fewest = FEWEST_AMONG_COMPONENTS if is_masked else FEWEST_CLIMBS
    count = max(fewest, affordable // 4, min(rivals, affordable))
    return _climb(ground, axes, points[:count])


class _Breeder:
    """Points are in unsorted coordinates. Those that bear mutation well are mutated more often."""

    def __init__(self, ground: Ground, axes: list[Axis]) -> None:
        self.ground, self.axes, self.columns = ground, axes, [axis.column for axis in axes]
        self.parents = ground.components.unsorted(ground.best_fit[None])
        self.mutated = np.full(ground.space.ndim, 2 / PARENT_SHARE)
        self.survived = np.full(ground.space.ndim, 2.0 * min(1, (3 / ground.space.ndim) ** (1 / 3)))

    def generation(self, positions: Floats) -> tuple[Floats, Floats]:
        rng, size = self.ground.rng, len(positions)
        points = self.parents[rng.integers(len(self.parents), size=size)]
        tolerance = np.minimum(self.survived / (PARENT_SHARE * self.mutated), 1.0)
        chosen = rng.random(points.shape) < np.maximum(tolerance**3 / 2, 0.3 / len(tolerance))
        chosen[:, self.columns] = False
        # Half the mutations are fresh draws from the prior, and half are steps of any size.
        steps = SMALLEST_STEP ** np.maximum(rng.uniform(-1, 1, chosen.sum()), 0)
        points[chosen] = np.sqrt(1 - steps**2) * points[chosen] + steps * rng.normal(
            size=len(steps)
        )
        for axis, position in zip(self.axes, positions.T, strict=True):
            points[:, axis.column] = latent_of(axis.share_at(position))
        log_l = self.ground.log_l_at(points)
        best = np.argsort(-log_l)[: int(PARENT_SHARE * size)]
        if np.isfinite(log_l[best[0]]):
            self.parents = points[best[np.isfinite(log_l[best])]]
            self.mutated += chosen.sum(axis=0)
            self.survived += chosen[best].sum(axis=0)
        return points, log_l + self._log_prior(points)

    def polish(self, points: Floats, scores: Floats) -> None:
        """One random step from each point, kept where it gains."""
        rng, ndim = self.ground.rng, points.shape[1]
        sizes = 0.5 * 0.03 ** rng.random((len(points), 1)) * (rng.random(points.shape) < 2 / ndim)
        moved = points + sizes * rng.normal(size=points.shape)
        for axis in self.axes:
            shares = ndtr(points[:, axis.column])
            reach = axis.spacing(shares) * (rng.random(len(points)) < 0.6)
            moved[:, axis.column] = latent_of(shares + 0.4 * reach * rng.normal(size=len(points)))
        moved_scores = self.ground.log_l_at(moved) + self._log_prior(moved)
        better = moved_scores > scores
        points[better], scores[better] = moved[better], moved_scores[better]

    def _log_prior(self, points: Floats) -> Floats:
        """Along a scanned axis, it is the prior mass of a resolution element that counts."""
        masses = sum(np.log(axis.spacing(ndtr(points[:, axis.column]))) for axis in self.axes)
        return log_prior(np.delete(points, self.columns, axis=1)) + masses


def _best_apart(
    axes: list[Axis], points: Floats, scores: Floats, most: int
) -> tuple[Floats, Floats]:
    """The best points, best first, and only one within a few elements."""
    order = np.argsort(-scores)
    cells = np.zeros(len(order))
    for axis in axes:
        cells = cells * (axis.total + 1) + axis.position_of(ndtr(points[order, axis.column])) // 3
    rows = order[np.sort(np.unique(cells, return_index=True)[1])[:most]]
    return points[rows], scores[rows]


def _climb(ground: Ground, axes: list[Axis], points: Floats) -> Peaks:
    ndim, widths = points.shape[1], np.full(points.shape, FIRST_WIDTH)
    for axis in axes:
        along = points[:, [axis.column]]
        slope = np.exp(-log_prior(along))
        widths[:, axis.column] = np.minimum(
            axis.spacing(ndtr(along[:, 0])) * slope / 4, FIRST_WIDTH
        )
    if not len(points):
        return ground.peaks[:0]
    z, bases = carried(ground.components.sorted, points, widths[:, :, None] * np.eye(ndim))
    usable = finite_rows(z) & finite_rows(bases)
    return ground.climb(z[usable], bases[usable])
