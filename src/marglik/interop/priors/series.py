"""Priors on values in a sequence: random walks, autoregressions and ordered thresholds."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from scipy import special

from marglik.arrays import Bools, Floats
from marglik.interop.priors.composite import LinearComposite, Slopes
from marglik.interop.priors.mixtures import extended_latent
from marglik.interop.priors.tabulated import SEED_LATENTS, Tabulated
from marglik.priors.batched import Batched, lined_up
from marglik.priors.families.family import Family, numbers
from marglik.priors.prior import RESOLUTION_STEP, Prior
from marglik.priors.special.derivatives import summed_to
from marglik.priors.special.tails import latent_of_log_exponential, log_exponential


class RandomWalk(LinearComposite):
    """The running sum of `steps`, whose first axis is time. The value has time at `axis`."""

    def __init__(self, shape: tuple[int, ...], axis: int, *steps: Prior) -> None:
        super().__init__(steps, shape, steps=steps)
        self.axis = axis

    def _join(self, *steps: Any) -> Any:
        return np.moveaxis(np.concatenate(steps, axis=1).cumsum(axis=1), 1, self.axis)

    def _split(self, x: Floats) -> Sequence[Floats]:
        return self._by_part(np.diff(np.moveaxis(x, self.axis, 1), axis=1, prepend=0))

    def _transposed(self, slope: Floats) -> Sequence[Floats]:
        return self._by_part(np.moveaxis(slope, self.axis, 1)[:, ::-1].cumsum(axis=1)[:, ::-1])

    def _by_part(self, steps: Floats) -> Sequence[Floats]:
        return np.split(steps, np.cumsum([part.shape[0] for part in self.parts])[:-1], axis=1)


class Autoregression(LinearComposite):
    """After the `first` few, each value is an innovation plus `weights` times the latest values."""

    def __init__(self, weights: Any, first: Prior, innovations: Prior) -> None:
        self.order = first.shape[-1]
        shape = (*first.shape[:-1], self.order + innovations.shape[-1])
        parts = {"first": first, "innovations": innovations}
        super().__init__(list(parts.values()), shape, weights=weights, **parts)
        self._weights = lined_up([numbers(weights, "weights")], len(shape))[0][..., ::-1]

    def _join(self, *parts: Any) -> Any:
        x = np.concatenate(parts, axis=-1)
        for t in range(self.order, x.shape[-1]):
            x[..., t] += (self._weights * x[..., t - self.order : t]).sum(axis=-1)
        return np.nan_to_num(x)  # An explosive series overflows.

    def _split(self, x: Floats) -> Sequence[Floats]:
        expected = (self._weights[..., None, :] * self._latest(x)).sum(axis=-1)
        return x[..., : self.order], x[..., self.order :] - expected

    def _latest(self, x: Floats) -> Floats:
        return np.lib.stride_tricks.sliding_window_view(x[..., :-1], self.order, axis=-1)

    def _transposed(self, slope: Floats) -> Sequence[Floats]:
        total = np.array(slope)
        for t in reversed(range(self.order, total.shape[-1])):
            total[..., t - self.order : t] += self._weights * total[..., t, None]
        return total[..., : self.order], total[..., self.order :]

    def argument_slopes(self, z: Floats, x: Floats, slope: Floats) -> Slopes:
        found, weights = super().argument_slopes(z, x, slope), self.arguments["weights"]
        if found is None or not isinstance(weights, Batched):
            return found
        along = (self._transposed(slope)[1][..., None] * self._latest(x)).sum(axis=-2)
        return [*found, (weights, summed_to(along[..., ::-1], weights.shape))]


class Increasing(Prior):
    """Independent scalars with unlike priors, given that they are in increasing order.

    Each is drawn above the one before, from its own density times the chance that the rest fit
    above it. That chance is tabulated backward from the last.
    """

    def __init__(self, prior: Family) -> None:
        self.arguments, self.shape, self.n_latent = {"prior": prior}, prior.shape, prior.n_latent
        self._tables: list[Tabulated] = []
        with np.errstate(all="ignore"):
            seeds = prior.quantile(SEED_LATENTS[:, None] + np.zeros(self.shape))
            for index in reversed(range(self.n_latent)):
                density = partial(_leaving_room, prior, index, self._tables[:1])
                self._tables.insert(0, Tabulated("", density, seeds))

    def _from_latent(self, z: Floats) -> Floats:
        x, last = np.empty(z.shape), np.full(len(z), -np.inf)
        for index, table in enumerate(self._tables):
            # Above a bound, the cumulative hazard grows by a unit exponential variable.
            log_hazard = np.logaddexp(_log_hazard(table, last), log_exponential(z[:, index]))
            value = table.quantile(latent_of_log_exponential(log_hazard))
            x[:, index] = last = np.maximum(value, last)
        return x

    def _with_previous(self, x: Floats) -> Any:
        return zip(self._tables, x.T, [np.full(len(x), -np.inf), *x.T[:-1]], strict=True)

    def _to_latent(self, x: Floats, rng: np.random.Generator) -> Floats:
        columns = []
        for table, value, last in self._with_previous(x):
            now, before = _log_hazard(table, value), _log_hazard(table, last)
            columns.append(latent_of_log_exponential(now + np.log(-np.expm1(before - now))))
        return np.where(self._log_density(x)[:, None] > -np.inf, np.column_stack(columns), np.nan)

    def _log_density(self, x: Floats) -> Floats:
        total: Any = sum(
            table.log_pdf(value) + np.exp(_log_hazard(table, last))
            for table, value, last in self._with_previous(x)
        )
        return np.where((np.diff(x) >= 0).all(axis=1) & (total < np.inf), total, -np.inf)

    def beyond_limit(self, z: Floats) -> Bools:
        return self.from_latent(z - RESOLUTION_STEP) == self.from_latent(z + RESOLUTION_STEP)

    def widened(self, factor: float) -> Prior | None:
        wider = self.arguments["prior"].widened(factor)
        return None if wider is None else Increasing(wider)


def _log_hazard(table: Tabulated, x: Floats) -> Floats:
    """The log of the cumulative hazard, -log P(above x)."""
    return log_exponential(extended_latent(table, x))


def _leaving_room(prior: Family, index: int, following: Sequence[Tabulated], x: Floats) -> Floats:
    log_pdf = prior.log_pdf(x[:, None] + np.zeros(prior.shape))[:, index]
    return log_pdf + sum(special.log_ndtr(-extended_latent(table, x)) for table in following)
