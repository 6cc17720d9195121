"""Look past the chains, along each hub, for mass that they are slow to reach.

The neck of a funnel holds such mass. Chains cannot vouch for it, since it keeps them out.
"""

import numpy as np
from scipy import special

from marglik.arrays import Bools, Floats
from marglik.engines.gradient.density import Density
from marglik.engines.gradient.hamiltonian import Kernel

# Along a line the other variables stay as they are, and each line has its mirror image, so most of
# their misfit cancels.
PAIRS_OF_LINES = 2
STATIONS = np.array([0, 2, 2.5, 3, 3.5, 4, 5, 6.5])  # in the map's standard deviations
TAIL = 3  # the station at which the tail begins
# The map no longer holds where its squared miss is so many times that at the centre, and more.
MISS_FACTOR, MISS_MARGIN = 3.0, 5.0
WALL = 4.0  # a miss that grows less than this by the next station only slows the chains
OUTER_SHARE = 0.005  # of the draws; where more have been, the map holds well enough
TAIL_LENGTH = 0.4  # the mass past a normal variable of 2 or 3, over its density there


def share_unseen(
    density: Density, kernel: Kernel, visited: Floats, rng: np.random.Generator
) -> float:
    """About how much of the posterior lies in the hubs' tails, where the map will not draw it.

    `visited` holds the hubs of the chains' draws.
    """
    transport, ndim, total = kernel.transport, density.space.ndim, 0.0
    for column in range(transport.n_rest, ndim):
        offsets = rng.standard_normal((PAIRS_OF_LINES, 1, 1, ndim))
        x = np.tile(np.concatenate([offsets, -offsets]), (1, 2, len(STATIONS), 1))
        x[..., transport.n_rest :] *= 0.5
        x[..., column] = [-STATIONS, STATIONS]
        points = density.at(transport, x.reshape(-1, ndim), kernel.reach)
        log_p = points.log_p.reshape(x.shape[:3])
        heights = np.exp(np.median(log_p - log_p[..., :1], axis=0)) / np.sqrt(2 * np.pi)
        misses = np.square(points.x + points.slopes)[:, : transport.n_rest].sum(axis=1)
        misses = np.median(np.where(np.isfinite(log_p), misses.reshape(log_p.shape), 0), axis=0)
        values = points.positions[:, transport.order[column]].reshape(log_p.shape)[0]
        distances = np.abs(values - values[:, :1])
        low, high = np.quantile(
            visited[:, column - transport.n_rest], [OUTER_SHARE, 1 - OUTER_SHARE]
        )
        fails = misses > MISS_FACTOR * misses[:, :1] + MISS_MARGIN
        fails[:, :-1] &= misses[:, 1:] > WALL * misses[:, :-1]
        fails &= (values < low) | (values > high)
        total += sum(map(_unseen, np.nan_to_num(heights).clip(0, 1), fails, distances))
    return float(total)


def _unseen(heights: Floats, fails: Bools, distances: Floats) -> float:
    """From the density along the map's variable, where the map fails, and the hub's distance."""
    expected = 2 * special.ndtr(-STATIONS[TAIL])
    shoulder = max(np.trapezoid(heights[TAIL:], STATIONS[TAIL:]) - expected, 0)
    if not fails.any():
        return shoulder
    # The map weakens before it fails. Past there, the density may go on falling as at first.
    last = max(int(fails.argmax()) - 2, 1)
    early = heights[1:3] / np.diff(distances)[1:3] * np.diff(STATIONS)[1:3]
    rate = max(np.log(early[0] / early[1]) / (distances[2] - distances[1]), 1 / distances[2])
    beyond = early[0] * np.exp(-rate * (distances[last] - distances[1])) / rate
    return shoulder + np.fmin(np.fmax(beyond, TAIL_LENGTH * heights[last]), 1)
