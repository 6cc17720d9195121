"""Look past the chains, along each hub, for walls: places where the map stops holding.

The neck of a funnel can be one. Chains cannot vouch for the mass behind it, since it keeps them
out. So that is extrapolated as an exponential tail, such as the log of a scale has.
"""

import numpy as np

from marglik.arrays import Floats
from marglik.engines.gradient.density import Density
from marglik.engines.gradient.hamiltonian import Kernel

# Along a line the other variables stay as they are, and each line has its mirror image, so most of
# their misfit cancels.
PAIRS_OF_LINES = 2
STATIONS = np.array([0, 1.5, 2, 2.5, 3, 3.5, 4, 5])  # in the map's standard deviations
# The map no longer holds where its squared miss is so many times that at the centre, and more.
MISS_FACTOR, MISS_MARGIN = 3.0, 30.0
CLOSE_MISS = 3.0  # up to here, the density along a line is the hub's own
OUTER_SHARE = 0.005  # of the draws; where more have been, the map holds well enough
SHOULDER = (0.2, 0.04)  # shares of the posterior


def share_unseen(
    density: Density, kernel: Kernel, visited: Floats, fair: Floats, rng: np.random.Generator
) -> float:
    """About how much of the posterior lies behind walls. The draws `visited` were lured."""
    transport, ndim, total = kernel.transport, density.space.ndim, 0.0
    for hub, column in enumerate(transport.hubs.columns):
        offsets = rng.standard_normal((PAIRS_OF_LINES, 1, 1, ndim))
        x = np.tile(np.concatenate([offsets, -offsets]), (1, 2, len(STATIONS), 1))
        x[..., transport.n_rest :] *= 0.5
        x[..., transport.n_rest + hub] = [-STATIONS, STATIONS]
        points = density.at(transport, x.reshape(-1, ndim), kernel.reach)
        squares = np.square(points.x + points.slopes)[:, : transport.n_rest].sum(axis=1)
        squares[~np.isfinite(points.log_p)] = 0
        parts = np.reshape([squares, points.positions[:, column], points.log_p], (3, *x.shape[:3]))
        parts[2] -= parts[2, ..., :1].copy()
        for sign, (misses, values, log_heights) in zip(
            (-1, 1), np.median(parts, axis=1).swapaxes(0, 1), strict=True
        ):
            values, frontier = (
                sign * values,
                np.quantile(sign * visited[:, column], 1 - OUTER_SHARE),
            )
            fails = (misses > MISS_FACTOR * misses[0] + MISS_MARGIN) & (values > frontier)
            if fails.any():
                wall = max(float(frontier), values[fails.argmax() - 1])
                close = slice((np.append(misses, np.inf) > CLOSE_MISS).argmax())
                by_line = _past_a_line(wall, values, log_heights, close)
                total += np.fmax(by_line, _past_draws(wall, sign * fair[:, column]))
    return float(total)


def _past_a_line(wall: float, values: Floats, log_heights: Floats, close: slice) -> float:
    """From the last two stations at which the map is close. NaN if there are none."""
    log_densities = (log_heights - np.log(np.sqrt(2 * np.pi) * np.gradient(values, STATIONS)))[
        close
    ]
    if len(values := values[close]) < 3:
        return np.nan
    rate = (log_densities[-2] - log_densities[-1]) / (values[-1] - values[-2])
    rate = max(rate, 1 / (values[-1] - values[0]))
    return float(np.exp(log_densities[-1] - rate * max(wall - values[-1], 0)) / rate)


def _past_draws(wall: float, draws: Floats) -> float:
    """It needs no good map, but errs low, since chains thin out well before a wall."""
    inner, outer = np.quantile(draws, 1 - np.array(SHOULDER))
    lengths = np.nan_to_num((wall - outer) / (outer - inner))
    return float(SHOULDER[1] * (SHOULDER[1] / SHOULDER[0]) ** max(lengths, 0))
