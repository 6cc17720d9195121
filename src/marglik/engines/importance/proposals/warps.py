"""Invertible maps that bring a sample closer to a standard normal.

`forward` returns the mapped rows and the log Jacobian of each; `inverse` undoes it.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from marglik.arrays import Floats, Ints
from marglik.engines.weighted.cloud import log_prior
from marglik.numerics.gaussians import squared_norm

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
        return (x - self.mean) @ self.whitener.T, np.full(len(x), -self.log_volume)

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

    def forward(self, x: Floats) -> tuple[Floats, Floats]:
        y, log_jacobian = x.copy(), np.zeros(len(x))
        for column, knots in zip(self.columns, self.knots, strict=True):
            y[:, column], log_slope = _broken_line(x[:, column], knots, self.levels)
            log_jacobian += log_slope
        return y, log_jacobian

    def inverse(self, y: Floats) -> Floats:
        x = y.copy()
        for column, knots in zip(self.columns, self.knots, strict=True):
            x[:, column] = _broken_line(y[:, column], self.levels, knots)[0]
        return x

    @property
    def n_parameters(self) -> float:
        return len(self.columns) * (len(self.levels) - 2 * TAIL_SEGMENTS - 2)


@dataclass(frozen=True)
class Radial:
    """A monotone broken line on the log radius, for shells, plateaus and jointly heavy tails."""

    knots: Floats
    levels: Floats

    def forward(self, x: Floats) -> tuple[Floats, Floats]:
        log_radius = _log_radius(x)
        mapped, log_slope = _broken_line(log_radius, self.knots, self.levels)
        stretch = mapped - log_radius
        return x * np.exp(stretch)[:, None], x.shape[1] * stretch + log_slope

    def inverse(self, y: Floats) -> Floats:
        return Radial(self.levels, self.knots).forward(y)[0]

    @property
    def n_parameters(self) -> float:
        return len(self.levels) - 2 * TAIL_SEGMENTS


def fit_margins(x: Floats, counts: Floats) -> Margins | None:
    """Straighten those standardised columns that are clearly not normal."""
    levels = _levels(counts.sum())
    columns, all_knots = [], []
    for column, values in enumerate(np.ascontiguousarray(x.T)):
        knots = _knots(values, counts, levels)
        mapped, log_slope = _broken_line(values, knots, levels)
        if _pays(counts @ (log_slope + 0.5 * (values**2 - mapped**2)), levels):
            columns.append(column)
            all_knots.append(knots)
    return Margins(np.array(columns), np.array(all_knots), levels) if columns else None


def fit_radial(x: Floats, counts: Floats) -> Radial | None:
    levels = _levels(counts.sum())
    chi_squared = 2 * special.gammainccinv(x.shape[1] / 2, special.ndtr(-levels))
    radial = Radial(_knots(_log_radius(x), counts, levels), 0.5 * np.log(chi_squared))
    y, log_jacobian = radial.forward(x)
    gain = counts @ (log_jacobian + 0.5 * (squared_norm(x) - squared_norm(y)))
    return radial if _pays(gain, levels) else None


def _log_radius(x: Floats) -> Floats:
    return 0.5 * np.log(squared_norm(x) + 1e-300)


def _pays(gain: Floats | float, levels: Floats) -> bool:
    return bool(gain > KNOT_PENALTY * (len(levels) - 2 * TAIL_SEGMENTS))


def _levels(count: float) -> Floats:
    """Normal scores for the knots: as far out as the sample reaches, then some beyond it."""
    edge = -special.ndtri(min(0.2, POINTS_BEYOND_KNOTS / count))
    beyond = edge + TAIL_SPACING * np.arange(1, TAIL_SEGMENTS + 1)
    return np.concatenate(
        [-beyond[::-1], np.linspace(-edge, edge, 2 + int(count ** (1 / 3))), beyond]
    )


def _knots(values: Floats, counts: Floats, levels: Floats) -> Floats:
    inner = levels[TAIL_SEGMENTS:-TAIL_SEGMENTS]
    order = values.argsort()
    below = (np.cumsum(counts[order]) - counts[order] / 2) / counts.sum()
    quantiles = np.interp(special.ndtr(inner), below, values[order])
    # Repeated points would give a segment no length, and so an infinite density.
    lengths = np.diff(quantiles)
    lengths = np.maximum(lengths, max(0.02 * np.median(lengths), 1e-9))
    growth = np.cumsum(TAIL_GROWTH ** np.arange(1, TAIL_SEGMENTS + 1))
    growth *= TAIL_SPACING / (inner[1] - inner[0])
    knots = quantiles[0] + np.concatenate([[0.0], np.cumsum(lengths)])
    # An abrupt end may only be where the sample has yet to spread, so no tail is very short.
    typical = 0.5 * np.median(lengths)
    low, high = (max(end[0], end[:2].mean(), typical) for end in (lengths, lengths[::-1]))
    return np.concatenate([knots[0] - low * growth[::-1], knots, knots[-1] + high * growth])


def _broken_line(x: Floats, knots: Floats, levels: Floats) -> tuple[Floats, Floats]:
    """Interpolate, continuing the end segments for ever. Also returns the log slope."""
    slopes = (levels[1:] - levels[:-1]) / (knots[1:] - knots[:-1])
    segment = knots[1:-1].searchsorted(x)
    return levels[segment] + slopes[segment] * (x - knots[segment]), np.log(slopes)[segment]
