"""Priors that are mixtures of others."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special
from scipy.optimize import elementwise

from marglik.arrays import Bools, Floats
from marglik.interop.priors.composite import ScalarComposite
from marglik.interop.priors.tabulated import SEED_LATENTS, Tabulated
from marglik.priors.batched import Batched, lined_up
from marglik.priors.families.discrete import SUM_TOLERANCE, edges_of
from marglik.priors.families.family import Family, numbers
from marglik.priors.prior import Prior, require
from marglik.priors.special.tails import draw_between, latent_of_tails

# A table whose total is further than this from 1 has missed some of the mass.
TABLE_TOLERANCE = 2e-5


def mixture(event_ndim: int, weights: Any, *components: Any) -> Prior:
    """The components have the mixture's shape, of which `event_ndim` axes make one draw."""
    if not event_ndim and all(
        isinstance(each, Family) and not each.is_discrete for each in components
    ):
        return Mixture(weights, components)
    return IndexedMixture(weights, components, event_ndim)


class Mixture(ScalarComposite):
    """Continuous scalars. The map is the inverse distribution function, so it adds no modes."""

    def __init__(self, weights: Any, components: Sequence[Family]) -> None:
        super().__init__(components[0].shape, weights=weights, components=tuple(components))
        self.components, self._log_weights = components, _log_weights(weights, len(self.shape))
        self.is_batched = isinstance(weights, Batched) or any(c.is_batched for c in components)

    def _support(self) -> tuple[Any, Any]:
        lows, highs = zip(*(each._support() for each in self.components), strict=True)
        return _stacked(lows).min(axis=-1), _stacked(highs).max(axis=-1)

    def _weighted(self, logs: Floats) -> Floats:
        return np.logaddexp.reduce(self._log_weights + logs, axis=-1)

    def _latent(self, x: Floats) -> Floats:
        z = _stacked([extended_latent(each, x) for each in self.components])
        return latent_of_tails(*(self._weighted(special.log_ndtr(s * z)) for s in (1, -1)))

    def _log_pdf(self, x: Floats) -> Floats:
        return self._weighted(_stacked([each.log_pdf(x) for each in self.components]))

    @cached_property
    def _table(self) -> Tabulated | None:
        """Far faster than solving, for a fixed prior whose elements are alike."""
        one = (1,) * len(self.shape)
        if self.is_batched or self.for_one_point or self._log_pdf(np.ones((1, *one))).size > 1:
            return None
        seeds = [each.quantile(SEED_LATENTS.reshape(-1, *one)) for each in self.components]
        table = Tabulated("", lambda x: self._log_pdf(x.reshape(-1, *one)).ravel(), seeds)
        return table if abs(table.log_mass) < TABLE_TOLERANCE else None

    def _quantile(self, z: Floats) -> Floats:
        return self._solved_quantile(z) if self._table is None else self._table._quantile(z)

    def _solved_quantile(self, z: Floats) -> Floats:
        """It lies among the components' own quantiles. arcsinh keeps heavy tails in reach."""
        ends = np.arcsinh(_stacked([each.quantile(z) for each in self.components]))
        low, high = ends.min(axis=-1), ends.max(axis=-1)
        trial, wanted = low.copy(), np.broadcast_to(z, low.shape).ravel()

        def excess(t: Floats, unfinished: Any) -> Floats:
            # The components' arguments line up only with the whole array.
            unfinished = unfinished.astype(int)
            trial.flat[unfinished] = t
            return np.arctan(self._latent(np.sinh(trial)).ravel()[unfinished] - wanted[unfinished])

        found = elementwise.find_root(
            excess, (low.ravel(), high.ravel()), args=(np.arange(low.size),)
        )
        # Rounding hides the change of sign where the root is at an end.
        nearer = np.where(np.abs(found.f_bracket[0]) < np.abs(found.f_bracket[1]), *found.bracket)
        return np.sinh(np.where(found.success, found.x, nearer)).reshape(low.shape)


class IndexedMixture(Prior):
    """Counts or vectors. A draw has one latent to pick its component, and the rest for that."""

    is_discrete = True

    def __init__(self, weights: Any, components: Sequence[Any], event_ndim: int) -> None:
        self.arguments = {"weights": weights, "components": tuple(components)}
        self.components, self.shape = components, components[0].shape
        require(
            len({each.n_latent for each in components}) == 1
            and all(hasattr(each, "_log_pdf") for each in components),
            "its components cannot be mixed",
        )
        self._batch = self.shape[: len(self.shape) - event_ndim]
        self._count = math.prod(self._batch)
        self._log_weights = _log_weights(weights, len(self._batch))
        self.n_latent = self._count + components[0].n_latent
        with np.errstate(all="ignore"):
            self._edges = edges_of(self._log_weights)

    def _picked(self, index: Any, options: Sequence[Any]) -> Any:
        """Of each draw's numbers, those of its own component; in one row for each point."""
        stacked = _stacked([each.reshape(*index.shape, -1) for each in options])
        return np.take_along_axis(stacked, index[..., None, None], -1).reshape(len(index), -1)

    def _from_latent(self, z: Floats) -> Any:
        choice = z[:, : self._count].reshape(len(z), *self._batch, 1)
        options = [each._from_latent(z[:, self._count :]) for each in self.components]
        if not len(z):
            return options[0]
        index = (choice > self._edges[..., 1:-1]).sum(axis=-1)
        return self._picked(index, options).reshape(len(z), *self.shape)

    def _log_terms(self, x: Floats) -> Floats:
        logs = [c.log_pdf(x) if isinstance(c, Family) else c._log_pdf(x) for c in self.components]
        draws = [each.reshape(len(x), *self._batch, -1).sum(axis=-1) for each in logs]
        return self._log_weights + _stacked(draws)

    def _log_density(self, x: Floats) -> Floats:
        return np.logaddexp.reduce(self._log_terms(x), axis=-1).reshape(len(x), -1).sum(axis=1)

    def _to_latent(self, x: Floats, rng: np.random.Generator) -> Floats:
        terms = self._log_terms(x)
        index = (terms + rng.gumbel(size=terms.shape)).argmax(axis=-1)
        edges = np.broadcast_to(self._edges, (*index.shape, len(self.components) + 1))
        start, stop = (np.take_along_axis(edges, index[..., None] + i, -1) for i in (0, 1))
        own = self._picked(index, [each._to_latent(x, rng) for each in self.components])
        return np.hstack([draw_between(start, stop, rng).reshape(len(x), -1), own])

    def beyond_limit(self, z: Floats) -> Bools:
        stuck = np.any([each.beyond_limit(z[:, self._count :]) for each in self.components], axis=0)
        return np.hstack([np.zeros((len(z), self._count), dtype=bool), stuck])


def extended_latent(prior: Family, x: Floats) -> Floats:
    """The latent of `x`, which is infinite past either end of the support."""
    low, high = prior._support()
    return np.where(x <= low, -np.inf, np.where(x >= high, np.inf, prior.latent(x)))


def _stacked(arrays: Sequence[Any]) -> Floats:
    return np.stack(np.broadcast_arrays(*arrays), axis=-1)


def _log_weights(weights: Any, ndim: int) -> Floats:
    (shares,) = lined_up([numbers(weights, "weights")], ndim + 1)
    total = shares.sum(axis=-1, keepdims=True)
    require((shares >= 0) & (np.abs(total - 1) < SUM_TOLERANCE), "its weights must sum to 1")
    with np.errstate(divide="ignore"):
        return np.log(shares / total)
