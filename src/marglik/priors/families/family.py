"""Priors made of independent scalars, each with one latent."""

import copy
import math
from abc import abstractmethod
from collections.abc import Callable, Hashable, Sequence
from functools import cached_property
from typing import Any, ClassVar, Literal, Self

import numpy as np

from marglik.arrays import Bools, Floats
from marglik.priors.batched import Batched, gathered, lined_up
from marglik.priors.prior import RESOLUTION_STEP, Prior, require, whole_number
from marglik.priors.special.derivatives import STEP, central_difference, summed_to
from marglik.priors.special.tails import HUGE, TINY, log_normal_density

Shape = int | Sequence[int] | None


class Family(Prior):
    """An array of independent scalars. Subclasses work element by element.

    `parameters` holds the arguments as arrays that broadcast against (n, *shape). In a dependent
    prior they have a batch axis, and one that has overflowed or underflowed is pulled back.
    """

    natural: Literal["value", "log"] | None = "value"
    positive: ClassVar[tuple[str, ...]] = ()
    unbounded: tuple[str, ...] = ()
    is_batched = False
    parameters: tuple[Any, ...] = ()

    def __init__(self, shape: Shape, **arguments: Any) -> None:
        self.arguments = {**arguments, "shape": shape}
        with self._deferring_problems():
            given = [numbers(value, name) for name, value in arguments.items()]
            self.shape = common_shape([value.shape for value in given], shape)
            self.n_latent = math.prod(self.shape)
            self.is_batched = any(isinstance(value, Batched) for value in given)
            self.parameters = tuple(lined_up(given, len(self.shape)) if self.is_batched else given)
            self._validate(strict=True)

    def mark_dependent(self, for_one_point: bool) -> None:
        """Also accept arguments that overflowed or underflowed, as far-out parents make them."""
        self.for_one_point = for_one_point
        if self.problem is None or not self.parameters:
            return
        self.problem = None
        with self._deferring_problems():
            self.parameters = tuple(
                value if name in self.unbounded else self._pulled_back(name, value)
                for name, value in zip(self.arguments, self.parameters, strict=False)
            )
            self._validate(strict=False)

    def _pulled_back(self, name: str, value: Floats) -> Floats:
        value = np.clip(value, -HUGE, HUGE)
        return np.where(value == 0, TINY, value) if name in self.positive else value

    def _validate(self, strict: bool) -> None:
        named = dict(zip(self.arguments, self.parameters, strict=False))
        for name, value in named.items():
            if name in self.unbounded:
                require(~np.isnan(value), f"{name} must be a number")
            else:
                require(abs(value) < np.inf, f"{name} must be finite")
            if name in self.positive:
                require(value > 0, f"{name} must be above 0")
        if "low" in named:
            low, high = named["low"], named["high"]
            ties_allowed = self.is_discrete or not strict
            require(low <= high if ties_allowed else low < high, "low must be below high")

    @property
    def fusion_key(self) -> Hashable | None:
        """Priors with equal keys can be evaluated as one array."""
        return type(self)

    def with_parameters(self, parameters: Sequence[Any], shape: tuple[int, ...]) -> Self:
        """A copy with other arguments, which are already known to be valid."""
        twin = copy.copy(self)
        for cached in ("_inside", "_interval"):
            twin.__dict__.pop(cached, None)
        twin.parameters, twin.shape, twin.n_latent = tuple(parameters), shape, math.prod(shape)
        return twin

    def expanded(self, shape: Shape) -> Self:
        """An array of independent copies of this prior."""
        self.check()
        twin = self.with_parameters(self.parameters, common_shape([self.shape], shape))
        twin.arguments = {**self.arguments, "shape": shape or None}
        return twin

    @abstractmethod
    def _quantile(self, z: Floats) -> Any: ...

    @abstractmethod
    def _latent(self, x: Floats) -> Floats: ...

    @abstractmethod
    def _log_pdf(self, x: Floats) -> Floats: ...

    def _support(self) -> tuple[Any, Any]:
        return -np.inf, np.inf

    @cached_property
    def _inside(self) -> tuple[Any, Any]:
        """The first and last floats strictly inside the support, skipping the subnormal ones."""
        low, high = self._support()
        return (
            np.where(low == 0, TINY, np.nextafter(low, np.inf)),
            np.where(high == 0, -TINY, np.nextafter(high, -np.inf)),
        )

    def quantile(self, z: Floats) -> Any:
        """The value of each latent, for any array that broadcasts against the arguments."""
        least, most = self._inside
        return np.minimum(np.maximum(self._quantile(z), least), most)

    def latent(self, x: Floats) -> Floats:
        """The inverse of `quantile`; NaN outside the support."""
        low, high = self._support()
        least, most = self._inside
        z = self._latent(np.minimum(np.maximum(x, least), most))
        return np.where((x >= low) & (x <= high), z, np.nan)

    def log_pdf(self, x: Floats) -> Floats:
        low, high = self._support()
        return np.where((x >= low) & (x <= high) & np.isfinite(x), self._log_pdf(x), -np.inf)

    def to_natural(self, z: Floats) -> tuple[Floats, Floats]:
        """The natural form of each latent, and the log of its slope."""
        x = self.quantile(z)
        return x, log_normal_density(z) - self._log_pdf(x)

    def from_natural(self, x: Floats) -> tuple[Floats, Floats]:
        z = self.latent(x)
        return z, log_normal_density(z) - self._log_pdf(x)

    def _stretch(self, z: Floats, x: Floats) -> Floats:
        """d value / d latent."""
        return np.exp(log_normal_density(z) - self._log_pdf(x))

    def _rate(self, index: int, z: Floats, x: Floats) -> Any:
        """d value / d argument."""
        at, name = self.parameters[index], list(self.arguments)[index]

        def quantile(moved: Floats) -> Floats:
            parameters = *self.parameters[:index], moved, *self.parameters[index + 1 :]
            return self.with_parameters(parameters, self.shape).quantile(z)

        scale = at if name in self.positive else self._stretch(z, x) + STEP * np.abs(at)
        return central_difference(quantile, at, STEP * scale)

    def pull_back(self, z: Floats, x: Floats, slope: Floats) -> Floats:
        return (slope * self._stretch(z.reshape(x.shape), x)).reshape(z.shape)

    def argument_slopes(
        self, z: Floats, x: Floats, slope: Floats
    ) -> list[tuple[Batched, Floats]] | None:
        return [
            (given, summed_to(slope * self._rate(index, z.reshape(x.shape), x), given.shape))
            for index, given in enumerate(map(gathered, self.arguments.values()))
            if isinstance(given, Batched)
        ]

    def to_chart(self, z: Floats, mask: Bools) -> tuple[Floats, Floats]:
        return self._where(mask, self.to_natural, z)

    def from_chart(self, points: Floats, mask: Bools) -> tuple[Floats, Floats]:
        return self._where(mask, self.from_natural, points)

    def _where(self, mask: Bools, step: Callable[..., Any], given: Floats) -> tuple[Floats, Floats]:
        new, log_slope = step(given.reshape(len(given), *self.shape))
        new, log_slope = new.reshape(given.shape), log_slope.reshape(given.shape)
        if np.count_nonzero(mask) == len(mask):
            return new, log_slope
        return np.where(mask, new, given), np.where(mask, log_slope, 0.0)

    def beyond_limit(self, z: Floats) -> Bools:
        if self.is_discrete:
            return np.zeros(z.shape, dtype=bool)
        same = self.from_latent(z - RESOLUTION_STEP) == self.from_latent(z + RESOLUTION_STEP)
        return same.reshape(z.shape)

    def _from_latent(self, z: Floats) -> Any:
        return self.quantile(z.reshape(len(z), *self.shape))

    def _to_latent(self, x: Floats, rng: np.random.Generator) -> Floats:
        return self.latent(x).reshape(len(x), self.n_latent)

    def _log_density(self, x: Floats) -> Floats:
        return self.log_pdf(x).reshape(len(x), self.n_latent).sum(axis=1)


