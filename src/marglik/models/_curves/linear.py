"""What least squares knows of the linear parameters, given all the others.

Under normal noise their likelihood is then a Gaussian (Golub & Pereyra 1973). Those with normal
priors are summed out exactly. Any others are drawn from that Gaussian one at a time, each cut to
its prior's range (the GHK simulator: Hajivassiliou, McFadden & Ruud 1996), and weighted by the true
prior. An engine sees only the latents of those draws, in which a bent ridge is straight and round.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from marglik.arrays import Floats, Values
from marglik.models._curves.curve import Curve, as_columns
from marglik.models._curves.expression import OFFSET, linear_parts
from marglik.priors import Normal, TruncatedNormal
from marglik.priors.families.family import Family
from marglik.priors.special.tails import log_normal_density

# In the Gaussian, a normal stands in for any other prior. It has the same median, and one sd
# reaches this far along the prior's latent.
STAND_IN_REACH = 2.0
UNFELT_CUT = 9.0  # sds
_CUT_NORMAL = TruncatedNormal(0, 1)


@dataclass(frozen=True)
class Draw:
    """Linear parameters, the log of their prior over the density that drew them, and their fit."""

    values: Values
    log_weight: Floats
    chi_squared: Floats


class LinearPart:
    def __init__(self, curve: Curve, names: Sequence[str]) -> None:
        # They are drawn from last to first, so the normal ones are summed out of all the others.
        self.names = tuple(sorted(names, key=lambda name: not is_normal(curve.priors[name])))
        self.curve, self.priors = curve, {name: curve.priors[name] for name in self.names}
        centres, widths = np.reshape([*map(stand_in, self.priors.values())], (-1, 2)).T
        self._prior_rows = np.column_stack([np.diag(1 / widths), centres / widths])

    def triangle(self, p: Values, by_row: Floats) -> Floats:
        """R of the weighted design, with what is left of the data as its last column."""
        parts = linear_parts(self.curve.tree, self.curve.inputs, as_columns(p), self.names)
        columns = [*(parts[name] for name in self.names), self.curve.y - parts.get(OFFSET, 0.0)]
        return _triangle_of(list(np.broadcast_arrays(*(each / by_row for each in columns))))

    def draw(self, triangle: Floats, latents: Mapping[str, Floats]) -> Draw:
        """`triangle` is in units of the noise. A latent that is not given is 0."""
        count, size = len(triangle), len(self.names)
        # Each stand-in prior is one more row of data.
        rows = np.concatenate([triangle, np.tile(self._prior_rows, (count, 1, 1))], axis=1)
        posterior = _triangle_of(list(np.ascontiguousarray(rows.transpose(2, 0, 1))))
        drawn, log_weight = np.full((count, size + 1), -1.0), np.zeros(count)
        for j, (name, prior) in reversed(list(enumerate(self.priors.items()))):
            sd = 1 / posterior[:, j, j]
            mean = -np.vecdot(posterior[:, j, j + 1 :], drawn[:, j + 1 :]) * sd
            z = np.broadcast_to(latents.get(name, 0.0), count)
            drawn[:, j], log_density = _cut_normal(mean, sd, prior, z)
            log_weight += prior.log_pdf(drawn[:, j]) - log_density
        chi_squared = np.square(np.vecdot(triangle, drawn[:, None])).sum(axis=1)
        return Draw(dict(zip(self.names, drawn.T, strict=False)), log_weight, chi_squared)


def is_normal(prior: Family) -> bool:
    return type(prior) is Normal


def support_of(prior: Family) -> tuple[float, float]:
    low, high = prior._support()
    return float(low), float(high)


def _triangle_of(columns: list[Floats]) -> Floats:
    """R of the QR decomposition at each point, by modified Gram-Schmidt.

    That is as stable for least squares as Householder's method (Bjorck 1967), and works on a whole
    batch of small problems at once.
    """
    columns, size = list(columns), len(columns)
    triangle = np.zeros((len(columns[0]), size, size))
    for j in range(size):
        norm = triangle[:, j, j] = np.sqrt(np.vecdot(columns[j], columns[j]))
        inverse = np.where(norm > 0, 1 / norm, 0.0)
        for later in range(j + 1, size):
            along = triangle[:, j, later] = np.vecdot(columns[j], columns[later]) * inverse
            columns[later] = columns[later] - (along * inverse)[:, None] * columns[j]
    return triangle


def stand_in(prior: Family) -> tuple[float, float]:
    """The mean and sd of a normal that covers the prior."""
    if is_normal(prior):
        return prior.parameters[0], prior.parameters[1]
    low, median, high = prior.from_latent(STAND_IN_REACH * np.array([[-1.0], [0.0], [1.0]]))
    return median, max(median - low, high - median)


def _cut_normal(mean: Floats, sd: Floats, prior: Family, z: Floats) -> tuple[Floats, Floats]:
    """The quantiles of normals cut to the prior's range, and their log densities there."""
    low, high = support_of(prior)
    x = mean + sd * z
    log_q = log_normal_density(z) - np.log(sd)
    # The cut is slow to compute, and mostly too far away to change a digit.
    is_cut = np.minimum(mean - low, high - mean) / sd < np.hypot(z, UNFELT_CUT)
    if is_cut.any():
        cut = _CUT_NORMAL.with_parameters((mean[is_cut], sd[is_cut], low, high), ())
        x[is_cut] = cut.quantile(z[is_cut])
        log_q[is_cut] = cut.log_pdf(x[is_cut])
    return x, log_q
