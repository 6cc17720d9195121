"""The prior of a mixture, and densities close to its posterior given the allocations.

All is in standardised units. These densities only ever propose, so their flaws cost time alone.
Each one's log is linear in a few `features` of a component, so that a matrix product evaluates
thousands of them at once.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special

from marglik.arrays import Bools, Floats
from marglik.models._mixtures.correlations import (
    correlation_root,
    invert_lower,
    partial_correlation_shapes,
)

LOG_2PI = np.log(2 * np.pi)
# Keeps sums of squares positive definite in spite of rounding.
RIDGE = 1e-11
# With fewer degrees of freedom beyond its size, an inverse Wishart strays to singular matrices.
LEAST_SPARE_FREEDOM = 4
# Where the features hold the log priors of the covariance and the mean.
PRIOR_FEATURES = slice(-3, -1)


class Points(NamedTuple):
    """Mixtures: weights (n, k), means (n, k, d), and covariances' Cholesky factors (n, k, d, d)."""

    weights: Floats
    means: Floats
    roots: Floats


class Conditionals(NamedTuple):
    """Dirichlet weights, inverse Wishart covariances, and normal means given those.

    Each array begins (n, k). A component with no rows takes its mean from the prior, and one that
    is `vague` takes its covariance from there.
    """

    sizes: Floats
    centres: Floats
    freedom: Floats
    scale_roots: Floats
    vague: Bools


