"""What an engine may ask of a model's prior."""

from typing import Protocol

from marglik.arrays import Bools, Floats, Values


class Space(Protocol):
    """A joint prior, seen as a map from `ndim` independent standard normal latents.

    Some coordinates also have a *natural* form: the parameter's own value, or its log for a
    log-uniform or log-normal prior. A posterior that is a straight ridge in the user's parameters
    is bent in latent space, so the engine may fit in a *chart* that takes the coordinates in
    `mask` in natural form and leaves the rest latent. A chart's Jacobian is triangular.
    """

    @property
    def ndim(self) -> int: ...

    @property
    def has_natural(self) -> Bools:
        """(ndim,): coordinates whose natural form is not just a fixed rescaling of the latent."""

    @property
    def is_discrete(self) -> Bools:
        """(ndim,): coordinates along which the parameter moves in steps."""

    def values(self, latent: Floats) -> Values:
        """Map (n, ndim) latents to parameter values."""

    def to_chart(self, latent: Floats, mask: Bools) -> tuple[Floats, Floats]:
        """Chart points, and the log of the diagonal of d chart / d latent; both (n, ndim)."""

    def from_chart(self, points: Floats, mask: Bools) -> tuple[Floats, Floats]:
        """Latents, and the same log diagonal. A row outside the prior's support holds NaN."""

    def beyond_limit(self, latent: Floats) -> Bools:
        """(n, ndim): where floats have run out, so that the value no longer follows its latent."""

    def describe_limit(self, coordinate: int) -> str:
        """Name the parameter and the limit that it met, as a clause for a warning."""
