"""A mixture of thousands of narrow normals, of which a point is near very few."""

import numpy as np

from marglik.arrays import Floats, Ints
from marglik.numerics.gaussians import LOG_2PI, Gaussians, squared_norm

# A component is ignored beyond this many standard deviations, which loses 3e-12 of its mass.
REACH = 7.0


def extents(mixture: Gaussians, radii: Floats | float) -> tuple[int, Floats, Floats]:
    """The coordinate along which the components are narrowest, and where each starts and ends."""
    widths = np.linalg.norm(mixture.roots, axis=2)
    key = int(np.log(widths).sum(axis=0).argmin())
    reach = radii * widths[:, key]
    return key, mixture.means[:, key] - reach, mixture.means[:, key] + reach


def near_pairs(mixture: Gaussians, radii: Floats | float, x: Floats) -> tuple[Ints, Ints, Floats]:
    """Components, rows and squared distances: of every pair within `radii`, and some others."""
    return _pairs(mixture, extents(mixture, radii), x)


def _pairs(
    mixture: Gaussians, extent: tuple[int, Floats, Floats], x: Floats
) -> tuple[Ints, Ints, Floats]:
    key, lows, highs = extent
    order = np.argsort(x[:, key])
    starts, ends = np.searchsorted(x[order, key], [lows, highs])
    components = np.repeat(np.arange(len(mixture)), ends - starts)
    rows = order[np.arange(len(components)) + (ends - (ends - starts).cumsum())[components]]
    offsets = x[rows] - mixture.means[components]
    white = np.einsum("nij,nj->ni", mixture.whiteners[components], offsets)
    return components, rows, squared_norm(white)


class PeakDensity:
    """The weights of `mixture` must sum to one."""

    def __init__(self, mixture: Gaussians) -> None:
        self.mixture, self.extent = mixture, extents(mixture, REACH)
        self.totals = np.exp(mixture.log_weights).cumsum()
        ndim = mixture.means.shape[1]
        self.log_heights = mixture.log_weights - mixture.log_volumes - ndim * LOG_2PI / 2

    def draw(self, n: int, rng: np.random.Generator) -> Floats:
        chosen = np.searchsorted(self.totals[:-1], rng.random(n))
        white = rng.standard_normal((n, self.mixture.means.shape[1]))
        return self.mixture.unwhiten(white, chosen)

    def log_density(self, x: Floats) -> Floats:
        components, rows, squares = _pairs(self.mixture, self.extent, x)
        terms = np.exp(self.log_heights[components] - squares / 2)
        with np.errstate(divide="ignore"):
            return np.log(np.bincount(rows, terms, minlength=len(x)))
