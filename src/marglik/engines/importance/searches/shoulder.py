"""A narrow spike that stands on the side of a broad peak.

Few draws fall where the spike is the higher. But its foot shows much further out, as a rise above
the quadratic that fits the rest, and the slope of that rise points to it.
"""

from collections.abc import Callable

import numpy as np
from scipy.special import ndtri

from marglik.arrays import Floats
from marglik.engines.importance.modes.peaks import Peaks
from marglik.engines.importance.proposals.charts import bounded_chart, from_chart
from marglik.engines.importance.searches.ground import Ground
from marglik.numerics.gaussians import squared_norm
from marglik.numerics.rows import median
from marglik.numerics.sequences import kronecker

DRAWS = 4000
MOST_DIMENSIONS = 24  # in more, a spike whose foot can be hit is hardly narrower than the peak
NARROWEST = 0.35  # of the peak's width: half the draws crowd toward its top
FOLLOWED = 4
SLOPE_STEP = 1e-3
STRIDES = np.append(0.0, np.geomspace(0.02, 2.0, 14))  # in the peak's widths
CLEAR_RISE = 1.0  # nats
FIRST_WIDTH = 0.1  # of the peak's, for a climber on the spike


def spikes(ground: Ground) -> Peaks:
    space, top, rng = ground.space, ground.peaks[:1], ground.rng
    size = min(int(DRAWS * ground.thoroughness), ground.target.calls_left // 8)
    n_terms = (space.ndim + 1) * (space.ndim + 2) // 2
    if not top.converged[0] or space.ndim > MOST_DIMENSIONS or size < max(DRAWS / 2, 4 * n_terms):
        return top[:0]
    chart = bounded_chart(space)
    laplace = top.in_chart(space, chart)

    def latents(white: Floats) -> Floats:
        return from_chart(space, laplace.unwhiten(white, np.zeros(len(white), int)), chart)

    white = ndtri(kronecker(0, size, rng.random(space.ndim)))
    white[size // 2 :] *= rng.uniform(NARROWEST, 1, (size - size // 2, 1))
    log_l = ground.evaluate(latents(white)).log_l
    white, log_l = white[np.isfinite(log_l)], log_l[np.isfinite(log_l)]
    if len(white) < 2 * n_terms:
        return top[:0]
    quadratic = _fit_quadratic(white, log_l)

    def rise(points: Floats) -> Floats:
        rows = points.reshape(-1, space.ndim)
        return (ground.evaluate(latents(rows)).log_l - quadratic(rows)).reshape(points.shape[:-1])

    feet = white[np.argsort(-_surprise(white, log_l - quadratic(white)))[:FOLLOWED]]
    for _ in range(2):
        steps = SLOPE_STEP * np.eye(space.ndim)
        slopes = np.nan_to_num(rise(feet[:, None] + steps) - rise(feet[:, None] - steps), posinf=0)
        slopes /= np.sqrt(squared_norm(slopes))[:, None] + 1e-300
        lines = feet[:, None] + STRIDES[:, None] * slopes[:, None]
        rises = rise(lines)
        # Only a crest counts: a heavy tail rises above the quadratic all the way out.
        rises[:, :-1][rises[:, :-1] < rises[:, 1:]] = rises[:, -1] = -np.inf
        feet, heights = lines[np.arange(len(feet)), rises.argmax(axis=1)], rises.max(axis=1)
    starts = latents(feet[heights > CLEAR_RISE])
    return ground.climb(starts, np.repeat(FIRST_WIDTH * top.roots, len(starts), axis=0))


def _fit_quadratic(x: Floats, y: Floats) -> Callable[[Floats], Floats]:
    """By least squares, then again without the points that a spike may have raised."""
    first, second = np.triu_indices(x.shape[1] + 1)

    def padded(points: Floats) -> Floats:
        return np.vstack([np.ones(len(points)), points.T])

    rows = padded(x[: 20 * len(first) + 1000])
    design, level = rows[first] * rows[second], np.median(y)
    y, gram = y[: rows.shape[1]] - level, design @ design.T
    gram += 1e-12 * np.diag(gram.diagonal())
    residuals = y - np.linalg.solve(gram, design @ y) @ design
    kept = residuals <= np.quantile(residuals, 0.97)
    raised, form = design[:, ~kept], np.zeros((len(rows), len(rows)))
    form[first, second] = np.linalg.solve(gram - raised @ raised.T, design @ (y * kept))
    return lambda points: level + np.einsum("in,in->n", form @ padded(points), padded(points))


def _surprise(x: Floats, residuals: Floats) -> Floats:
    """Each residual against those at a like distance, since a quadratic fails more further out."""
    scores = np.empty(len(x))
    for band in np.array_split(np.argsort(squared_norm(x)), 10):
        unusual = residuals[band] - median(residuals[band])
        scores[band] = unusual / (1e-9 + np.sort(np.abs(unusual))[int(0.9 * len(band))])
    return scores
