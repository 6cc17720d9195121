"""Values in increasing order."""

from typing import Any

import numpy as np
from scipy import special

from marglik.arrays import Bools, Floats
from marglik.errors import PriorError
from marglik.priors.base import as_prior, is_dependent
from marglik.priors.batched import Unbatchable
from marglik.priors.families.family import Family, Shape
from marglik.priors.families.vectors import VectorPrior
from marglik.priors.prior import RESOLUTION_STEP, Prior, require, whole_number
from marglik.priors.special.tails import (
    latent_of_log_exponential,
    log_exponential,
    log_normal_density,
)


class Ordered(VectorPrior):
    """`n` draws from one continuous scalar prior, in increasing order.

    The latents set the gaps between exponential order statistics (Renyi 1953). Unlike a sort, that
    map is one to one, so a posterior has one mode instead of n! copies of it.
    """

    def __init__(self, prior: Any, n: int, *, shape: Shape = None) -> None:
        self.arguments = {"prior": prior, "n": n, "shape": shape}
        with self._deferring_problems():
            base = self.arguments["prior"] = as_prior(prior)
            if base.problem is not None and getattr(base, "is_batched", False):
                raise Unbatchable("the base prior is invalid at some rows")
            require(base.problem is None, str(base.problem))
            if not isinstance(base, Family) or base.shape or base.is_discrete:
                raise ValueError("it needs a continuous prior for a single number")
            self.base, self.natural = base, base.natural
            self._set_sizes(whole_number(n, "n"), int(n), shape)
            self._log_left = np.log(np.arange(n, 0, -1))

    def mark_dependent(self, for_one_point: bool) -> None:
        if self.problem is None:
            self.base = self.base.expanded(())
            self.base.mark_dependent(for_one_point)

    def _log_sums(self, z: Floats) -> Floats:
        """The logs of the exponential order statistics."""
        return np.logaddexp.accumulate(log_exponential(z) - self._log_left, axis=-1)

    def _latents_of_sums(self, log_sums: Floats) -> Floats:
        log_gaps = log_sums.copy()
        shortfall = np.minimum(-np.diff(log_sums, axis=-1), -np.finfo(float).eps)
        log_gaps[..., 1:] += np.log(-np.expm1(shortfall))
        return latent_of_log_exponential(log_gaps + self._log_left)

    # The base prior's arguments may have a batch axis, which lines up with the last axis of x.T.
    def _vector(self, z: Floats) -> Floats:
        x = self.base.quantile(latent_of_log_exponential(self._log_sums(z)).T).T
        return np.maximum.accumulate(x, axis=-1)

    def _pull_back(self, z: Floats, x: Floats, slope: Floats) -> Floats:
        along_sums = slope * np.exp(-np.exp(self._log_sums(z)) - self.base.log_pdf(x.T).T)
        later = np.cumsum(along_sums[..., ::-1], axis=-1)[..., ::-1]
        return later * np.exp(_log_hazard(z) - self._log_left)

    def _latents(self, x: Floats, rng: np.random.Generator) -> Floats:
        return self._latents_of_sums(log_exponential(self.base.latent(x.T).T))

    def to_chart(self, z: Floats, mask: Bools) -> tuple[Floats, Floats]:
        own = z.reshape(len(z), *self.shape)
        base = latent_of_log_exponential(self._log_sums(own))
        natural, base_slope = (each.T for each in self.base.to_natural(base.T))
        log_slope = self._log_slope(own, base, base_slope).reshape(z.shape)
        return np.where(mask, natural.reshape(z.shape), z), np.where(mask, log_slope, 0.0)

    def from_chart(self, points: Floats, mask: Bools) -> tuple[Floats, Floats]:
        given, chosen = points.reshape(len(points), *self.shape), mask.reshape(self.shape)
        base, base_slope = (each.T for each in self.base.from_natural(given.T))
        log_sums = log_exponential(base)
        if not mask.all():  # An element that is still latent adds its gap to the one before.
            log_gaps = log_exponential(given) - self._log_left
            for i in range(self.shape[-1]):
                added = np.logaddexp(log_sums[..., i - 1] if i else -np.inf, log_gaps[..., i])
                log_sums[..., i] = np.where(chosen[..., i], log_sums[..., i], added)
        in_order = ~(np.diff(log_sums, axis=-1, prepend=-np.inf) < 0)
        own = np.where(chosen, np.where(in_order, self._latents_of_sums(log_sums), np.nan), given)
        log_slope = np.where(chosen, self._log_slope(own, base, base_slope), 0.0)
        return own.reshape(points.shape), log_slope.reshape(points.shape)

    def _log_slope(self, own: Floats, base: Floats, base_slope: Floats) -> Floats:
        return _log_hazard(own) - self._log_left - _log_hazard(base) + base_slope

    def _log_pdf(self, x: Floats) -> Floats:
        log_pdf = (self.base.log_pdf(x.T).T + self._log_left).sum(axis=-1)
        return np.where((np.diff(x, axis=-1) >= 0).all(axis=-1), log_pdf, -np.inf)

    def _is_clamped(self, z: Floats) -> Any:
        base = latent_of_log_exponential(self._log_sums(z)).T
        below, above = (self.base.quantile(base + s) for s in (-RESOLUTION_STEP, RESOLUTION_STEP))
        tied = np.diff(self._vector(z), axis=-1, prepend=-np.inf) == 0
        return (below == above).T | tied

    def widened(self, factor: float) -> Prior | None:
        wider = self.base.widened(factor)
        return None if wider is None else self._replaced(prior=wider)

    def replaced_by(self, entry: Any) -> Any:
        # Without the order, the draws would cover one of n! modes, and nothing would show it.
        if not isinstance(entry, Ordered) and not is_dependent(entry):
            raise PriorError(
                "These draws were made in increasing order, so the new prior must keep it: write "
                f"Ordered(prior, {self.shape[-1]})."
            )
        return entry


def _log_hazard(z: Floats) -> Floats:
    """The log slope of the unit exponential quantile."""
    return log_normal_density(z) - special.log_ndtr(-z)
