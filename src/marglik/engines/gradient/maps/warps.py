"""Monotone maps of single coordinates, which give a normal variable another shape."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import optimize, special

from marglik.arrays import Floats
from marglik.engines.gradient import loops
from marglik.engines.gradient.loops import SKEW_WIDTH
from marglik.engines.gradient.maps.image import Image

KNOTS = np.array([-2.7, -1.6, -0.5, 0.5, 1.6, 2.7])
LEAST_SLOPE, SMOOTHING = 0.1, 2.0
# A hub's tails are made this much longer than the draws show, so that later draws probe beyond.
TAIL_STRETCH = 1.6
GRID, NEWTON_STEPS = np.sinh(np.linspace(-4, 4, 65)), 4

SKEW_CENTRE = 2.634  # the mean of sqrt(SKEW_WIDTH + x^2), so that a skew leaves the mean alone
STRONGEST_SKEW, SKEW_SWEEPS = 0.7, 2
WORTHWHILE_SKEW = 0.1  # of the variance of the log weights
FACTORS_IN_A_LOG = 64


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
        """The values, their slopes, and the slopes of the logs of those."""
        past = x[:, :, None] - KNOTS
        squares = 1 + past * past
        rates = self.bends / np.sqrt(squares)
        slope = self.slopes + (rates * past).sum(axis=2)
        value = self.offsets + self.slopes * x + (rates * squares).sum(axis=2)
        return value, slope, (rates / squares).sum(axis=2) / slope

    def inverse(self, values: Floats) -> Floats:
        table = self.forward(np.tile(GRID[:, None], len(self.slopes)))[0]
        x = np.empty(values.shape)
        for hub, column in enumerate(table.T):
            x[:, hub] = np.interp(values[:, hub], column, GRID)
        for _ in range(NEWTON_STEPS):
            reached, slope, _ = self.forward(x)
            x += (values - reached) / slope
        return x


@dataclass(frozen=True)
class Skews:
    """A shift, a scale and one bend for each coordinate, as counts give to a group's effect."""

    shifts: Floats
    scales: Floats
    bends: Floats

    @classmethod
    def fit(cls, values: Floats, slopes: Floats) -> tuple["Skews | None", float]:
        """By score matching, from nearly standard draws and their gradients.

        None if they would not repay their arithmetic. Also the usual squared miss that is left.
        """
        size = values.shape[1]
        skews, x, pulls = cls(np.zeros(size), np.ones(size), np.zeros(size)), values, slopes
        for _ in range(SKEW_SWEEPS):
            misses, centred = x + pulls, x - x.mean(axis=0)
            stiffness = -_mean(centred * pulls) / _mean(centred * centred)
            stiffness = np.nan_to_num(stiffness, nan=1).clip(1 / 9, 9)
            shifts = _mean(x) + _mean(pulls) / stiffness
            square = SKEW_WIDTH + x * x
            effect = (2 * square - SKEW_WIDTH - SKEW_WIDTH / square) / np.sqrt(square)
            effect -= effect.mean(axis=0)
            bends = _mean(misses * effect) / _mean(effect * effect) / np.maximum(stiffness, 1)
            skews = cls(
                skews.shifts + skews.scales * shifts,
                skews.scales / np.sqrt(stiffness),
                (skews.bends + np.nan_to_num(bends).clip(-0.4, 0.4)).clip(
                    -STRONGEST_SKEW, STRONGEST_SKEW
                ),
            )
            gain = skews.shifts @ skews.shifts + 2 * np.square(np.log(skews.scales)).sum()
            if not gain + skews.bends @ skews.bends / (SKEW_WIDTH + 3) > WORTHWHILE_SKEW:
                return None, _usual_miss(values, slopes)
            x = skews.inverse(values.astype(float))
            x, pulls = x.astype(np.float32), skews.forward(x).pull_back(slopes.copy())
        return skews, _usual_miss(x, pulls)

    @cached_property
    def _terms(self) -> Floats:
        bends = self.scales * self.bends
        return np.array([self.shifts - SKEW_CENTRE * bends, self.scales, bends])

    def forward(self, x: Floats) -> Image:
        """Of the first columns."""
        values, slopes, bends = np.empty((3, len(x), len(self.shifts)))
        loops.skew(np.ascontiguousarray(x), self._terms, values, slopes, bends)

        def log_det() -> Floats:
            starts = np.arange(0, slopes.shape[1], FACTORS_IN_A_LOG)
            return np.log(np.multiply.reduceat(slopes, starts, axis=1)).sum(axis=1)

        def pull_back(given: Floats) -> Floats:
            given *= slopes
            given += bends
            return given

        return Image(values, log_det, pull_back)

    def inverse(self, values: Floats) -> Floats:
        shifted, rest = (values - self._terms[0]) / self.scales, 1 - self.bends**2
        return (shifted - self.bends * np.sqrt(shifted**2 + SKEW_WIDTH * rest)) / rest


def _mean(values: Floats) -> Floats:
    return values.mean(axis=0).astype(float)


def _usual_miss(x: Floats, slopes: Floats) -> float:
    return float(np.nan_to_num(np.median(np.square(x + slopes).mean(axis=1)), nan=np.inf))
