"""A regression of the log posterior on the calls made so far.

It is minus half a sum of squares, as a least-squares model's is, and each term is a quadratic in
the whitened parameters. So it falls away in every direction, and follows a curved ridge beyond the
points that show the curve. A Gaussian process would do neither.
"""

from dataclasses import dataclass

import numpy as np
from scipy import linalg

from marglik.arrays import Bools, Floats
from marglik.engines.importance.proposals.proposal import Piece, Proposal
from marglik.engines.importance.proposals.warps import Affine
from marglik.engines.weighted.cloud import Cloud
from marglik.numerics.gaussians import Gaussians, squared_norm
from marglik.numerics.rows import median, row_sums
from marglik.numerics.weights import log_mean, normalised
from marglik.priors.spaces.space import LatentSpace

# Prior variances of the coefficients, about the proposal's own shape
LEVEL, LINEAR, RADIAL, QUADRATIC = 100.0, 0.03, 0.1, 2e-3
NOISE = 0.02  # the variance of a typical value about the fit
DAMPINGS = (27, 9, 3, 1, 1)  # factors on that noise, one for each step of the fit
KNOWN_MARGIN = 7.0  # standard deviations beyond the posterior's radius
DEEPEST = -20.0  # log weight; lower points say nothing of the ground that matters
HEAVIEST = 3.0  # the most that one point counts for
FLOORS = np.array([0.1, 0.3, 1.0])  # of a score; the left-out points choose one
CAUTION = 0.1  # so few points seldom show the ground that it underrates, where a low floor costs
LARGEST_SCORE = 1000.0


@dataclass(frozen=True)
class Emulator:
    frame: Piece  # whitens the posterior
    coefficients: Floats  # (features, ndim)
    level: float
    floor: float
    variance: float  # that weights would keep, were its scores their proposal

    def log_density(self, space: LatentSpace, z: Floats) -> Floats:
        """Of the posterior, about normalised. It is -inf on unknown ground."""
        x, log_jacobian = self.frame.to_base(space, z)
        log_p = _heights(x, self.coefficients, self.level) + log_jacobian
        return np.where(_is_unknown(x), -np.inf, log_p)

    def guarded_heights(self, x: Floats) -> Floats:
        """The log density in its frame, over a heavy-tailed floor that lets chains go further."""
        floor = np.log(self.floor) + self.frame.gaussians.log_terms(x)[0]
        return np.logaddexp(_heights(x, self.coefficients, self.level), floor)

    def scores(self, space: LatentSpace, z: Floats, log_q: Floats) -> Floats:
        """The weights that it expects of draws of density `log_q`, relative to their mean."""
        x, log_jacobian = self.frame.to_base(space, z)
        log_p = _heights(x, self.coefficients, self.level) + log_jacobian
        return _floored(log_p - log_q, x, self.floor)


class Regression:
    """An emulator's data: fresh draws from the proposal, on which it is judged, and the archive."""

    def __init__(
        self,
        space: LatentSpace,
        proposal: Proposal,
        plain: Piece,
        draws: Cloud,
        archive: Cloud,
        rng: np.random.Generator,
    ) -> None:
        self.frame, log_z = _frame(plain), log_mean(draws.log_w)
        both = draws + archive[::-1]
        self.x, log_jacobian = self.frame.to_base(space, both.z)
        self.heights = both.log_p - log_z - log_jacobian
        self.log_q = proposal.log_density(space, both.z) - log_jacobian
        self.weights, log_w = np.exp(draws.log_w - log_z), self.heights - self.log_q
        # Values far below the proposal need only be known to be low.
        depths = np.minimum(log_w, 0) / 2
        self.noise = NOISE / (np.minimum(np.exp(log_w), HEAVIEST) + 0.01 / (1 + depths**4))
        # Heavy points teach most, and late ones are better spread than a climber's.
        priority = np.maximum(log_w, -6) / 2 - np.log(len(draws) + np.arange(len(both)))
        order = np.argsort(-priority - rng.standard_exponential(len(both)))
        self.order = order[((log_w > DEEPEST) & ~_is_unknown(self.x))[order]]

    def fitted(self, size: int) -> Emulator:
        """To the `size` most telling points. Raises LinAlgError if they cannot bear a fit."""
        rows, x = self.order[:size], self.x[: len(self.weights)]
        coefficients, level, shifts = _solved(self.x[rows], self.heights[rows], self.noise[rows])
        predicted, is_draw = _heights(x, coefficients, level), rows < len(x)
        predicted[rows[is_draw]] += shifts[is_draw]
        scores = _floored(predicted - self.log_q[: len(x)], x, FLOORS[:, None])
        # A score that is far too high wastes one group of candidates, and no more.
        scores = np.minimum(scores, 10 * (1 + self.weights))
        kept = scores.mean(axis=1) * (self.weights**2 / scores).mean(axis=1) - 1
        kept = np.maximum(kept, 0) * (1 + CAUTION / FLOORS)
        floor, variance = float(FLOORS[kept.argmin()]), float(kept.min())
        return Emulator(self.frame, coefficients, level, floor, variance)


