"""What an engine may ask of a model's prior."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np

from marglik.arrays import Bools, Floats, Values

# From a function's slope along each parameter's value to its slope along the latents.
PullBack = Callable[[Values], Floats]


class Space(ABC):
    """A model's whole prior. Its *points* are the rows of floats that an engine works with."""

    names: tuple[str, ...]
    entries: dict[str, Any]  # the prior of each name; empty where there is only a transform

    @abstractmethod
    def sample(self, n: int, rng: np.random.Generator) -> Floats:
        """n points drawn from the prior."""

    @abstractmethod
    def values(self, points: Floats, /) -> Values:
        """Map points to parameter values."""

    def log_densities(self, values: Values) -> dict[str, Floats]:
        """The log prior density of each entry, given those before it."""
        return {}

    def log_count_priors(self) -> dict[str, Floats]:
        """For each family of atoms, the log prior probability of each count."""
        return {}


class LatentSpace(Space):
    """A prior whose points are a fixed number of independent standard normal latents.

    Some coordinates also have a *natural* form: the parameter's own value, or its log for a
    log-uniform or log-normal prior. A posterior that is a straight ridge in the user's parameters
    is bent in latent space, so the engine may fit in a *chart* that takes the coordinates in
    `mask` in natural form and leaves the rest latent. A chart's Jacobian is triangular.
    """

    ndim: int
    has_natural: Bools  # coordinates whose natural form is not just a rescaling of the latent
    is_discrete: Bools  # coordinates along which the parameter moves in steps

    def sample(self, n: int, rng: np.random.Generator) -> Floats:
        return rng.standard_normal((n, self.ndim))

    @abstractmethod
    def to_chart(self, latent: Floats, mask: Bools) -> tuple[Floats, Floats]:
        """Chart points, and the log of the diagonal of d chart / d latent; both (n, ndim)."""

    @abstractmethod
    def from_chart(self, points: Floats, mask: Bools) -> tuple[Floats, Floats]:
        """Latents, and the same log diagonal. A row outside the prior's support holds NaN."""

    @abstractmethod
    def beyond_limit(self, latent: Floats) -> Bools:
        """(n, ndim): where floats have run out, so that the value no longer follows its latent."""

    @abstractmethod
    def label(self, coordinate: int) -> str:
        """The parameter that a latent belongs to."""

    @abstractmethod
    def describe_limit(self, coordinate: int) -> str:
        """Name the parameter and the limit that it met, as a clause for a warning."""