def numbers(value: Any, name: str) -> Any:
    """An argument as an array of floats, batched or not."""
    if isinstance(value, float | int):
        return np.float64(value)
    value = gathered(value)
    rows = value.rows if isinstance(value, Batched) else np.asarray(value)
    require(rows.dtype.kind in "fiub", f"{name} must be a number or an array of numbers")
    rows = rows.astype(float)
    return Batched(rows) if isinstance(value, Batched) else rows


def fused(priors: Sequence[Family]) -> Family:
    """One flat array of all the elements of `priors`, which share a fusion key."""
    columns = [
        np.concatenate(
            [np.broadcast_to(v, prior.shape).ravel() for v, prior in zip(same, priors, strict=True)]
        )
        for same in zip(*(prior.parameters for prior in priors), strict=True)
    ]
    parameters = [np.asarray(each[0]) if (each == each[0]).all() else each for each in columns]
    return priors[0].with_parameters(parameters, (sum(prior.n_latent for prior in priors),))


def common_shape(shapes: list[tuple[int, ...]], asked: Shape) -> tuple[int, ...]:
    """The shape of a prior, from those of its arguments and its `shape=`."""
    if asked is None:
        shape = np.broadcast_shapes(*shapes) if any(shapes) else ()
        require(0 not in shape, "its arguments are empty")
        return shape
    sizes = asked if isinstance(asked, tuple | list) else (asked,)
    shape = tuple(whole_number(size, "shape") for size in sizes)
    if any(shapes):
        require(np.broadcast_shapes(shape, *shapes) == shape, "its arguments do not fit its shape")
    return shape
