"""Logistic, probit and Poisson regression."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg, special

from marglik.arrays import Floats, Values
from marglik.model import Model
from marglik.models._regression.design import Design
from marglik.models._regression.gaussian import MOST_MOCK_ROWS
from marglik.models._regression.links import LINKS
from marglik.models._regression.priors import Choices, Coefficients, coefficients_for
from marglik.models._regression.rows import SPARE_RADIUS, Rows, Summarised, summarise
from marglik.priors import Normal
from marglik.tables.cells import listed

SUMMARISE_ABOVE_ROWS = MOST_MOCK_ROWS
# Under a prior this weak, a direction with less curvature than the second is one that the data
# do not bound. Both are for columns of unit variance.
WEAK_PRECISION, UNBOUNDED_BELOW = 1e-9, 1e-5
FLAT_PRIOR_NATS = 3.0
OVERDISPERSED_ABOVE, OVERDISPERSION_CHANCE = 1.2, 1e-3


@dataclass(frozen=True)
class Likelihood:
    coefficients: Coefficients
    to_orthogonal: Floats
    rows: Rows | Summarised
    constant: float

    def __call__(self, values: Values) -> Floats:
        return self.constant + self.rows.log_likelihood(self._points(values))

    def mock(self, values: Values) -> Floats:
        assert isinstance(self.rows, Rows)
        return self.rows.link.mean(self._points(values) @ self.rows.matrix.T + self.rows.offset)

    def _points(self, values: Values) -> Floats:
        return self.coefficients.stacked(values) @ self.to_orthogonal.T


def glm_model(design: Design, choices: Choices) -> Model:
    link, response = LINKS[choices.family], design.response
    level = link.predictor_for(response.values.sum() / np.exp(response.log_exposure).sum())
    coefficients = coefficients_for(design, choices, level, link.scale)

    # Orthogonal columns of unit variance keep the Newton steps well conditioned.
    triangle = design.triangle[:-1, :-1] / np.sqrt(design.n_rows)
    from_orthogonal = linalg.solve_triangular(triangle, np.eye(len(triangle)))
    rows = Rows(link, design.matrix @ from_orthogonal, response.log_exposure, response.values)
    start = level * rows.matrix.mean(axis=0)
    best_fit, curvature = rows.mode(start, start, WEAK_PRECISION * np.eye(len(start)))
    notes = [*response.notes, *coefficients.notes]
    notes += _separation_notes(design, curvature, from_orthogonal)
    if choices.family == "poisson":
        notes += _overdispersion_notes(design, link.mean(rows.predictor(best_fit)))

    to_orthogonal = triangle @ coefficients.to_centred
    summary = None
    if design.n_rows > SUMMARISE_ABOVE_ROWS:
        summary = _summary(rows, coefficients, to_orthogonal, best_fit)
    likelihood = Likelihood(coefficients, to_orthogonal, summary or rows, link.constant(rows.y))
    return Model(
        coefficients.priors,
        likelihood,
        vectorized=True,
        name=design.formula,
        data=response.values,
        mock=likelihood.mock if design.n_rows <= MOST_MOCK_ROWS else None,
        derived=coefficients.derived,
        notes=notes,
    )


def _summary(
    rows: Rows, coefficients: Coefficients, to_orthogonal: Floats, best_fit: Floats
) -> Summarised | None:
    """Summarise the rows, provided that the priors let us say where the posterior lies."""
    priors = [prior for prior in coefficients.priors.values() for _ in range(prior.n_latent)]
    is_normal = np.array([isinstance(prior, Normal) for prior in priors])
    centres, widths = coefficients.centres_and_widths()
    to_parameters = np.linalg.inv(to_orthogonal)
    root = to_parameters[is_normal] / widths[is_normal, None]
    prior_precision = root.T @ root + WEAK_PRECISION * np.eye(len(priors))
    mode, curvature = rows.mode(best_fit, to_orthogonal @ centres, prior_precision)
    covariance = np.linalg.inv(curvature + prior_precision)

    # Other priors were left out of that fit, so they must be too flat there to move it.
    sds = np.sqrt(np.diag(to_parameters @ covariance @ to_parameters.T))
    probes = to_parameters @ mode + np.outer([-SPARE_RADIUS, 0, SPARE_RADIUS], sds)
    for at in np.flatnonzero(~is_normal):
        heights = priors[at].log_density(probes[:, at])
        if not heights.min() > heights.max() - FLAT_PRIOR_NATS:
            return None
    return summarise(rows, mode, covariance)


def _separation_notes(design: Design, curvature: Floats, from_orthogonal: Floats) -> list[str]:
    strengths, directions = np.linalg.eigh(curvature)
    unbounded = directions[:, strengths < UNBOUNDED_BELOW]
    if not unbounded.size:
        return []
    lengths = np.linalg.norm(design.triangle[:, :-1], axis=0)
    shares = lengths * np.linalg.norm(from_orthogonal @ unbounded, axis=1)
    involved = np.flatnonzero(shares > 0.01 * shares.max())
    names = [design.names[at] for at in involved if design.terms[at] != "1"]
    return [
        f"In {design.formula!r}, some outcomes are predicted perfectly by {listed(names)} "
        "(separation). Only the prior bounds those slopes, so their estimates depend on it."
    ]


def _overdispersion_notes(design: Design, means: Floats) -> list[str]:
    free = design.n_rows - len(design.names)
    pearson = (np.square(design.response.values - means) / np.maximum(means, 1e-300)).sum()
    if (
        pearson < OVERDISPERSED_ABOVE * free
        or special.chdtrc(free, pearson) > OVERDISPERSION_CHANCE
    ):
        return []
    return [
        f"About {design.formula!r}, the counts have {pearson / free:.3g} times the variance that "
        "the poisson family allows. If that holds for the best model, Bayes factors are too strong."
    ]
