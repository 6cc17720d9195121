"""A prior given as a transform of the unit cube, as dynesty and UltraNest take it."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy import special

from marglik.arrays import Bools, Floats, Values
from marglik.errors import InputError, ModelError
from marglik.priors.rows import describe_row
from marglik.priors.spaces.vector import VectorSpace
from marglik.priors.special.tails import log_normal_density

# A few floats short of 1, so that a transform's arithmetic, such as (1 + u) / 2, stays below it.
# The same margin is kept from 0, since a transform may well form 1 - u.
EDGE = 2.0**-50
LAST_RESOLVED_LATENT = 7.7


class UnitCube(VectorSpace):
    """The `Space` of a prior transform."""

    def __init__(
        self,
        transform: Callable[[Any], Any],
        ndim: int,
        vectorized: bool,
        names: Sequence[str] | None,
    ) -> None:
        if not callable(transform):
            raise InputError(f"prior_transform must be a function, not {transform!r}.")
        super().__init__(ndim, names)
        self.transform, self.vectorized = transform, vectorized

    def values(self, latent: Floats) -> Values:
        """Map (n, ndim) latents to parameter values."""
        with np.errstate(all="ignore"):
            return self.named(self._transformed(_cube(latent)))

    def _transformed(self, cube: Floats) -> Floats:
        if len(cube) == 0:
            return np.empty((0, len(self.names) if self.is_named else self.ndim))
        rows: list[Any] = []
        try:
            if self.vectorized:
                vectors = np.array(self.transform(cube.copy()), dtype=float)
            else:
                for u in cube.copy():
                    # A copy, since a transform may fill and return the same buffer each time.
                    rows.append(np.array(self.transform(u), dtype=float, ndmin=1))
                vectors = np.array(rows)
        except Exception as error:
            where = describe_row({"u": cube}, min(len(rows), len(cube) - 1))
            raise ModelError(
                f"prior_transform raised {type(error).__name__}: {error}, at {where}"
            ) from error
        if self.ndim == 1 and vectors.shape == (len(cube),):
            vectors = vectors[:, None]
        if vectors.ndim != 2 or len(vectors) != len(cube):
            raise ModelError(
                f"prior_transform must return one vector for each point, but {len(cube)} points "
                f"gave the shape {vectors.shape}."
            )
        if self.is_named and vectors.shape[1] != len(self.names):
            raise ModelError(
                f"prior_transform returned {vectors.shape[1]} values for {len(self.names)} names."
            )
        if np.isnan(vectors).any():
            where = describe_row({"u": cube}, int(np.isnan(vectors).any(axis=1).argmax()))
            raise ModelError(f"prior_transform returned NaN or nothing at {where}.")
        if vectors.shape[1] < self.ndim:
            raise ModelError(
                f"prior_transform returned only {vectors.shape[1]} of {self.ndim} values. The "
                "order of arguments is from_unit_cube(log_likelihood, prior_transform, ndim)."
            )
        return vectors

    def to_chart(self, latent: Floats, mask: Bools) -> tuple[Floats, Floats]:
        """Chart points, and the log of the diagonal of d chart / d latent."""
        points, log_slope = np.array(latent, dtype=float), np.zeros(latent.shape)
        z = latent[:, mask]
        points[:, mask], log_slope[:, mask] = _cube(z), log_normal_density(z)
        return points, log_slope

    def from_chart(self, points: Floats, mask: Bools) -> tuple[Floats, Floats]:
        """Latents, and the same log diagonal. A row outside the cube holds NaN."""
        latent, log_slope = np.array(points, dtype=float), np.zeros(points.shape)
        z = special.ndtri(points[:, mask])
        latent[:, mask], log_slope[:, mask] = z, log_normal_density(z)
        outside = ~np.isfinite(latent).all(axis=1)
        latent[outside] = log_slope[outside] = np.nan
        return latent, log_slope

    def beyond_limit(self, latent: Floats) -> Bools:
        """(n, ndim): where the cube has too few floats left to follow the latent."""
        return np.abs(latent) > LAST_RESOLVED_LATENT

    def describe_limit(self, coordinate: int) -> str:
        """Name the parameter and the limit that it met, as a clause for a warning."""
        return (
            f"{self.label(coordinate)!r} is at the limit of the unit cube, which in float64 ends "
            "about 8 standard deviations into a prior's tail (named priors have no such limit)"
        )


def _cube(latent: Floats) -> Floats:
    return np.clip(special.ndtr(latent), EDGE, 1 - EDGE)
