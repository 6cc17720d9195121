"""Any scalar prior cut to an interval."""

from typing import Any

import numpy as np

from marglik.arrays import Floats
from marglik.interop.priors.composite import ScalarComposite
from marglik.priors.batched import Batched, lined_up
from marglik.priors.families.family import Family, numbers
from marglik.priors.families.truncated import TruncatedNormal
from marglik.priors.prior import Prior, require

STANDARD = TruncatedNormal(0, 1)


class Truncated(ScalarComposite):
    """`prior` between `low` and `high`, both included. The cut is made in its latent."""

    def __init__(self, prior: Any, low: Any, high: Any) -> None:
        require(isinstance(prior, Family), "only a prior for single numbers can be truncated")
        super().__init__(prior.shape, prior=prior, low=low, high=high)
        del self.arguments["shape"]
        self.base, self.is_discrete, self.natural = prior, prior.is_discrete, prior.natural
        bounds = numbers(low, "low"), numbers(high, "high")
        self.is_batched = prior.is_batched or any(isinstance(each, Batched) for each in bounds)
        low, high = lined_up(bounds, len(self.shape))
        least, most = prior._support()
        if self.is_discrete:
            low, high = np.ceil(low), np.floor(high)
        self._bounds = np.maximum(low, least), np.minimum(high, most)
        with np.errstate(all="ignore"):
            start = np.where(low > least, self._edge(self._bounds[0] - self.is_discrete), -np.inf)
            stop = np.where(high < most, self._edge(self._bounds[1]), np.inf)
            require(start < stop, "its bounds leave nothing of the distribution")
            self._cut = STANDARD.with_parameters(
                (*STANDARD.parameters[:2], start, stop), self.shape
            )
            self._log_mass = self._cut._log_mass(start, stop)

    def _edge(self, x: Any) -> Floats:
        return self.base._latent(np.atleast_1d(np.where(np.isfinite(x), x, 0.0)))

    def _support(self) -> tuple[Any, Any]:
        return self._bounds

    def quantile(self, z: Floats) -> Any:
        return self._quantile(z) if self.is_discrete else super().quantile(z)

    def _quantile(self, z: Floats) -> Any:
        return self.base.quantile(self._cut.quantile(z))

    def _latent(self, x: Floats) -> Floats:
        return self._cut.latent(np.clip(self.base._latent(x), *self._cut._support()))

    def _to_latent(self, x: Floats, rng: np.random.Generator) -> Floats:
        if not self.is_discrete:
            return super()._to_latent(x, rng)
        own = self.base._to_latent(x, rng).reshape(x.shape)
        return self._cut.latent(own).reshape(len(x), self.n_latent)

    def _log_pdf(self, x: Floats) -> Floats:
        return self.base.log_pdf(x) - self._log_mass

    def widened(self, factor: float) -> Prior | None:
        wider = self.base.widened(factor)
        return None if wider is None else self._replaced(prior=wider)


def positive_part(prior: Any) -> Prior:
    """`prior`, cut at 0 if it reaches below."""
    reaches_below = isinstance(prior, Family) and np.any(np.asarray(prior._support()[0]) < 0)
    return Truncated(prior, 0.0, np.inf) if reaches_below else prior