@dataclass(frozen=True, eq=False)
class Family:
    """The model's priors, and whether covariances are `common` to all and `correlated`."""

    concentration: float
    mean_centre: Floats
    mean_sd: Floats
    variance_shape: Floats
    variance_scale: Floats
    common: bool
    correlated: bool
    rounding_variances: Floats

    @property
    def d(self) -> int:
        return len(self.mean_sd)

    def given(self, sums: Floats, rng: np.random.Generator) -> Conditionals:
        """From each component's sums of products of (1, row), which are (n, k, d + 1, d + 1)."""
        d, k = self.d, sums.shape[1]
        sizes, totals = sums[..., 0, 0], sums[..., 0, 1:]
        centres = totals / np.maximum(sizes, 1)[..., None]
        squares = sums[..., 1:, 1:] - totals[..., None] * centres[..., None, :]
        squares += RIDGE * sums[..., 1:, 1:] * np.eye(d)
        rank = np.maximum(sizes - 1, 0)
        if self.common:
            squares, rank = squares.sum(axis=1, keepdims=True), rank.sum(axis=1, keepdims=True)
        if self.rounding_variances.any():
            squares = self._unrounded(squares, rank)
        freedom, roots = self._wishart(np.diagonal(squares, 0, 2, 3), squares, rank)
        # An inverse Wishart fits a few rows poorly, and the prior fits many poorly.
        vague = rank <= rng.random(rank.shape) * (d + 1 if self.correlated else 0)
        freedom, roots, vague = (_for_each(each, k) for each in (freedom, roots, vague))
        return Conditionals(sizes, centres, freedom, roots, vague)

    def _unrounded(self, squares: Floats, rank: Floats) -> Floats:
        """Sheppard's correction, levelling off at the rounding's own variance."""
        added = rank[..., None, None] * np.diag(self.rounding_variances)
        inverse = np.linalg.inv(squares + added + RIDGE * np.eye(self.d))
        return squares - added + 2 * added @ inverse @ added

    def _wishart(self, diagonal: Floats, squares: Floats, rank: Floats) -> tuple[Floats, Floats]:
        """Exact without correlations. With them, it matches the mean precision to first order."""
        d, shape, identity = self.d, self.variance_shape.mean(), np.eye(self.d)
        freedom = rank + 2 * shape
        scales = diagonal + 2 * self.variance_scale
        if not self.correlated:
            return freedom, np.sqrt(scales)[..., None] * identity
        variances = scales / freedom[..., None]
        pull = 2 * shape + d + 1 - 2 * self.variance_scale / variances
        extra = np.maximum(1 - pull, 0) + np.maximum(d + 1 - rank, 0)[..., None] / 2
        extra += RIDGE * freedom[..., None]
        inverse = np.linalg.inv(squares + (extra * variances)[..., None] * identity)
        own = np.maximum(pull, 1) / (diagonal + extra * variances)
        precision = (
            np.maximum(rank - d - 1, 1)[..., None, None] * inverse + own[..., None] * identity
        )
        freedom = np.maximum(freedom, d + LEAST_SPARE_FREEDOM)
        # Reversing the order of the columns turns the precision's factor into the covariance's.
        upper = np.linalg.cholesky((precision + precision.mT)[..., ::-1, ::-1] / 2)[..., ::-1, ::-1]
        return freedom, np.sqrt(freedom)[..., None, None] * invert_lower(upper.mT)

    def draw(self, given: Conditionals, rng: np.random.Generator) -> Points:
        (n, k), d = given.sizes.shape, self.d
        distinct = slice(1 if self.common else k)
        freedom, vague = given.freedom[:, distinct, None], given.vague[:, distinct]
        bartlett = np.zeros((*vague.shape, d, d))
        if self.correlated:
            below = np.tril_indices(d, -1)
            bartlett[(..., *below)] = rng.normal(size=(*vague.shape, len(below[0])))
            freedom = freedom - np.arange(d)[::-1]
        bartlett[..., range(d), range(d)] = np.sqrt(rng.chisquare(freedom, (*vague.shape, d)))
        roots = given.scale_roots[:, distinct] @ invert_lower(bartlett)
        if vague.any():
            roots[vague] = self._prior_roots(int(vague.sum()), rng)
        roots = _for_each(roots, k)
        noise, sizes = rng.normal(size=(n, k, d)), given.sizes[..., None]
        near = given.centres + np.vecdot(roots, noise[..., None, :]) / np.sqrt(np.maximum(sizes, 1))
        means = np.where(sizes > 0, near, self.mean_centre + self.mean_sd * noise)
        return Points(dirichlet_draws(self.concentration + given.sizes, rng), means, roots)

    def _prior_roots(self, n: int, rng: np.random.Generator) -> Floats:
        d = self.d
        sds = np.sqrt(self.variance_scale / rng.gamma(self.variance_shape, size=(n, d)))[..., None]
        if not self.correlated:
            return sds * np.eye(d)
        shapes = partial_correlation_shapes(d)
        return sds * correlation_root(rng.beta(shapes, shapes, (n, len(shapes))), d)

    def features(self, points: Points) -> Floats:
        """(n, k, features). A common covariance's prior is shared out among the components."""
        d, k = self.d, points.weights.shape[1]
        whiteners = invert_lower(points.roots)
        precisions = whiteners.mT.copy() @ whiteners
        pulls = np.vecdot(precisions, points.means[..., None, :])
        variances = np.vecdot(points.roots, points.roots)
        shape, scale = self.variance_shape, self.variance_scale
        power = shape + 1 + self.correlated * (d - 1) / 2
        of_covariance = -(np.log(variances) @ power) - (1 / variances) @ scale
        of_covariance += (shape * np.log(scale) - special.gammaln(shape)).sum()
        if self.correlated:
            b = partial_correlation_shapes(d)
            of_covariance -= ((2 * b - 1) * np.log(2) + special.betaln(b, b)).sum()
        offsets = (points.means - self.mean_centre) / self.mean_sd
        singles = (
            np.vecdot(pulls, points.means),
            2 * np.log(np.diagonal(points.roots, 0, 2, 3)).sum(axis=2),
            of_covariance / (k if self.common else 1),
            -0.5 * (np.vecdot(offsets, offsets) + d * LOG_2PI) - np.log(self.mean_sd).sum(),
            np.ones(points.weights.shape),
        )
        pairs = precisions[(..., *np.triu_indices(d))]
        return np.concatenate([pairs, pulls, np.stack(singles, axis=2)], axis=2)

    def coefficients(self, given: Conditionals) -> Floats:
        """What multiplies the features in the log density of each mean and covariance."""
        d, (sizes, centres, freedom, roots, vague) = self.d, given
        share = ~vague / (sizes.shape[1] if self.common else 1)
        held = sizes > 0
        lost = np.arange(d) if self.correlated else np.zeros(d)
        constant = freedom * (np.log(np.diagonal(roots, 0, 2, 3)).sum(axis=2) - d / 2 * np.log(2))
        constant -= special.gammaln((freedom[..., None] - lost) / 2).sum(axis=2)
        constant -= lost.sum() / 2 * np.log(np.pi)
        squares = share[..., None, None] * (roots @ roots.mT.copy())
        squares += (sizes[..., None] * centres)[..., None] * centres[..., None, :]
        singles = (
            -sizes / 2,
            -(held + share * (freedom + lost[-1] + 2)) / 2,
            vague,
            ~held,
            share * constant + held * d / 2 * (np.log(np.maximum(sizes, 1)) - LOG_2PI),
        )
        pairs = (squares * (np.eye(d) / 2 - 1))[(..., *np.triu_indices(d))]
        return np.concatenate([pairs, sizes[..., None] * centres, np.stack(singles, 2)], axis=2)


def dirichlet_draws(alpha: Floats, rng: np.random.Generator) -> Floats:
    weights = np.maximum(rng.gamma(alpha), np.finfo(float).tiny)
    return weights / weights.sum(axis=1, keepdims=True)


def log_dirichlet_constant(alpha: Floats) -> Floats:
    return special.gammaln(alpha.sum(axis=-1)) - special.gammaln(alpha).sum(axis=-1)


def _for_each(values: np.ndarray, k: int) -> np.ndarray:
    return values if values.shape[1] == k else np.repeat(values, k, axis=1)
