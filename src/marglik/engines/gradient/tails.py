"""Look past the chains, along each hub, for walls: places where the map stops holding.

The neck of a funnel can be one. Chains cannot vouch for the mass behind it, since it keeps them
out, so that is extrapolated from how their draws thin out before it.
"""

import numpy as np

from marglik.arrays import Floats
from marglik.engines.gradient.density import Density
from marglik.engines.gradient.hamiltonian import Kernel

LINES = 3  # along each of which the other variables stay as they are
STATIONS = np.array([0, 2, 2.5, 3, 3.5, 4, 5])  # in the map's standard deviations
# The map no longer holds where its squared miss is so many times that at the centre, and more.
MISS_FACTOR, MISS_MARGIN = 3.0, 30.0
OUTER_SHARE = 0.005  # of the draws; where more have been, the map holds well enough
SHOULDER = (0.2, 0.04)  # shares of the posterior, well short of any wall


def share_unseen(
    density: Density, kernel: Kernel, visited: Floats, fair: Floats, rng: np.random.Generator
) -> float:
    """About how much of the posterior lies behind walls. The draws `visited` were lured."""
    transport, ndim, total = kernel.transport, density.space.ndim, 0.0
    for hub, column in enumerate(transport.hubs.columns):
        x = np.tile(rng.standard_normal((LINES, 1, 1, ndim)), (1, 2, len(STATIONS), 1))
        x[..., transport.n_rest :] *= 0.5
        x[..., transport.n_rest + hub] = [-STATIONS, STATIONS]
        points = density.at(transport, x.reshape(-1, ndim), kernel.reach)
        misses = np.square(points.x + points.slopes)[:, : transport.n_rest].sum(axis=1)
        misses[~np.isfinite(points.log_p)] = 0
        misses, values = (
            np.median(each.reshape(x.shape[:3]), axis=0)
            for each in (misses, points.positions[:, column])
        )
        fails = misses > MISS_FACTOR * misses[:, :1] + MISS_MARGIN
        for sign, failing, stations in zip((-1, 1), fails, values, strict=True):
            frontier = np.quantile(sign * visited[:, column], 1 - OUTER_SHARE)
            if (failing := failing & (sign * stations > frontier)).any():
                wall = max(frontier, sign * stations[failing.argmax() - 1])
                total += _share_past(wall, sign * fair[:, column])
    return total


def _share_past(wall: float, draws: Floats) -> float:
    """If the tail is exponential, as that of the log of a scale is."""
    inner, outer = np.quantile(draws, 1 - np.array(SHOULDER))
    lengths = np.nan_to_num((wall - outer) / (outer - inner))
    return float(SHOULDER[1] * (SHOULDER[1] / SHOULDER[0]) ** max(lengths, 0))
