"""The families with parameters of their own: negative binomial, ordinal and Student-t."""

import copy
from itertools import pairwise
from typing import Any, Self

import numpy as np
from scipy import special

from marglik.arrays import Floats, Values
from marglik.errors import InputError
from marglik.models._regression.design import INTERCEPT, Design
from marglik.models._regression.gaussian import level_and_spread
from marglik.models._regression.links import LINKS, Link, Logistic, Poisson, expit, log_expit
from marglik.models._regression.noise import Noise
from marglik.models._regression.priors import CUTPOINTS, LEVEL_WIDTH, Choices
from marglik.priors import Gamma, LogUniform, Normal, Ordered

DISPERSION, NOISE_DF = "dispersion", "noise_df"
CUTPOINTS_AT_MEANS = "cutpoints_at_means"
# The root of the dispersion, a coefficient of variation, is then half-normal with scale 2.
DISPERSION_SHAPE, DISPERSION_RATE = 0.5, 1 / 8
LEAST_DISPERSION = 1e-30
# From Cauchy to all but normal. Below 1, a minority of equal values could take all the evidence.
LEAST_DF, MOST_DF = 1, 100


def link_for(design: Design, choices: Choices) -> Link:
    if choices.family in LINKS:
        return LINKS[choices.family]
    own = {"negative-binomial": NegativeBinomial, "ordinal": Ordinal, "student-t": StudentT}
    return own[choices.family](design, choices)


class _WithParameters(Link):
    values: Values

    def at(self, values: Values) -> Self:
        link = copy.copy(self)
        link.values = values
        return link


class NegativeBinomial(_WithParameters):
    """Counts whose variance is mean + dispersion * mean^2."""

    def __init__(self, design: Design, choices: Choices) -> None:
        default = Gamma(DISPERSION_SHAPE, rate=DISPERSION_RATE)
        self.priors = {DISPERSION: choices.positive(DISPERSION) or default}

    def mean(self, eta: Floats) -> Floats:
        return Poisson().mean(eta)

    def log_terms(self, eta: Floats, y: Floats) -> Floats:
        size = self._size(eta)
        return y * eta + (y + size) * log_expit(np.log(size) - eta)

    def constant(self, y: Floats, counts: Floats) -> Any:
        size = self._size(y[None])
        # The beta function keeps its digits as the size grows toward the Poisson limit.
        return -(special.betaln(y + 1, size) + np.log(y + size) + y * np.log(size)) @ counts

    def slope_and_weight(self, eta: Floats, y: Floats) -> tuple[Floats, Floats]:
        size = self._size(eta)
        share = expit(eta - np.log(size))
        return y - (y + size) * share, (y + size) * share * (1 - share)

    def gradient(self, eta: Floats, y: Floats, weights: Floats) -> Values:
        size, mean = self._size(eta), np.exp(eta)
        by_size = special.digamma(y + size) - special.digamma(size) - np.log1p(mean / size)
        by_size += (mean - y) / (mean + size)
        near_poisson = (np.square(y - mean) - y) / 2  # where those terms cancel to rounding
        slope = np.where(size > 1e5 * (1 + y + mean), near_poisson, -by_size * size**2)
        return {DISPERSION: slope @ weights}

    def typical_weight(self, level: float, y: Floats) -> Floats:
        return (y + 0.2) / (1 + y / 3)  # at a dispersion of a third

    def _size(self, like: Floats) -> Floats:
        return _along(1 / np.maximum(self.values[DISPERSION], LEAST_DISPERSION), like)


