"""Look past the chains, along each hub, for mass that they are slow to reach.

The neck of a funnel holds such mass. Chains cannot vouch for it, since it keeps them out.
"""

import numpy as np
from scipy import special

from marglik.arrays import Floats
from marglik.engines.gradient.density import Density
from marglik.engines.gradient.hamiltonian import Kernel

LINES = 3  # for each hub; along one, the other variables stay as they are, so their misfit cancels
STATIONS = np.array([0, 2, 2.5, 3, 3.5, 4, 5, 6.5])  # in the map's standard deviations
TAIL = 3  # the station at which the tail begins
# The map no longer holds where its squared miss is so many times that at the centre, and more.
MISS_FACTOR, MISS_MARGIN = 3.0, 4.0


def share_unseen(density: Density, kernel: Kernel, rng: np.random.Generator) -> float:
    """About how much of the posterior lies in the hubs' tails, where the map will not draw it."""
    transport, ndim, total = kernel.transport, density.space.ndim, 0.0
    for column in range(transport.n_rest, ndim):
        x = np.tile(rng.standard_normal((LINES, 1, 1, ndim)), (1, 2, len(STATIONS), 1))
        x[..., transport.n_rest :] *= 0.5
        x[..., column] = [-STATIONS, STATIONS]
        points = density.at(transport, x.reshape(-1, ndim), kernel.reach)
        log_p = points.log_p.reshape(x.shape[:3])
        heights = np.exp(np.median(log_p - log_p[..., :1], axis=0)) / np.sqrt(2 * np.pi)
        misses = np.square(points.x + points.slopes)[:, : transport.n_rest].sum(axis=1)
        misses = np.median(np.where(np.isfinite(log_p), misses.reshape(log_p.shape), 0), axis=0)
        total += sum(map(_unseen, np.nan_to_num(heights).clip(0, 1), misses))
    return float(total)


def _unseen(heights: Floats, misses: Floats) -> float:
    expected = 2 * special.ndtr(-STATIONS[TAIL])
    shoulder = max(np.trapezoid(heights[TAIL:], STATIONS[TAIL:]) - expected, 0)
    fails = misses > MISS_FACTOR * misses[0] + MISS_MARGIN
    if not fails.any():
        return shoulder
    # The density may keep for a while the height that it had shortly before the map failed.
    return shoulder + min(heights[max(fails.argmax() - 2, 1)], 1)
