"""Priors on whole numbers and categories. Each value owns an interval of its latent."""

import math
from abc import abstractmethod
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from marglik.arrays import Bools, Floats
from marglik.priors.batched import lined_up, point_shape
from marglik.priors.families.family import Family, Shape, common_shape, numbers
from marglik.priors.prior import Prior, require
from marglik.priors.special.incomplete import gamma_tails
from marglik.priors.special.tails import draw_between, latent_of_tails

# Floats count exactly up to twice this.
LARGEST_COUNT = 2.0**52
LARGEST_TABULATED_MEAN = 1e6
SUM_TOLERANCE = 1e-6

# The first value in a table, and the edges of the latent intervals of it and those that follow.
Steps = tuple[float, Floats]


class Counting(Family):
    """A family on consecutive whole numbers, defined by the latent at which each one ends."""

    natural = None
    is_discrete = True

    @abstractmethod
    def _latent(self, x: Floats) -> Floats:
        """The latent whose lower tail is the probability of at most `x`."""

    @abstractmethod
    def _guess(self, z: Floats) -> Floats:
        """A whole number near the quantile."""

    def _steps(self) -> Steps | None:
        return None

    @property
    def _ends(self) -> tuple[Any, Any]:
        low, high = self._support()
        return np.maximum(low, -LARGEST_COUNT), np.minimum(high, LARGEST_COUNT)

    def quantile(self, z: Floats) -> Any:
        return np.clip(self._quantile(z), *self._ends).astype(np.int64)

    def _quantile(self, z: Floats) -> Floats:
        if (steps := self._steps()) is None:
            return self._search(z)
        first, edges = steps
        index = np.searchsorted(edges, z)
        k = first + (index - 1.0)
        if (outside := (index == 0) | (index == len(edges))).any():
            k[outside] = self._search(z[outside])
        return k

    def _search(self, z: Floats) -> Floats:
        """Widen a bracket around the guess until it holds the quantile, then bisect."""
        least, most = self._ends
        high = np.clip(self._guess(z), least, most)
        low, stride = high - 1, 1.0
        while True:
            up = (self._latent(high) < z) & (high < most)
            down = (low >= least) & (self._latent(np.maximum(low, least)) >= z) & ~up
            if not (up | down).any():
                break
            low, high = (
                np.where(up, high, np.where(down, np.maximum(low - stride, least - 1), low)),
                np.where(down, low, np.where(up, np.minimum(high + stride, most), high)),
            )
            stride *= 2
        while (apart := high - low > 1).any():
            middle = np.ceil(0.5 * (low + high))
            reached = self._latent(middle) >= z
            low, high = np.where(apart & ~reached, middle, low), np.where(reached, middle, high)
        return high

    def log_pdf(self, x: Floats) -> Floats:
        return np.where(x == np.round(x), super().log_pdf(x), -np.inf)

    def beyond_limit(self, z: Floats) -> Bools:
        k = self.from_latent(z)
        (low, high), (least, most) = self._support(), self._ends
        return (((k <= least) & (least > low)) | ((k >= most) & (most < high))).reshape(z.shape)

    def _to_latent(self, x: Floats, rng: np.random.Generator) -> Floats:
        low, high = self._support()
        start = np.where(x > low, self._latent(np.maximum(x - 1, low)), -np.inf)
        stop = np.where(x < high, self._latent(x), np.inf)
        z = np.where(self.log_pdf(x) > -np.inf, draw_between(start, stop, rng), np.nan)
        return z.reshape(len(x), self.n_latent)


class Integer(Counting):
    """Equal probability for each whole number from `low` to `high`, both included."""

    def __init__(self, low: ArrayLike, high: ArrayLike, *, shape: Shape = None) -> None:
        super().__init__(shape, low=low, high=high)

    def _validate(self, strict: bool) -> None:
        super()._validate(strict)
        for bound in self.parameters:
            require(bound == np.round(bound), "low and high must be whole numbers")
            require(np.abs(bound) < LARGEST_COUNT, "low and high must be smaller than 2**52")

    def _support(self) -> tuple[Any, Any]:
        return self.parameters[0], self.parameters[1]

    def _guess(self, z: Floats) -> Floats:
        low, high = self.parameters
        inset = np.floor((high - low + 1) * special.ndtr(-np.abs(z)))
        return np.where(z < 0, low + inset, high - inset)

    _quantile = _guess

    def _latent(self, x: Floats) -> Floats:
        low, high = self.parameters
        log_count = np.log(high - low + 1)
        return latent_of_tails(np.log(x - low + 1) - log_count, np.log(high - x) - log_count)

    def _log_pdf(self, x: Floats) -> Floats:
        low, high = self.parameters
        return -np.log(high - low + 1)


