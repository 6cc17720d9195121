"""Follow the heaviest points uphill in weight, to a shelf or a long tail that draws seldom reach.

Tempering leaves chains on such ground. A run that began at a peak has none there.
"""

import numpy as np

from marglik.arrays import Floats, Ints
from marglik.engines.importance.checks.check import Finding, Trial
from marglik.engines.weighted.cloud import Cloud
from marglik.numerics.gaussians import LOG_2PI, squared_norm

MOST_RETRIES = 2  # a line can overstate the mass about it, as down a funnel
CONSIDERED = 300
ALIKE = 0.3  # the cosine between two points that probably lead the same way
SLOPE_STEP = 1e-3
RADII = np.append(0, 1.5 ** np.arange(2, 9))  # in the proposal's standard deviations
TURNING_POINT = 3  # of the radii: far enough out for one direction to rule the slope
NOTABLE_SHARE = 0.4  # of tol


def check_rising_weights(trial: Trial) -> Finding:
    cost = trial.n_followed * (2 * trial.space.ndim + 1 + len(RADII))
    if trial.retries >= MOST_RETRIES or not 0 < cost < trial.target.calls_left // 4:
        return Finding()
    lines = _Lines(trial)
    turning = lines.uphill(lines.white, lines.heights(lines.starts))[:, [TURNING_POINT]]
    points = lines.at(lines.uphill(turning[:, 0], lines.heights(lines.at(turning))))
    heights = lines.heights(points)
    points = points.weighted(trial.sampler.usual_log_weights(trial.space, points))
    # Were the posterior a product along a line and across it, these would be shares of its mass.
    shares = np.exp(heights - heights[:, :1] - LOG_2PI / 2) * np.gradient(RADII) * (RADII > 0)
    is_unreached = points.log_w.reshape(shares.shape) > trial.log_limit
    shares = np.where(is_unreached & np.isfinite(shares), shares, 0.0)
    notable = shares.sum(axis=1, keepdims=True) > NOTABLE_SHARE * trial.tol
    notable = notable & (shares > 0.1 * shares.max(axis=1, keepdims=True))
    return Finding(points[notable.ravel()] if notable.any() else None)


class _Lines:
    """Heavy points that lie in unlike directions, each whitened by its own component."""

    def __init__(self, trial: Trial) -> None:
        self.trial, self.piece = trial, trial.plain
        space, known = trial.space, trial.pilot.kept + trial.archive
        log_w = known.log_p - trial.sampler.proposal.log_density(space, known.z)
        known = known[np.argsort(-log_w)[:CONSIDERED]]
        labels = self.piece.log_terms(space, known.z).argmax(axis=0)
        white = self.piece.gaussians.whiten(self.piece.to_base(space, known.z)[0], labels)
        rows = _unlike(white, trial.n_followed)
        self.starts, self.labels, self.white = known[rows], labels[rows], white[rows]

    def at(self, white: Floats) -> Cloud:
        """`white` has the shape (lines, points, ndim)."""
        rows, labels = white.reshape(-1, white.shape[2]), self.labels.repeat(white.shape[1])
        z = self.piece.from_base(self.trial.space, self.piece.gaussians.unwhiten(rows, labels))
        return Cloud.evaluate(self.trial.sampler.proposal.within_reach(z), self.trial.target)

    def heights(self, cloud: Cloud) -> Floats:
        log_jacobian = self.piece.to_base(self.trial.space, cloud.z)[1]
        return (cloud.log_p - log_jacobian).reshape(len(self.labels), -1)

    def uphill(self, white: Floats, heights: Floats) -> Floats:
        """Lines along which the posterior rises above a Gaussian, so not along axes that fit."""
        beside = self.heights(self.at(white[:, None] + SLOPE_STEP * np.eye(white.shape[1])))
        slopes = np.nan_to_num((beside - heights) / SLOPE_STEP + white, posinf=0, neginf=0)
        return RADII[:, None] * _unit(slopes)[:, None]


def _unit(x: Floats) -> Floats:
    return x / (np.sqrt(squared_norm(x))[:, None] + 1e-300)


def _unlike(white: Floats, count: int) -> Ints:
    directions, left = _unit(white), np.arange(len(white))
    rows: list[int] = []
    while len(left) and len(rows) < count:
        rows.append(left[0])
        left = left[1:][directions[left[1:]] @ directions[left[0]] < ALIKE]
    return np.array(rows)
