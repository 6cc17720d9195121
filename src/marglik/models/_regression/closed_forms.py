"""Priors under which a linear model's score depends only on its number of slopes and their fit.

Each shrinks the least-squares slopes by one factor, so thousands of models cost little.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np

from marglik.arrays import Floats, Ints
from marglik.models._regression.noise import Noise
from marglik.models._regression.priors import LEVEL_WIDTH, Choices
from marglik.priors import Prior

_BATCH = 1024


class Shrunk(NamedTuple):
    """One posterior draw for each model: the noise's variance, and the share of the fit kept."""

    variance: Floats
    slopes: Floats
    level: Floats


class ClosedForm(Protocol):
    """`residuals` are the models' residual sums of squares, and `sizes` their numbers of slopes."""

    def scores(self, residuals: Floats, sizes: Ints) -> Floats: ...

    def draws(self, residuals: Floats, sizes: Ints, rng: np.random.Generator) -> Shrunk: ...


@dataclass(frozen=True)
class Zellner:
    """The g-prior. Its scores are log Bayes factors against the intercept alone."""

    n_rows: int
    total: float  # the sum of squares about the mean
    g: Any

    def scores(self, residuals: Floats, sizes: Ints) -> Floats:
        gain = (self.n_rows - 1 - sizes) * np.log1p(self.g)
        return (gain - (self.n_rows - 1) * np.log1p(self.g * residuals / self.total)) / 2

    def draws(self, residuals: Floats, sizes: Ints, rng: np.random.Generator) -> Shrunk:
        squares = residuals + (self.total - residuals) / (1 + self.g)
        ones = np.ones(len(sizes))
        variance = squares / rng.chisquare(self.n_rows - 1, len(sizes))
        return Shrunk(variance, ones * self.g / (1 + self.g), ones)


@dataclass(frozen=True)
class ZellnerSiow:
    """The g-prior with a prior on g / n."""

    n_rows: int
    total: float
    prior: Prior

    def scores(self, residuals: Floats, sizes: Ints) -> Floats:
        found = _in_batches(Noise("g", self.prior).log_integrals, self._given, residuals, sizes)
        return np.where(sizes == 0, 0.0, found)

    def draws(self, residuals: Floats, sizes: Ints, rng: np.random.Generator) -> Shrunk:
        draw = partial(Noise("g", self.prior).one_draw_each, rng=rng)
        gs = self.n_rows * _in_batches(draw, self._given, residuals, sizes)
        return Zellner(self.n_rows, self.total, gs).draws(residuals, sizes, rng)

    def _given(self, residuals: Floats, sizes: Ints, gs: Floats) -> Floats:
        return Zellner(self.n_rows, self.total, self.n_rows * gs).scores(residuals, sizes)


@dataclass(frozen=True)
class Default:
    """The default priors on the coefficients. Its scores are log Z."""

    n_rows: int
    total: float
    choices: Choices

    @property
    def noise(self) -> Noise:
        return Noise.chosen(self.choices, np.sqrt(self.total / self.n_rows))

    def scores(self, residuals: Floats, sizes: Ints) -> Floats:
        return _in_batches(self.noise.log_integrals, self._given, residuals, sizes)

    def draws(self, residuals: Floats, sizes: Ints, rng: np.random.Generator) -> Shrunk:
        draw = partial(self.noise.one_draw_each, rng=rng)
        variance = _in_batches(draw, self._given, residuals, sizes)
        along_slopes, along_level = self._variances(variance)
        return Shrunk(variance, 1 - variance / along_slopes, 1 - variance / along_level)

    def _variances(self, noise: Floats) -> tuple[Floats, Floats]:
        """Of the response beforehand, along a slope's column and along the intercept's."""
        unit = self.n_rows * noise if self.choices.conjugate else self.total
        return noise + self.choices.width**2 * unit, noise + LEVEL_WIDTH**2 * unit

    def _given(self, residuals: Floats, sizes: Ints, variance: Floats) -> Floats:
        along_slopes, along_level = self._variances(variance)
        return -0.5 * (
            self.n_rows * np.log(2 * np.pi)
            + np.log(along_level)
            + sizes * np.log(along_slopes)
            + (self.total - residuals) / along_slopes
            + (self.n_rows - 1 - sizes) * np.log(variance)
            + residuals / variance
        )


def batches(numbers: Ints) -> list[Ints]:
    return np.split(numbers, range(_BATCH, len(numbers), _BATCH))


def _in_batches(
    on_grid: Callable[..., Floats], given: Callable[..., Floats], residuals: Floats, sizes: Ints
) -> Floats:
    def heights(batch: Ints, models: Ints, grid: Floats) -> Floats:
        return given(residuals[batch[models], None], sizes[batch[models], None], grid)

    numbers = batches(np.arange(len(sizes)))
    return np.concatenate([on_grid(partial(heights, each), len(each)) for each in numbers])
