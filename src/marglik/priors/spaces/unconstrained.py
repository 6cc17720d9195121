"""The space of a log density that holds its own prior, over all real vectors."""

from collections.abc import Sequence

import numpy as np

from marglik.arrays import Bools, Floats, Values
from marglik.errors import InputError
from marglik.priors.spaces.space import PullBack
from marglik.priors.spaces.vector import VectorSpace
from marglik.priors.special.tails import log_normal_density

# Half of the stand-in prior lies within 1.5 of zero, and a latent of 14 reaches a million.
SCALE = 2.0
LAST_LATENT = 200.0


class Unconstrained(VectorSpace):
    """Engines need a proper prior, so x = SCALE sinh(latent) stands in for one.

    The model divides its density by that of the stand-in, which therefore cancels in log Z and
    sets only where the search begins.
    """

    def __init__(self, ndim: int, names: Sequence[str] | None) -> None:
        super().__init__(ndim, names)
        if self.is_named and len(self.names) != ndim:
            raise InputError(f"names must be {ndim} different strings, not {len(self.names)}.")
        self.shapes = dict.fromkeys(self.names, () if self.is_named else (self.ndim,))

    def values(self, latent: Floats) -> Values:
        return self.named(_vectors(latent))

    def values_and_pull_back(self, vectors: Floats) -> tuple[Values, PullBack]:
        """Gradients are taken along the vectors themselves, which the stand-in would bend."""
        return self.named(vectors), self.vectors

    def to_latent(self, values: Values, rng: np.random.Generator | None = None) -> Floats:
        return np.arcsinh(self.vectors(values) / SCALE)

    def log_stand_in(self, values: Values) -> Floats:
        """The log density of the stand-in prior."""
        latent = self.to_latent(values)
        return (log_normal_density(latent) - _log_slope(latent)).sum(axis=1)

    def to_chart(self, latent: Floats, mask: Bools) -> tuple[Floats, Floats]:
        return np.where(mask, _vectors(latent), latent), np.where(mask, _log_slope(latent), 0.0)

    def from_chart(self, points: Floats, mask: Bools) -> tuple[Floats, Floats]:
        latent = np.where(mask, np.arcsinh(points / SCALE), points)
        return latent, np.where(mask, _log_slope(latent), 0.0)

    def beyond_limit(self, latent: Floats) -> Bools:
        return np.abs(latent) >= LAST_LATENT

    def describe_limit(self, coordinate: int) -> str:
        return f"{self.label(coordinate)!r} grows without bound, as under an improper prior"


def _vectors(latent: Floats) -> Floats:
    return SCALE * np.sinh(np.clip(latent, -LAST_LATENT, LAST_LATENT))


def _log_slope(latent: Floats) -> Floats:
    return np.log(SCALE * np.cosh(np.clip(latent, -LAST_LATENT, LAST_LATENT)))
