"""Independent normal loadings, with the rotations and signs that no data can tell apart removed.

If m factors have the same free rows and nothing else to tell them apart, the likelihood sees their
loadings W only through W W'. For standard normal W, that has the same law as for a lower-triangular
matrix whose i-th diagonal is chi with m - i + 1 degrees of freedom (Leung & Drton 2016). The law of
W is also the same in every orthonormal basis of the variables, so the triangle may be taken in the
basis that the data measure best. There its diagonal stays far from zero, where a triangle anchored
on single variables splits into mirror-image modes. With m = 1 this only fixes a sign.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from marglik.arrays import Bools, Floats, Ints
from marglik.errors import PriorError
from marglik.priors.base import Prior, show
from marglik.priors.families.continuous import Normal
from marglik.priors.families.gamma_kin import Chi


class Triangle(NamedTuple):
    """Interchangeable factors, whose loadings over their sds are `basis @ L @ rotation`."""

    rows: Ints
    factors: Ints
    basis: Floats
    rotation: Floats

    @property
    def cells(self) -> tuple[Ints, Ints]:
        """The row and column of each element of L, column by column."""
        column, row = np.triu_indices(len(self.factors), m=len(self.rows))
        return row, column


class Loadings(Prior):
    """A (variables, factors) matrix: `pattern` where that is a number, and N(0, sd^2) where NaN.

    Each matrix drawn stands for all its rotations. `log_density` is that of the plain normal prior,
    so its ratio to any other prior that ignores rotations is the right one for reweighting.
    """

    def __init__(self, pattern: Floats, sd: Floats, triangles: Sequence[Triangle]) -> None:
        pattern, sd = np.asarray(pattern), np.asarray(sd)
        self.arguments = {"pattern": pattern, "sd": sd, "triangles": triangles}
        self.shape = pattern.shape
        self._free, self._fixed = np.isnan(pattern), np.nan_to_num(pattern)
        self._sd, self._triangles = sd, triangles
        self._plain: Bools = self._free.copy()
        directions, freedom = [], []
        for triangle in triangles:
            block = np.ix_(triangle.rows, triangle.factors)
            self._plain[block] = False
            for row, column in zip(*triangle.cells, strict=True):
                direction = np.zeros(self.shape)
                direction[block] = np.outer(triangle.basis[:, row], triangle.rotation[column])
                directions.append(direction.ravel())
                freedom.append(len(triangle.factors) - column if row == column else 0)
        directions += list(np.eye(pattern.size)[self._plain.ravel()])
        self.n_latent = len(directions)
        self._directions = np.array(directions) * sd.ravel()
        self._diagonal = np.flatnonzero(freedom)
        self._chi = Chi(np.array(freedom)[self._diagonal]) if triangles else None

    def _from_latent(self, z: Floats) -> Floats:
        if self._chi is not None:
            z = z.copy()
            z[:, self._diagonal] = self._chi.from_latent(z[:, self._diagonal])
        loadings = (z @ self._directions).reshape(len(z), *self.shape)
        loadings += self._fixed
        return loadings

    def pull_back(self, z: Floats, x: Floats, slope: Floats) -> Floats:
        along = slope.reshape(len(z), -1) @ self._directions.T
        if self._chi is not None:
            own = z[:, self._diagonal]
            along[:, self._diagonal] = self._chi.pull_back(
                own, self._chi.from_latent(own), along[:, self._diagonal]
            )
        return along

    def _to_latent(self, x: Floats, rng: np.random.Generator) -> Floats:
        """Any rotation of a matrix gives the same latents."""
        scaled, parts = x / self._sd, []
        for triangle in self._triangles:
            block = scaled[:, triangle.rows][:, :, triangle.factors]
            parts.append(lower_form(triangle.basis.T @ block)[(slice(None), *triangle.cells)])
        z = np.concatenate([*parts, scaled[:, self._plain]], axis=1)
        if self._chi is not None:
            z[:, self._diagonal] = self._chi.to_latent(z[:, self._diagonal])
        return np.where(self._keeps_fixed(x)[:, None], z, np.nan)

    def _log_density(self, x: Floats) -> Floats:
        terms = -0.5 * (x / self._sd) ** 2 - np.log(np.sqrt(2 * np.pi) * self._sd)
        return np.where(self._keeps_fixed(x), terms[:, self._free].sum(axis=1), -np.inf)

    def _keeps_fixed(self, x: Floats) -> Bools:
        return (x == self._fixed)[:, ~self._free].all(axis=1)

    def beyond_limit(self, z: Floats) -> Bools:
        stuck = np.zeros(z.shape, dtype=bool)
        if self._chi is not None:
            stuck[:, self._diagonal] = self._chi.beyond_limit(z[:, self._diagonal])
        return stuck

    def widened(self, factor: float) -> Prior:
        return self._replaced(sd=self._sd * factor)

    def replaced_by(self, entry: Any) -> Any:
        if isinstance(entry, Loadings):
            return entry
        if isinstance(entry, Normal) and entry.problem is None and entry.shape in ((), self.shape):
            mean, sd = (np.broadcast_to(each, self.shape) for each in entry.parameters)
            if not mean.any() and (sd == sd[:, :1]).all():
                return self._replaced(sd=sd)
        raise PriorError(
            "Each draw of the loadings stands for all its rotations and signs, so their new prior "
            "must be a Normal with mean 0, and one sd or one for each variable. Any other needs a "
            "new run."
        )

    def __repr__(self) -> str:
        sds = self._sd[self._free]
        width = " to ".join(dict.fromkeys((show(sds.min()), show(sds.max()))))
        return f"Normal(mean=0, sd={width}) for each of {sds.size} free loadings"


def lower_form(matrix: Floats) -> Floats:
    """The lower-triangular L with a positive diagonal and L L' = matrix matrix'."""
    lower = np.linalg.qr(matrix.mT).R.mT
    return lower * np.where(np.diagonal(lower, axis1=-2, axis2=-1) < 0, -1, 1)[..., None, :]
