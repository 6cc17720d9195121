"""What the priors that are built from other priors share."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from marglik.arrays import Bools, Floats
from marglik.priors.batched import Batched
from marglik.priors.families.family import Family
from marglik.priors.prior import Prior

# Along each batched argument; None leaves them to differences.
Slopes = list[tuple[Batched, Floats]] | None


class ScalarComposite(Family):
    """Independent scalars whose arguments are held by their parts, so they cannot be fused."""

    def __init__(self, shape: tuple[int, ...], **arguments: Any) -> None:
        super().__init__(shape)
        self.arguments = {**arguments, "shape": shape or None}

    @property
    def fusion_key(self) -> None:
        return None

    def argument_slopes(self, z: Floats, x: Floats, slope: Floats) -> Slopes:
        return None if self.is_batched else []


class Composite(Prior):
    """A function of independent parts, which take its latents in turn."""

    def __init__(self, parts: Sequence[Prior], shape: tuple[int, ...], **arguments: Any) -> None:
        self.parts, self.shape, self.arguments = parts, shape, arguments
        self.n_latent = sum(part.n_latent for part in parts)
        self.is_discrete = any(part.is_discrete for part in parts)

    @abstractmethod
    def _join(self, *values: Any) -> Any:
        """The value, from those of the parts."""

    @abstractmethod
    def _split(self, x: Floats) -> Sequence[Floats]:
        """The inverse of `_join`."""

    def _log_jacobian(self, *values: Floats) -> Any:
        """What `_join` takes off the parts' log density."""
        return 0.0

    def _with_latents(self, z: Floats) -> list[tuple[Prior, Floats]]:
        ends = np.cumsum([part.n_latent for part in self.parts])
        return list(zip(self.parts, np.split(z, ends[:-1], axis=1), strict=True))

    def _from_latent(self, z: Floats) -> Any:
        return self._join(*(part._from_latent(own) for part, own in self._with_latents(z)))

    def _to_latent(self, x: Floats, rng: np.random.Generator) -> Floats:
        pairs = zip(self.parts, self._split(x), strict=True)
        return np.hstack([part._to_latent(value, rng) for part, value in pairs])

    def _log_density(self, x: Floats) -> Floats:
        values = self._split(x)
        total: Any = sum(p._log_density(v) for p, v in zip(self.parts, values, strict=True))
        return np.where(total > -np.inf, total - self._log_jacobian(*values), -np.inf)

    def beyond_limit(self, z: Floats) -> Bools:
        return np.hstack([part.beyond_limit(own) for part, own in self._with_latents(z)])


class LinearComposite(Composite):
    """One whose `_join` is linear. These can be long, so slopes are not left to differences."""

    @abstractmethod
    def _transposed(self, slope: Floats) -> Sequence[Floats]:
        """The slope along each part's value."""

    def _at_parts(self, z: Floats, slope: Floats) -> Iterator[tuple[Prior, tuple[Floats, ...]]]:
        for (part, own), along in zip(self._with_latents(z), self._transposed(slope), strict=True):
            yield part, (own, part._from_latent(own), along)

    def pull_back(self, z: Floats, x: Floats, slope: Floats) -> Floats:
        return np.hstack([part.pull_back(*at) for part, at in self._at_parts(z, slope)])

    def argument_slopes(self, z: Floats, x: Floats, slope: Floats) -> Slopes:
        found = [part.argument_slopes(*at) for part, at in self._at_parts(z, slope)]
        return None if None in found else [pair for pairs in found for pair in pairs or ()]
