"""Which coordinates the likelihood is rugged along, and how finely.

Noise in the data puts a ripple on log L wherever a template is moved across them, whether or not
there is a signal. So the width of a period's or a position's peaks is known before any is found.
"""

from dataclasses import dataclass
from itertools import combinations

import numpy as np
from scipy.special import ndtr, ndtri

from marglik.arrays import Floats, Ints
from marglik.engines.importance.searches.ground import Ground

RUGGED_MAXIMA = 3  # on one slice
RIPPLE = 0.3  # nats; anything less is no peak, and may be a solver's noise
ROUNDING = 2e-6  # of log L, which may be in single precision
CELLS, PROBES = 8, 12  # equal shares of a prior, and the places tried in each
SPACINGS = 0.1 * 3.0 ** -np.arange(16)  # shares of a prior
PLATEAU = 0.4  # a ripple's second difference reaches this much of its limit in about one radian
# From one spacing to the next they grow ninefold if log L is smooth, but as a random walk if it has
# steps, as under a box. Such a ripple is wider when it reaches the plateau.
STEPPED_GROWTH, STEPPED_REACH = 3.5, 1.5
LINK_TRIALS = 12
LINK_DISTANCE = (4, 12)  # resolution elements
BASIN_PROBES = 300
BROAD_BASIN = 1 / 6  # of a prior
MEASURED_BASIN = 3 / BASIN_PROBES
PEAK_SPAN = 2.2  # elements
EDGE = 1e-9


@dataclass(frozen=True)
class Axis:
    """A rugged coordinate, and its resolution elements in equal shares of its prior."""

    column: int
    elements: Floats

    @property
    def total(self) -> float:
        return float(self.elements.sum())

    def spacing(self, shares: Floats) -> Floats:
        """The share of the prior that one element takes up, at these places."""
        cells = np.minimum(shares * len(self.elements), len(self.elements) - 1).astype(int)
        return 1 / (len(self.elements) * self.elements[cells])

    def at_most(self, total: float) -> "Axis":
        return Axis(self.column, self.elements * min(1.0, total / self.total))

    def share_at(self, position: Floats) -> Floats:
        """The place in the prior that has this fraction of the elements below it."""
        edges = np.append(0, self.elements.cumsum()) / self.total
        return np.interp(position, edges, np.linspace(0, 1, len(edges)))

    def position_of(self, shares: Floats) -> Floats:
        """How many elements lie below these places."""
        edges = np.append(0, self.elements.cumsum())
        return np.interp(shares, np.linspace(0, 1, len(edges)), edges)


def latent_of(shares: Floats) -> Floats:
    return ndtri(np.clip(shares, EDGE, 1 - EDGE))


def rugged_axes(ground: Ground, poor_fits: Floats, n_points: int) -> tuple[Axis, ...]:
    """Slice through the best fit, and through poor ones, in which no component is switched off."""
    bases = ground.components.unsorted(np.vstack([ground.best_fit, poor_fits]))
    if not ground.affords(len(bases) * ground.space.ndim * n_points):
        return ()
    axes = []
    for column in range(ground.space.ndim):
        places = np.arange(n_points) + ground.rng.random((len(bases), n_points))
        log_l = _along(ground, bases[:, None], column, places / n_points)
        inner, sides = log_l[:, 1:-1], np.maximum(log_l[:, :-2], log_l[:, 2:])
        if (inner - sides > _least(inner)).sum(axis=1).max() >= RUGGED_MAXIMA:
            axes.append(Axis(column, _elements(ground, bases, column)))
    return tuple(axes)


def _least(log_l: Floats) -> Floats:
    return RIPPLE + ROUNDING * np.abs(log_l)


def _along(ground: Ground, bases: Floats, column: int, shares: Floats) -> Floats:
    points = np.broadcast_to(bases, (*shares.shape, ground.space.ndim)).copy()
    points[..., column] = latent_of(shares)
    return ground.log_l_at(points)


