"""What every prior can do."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal

import numpy as np

from marglik.arrays import Bools, Floats
from marglik.errors import PriorError
from marglik.priors.batched import Batched, Unbatchable
from marglik.priors.special.derivatives import pulled_back

# A value that does not change over this step in its latent has met the limit of floats.
RESOLUTION_STEP = 0.005
MOST_NUMBERS_SHOWN = 8


class Prior(ABC):
    """A distribution, as a map from `n_latent` independent standard normal variables.

    Invalid arguments are reported when the prior joins a model or is first used, not when it is
    made, so that the message can name the parameter.
    """

    shape: tuple[int, ...] = ()
    n_latent: int = 1
    is_discrete: bool = False
    # The form in which an engine may chart the parameter, and whether that is linear in the latent.
    natural: Literal["value", "log"] | None = None
    natural_is_linear: bool = False
    # The keyword arguments that would make this prior again.
    arguments: dict[str, Any]
    problem: str | None = None
    # Made by a dependent prior for a single point, and so not worth a table of quantiles.
    for_one_point: bool = False

    def from_latent(self, z: Floats) -> Any:
        """Map (n, n_latent) latents to (n, *shape) values, finite and inside the support."""
        self.check()
        with np.errstate(all="ignore"):
            return self._from_latent(np.asarray(z, dtype=float))

    def to_latent(self, x: Any, rng: np.random.Generator | None = None) -> Floats:
        """Latents that map to `x`, drawn with `rng` where many do. NaN outside the support."""
        self.check()
        with np.errstate(all="ignore"):
            return self._to_latent(np.asarray(x, dtype=float), np.random.default_rng(rng))

    def log_density(self, x: Any) -> Floats:
        """The log density (or mass) of each of (n, *shape) values; -inf outside the support."""
        self.check()
        with np.errstate(all="ignore"):
            return self._log_density(np.asarray(x, dtype=float))

    def beyond_limit(self, z: Floats) -> Bools:
        """(n, n_latent): where floats have run out, so that the value ignores its latent."""
        stuck = np.zeros(z.shape, dtype=bool)
        if not self.is_discrete:
            for column, step in enumerate(RESOLUTION_STEP * np.eye(self.n_latent)):
                same = self.from_latent(z - step) == self.from_latent(z + step)
                stuck[:, column] = same.all(axis=tuple(range(1, same.ndim)))
        return stuck

    def pull_back(self, z: Floats, x: Floats, slope: Floats) -> Floats:
        """A function's slope along the latents z, given its `slope` along their values x."""
        return pulled_back(self._from_latent, z, slope, range(self.n_latent))

    def argument_slopes(
        self, z: Floats, x: Floats, slope: Floats
    ) -> list[tuple[Batched, Floats]] | None:
        """The same along each batched argument, at fixed z. None leaves it to differences."""
        return None

    def to_chart(self, z: Floats, mask: Bools) -> tuple[Floats, Floats]:
        """The latents with those in `mask` in natural form, and the log slope of each."""
        return z, np.zeros(z.shape)

    def from_chart(self, points: Floats, mask: Bools) -> tuple[Floats, Floats]:
        """The inverse of `to_chart`, with the same log slopes. NaN outside the support."""
        return points, np.zeros(points.shape)

    def widened(self, factor: float) -> "Prior | None":
        """The same family, `factor` times as wide about its centre; None where meaningless."""
        return None

    def replaced_by(self, entry: Any) -> Any:
        """The prior to which this one's draws are reweighted, when the user asks for `entry`."""
        return entry

    def mark_dependent(self, for_one_point: bool) -> None:
        """Note that the arguments came from other parameters, for a batch or for one point."""
        self.for_one_point = for_one_point

    def check(self) -> None:
        """Raise PriorError if the arguments do not make a proper distribution."""
        if self.problem is not None:
            raise PriorError(f"{self!r} is not a proper prior: {self.problem}.")

    @abstractmethod
    def _from_latent(self, z: Floats) -> Any: ...

    @abstractmethod
    def _to_latent(self, x: Floats, rng: np.random.Generator) -> Floats: ...

    @abstractmethod
    def _log_density(self, x: Floats) -> Floats: ...

    def _replaced(self, **changes: Any) -> "Prior":
        return type(self)(**{**self.arguments, **changes})

    @contextmanager
    def _deferring_problems(self) -> Iterator[None]:
        try:
            yield
        except Unbatchable:
            raise
        except (TypeError, ValueError) as error:
            self.problem = str(error).rstrip(".")

    def __repr__(self) -> str:
        given = [f"{k}={show(v)}" for k, v in self.arguments.items() if v is not None]
        return f"{type(self).__name__}({', '.join(given)})"


def require(condition: Any, problem: str) -> None:
    """Raise PriorError unless `condition` holds everywhere."""
    if not (condition.all() if isinstance(condition, np.ndarray) else condition):
        raise PriorError(problem)


def whole_number(value: Any, name: str, least: int = 1) -> int:
    """`value` as a size or a count."""
    require(
        isinstance(value, int | np.integer) and value >= least,
        f"{name} must be a whole number, at least {least}",
    )
    return int(value)


def show(value: Any) -> str:
    """An argument on one short line."""
    if isinstance(value, Batched):
        value = value.rows
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float):
        return f"{value:.6g}"
    if isinstance(value, list) or hasattr(value, "__array__"):
        array = np.asarray(value, dtype=object if isinstance(value, list) else None)
        if array.size > MOST_NUMBERS_SHOWN:
            return f"<array of shape {array.shape}>"
        return f"[{', '.join(map(show, array))}]" if array.ndim else show(array.item())
    return repr(value)