class Ordinal(_WithParameters):
    """Proportional odds (McCullagh 1980). `y` numbers the levels from 0."""

    scale = Logistic.scale

    def __init__(self, design: Design, choices: Choices) -> None:
        self.scores, self.levels = np.unique(design.response.values), design.response.levels
        stated = choices.stated(CUTPOINTS)
        self.name = CUTPOINTS if stated else CUTPOINTS_AT_MEANS
        default = Normal(design.response.mean(design.offset), LEVEL_WIDTH * self.scale)
        self.priors = {self.name: Ordered(stated or default, len(self.scores) - 1)}

    def mean(self, eta: Floats) -> Floats:
        above = (expit(eta - _along(cut, eta)) for cut in self.values[self.name].T)
        steps = zip(np.diff(self.scores), above, strict=True)
        return self.scores[0] + sum(step * chance for step, chance in steps)

    def log_terms(self, eta: Floats, y: Floats) -> Floats:
        low, high = self._bounds(y)
        return log_expit(eta - low) + log_expit(high - eta)

    def constant(self, y: Floats, counts: Floats) -> Any:
        low, high = self._bounds(y)
        return np.log(-np.expm1(low - high)) @ counts

    def slope_and_weight(self, eta: Floats, y: Floats) -> tuple[Floats, Floats]:
        low, high = self._bounds(y)
        below, above = expit(low - eta), expit(eta - high)
        return below - above, below * (1 - below) + above * (1 - above)

    def gradient(self, eta: Floats, y: Floats, weights: Floats) -> Values:
        low, high = self._bounds(y)
        by_gap = 1 / np.expm1(high - low)
        counts = weights[:, None] * (y[:, None] == np.arange(len(self.scores)))
        by_high, by_low = expit(eta - high) + by_gap, -expit(low - eta) - by_gap
        return {self.name: by_high @ counts[:, :-1] + by_low @ counts[:, 1:]}

    def typical_weight(self, level: float, y: Floats) -> Floats:
        return np.full(len(y), 0.25)  # The most, with many levels, is a third.

    def derived(self, coefficients: Values) -> Values:
        cuts = self.values[self.name] - coefficients.pop(INTERCEPT)[:, None]
        names = (f"{low}|{high}" for low, high in pairwise(self.levels))
        return coefficients | dict(zip(names, cuts.T, strict=True))

    def _bounds(self, y: Floats) -> tuple[Floats, Floats]:
        cuts = self.values[self.name]
        ends = np.full((len(cuts), 1), np.inf)
        cuts, at = np.hstack([-ends, cuts, ends]), y.astype(int)
        return cuts.take(at, axis=1), cuts.take(at + 1, axis=1)


class StudentT(_WithParameters):
    """Noise with heavy tails, whose scale goes by the name of the gaussian family's sd."""

    def __init__(self, design: Design, choices: Choices) -> None:
        response = design.response
        _, self.scale = level_and_spread(design)
        self.noise = Noise.chosen(choices, self.scale)
        df = choices.positive(NOISE_DF) or LogUniform(LEAST_DF, MOST_DF)
        self.priors = self.noise.priors | {NOISE_DF: df}
        distinct, codes = np.unique(design.target, return_inverse=True)
        counts = np.bincount(codes, response.weights)
        if counts.max() > max(design.n_rows / 2, 2) and self.noise.prior is not None:
            raise InputError(
                f"{response.name!r} is {distinct[counts.argmax()]:g} in most rows, which the "
                "student-t family would fit with no noise at all. Use --family ordinal, or a "
                "family for counts."
            )

    def log_terms(self, eta: Floats, y: Floats) -> Floats:
        df, variance = self._shape(eta)
        return -(df + 1) / 2 * np.log1p(np.square(y - eta) / (df * variance))

    def constant(self, y: Floats, counts: Floats) -> Any:
        df, variance = self.values[NOISE_DF], self.noise.variance(self.values)
        return -counts.sum() * (special.betaln(df / 2, 0.5) + np.log(df * variance) / 2)

    def slope_and_weight(self, eta: Floats, y: Floats) -> tuple[Floats, Floats]:
        df, variance = self._shape(eta)
        weight = (df + 1) / (df * variance + np.square(y - eta))
        return weight * (y - eta), weight

    def gradient(self, eta: Floats, y: Floats, weights: Floats) -> Values:
        df, variance = self._shape(eta)
        ratio = np.square(y - eta) / (df * variance)
        by_log_sd = (df + 1) * ratio / (1 + ratio) - 1
        by_df = special.digamma((df + 1) / 2) - special.digamma(df / 2) - np.log1p(ratio)
        by_df = (by_df + by_log_sd / df) / 2
        return self.noise.gradient(self.values, by_log_sd @ weights) | {NOISE_DF: by_df @ weights}

    def typical_weight(self, level: float, y: Floats) -> Floats:
        return np.full(len(y), 2 / self.scale**2)  # if half the variance is noise

    def derived(self, coefficients: Values) -> Values:
        return coefficients | self.noise.derived(self.values)

    def _shape(self, like: Floats) -> tuple[Floats, Floats]:
        return _along(self.values[NOISE_DF], like), _along(self.noise.variance(self.values), like)


def _along(parameter: Floats, like: Floats) -> Floats:
    """A batch of one parameter, lined up with the first axis of `like`."""
    return parameter.reshape(-1, *[1] * (like.ndim - 1))