def _elements(ground: Ground, bases: Floats, column: int) -> Floats:
    """Second differences grow with their spacing until it passes a ripple's width."""
    cells, bases = np.tile(np.arange(CELLS), len(bases)), np.repeat(bases, CELLS, axis=0)[:, None]
    places = (cells[:, None] + ground.rng.random((len(cells), PROBES))) / CELLS
    sizes, going = np.zeros((len(SPACINGS), len(cells))), np.ones(len(cells), bool)
    if not ground.affords(3 * places.size):
        return np.ones(CELLS)
    middle = _along(ground, bases, column, places)
    least = _least(np.where(np.isfinite(middle), middle, 0.0)).mean(axis=1)
    for size, spacing in zip(sizes, SPACINGS, strict=True):
        if not going.any() or not ground.affords(2 * PROBES * going.sum()):
            break
        ends = places[going] + np.array([-spacing, spacing])[:, None, None]
        bends = np.abs(_along(ground, bases[going], column, ends).sum(axis=0) - 2 * middle[going])
        usable = np.isfinite(bends) & (ends[0] > 0) & (ends[1] < 1)
        size[going] = np.where(usable, bends, 0.0).sum(axis=1) / np.maximum(usable.sum(axis=1), 1)
        going &= (size > least) | (spacing == SPACINGS[0])
    widths = np.array([_ripple_width(*each) for each in zip(sizes.T, least, strict=True)])
    seen = [each[np.isfinite(each)] for each in widths.reshape(-1, CELLS).T]
    widths = np.array([np.exp(np.log(w).mean()) if len(w) else SPACINGS[0] for w in seen])
    # A running median mends a cell's bad luck and keeps a trend.
    widths[1:-1] = np.median([widths[:-2], widths[1:-1], widths[2:]], axis=0)
    return 1 / (CELLS * widths)


def _ripple_width(sizes: Floats, least: float) -> float:
    """The finest spacing beyond which the sizes level off, or NaN."""
    for i in range(len(sizes) - 1, 0, -1):
        level = PLATEAU * sizes[max(i - 3, 0) : i].max()
        if sizes[i] > max(least, level):
            finer, finest = np.append(sizes, [0.0, 0.0])[i + 1 : i + 3] + 1e-300
            is_stepped = finer < STEPPED_GROWTH * finest
            reach = np.clip((level / finer) ** (2 if is_stepped else 0.5), 1, 3)
            return float(SPACINGS[i] / 3 * reach * (STEPPED_REACH if is_stepped else 1))
    return np.nan


def linked_axes(ground: Ground, axes: tuple[Axis, ...]) -> tuple[tuple[Axis, ...], list[Ints]]:
    """The sets of axes that must be right together, as a source's x and y, by index.

    Two are linked if the best fit's peak along one is gone once the other is moved off its own.
    An axis along which half of the signal survives over a broad basin, as a phase, needs no link:
    the trials in each element of the other will cover it. If its basin is narrower,
    it is given just the elements that make up the difference. So the axes are returned too.
    """
    pairs = [
        (i, j)
        for i, j in combinations(range(len(axes)), 2)
        if not ground.components.are_apart(axes[i].column, axes[j].column)
    ]
    if not pairs or not ground.affords(len(pairs) * LINK_TRIALS + 2 * len(axes) * BASIN_PROBES):
        return axes, []
    base, rng = ground.components.unsorted(ground.best_fit[None])[0], ground.rng
    shifts = np.zeros((len(axes), LINK_TRIALS, len(base)))
    for shift, axis in zip(shifts, axes, strict=True):
        here = ndtr(base[[axis.column]])
        away = np.minimum(rng.uniform(*LINK_DISTANCE, LINK_TRIALS) * axis.spacing(here), 0.5)
        moved = here + away * rng.choice([-1, 1], LINK_TRIALS)
        moved = np.where((moved > 0) & (moved < 1), moved, 2 * here - moved)
        shift[:, axis.column] = latent_of(moved) - base[axis.column]
    first, second = np.transpose(pairs)
    top, alone = ground.log_l_at(base[None])[0], np.median(ground.log_l_at(base + shifts), axis=1)
    both = np.median(ground.log_l_at(base + shifts[first] + shifts[second]), axis=1)
    falls = np.minimum(top - alone[first], top - alone[second])
    further = np.minimum(alone[first], alone[second]) - both
    places = (np.arange(BASIN_PROBES) + rng.random()) / BASIN_PROBES
    slices = top - np.array([_along(ground, base, axis.column, places) for axis in axes])
    basins = np.transpose(
        [
            (slices[i] < (top - alone[j])[:, None] / 2).mean(axis=1)
            for i, j in ((first, second), (second, first))
        ]
    )
    labels, coarse = np.arange(len(axes)), list(axes)
    linked = (further < falls / 2) & (basins.max(axis=1) < BROAD_BASIN)
    for pair, basin in zip(np.array(pairs)[linked], basins[linked], strict=True):
        labels[labels == labels[pair[1]]] = labels[pair[0]]
        if basin.max() >= MEASURED_BASIN:
            broader, elements = pair[basin.argmax()], 1 + 1 / basin.max() - 1 / BROAD_BASIN
            coarse[broader] = axes[broader].at_most(PEAK_SPAN * elements)
    sets = [rows for label in set(labels) if len(rows := np.flatnonzero(labels == label)) > 1]
    return tuple(coarse), list(sets)