class Poisson(Counting):
    """A Poisson prior on 0, 1, 2, ..."""

    positive = ("mean",)

    def __init__(self, mean: ArrayLike, *, shape: Shape = None) -> None:
        super().__init__(shape, mean=mean)

    def _support(self) -> tuple[Any, Any]:
        return 0.0, np.inf

    def _guess(self, z: Floats) -> Floats:
        (mean,) = self.parameters
        return np.round(mean + np.sqrt(mean) * z + np.minimum(1, np.sqrt(mean)) * (z * z - 1) / 6)

    def _steps(self) -> Steps | None:
        (mean,) = self.parameters
        if mean.ndim or self.for_one_point or mean > LARGEST_TABULATED_MEAN:
            return None
        return _poisson_steps(float(mean))

    def _latent(self, x: Floats) -> Floats:
        return _poisson_edge(self.parameters[0], x)

    def _log_pdf(self, x: Floats) -> Floats:
        (mean,) = self.parameters
        return x * np.log(mean) - mean - special.gammaln(x + 1)


class Categorical(Prior):
    """One of 0, 1, 2, ..., or of the numbers in `values`, with the given probabilities.

    Without `probabilities`, the values are equally likely.
    """

    is_discrete = True

    def __init__(
        self,
        probabilities: ArrayLike | None = None,
        *,
        values: ArrayLike | None = None,
        shape: Shape = None,
    ) -> None:
        self.arguments = {"probabilities": probabilities, "values": values, "shape": shape}
        with self._deferring_problems():
            require(probabilities is not None or values is not None, "it needs probabilities")
            if probabilities is None:
                probabilities = np.ones(np.size(values)) / np.size(values)  # type: ignore[arg-type]
            require(
                not isinstance(probabilities, list | tuple) or str not in map(type, probabilities),
                "it takes probabilities and gives an index, with which to look up your labels",
            )
            given = numbers(probabilities, "probabilities")
            require(len(point_shape(given)) == 1, "probabilities must be a list of numbers")
            self.shape = common_shape([], shape)
            self.n_latent = math.prod(self.shape)
            (chances,) = lined_up([given], len(self.shape) + 1)
            total = chances.sum(axis=-1, keepdims=True)
            require(
                (chances >= 0) & (np.abs(total - 1) < SUM_TOLERANCE) & (chances.size > 0),
                "probabilities must be 0 or more and sum to 1 (to list the options, use values=)",
            )
            self.values = np.arange(chances.shape[-1]) if values is None else np.array(values)
            require(
                self.values.dtype.kind in "fiub"
                and self.values.shape == chances.shape[-1:]
                and np.isfinite(self.values).all()
                and len(np.unique(self.values)) == len(self.values),
                "values must be different numbers, one for each probability",
            )
            with np.errstate(divide="ignore"):
                self._log_chances = np.log(chances / total)
            self._edges = edges_of(self._log_chances)

    def _from_latent(self, z: Floats) -> Any:
        z = z.reshape(len(z), *self.shape)
        if self._edges.ndim == 1:
            return self.values[np.searchsorted(self._edges[1:-1], z)]
        return self.values[(z[..., None] > self._edges[..., 1:-1]).sum(axis=-1)]

    def _entry(self, table: Floats, x: Floats, otherwise: float) -> Floats:
        """The entry of `table` for each value."""
        order = np.argsort(self.values)
        index = order[np.searchsorted(self.values[order], x).clip(max=len(order) - 1)]
        table = np.broadcast_to(table, (*x.shape, len(order)))
        found = np.take_along_axis(table, index[..., None], axis=-1)[..., 0]
        return np.where(self.values[index] == x, found, otherwise)

    def _to_latent(self, x: Floats, rng: np.random.Generator) -> Floats:
        start = self._entry(self._edges[..., :-1], x, np.nan)
        stop = self._entry(self._edges[..., 1:], x, np.nan)
        possible = self._entry(self._log_chances, x, -np.inf) > -np.inf
        z = np.where(possible, draw_between(start, stop, rng), np.nan)
        return z.reshape(len(x), self.n_latent)

    def _log_density(self, x: Floats) -> Floats:
        return self._entry(self._log_chances, x, -np.inf).reshape(len(x), -1).sum(axis=1)


def edges_of(log_masses: Floats, log_before: float = -np.inf, log_after: float = -np.inf) -> Floats:
    """The latents that bound each mass along the last axis, given the mass to either side."""
    side = np.ones((*log_masses.shape[:-1], 1))
    forwards = np.concatenate([side * log_before, log_masses], axis=-1)
    backwards = np.concatenate([side * log_after, log_masses[..., ::-1]], axis=-1)
    above = np.logaddexp.accumulate(backwards, axis=-1)[..., ::-1]
    return latent_of_tails(np.logaddexp.accumulate(forwards, axis=-1), above)


def _poisson_edge(mean: Any, k: Floats) -> Floats:
    above, at_most = gamma_tails(k + 1, np.log(mean))
    return latent_of_tails(at_most, above)


@lru_cache(maxsize=64)
def _poisson_steps(mean: float) -> Steps:
    spread = 12 * math.sqrt(mean) + 200
    first = max(0.0, math.floor(mean - spread))
    edges = _poisson_edge(mean, np.arange(first - 1, mean + spread))
    if first == 0:
        edges[0] = -np.inf
    return first, edges
