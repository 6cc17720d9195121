"""The linear model with normal noise. After one QR, the number of rows costs nothing."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from marglik.arrays import Floats, Ints, Values
from marglik.errors import PriorError
from marglik.model import Model
from marglik.models._regression.design import Design
from marglik.models._regression.noise import LEAST_NOISE, Noise
from marglik.models._regression.priors import NOISE_SD, Choices, Coefficients, coefficients_for
from marglik.priors import Normal

MOST_MOCK_ROWS = 2000


class LinearFit:
    """The likelihood and, under normal priors, the exact posterior given the noise."""

    def __init__(
        self, design: Design, coefficients: Coefficients, noise: Noise, conjugate: bool
    ) -> None:
        self.coefficients, self.noise, self.conjugate = coefficients, noise, conjugate
        self.n_rows = design.n_rows
        self.centres, self.widths = coefficients.centres_and_widths()
        triangle = design.triangle
        self.squared_residual = triangle[-1, -1] ** 2
        self.matrix = triangle[:-1, :-1] @ coefficients.to_centred
        # Measured from the prior's centre, so that a large mean cancels once and exactly.
        from_centre = coefficients.to_centred @ self.centres
        from_centre[0] -= design.response_centre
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
        return np.where(np.isnan(log_l), -np.inf, log_l)  # Where the variance leaves the floats.

    def log_marginal(self, _models: Ints, variance: Floats) -> Floats:
        """log p(y | variance), with the coefficients integrated out."""
        totals = variance[..., None] + self._prior_scale(variance)[..., None] * self.gains**2
        free = self.n_rows - len(self.gains)
        explained = (np.log(totals) + self.signal**2 / totals).sum(axis=-1)
        unexplained = free * np.log(variance) + self.squared_residual / variance
        return -(self.n_rows * np.log(2 * np.pi) + explained + unexplained) / 2

    def draws(self, span: Floats, n: int, rng: np.random.Generator) -> Values:
        noise = self.noise.draws(self.log_marginal, span, n, rng)
        variance = np.broadcast_to(self.noise.variance(noise), n)[:, None]
        precision = self.gains**2 / variance + 1 / self._prior_scale(variance)
        scatter = rng.standard_normal(precision.shape) / np.sqrt(precision)
        rotated = self.gains * self.signal / variance / precision + scatter
        return noise | self.coefficients.unstacked(self.centres + rotated @ self.axes * self.widths)

    def derived(self, values: Values) -> Values:
        derived = self.coefficients.derived(values)
        if self.noise.prior is not None and self.noise.name != NOISE_SD:
            derived[NOISE_SD] = np.sqrt(self.noise.variance(values))
        return derived

    def _prior_scale(self, variance: Floats) -> Floats:
        return variance if self.conjugate else np.ones_like(variance)


def gaussian_model(design: Design, choices: Choices) -> Model:
    response = design.response.values
    spread = float(response.std())
    noise = Noise.chosen(choices, spread)
    scale = 1.0 if choices.conjugate else spread
    coefficients = coefficients_for(design, choices, float(response.mean()), scale)
    fit = LinearFit(design, coefficients, noise, choices.conjugate)

    prior: dict[str, Any] = {} if noise.prior is None else {noise.name: noise.prior}
    notes = [*design.response.notes, *coefficients.notes]
    if noise.prior is None:
        notes.append(f"The noise sd is taken to be {np.sqrt(noise.known_variance):g}.")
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
    if coefficients.all_normal:
        (log_z,), (span,) = noise.integrate(fit.log_marginal, 1)
        if np.isfinite(log_z):
            exact = {"exact_log_z": log_z, "exact_draws": partial(fit.draws, span)}
    mock = None
    if design.n_rows <= MOST_MOCK_ROWS:
        mock = partial(_fitted, coefficients, design.matrix @ coefficients.to_centred)
    return Model(
        prior,
        fit.log_likelihood,
        vectorized=True,
        name=design.formula,
        data=response,
        mock=mock,
        derived=fit.derived,
        notes=notes,
        **exact,
    )


def _exact_fit_note(formula: str) -> str:
    return (
        f"{formula!r} fits exactly, so its evidence rests on how small the prior lets the noise "
        "be. Check that no predictor is a copy of the response."
    )


def _fitted(coefficients: Coefficients, matrix: Floats, values: Values) -> Floats:
    return coefficients.stacked(values) @ matrix.T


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