def _solved(x: Floats, heights: Floats, noise: Floats) -> tuple[Floats, float, Floats]:
    """The coefficients, the level, and how each prediction would shift were its point left out.

    Gauss-Newton steps are made in the dual form, since the coefficients may outnumber the points.
    That gives the shifts too (Rasmussen & Williams 2006, eq. 5.12).
    """
    if not len(x):
        raise np.linalg.LinAlgError("There is nothing to fit.")
    features, ndim = _features(x), x.shape[1]
    variances = np.full(features.shape[1], QUADRATIC)
    variances[: 1 + ndim], variances[1 + ndim : 1 + 2 * ndim] = LINEAR, RADIAL
    coefficients = start = np.eye(features.shape[1], ndim, -1)
    gram, centre = (features * variances) @ features.T, median(heights + squared_norm(x) / 2)
    for damping in DAMPINGS:
        terms = features @ coefficients
        residuals = heights - centre + row_sums(terms * (x - terms / 2))
        kernel = gram * (terms @ terms.T) + LEVEL
        kernel.flat[:: len(x) + 1] += damping * noise
        lower = linalg.cholesky(kernel.T, lower=True, overwrite_a=True, check_finite=False)
        duals = linalg.cho_solve((lower, True), residuals, check_finite=False)
        coefficients = start - ((features * variances).T * duals) @ terms
    precisions = squared_norm(linalg.lapack.dtrtri(lower, lower=True)[0].T)
    return coefficients, float(centre + LEVEL * duals.sum()), duals * (noise - 1 / precisions)


def _heights(x: Floats, coefficients: Floats, level: float) -> Floats:
    return level - squared_norm(_features(x) @ coefficients) / 2


def _frame(piece: Piece) -> Piece:
    mixture, shares = piece.gaussians, normalised(piece.log_weights)
    mean = shares @ mixture.means
    apart = np.sqrt(shares)[:, None] * (mixture.means - mean)
    within = np.sqrt(shares)[:, None, None] * mixture.roots.swapaxes(1, 2)
    root = np.linalg.qr(np.vstack([apart, *within])).R.T
    return Piece(piece.chart, (Affine.of(mean, root),), Gaussians.standard(len(mean)))


def _is_unknown(x: Floats) -> Bools:
    return ~(squared_norm(x) < (np.sqrt(x.shape[1]) + KNOWN_MARGIN) ** 2)


def _floored(log_scores: Floats, x: Floats, floor: Floats | float) -> Floats:
    """Every draw keeps some chance, and one on unknown ground keeps all of its own."""
    return np.where(_is_unknown(x), 1.0, np.fmin(np.exp(log_scores), LARGEST_SCORE) + floor)


def _features(x: Floats) -> Floats:
    """One, x, a radial bend and the products, all of which grow no faster than x far out."""
    shrink, columns = 1 / np.sqrt(1 + squared_norm(x) / (4 * (x.shape[1] + 4))), x.T.copy()
    shrunk = columns * shrink
    products = [shrunk[i] * columns[i:] for i in range(len(columns))]
    return np.vstack([np.ones(len(x)), columns, columns - shrunk, *products]).T
