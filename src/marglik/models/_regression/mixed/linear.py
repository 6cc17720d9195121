"""The linear mixed model. Its likelihood has the groups' effects integrated out exactly."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import linalg

from marglik.arrays import Floats, Values
from marglik.models._regression.design import Design
from marglik.models._regression.gaussian import (
    level_and_spread,
    log_precision,
    noise_for,
    precisions,
)
from marglik.models._regression.links import Link
from marglik.models._regression.mixed.batches import chunks, joined, normals_for
from marglik.models._regression.mixed.elimination import (
    CHUNK_CELLS,
    NEAR_THE_LIMIT,
    TOO_LITTLE_NOISE,
    Elimination,
)
from marglik.models._regression.mixed.spreads import Spread, effect_labels, keeps_effects
from marglik.models._regression.noise import Noise
from marglik.models._regression.parts import Parts
from marglik.models._regression.priors import Choices, Coefficients, coefficients_for
from marglik.models._regression.scatter import Scatter
from marglik.verdict import Caveat


class MixedFit:
    def __init__(
        self, design: Design, coefficients: Coefficients, noise: Noise, spreads: list[Spread]
    ) -> None:
        self.coefficients, self.noise, self.spreads = coefficients, noise, spreads
        self.n_rows, self.constant = design.n_rows, log_precision(design.response)
        self.keeps_effects = keeps_effects(design)
        # Orthogonal columns, and the residual from least squares, so that little has to cancel.
        triangle, self.best_fit = design.triangle[:-1, :-1], design.triangle[:-1, -1].copy()
        orthogonal = linalg.solve_triangular(triangle, design.matrix.T, trans="T").T
        residual = design.target - design.response_centre - orthogonal @ self.best_fit
        self.best_fit += triangle[:, :1].sum(axis=1) * design.response_centre
        self.to_orthogonal = triangle @ coefficients.to_centred
        self.algebra = Elimination(
            [replace(each.grouping, matrix=each.matrix) for each in spreads],
            precisions(design.response),
            np.column_stack([orthogonal, residual]),
        )

    def log_likelihood(self, values: Values) -> Floats:
        return np.concatenate(list(map(self._log_likelihood, chunks(values, self.algebra.chunk))))

    def derived(self, values: Values) -> Values:
        size = min(self.algebra.chunk, CHUNK_CELLS // self.algebra.n_normals)
        return joined(map(self._derived, chunks(values, size)))

    def review(self, result: Any) -> list[Caveat]:
        signal = self.algebra.signal(self._penalties(result.posterior.values))
        return [TOO_LITTLE_NOISE] * bool(result.posterior.weights @ signal > NEAR_THE_LIMIT)

    def least_chi_squared(self) -> float:
        """Under known noise, with the coefficients and the effects all but free."""
        loose = [np.diag(own * 1e-8)[None] for own in self.algebra.signals]
        (products,) = self.algebra.reduced(loose)[1]
        fit = np.linalg.lstsq(products[:-1, :-1], products[:-1, -1])[0]
        return float(products[-1, -1] - products[-1, :-1] @ fit) / self.noise.known_variance

    def _log_likelihood(self, values: Values) -> Floats:
        with np.errstate(all="ignore"):
            variance, shares = self.noise.variance(values), self._shares(values)
            log_det, products = self.algebra.reduced(self._penalties(values))
            squares = np.abs(np.einsum("pi,pij,pj->p", shares, products, shares))
            log_l = -(self.n_rows * np.log(2 * np.pi * variance) + log_det + squares / variance) / 2
        return np.where(np.isnan(log_l), -np.inf, log_l + self.constant)

    def _derived(self, values: Values) -> Values:
        derived = self.coefficients.derived(values) | self.noise.derived(values)
        effects: list[Any] = [None] * len(self.spreads)
        if self.keeps_effects:
            sd = np.sqrt(self.noise.variance(values)).reshape(-1, 1)
            noise = sd * normals_for(values, self.algebra.n_normals)
            effects = self.algebra.draws(self._penalties(values), self._shares(values), noise)
        for spread, own in zip(self.spreads, effects, strict=True):
            derived |= spread.derived(values, own)
        return derived

    def _penalties(self, values: Values) -> list[Floats]:
        variance = self.noise.variance(values).reshape(-1, 1, 1)
        return [variance * each.precision(values) for each in self.spreads]

    def _shares(self, values: Values) -> Floats:
        """How much of each of the algebra's columns is in the residual."""
        gaps = self.best_fit - self.coefficients.stacked(values) @ self.to_orthogonal.T
        return np.column_stack([gaps, np.ones(len(gaps))])


def linear_parts(design: Design, choices: Choices) -> Parts:
    level, scale = level_and_spread(design)
    noise, notes = noise_for(design, choices, scale)
    spreads = [Spread(each, design, choices, scale) for each in design.groupings]
    coefficients = coefficients_for(design, choices, level, scale)
    fit = MixedFit(design, coefficients, noise, spreads)
    priors, scatter = coefficients.priors | noise.priors, None
    for each in spreads:
        priors |= each.priors
    if noise.prior is None:
        n_fitted = len(design.names) + sum(each.n_effects for each in design.groupings)
        scatter = Scatter.of_known_noise(fit.least_chi_squared(), design.n_rows - n_fitted)
    return Parts(
        *(priors, fit.log_likelihood, coefficients, Link(), fit.derived, notes, scatter),
        reviews=[fit.review],
        other_prior_names=[name for each in spreads for name in each.accepted],
        options={"labels": effect_labels(design)},
    )
