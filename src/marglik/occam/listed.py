"""Models that give every possible data set a probability."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from marglik.arrays import Bools, Floats, Ints, Values
from marglik.errors import ModelError, PriorError
from marglik.model import Model
from marglik.occam.integrand import BLOCK_NUMBERS, REACH
from marglik.priors import Normal
from marglik.priors.rows import take_rows
from marglik.priors.spaces.joint import JointPrior
from marglik.user_function import UserFunction

# Rough nanoseconds, for `Integrand.node_cost`.
PYTHON_CALL_COST, QUANTILE_COST, NUMBER_COST, PRODUCT_COST = 20_000, 70, 7, 0.05
PROBE_NODES = 7
# Loose enough for a likelihood in single precision.
SLACK = 1e-4


class ListedModel(ABC):
    """What `tabulate` needs of a model: an `Integrand`, and how it numbers the data sets."""

    def __init__(self, prior: Mapping[str, Any], function: UserFunction) -> None:
        if not isinstance(prior, Mapping):
            raise PriorError(f"prior must map names to priors; got {prior!r}.")
        self._prior, self._space, self._function = dict(prior), JointPrior(prior), function

    @abstractmethod
    def given(self, data: ArrayLike | None) -> Model:
        """This model with one data set observed, for `evidence` and `compare`."""

    @property
    @abstractmethod
    def data_sets(self) -> NDArray[Any]:
        """Every possible data set, along the first axis."""

    @abstractmethod
    def _rows_for(self, data_sets: NDArray[Any]) -> Ints:
        """Where each of `data_sets` stands in this model's own list."""

    @abstractmethod
    def _key(self, row: int) -> Any:
        """A row of this model's own list, in the form that `_log_likelihood` takes."""

    @abstractmethod
    def _factors(self, values: Values) -> tuple[Floats, Floats]: ...

    @abstractmethod
    def _log_likelihood(self, data_set: Any, values: Values) -> Floats: ...

    @abstractmethod
    def _numbers_and_cost(self) -> tuple[int, float]:
        """Array entries that one node needs, and its rough cost."""

    def _probe(self) -> Values:
        latent = np.random.default_rng(0).standard_normal((PROBE_NODES, self._space.ndim))
        return self._space.values(latent)

    def _check_batches(self) -> Floats:
        """Outputs at a few prior draws, after checking that a batch gives what its rows give."""
        values = self._probe()
        together = self._function.arrays(values)
        for row, expected in enumerate(together):
            alone = self._function.arrays(take_rows(values, [row]))[0]
            if alone.shape != expected.shape or not np.allclose(
                alone, expected, SLACK, SLACK, equal_nan=True
            ):
                what = "is random or mixes the rows of a batch: it gave two different results"
                self._function.fail(what, values, row)
        return together

    def _require(self, holds: Bools, values: Values, what: str) -> None:
        if not holds.all():
            row = int(np.argmin(holds.reshape(len(holds), -1).all(axis=1)))
            self._function.fail(what, values, row)

    def _as_model(self, key: Any, data: Any, simulate: Callable[..., Any]) -> Model:
        log_likelihood = partial(self._log_likelihood, key)
        return Model(self._prior, log_likelihood, vectorized=True, data=data, simulate=simulate)


class ModelIntegrand:
    """A listed model, seen from latent space."""

    def __init__(self, model: ListedModel) -> None:
        self._model = model
        self.ndim, self.n_data_sets = model._space.ndim, len(model.data_sets)
        numbers, cost = model._numbers_and_cost()
        if not all(isinstance(entry, Normal) for entry in model._space.entries.values()):
            cost += QUANTILE_COST * self.ndim
        self.node_cost = cost + (0 if model._function.vectorized else PYTHON_CALL_COST)
        self.block_size = max(1, BLOCK_NUMBERS // numbers)

    def factors(self, latent: Floats) -> tuple[Floats, Floats]:
        return self._model._factors(self._values(latent))

    def log_probability(self, latent: Floats, data_set: int) -> Floats:
        blocks = np.split(latent, range(self.block_size, len(latent), self.block_size))
        key = self._model._key(data_set)
        return np.concatenate(
            [self._model._log_likelihood(key, self._values(part)) for part in blocks]
        )

    def _values(self, latent: Floats) -> Values:
        return self._model._space.values(np.clip(latent, -REACH, REACH))


def check_total(total: float) -> None:
    if abs(total - 1) > SLACK:
        raise ModelError(
            f"P(D | w) sums to {total:.6g} over the data sets, not 1. Return normalised log "
            "probabilities, and list every possible data set (one can stand for 'or more')."
        )


def as_batch(point: Values) -> Values:
    return {name: np.asarray(value)[None] for name, value in point.items()}
