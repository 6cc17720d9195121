"""The linear model with normal noise. After one QR, the number of rows costs nothing."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from marglik.arrays import Floats, Ints, Values
from marglik.errors import PriorError
from marglik.models._regression.design import Design, weighted_triangle
from marglik.models._regression.links import Link
from marglik.models._regression.noise import LEAST_NOISE, Noise
from marglik.models._regression.parts import Parts
from marglik.models._regression.priors import (
    NOISE,
    NOISE_SD,
    Choices,
    Coefficients,
    coefficients_for,
)
from marglik.models._regression.response import Response
from marglik.models._regression.scatter import Scatter
from marglik.priors import Normal


class LinearFit:
    """The likelihood and, under normal priors, the exact posterior given the noise."""

    def __init__(
        self, design: Design, coefficients: Coefficients, noise: Noise, conjugate: bool
    ) -> None:
        self.coefficients, self.noise, self.conjugate = coefficients, noise, conjugate
        self.n_rows, self.constant = design.n_rows, log_precision(design.response)
        self.centres, self.widths = coefficients.centres_and_widths()
        triangle = design.triangle
        if design.response.errors is not None:
            centred = design.target - design.response_centre
            triangle = weighted_triangle(design.matrix, centred, precisions(design.response))
        self.squared_residual = triangle[-1, -1] ** 2
        self.matrix = triangle[:-1, :-1] @ coefficients.to_centred
        # Measured from the prior's centre, so that a large mean cancels once and exactly.
        from_centre = coefficients.to_centred @ self.centres
        from_centre[:1] -= design.response_centre
        self.target = triangle[:-1, -1] - triangle[:-1, :-1] @ from_centre
        outputs, self.gains, self.axes = np.linalg.svd(self.matrix * self.widths)
        self.signal = outputs.T @ self.target

    def log_likelihood(self, values: Values) -> Floats:
        with np.errstate(all="ignore"):
            misfit = (
                self.coefficients.stacked(values) - self.centres
            ) @ self.matrix.T - self.target
            variance = self.noise.variance(values)
            squares = self.squared_residual + np.square(misfit).sum(axis=1)
            log_l = -(self.n_rows * np.log(2 * np.pi * variance) + squares / variance) / 2
        # NaN is where the variance leaves the floats.
        return np.where(np.isnan(log_l), -np.inf, log_l + self.constant)

    def log_marginal(self, _models: Ints, variance: Floats) -> Floats:
        """log p(y | variance), with the coefficients integrated out."""
        totals = variance[..., None] + self._prior_scale(variance)[..., None] * self.gains**2
        free = self.n_rows - len(self.gains)
        explained = (np.log(totals) + self.signal**2 / totals).sum(axis=-1)
        unexplained = free * np.log(variance) + self.squared_residual / variance
        return self.constant - (self.n_rows * np.log(2 * np.pi) + explained + unexplained) / 2

    def draws(self, span: Floats, n: int, rng: np.random.Generator) -> Values:
        noise = self.noise.draws(self.log_marginal, span, n, rng)
        variance = np.broadcast_to(self.noise.variance(noise), n)[:, None]
        precision = self.gains**2 / variance + 1 / self._prior_scale(variance)
        scatter = rng.standard_normal(precision.shape) / np.sqrt(precision)
        rotated = self.gains * self.signal / variance / precision + scatter
        return noise | self.coefficients.unstacked(self.centres + rotated @ self.axes * self.widths)

    def derived(self, values: Values) -> Values:
        return self.coefficients.derived(values) | self.noise.derived(values)

    def _prior_scale(self, variance: Floats) -> Floats:
        return variance if self.conjugate else np.ones_like(variance)


def precisions(response: Response) -> Floats:
    return response.weights / (1 if response.errors is None else np.square(response.errors))


def log_precision(response: Response) -> float:
    """What known errors add to the log likelihood of rows that were divided by them."""
    return 0.0 if response.errors is None else -float(response.weights @ np.log(response.errors))


def level_and_spread(design: Design) -> tuple[float, float]:
    """The centre and the size of the response, to which the default priors are scaled."""
    response = design.response
    spread = response.spread(design.target) or response.spread(response.values)
    if response.errors is not None:  # A few measurements may agree by chance.
        spread = max(spread, float(response.errors.min()))
    return response.mean(design.target), spread


def noise_for(design: Design, choices: Choices, spread: float) -> tuple[Noise, list[str]]:
    """The noise, and a note if it is known."""
    if design.response.errors is None:
        noise = Noise.chosen(choices, spread)
        known = f"The noise sd is taken to be {np.sqrt(noise.known_variance):g}."
        return noise, [known] * (noise.prior is None)
    if choices.conjugate or choices.prior.keys() & set(NOISE):
        raise PriorError(
            "With a column of errors the noise is known, so no prior can involve it. For scatter "
            "beyond the errors, add (1 | row), where the column 'row' names each row."
        )
    return Noise(NOISE_SD, None, 1.0), []


def gaussian_parts(design: Design, choices: Choices) -> Parts:
    level, spread = level_and_spread(design)
    noise, notes = noise_for(design, choices, spread)
    coefficients = coefficients_for(design, choices, level, 1.0 if choices.conjugate else spread)
    fit = LinearFit(design, coefficients, noise, choices.conjugate)

    prior: dict[str, Any] = noise.priors
    scatter = None
    if noise.prior is None:
        free = design.n_rows - len(design.names)
        scatter = Scatter.of_known_noise(fit.squared_residual / noise.known_variance, free)
    elif fit.squared_residual < design.n_rows * (LEAST_NOISE * spread) ** 2:
        notes.append(_exact_fit_note(design.formula))
    if choices.conjugate:
        if not coefficients.all_normal:
            raise PriorError("A conjugate model needs Normal priors on its coefficients.")
        for name, each in coefficients.priors.items():
            scaled = _ScaledByNoise(each.arguments["mean"], each.arguments["sd"], each.shape, noise)
            prior[name] = scaled({}) if noise.prior is None else scaled
    else:
        prior |= coefficients.priors

    exact: dict[str, Any] = {}
    if coefficients.all_normal and prior and design.hypothesis is None:
        (log_z,), (span,) = noise.integrate(fit.log_marginal, 1)
        if np.isfinite(log_z):
            exact = {"exact_log_z": log_z, "exact_draws": partial(fit.draws, span)}
    return Parts(
        prior, fit.log_likelihood, coefficients, Link(), fit.derived, notes, scatter, options=exact
    )


def _exact_fit_note(formula: str) -> str:
    return (
        f"{formula!r} fits exactly, so its evidence rests on how small the prior lets the noise "
        "be. Check that no predictor is a copy of the response."
    )


@dataclass(frozen=True)
class _ScaledByNoise:
    """A normal prior whose sd is a multiple of the noise sd."""

    mean: float
    sd: float
    shape: tuple[int, ...]
    noise: Noise

    def __call__(self, values: Values) -> Normal:
        return Normal(self.mean, self.sd * np.sqrt(self.noise.variance(values)), shape=self.shape)

    @property
    def description(self) -> str:
        return f"Normal(mean={self.mean:.6g}, sd={self.sd:.6g} * {NOISE_SD})"
