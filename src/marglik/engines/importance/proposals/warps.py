"""Invertible maps that bring a sample closer to a standard normal.

`forward` returns the mapped rows and the log Jacobian of each; `inverse` undoes it.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from marglik.arrays import Floats, Ints
from marglik.engines.weighted.cloud import log_prior
from marglik.numerics.gaussians import squared_norm
from marglik.numerics.rows import median

POINTS_BEYOND_KNOTS = 6
TAIL_SEGMENTS = 6
TAIL_SPACING = 0.5  # in standard deviations
TAIL_GROWTH = 1.35  # each segment past the data is this much longer than the last
KNOT_PENALTY = 1.5  # nats


@dataclass(frozen=True)
class Affine:
    mean: Floats
    root: Floats
    whitener: Floats
    log_volume: float

    @classmethod
    def of(cls, mean: Floats, root: Floats) -> "Affine":
        return cls(mean, root, np.linalg.inv(root), float(np.linalg.slogdet(root)[1]))

    def forward(self, x: Floats) -> tuple[Floats, Floats]:
        centred = np.subtract(x.T, self.mean[:, None], order="C")
        return (self.whitener @ centred).T, np.full(len(x), -self.log_volume)

    def inverse(self, y: Floats) -> Floats:
        return self.mean + y @ self.root.T

    @property
    def n_parameters(self) -> float:
        return np.count_nonzero(self.root) / 2


@dataclass(frozen=True)
class LogOdds:
    """Turns latent columns into the log odds of their prior quantiles.

    Near zero, that is the log of a scale parameter under almost any prior: what a funnel's neck
    is straight in.
    """

    columns: Ints
    n_parameters: float = 0.0

    def forward(self, x: Floats) -> tuple[Floats, Floats]:
        y, z = x.copy(), x[:, self.columns]
        below, above = special.log_ndtr(z), special.log_ndtr(-z)
        y[:, self.columns] = below - above
        return y, log_prior(z) - (below + above).sum(axis=1)

    def inverse(self, y: Floats) -> Floats:
        x, odds = y.copy(), y[:, self.columns]
        x[:, self.columns] = -np.sign(odds) * special.ndtri_exp(-np.logaddexp(0, np.abs(odds)))
        return x


@dataclass(frozen=True)
class Margins:
    """A monotone broken line for each of some columns."""

    columns: Ints
    knots: Floats
    levels: Floats

    @cached_property
    def _lines(self) -> tuple["_BrokenLines", "_BrokenLines"]:
        return _BrokenLines(self.knots, self.levels), _BrokenLines(self.levels, self.knots)

    def forward(self, x: Floats) -> tuple[Floats, Floats]:
        rows = x.T.copy()
        rows[self.columns], log_slopes = self._lines[0](rows[self.columns])
        return rows.T, log_slopes.sum(axis=0)

    def inverse(self, y: Floats) -> Floats:
        rows = y.T.copy()
        rows[self.columns] = self._lines[1](rows[self.columns])[0]
        return rows.T

    @property
    def n_parameters(self) -> float:
        return len(self.columns) * (len(self.levels) - 2 * TAIL_SEGMENTS - 2)


@dataclass(frozen=True)
class Radial:
    """A monotone broken line on the log radius, for shells, plateaus and jointly heavy tails."""

    knots: Floats
    levels: Floats

    @cached_property
    def _lines(self) -> tuple["_BrokenLines", "_BrokenLines"]:
        return _BrokenLines(self.knots, self.levels), _BrokenLines(self.levels, self.knots)

    def forward(self, x: Floats) -> tuple[Floats, Floats]:
        return _stretched(x, self._lines[0])

    def inverse(self, y: Floats) -> Floats:
        return _stretched(y, self._lines[1])[0]

    @property
    def n_parameters(self) -> float:
        return len(self.levels) - 2 * TAIL_SEGMENTS


def fit_margins(x: Floats, counts: Floats) -> Margins | None:
    """Straighten those standardised columns that are clearly not normal."""
    levels, (values, weights) = _levels(counts.sum()), _in_order(x.T, counts)
    knots = _knots(values, weights, levels)
    mapped, log_slopes = _BrokenLines(knots, levels)(values)
    gains = np.einsum("cn,cn->c", weights, log_slopes + 0.5 * (values**2 - mapped**2))
    columns = np.flatnonzero(gains > _price(levels))
    return Margins(columns, knots[columns], levels) if len(columns) else None


def fit_radial(x: Floats, counts: Floats) -> Radial | None:
    levels, (values, weights) = _levels(counts.sum()), _in_order(_log_radius(x)[None], counts)
    chi_squared = 2 * special.gammainccinv(x.shape[1] / 2, special.ndtr(-levels))
    radial = Radial(_knots(values, weights, levels)[0], 0.5 * np.log(chi_squared))
    mapped, log_slopes = _BrokenLines(radial.knots, radial.levels)(values)
    gains = (
        x.shape[1] * (mapped - values)
        + log_slopes
        + 0.5 * (np.exp(2 * values) - np.exp(2 * mapped))
    )
    return radial if np.vdot(weights, gains) > _price(levels) else None


def _stretched(x: Floats, line: "_BrokenLines") -> tuple[Floats, Floats]:
    log_radius = _log_radius(x)
    (mapped,), (log_slope,) = line(log_radius[None])
    stretch = mapped - log_radius
    return x * np.exp(stretch)[:, None], x.shape[1] * stretch + log_slope


def _log_radius(x: Floats) -> Floats:
    return 0.5 * np.log(squared_norm(x) + 1e-300)


def _price(levels: Floats) -> float:
    return KNOT_PENALTY * (len(levels) - 2 * TAIL_SEGMENTS)


def _levels(count: float) -> Floats:
    """Normal scores for the knots: as far out as the sample reaches, then some beyond it."""
    edge = -special.ndtri(min(0.2, POINTS_BEYOND_KNOTS / count))
    beyond, gaps = edge + TAIL_SPACING * np.arange(1, TAIL_SEGMENTS + 1), 1 + int(count ** (1 / 3))
    return np.concatenate([-beyond[::-1], edge * (2 / gaps * np.arange(gaps + 1) - 1), beyond])


def _in_order(rows: Floats, counts: Floats) -> tuple[Floats, Floats]:
    """Each row sorted, and the counts that go with it."""
    rows = np.ascontiguousarray(rows)
    order = rows.argsort(axis=1)
    return rows.take(order + len(counts) * np.arange(len(rows))[:, None]), counts.take(order)


def _knots(values: Floats, counts: Floats, levels: Floats) -> Floats:
    """For each sorted row."""
    inner, below = levels[TAIL_SEGMENTS:-TAIL_SEGMENTS], counts.cumsum(axis=1)
    wanted = special.ndtr(inner) * below[0, -1]
    pairs = zip(below - counts / 2, values, strict=True)
    quantiles = np.array([np.interp(wanted, *pair) for pair in pairs])
    lengths = quantiles[:, 1:] - quantiles[:, :-1]
    typical = np.maximum(median(lengths)[:, None], 1e-9)
    # Repeated points would give a segment no length, and so an infinite density.
    lengths = np.maximum(lengths, np.maximum(0.02 * typical, 1e-9))
    growth = TAIL_GROWTH ** np.arange(1, TAIL_SEGMENTS + 1) * (TAIL_SPACING / (inner[1] - inner[0]))
    # An abrupt end may only be where the sample has yet to spread, so no tail is very short.
    last, next_to_last = lengths[:, [0, -1]], lengths[:, [1, -2]]
    ends = np.maximum(np.maximum(last, (last + next_to_last) / 2), typical / 2)
    low = quantiles[:, :1] - ends[:, :1] * growth.cumsum()[::-1]
    rest = np.concatenate([quantiles[:, :1], lengths, ends[:, 1:] * growth], axis=1)
    return np.concatenate([low, rest.cumsum(axis=1)], axis=1)


class _BrokenLines:
    """Interpolates each row on a line of its own, whose end segments continue for ever."""

    def __init__(self, knots: Floats, levels: Floats) -> None:
        knots, levels = np.broadcast_arrays(np.atleast_2d(knots), levels)
        self.joints, self.knots, self.levels = (
            knots[:, 1:-1],
            knots[:, :-1].copy(),
            levels[:, :-1].copy(),
        )
        self.slopes = (levels[:, 1:] - self.levels) / (knots[:, 1:] - self.knots)
        self.log_slopes = np.log(self.slopes)
        self.firsts = self.slopes.shape[1] * np.arange(len(knots))[:, None]

    def __call__(self, rows: Floats) -> tuple[Floats, Floats]:
        """The mapped rows, and the log slopes."""
        segments = np.empty(rows.shape, np.intp)
        for i, joints in enumerate(self.joints):
            segments[i] = joints.searchsorted(rows[i])
        segments += self.firsts
        mapped = rows - self.knots.take(segments)
        mapped *= self.slopes.take(segments)
        mapped += self.levels.take(segments)
        return mapped, self.log_slopes.take(segments)
