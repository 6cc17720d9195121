"""Every family but the gaussian, for formulas without group terms."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import linalg, special

from marglik.arrays import Floats, Ints, Values
from marglik.errors import InputError
from marglik.models._regression.design import Design
from marglik.models._regression.families import Ordinal, StudentT, link_for
from marglik.models._regression.gaussian import level_and_spread
from marglik.models._regression.links import LINKS, Link
from marglik.models._regression.parts import Parts
from marglik.models._regression.priors import Choices, Coefficients, coefficients_for
from marglik.models._regression.rows import (
    MOST_SUMMARISED_COEFFICIENTS,
    SPARE_RADIUS,
    Rows,
    Summarised,
    blocks,
    distinct_rows,
    summarise,
)
from marglik.models._regression.scatter import Scatter
from marglik.priors import Normal
from marglik.tables.cells import listed

SUMMARISE_ABOVE_ROWS = 2000
# Under a prior this weak, a direction with less curvature than the second is one that the data
# do not bound. Both are for columns of unit variance.
WEAK_PRECISION, UNBOUNDED_BELOW = 1e-9, 1e-5
FLAT_PRIOR_NATS = 3.0


@dataclass(frozen=True)
class Setup:
    """What a model of these families needs, with group terms or without."""

    design: Design
    link: Link
    level: float
    coefficients: Coefficients
    rows: Rows
    source: Ints  # the row of the design behind each of `rows`
    constant: Callable[[Link], Floats]

    @classmethod
    def of(cls, design: Design, choices: Choices) -> "Setup":
        response = design.response
        link, y, level = link_for(design, choices), response.values, 0.0
        sizes = np.ones(len(y)) if response.trials is None else response.trials
        if isinstance(link, Ordinal):
            y = np.searchsorted(link.scores, y).astype(float)
        elif isinstance(link, StudentT):
            level, _ = level_and_spread(design)
        elif choices.family in ("poisson", "negative-binomial"):
            log_total = special.logsumexp(design.offset, b=response.weights)
            level = float(np.log(response.weights @ y) - log_total)
        else:
            share = response.mean(y) / response.mean(sizes)
            level = link.predictor_for(share) - response.mean(design.offset)
        rows, source = distinct_rows(design, link, y)
        log_ways = 0.0
        if response.trials is not None:
            log_ways = -response.weights @ (special.betaln(y + 1, sizes - y + 1) + np.log1p(sizes))
        distinct, codes = np.unique(rows.y, return_inverse=True)
        counts = np.bincount(codes, rows.weights).astype(float)
        constant = partial(_constant, log_ways, distinct, counts)
        coefficients = coefficients_for(design, choices, level, link.scale)
        if clashes := link.priors.keys() & set(design.names):
            raise InputError(
                f"The name {clashes.pop()!r} has its own meaning here. Rename the column."
            )
        return cls(design, link, level, coefficients, rows, source, constant)

    def derived(self, values: Values) -> Values:
        return self.link.at(values).derived(self.coefficients.derived(values))


@dataclass(frozen=True)
class Likelihood:
    coefficients: Coefficients
    to_orthogonal: Floats
    rows: Rows | Summarised
    link: Link
    constant: Callable[[Link], Floats]

    def __call__(self, values: Values) -> Floats:
        points = self.coefficients.stacked(values) @ self.to_orthogonal.T
        with np.errstate(all="ignore"):
            link = self.link.at(values)
            rows = replace(self.rows, link=link) if isinstance(self.rows, Rows) else self.rows
            log_l = self.constant(link) + rows.log_likelihood(points)
        return np.where(np.isnan(log_l), -np.inf, log_l)  # Where a parameter leaves the floats.

    def gradient(self, values: Values) -> Values:
        """For rows that are not summarised."""
        assert isinstance(self.rows, Rows)
        points = self.coefficients.stacked(values) @ self.to_orthogonal.T
        link, slope = self.link.at(values), np.zeros_like(points)
        own: Values = {}
        with np.errstate(all="ignore"):
            for part in map(self.rows.only, blocks(len(self.rows.y), len(points))):
                eta = points @ part.matrix.T + part.offset
                slope += (link.slope_and_weight(eta, part.y)[0] * part.weights) @ part.matrix
                for name, more in link.gradient(eta, part.y, part.weights).items():
                    own[name] = own.get(name, 0) + more
        return {**self.coefficients.unstacked(slope @ self.to_orthogonal), **own}


def glm_parts(design: Design, choices: Choices) -> Parts:
    setup = Setup.of(design, choices)
    link, coefficients = setup.link, setup.coefficients

    # Orthogonal columns of unit variance keep the Newton steps well conditioned.
    triangle = design.triangle[:-1, :-1] / np.sqrt(design.n_rows)
    from_orthogonal = linalg.solve_triangular(triangle, np.eye(len(triangle)))
    rows = replace(setup.rows, matrix=setup.rows.matrix @ from_orthogonal)
    to_orthogonal = triangle @ coefficients.to_centred
    notes, scatter, summary = [], None, None
    if choices.family in LINKS:
        start = setup.level * (rows.weights @ rows.matrix) / rows.weights.sum()
        best_fit, curvature = rows.mode(start, start, WEAK_PRECISION * np.eye(len(start)))
        notes = _separation_notes(design, curvature, from_orthogonal)
        eta = design.matrix @ (from_orthogonal @ best_fit) + design.offset
        scatter = Scatter.of_counts(design.response, link, eta, len(design.names))
        # A hypothesis may push the posterior away from where a summary would hold.
        if len(rows.y) > SUMMARISE_ABOVE_ROWS and design.names and design.hypothesis is None:
            summary = _summary(rows, coefficients, to_orthogonal, best_fit)
    likelihood = Likelihood(coefficients, to_orthogonal, summary or rows, link, setup.constant)
    priors = {**coefficients.priors, **link.priors}
    options = (
        {"gradient": likelihood.gradient}
        if len(design.names) > MOST_SUMMARISED_COEFFICIENTS
        else {}
    )
    return Parts(
        priors, likelihood, coefficients, link, setup.derived, notes, scatter, options=options
    )


def _constant(log_ways: float, y: Floats, counts: Floats, link: Link) -> Floats:
    return log_ways + link.constant(y, counts)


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
