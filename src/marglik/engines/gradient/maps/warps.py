"""Monotone maps of single coordinates, which give a normal variable another shape.

Each gives its values, their slopes, and the slopes of the logs of those slopes.
"""

from dataclasses import dataclass

import numpy as np
from scipy import optimize, special

from marglik.arrays import Floats

KNOTS = np.array([-2.7, -1.6, -0.5, 0.5, 1.6, 2.7])
LEAST_SLOPE, SMOOTHING = 0.1, 2.0
# A hub's tails are made this much longer than the draws show, so that later draws probe beyond.
TAIL_STRETCH = 1.6
BISECTIONS, FARTHEST = 60, 1e6

SKEW_WIDTH = 6.0  # the squared distance at which the bend turns from a parabola into a line
SKEW_CENTRE = 2.634  # the mean of sqrt(SKEW_WIDTH + x^2), so that a skew leaves the mean alone
STRONGEST_SKEW = 0.7


@dataclass(frozen=True)
class Margins:
    """For each hub, a line whose slope changes smoothly at each knot."""

    offsets: Floats
    slopes: Floats
    bends: Floats  # (hubs, knots)

    @classmethod
    def fit(cls, hubs: Floats, weights: Floats) -> "Margins":
        """Match the quantiles of standardised draws, with slopes that stay positive."""
        # From the slopes of the stretches between knots to the line's slope and its bends.
        stretches = np.eye(len(KNOTS) + 1)
        to_terms = 0.5 * np.vstack([stretches[0] + stretches[-1], np.diff(stretches, axis=0)])
        fitted = np.zeros((hubs.shape[1], 1 + len(stretches)))
        for row, draws in zip(fitted, hubs.T, strict=True):
            order = np.argsort(draws)
            scores = special.ndtri(np.cumsum(weights[order]) - weights[order] / 2)
            terms = np.column_stack([scores, np.hypot(1, scores[:, None] - KNOTS)])
            design = (terms - terms.mean(axis=0)) @ to_terms
            excess = draws[order] - draws.mean() - LEAST_SLOPE * design.sum(axis=1)
            # Few draws lie past the outer knots, so each stretch leans on its neighbours.
            design = np.vstack([design, SMOOTHING * np.diff(stretches, axis=0)])
            slopes = LEAST_SLOPE + optimize.nnls(design, np.pad(excess, (0, len(KNOTS))))[0]
            slopes[[0, -1]] = TAIL_STRETCH * np.maximum(slopes[[0, -1]], slopes[[1, -2]])
            row[1:] = to_terms @ slopes
            row[0] = weights[order] @ (draws[order] - terms @ row[1:])
        return cls(fitted[:, 0], fitted[:, 1], fitted[:, 2:])

    def forward(self, x: Floats) -> tuple[Floats, Floats, Floats]:
        past = x[:, :, None] - KNOTS
        squares = 1 + past * past
        rates = self.bends / np.sqrt(squares)
        slope = self.slopes + (rates * past).sum(axis=2)
        value = self.offsets + self.slopes * x + (rates * squares).sum(axis=2)
        return value, slope, (rates / squares).sum(axis=2) / slope

    def inverse(self, values: Floats) -> Floats:
        x, width = np.zeros(values.shape), FARTHEST
        for _ in range(BISECTIONS):
            width /= 2
            x += np.where(self.forward(x)[0] < values, width, -width)
        return x


@dataclass(frozen=True)
class Skews:
    """One gentle bend for each coordinate, as counts and yes/no data give to a group's effect."""

    bends: Floats

    @classmethod
    def fit(cls, x: Floats, slopes: Floats) -> "Skews":
        """By score matching to first order, from nearly standard draws and their gradients."""
        root = np.sqrt(SKEW_WIDTH + x * x)
        effect = root - SKEW_CENTRE + (x * x - SKEW_WIDTH / root**2) / root
        bends = ((x + slopes) * effect).sum(axis=0) / (effect * effect).sum(axis=0)
        return cls(bends.clip(-STRONGEST_SKEW, STRONGEST_SKEW))

    @property
    def gain(self) -> float:
        """About how much it takes from the variance of the log weights."""
        return float(self.bends @ self.bends / (SKEW_WIDTH + 3))

    def forward(self, x: Floats) -> tuple[Floats, Floats, Floats]:
        squares = x * x
        squares += SKEW_WIDTH
        rate = self.bends / np.sqrt(squares)
        slope = rate * x
        slope += 1
        value = rate * squares
        value += x
        value -= SKEW_CENTRE * self.bends
        squares *= slope
        rate *= SKEW_WIDTH
        rate /= squares
        return value, slope, rate

    def inverse(self, values: Floats) -> Floats:
        shifted, rest = values + SKEW_CENTRE * self.bends, 1 - self.bends**2
        return (shifted - self.bends * np.sqrt(shifted**2 + SKEW_WIDTH * rest)) / rest
