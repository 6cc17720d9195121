"""A user's own P(D | w) over a list of data sets."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from marglik.arrays import Floats, Ints, Values
from marglik.errors import InputError, ModelError
from marglik.model import Model
from marglik.occam.data_sets import (
    as_data_sets,
    row_of,
)
from marglik.occam.listed import NUMBER_COST, SLACK, ListedModel, as_batch, check_total
from marglik.priors.rows import count_rows
from marglik.user_function import UserFunction


class FiniteModel(ListedModel):
    """Any P(D | w) over a complete list of data sets.

    `log_likelihood(p, data_sets)` returns log P(D | w) for every data set in the list. With
    `vectorized=True` the values in `p`, and the result, have a leading batch axis.
    """

    def __init__(
        self,
        prior: Mapping[str, Any],
        log_likelihood: Callable[[Values, NDArray[Any]], ArrayLike],
        data_sets: ArrayLike,
        *,
        vectorized: bool = False,
    ) -> None:
        listed = self._data_sets = as_data_sets(data_sets)
        function = UserFunction(
            "log_likelihood", lambda p: log_likelihood(p, listed), vectorized and bool(prior)
        )
        super().__init__(prior, function)
        self._check_batches()
        check_total(np.exp(self._log_probabilities(self._probe())).sum(axis=1).mean())

    @property
    def data_sets(self) -> NDArray[Any]:
        return self._data_sets

    def given(self, data: ArrayLike | None) -> Model:
        row = 0 if data is None else row_of(self._data_sets, data)
        observed = self._data_sets[row] if self._data_sets.dtype.kind in "biuf" else row
        return self._as_model(row, observed, self._simulate)

    def _simulate(self, point: Values, rng: np.random.Generator) -> Any:
        chances = np.exp(self._log_probabilities(as_batch(point))[0])
        return rng.choice(self._data_sets, p=chances / chances.sum())

    def _key(self, row: int) -> int:
        return row

    def _rows_for(self, data_sets: NDArray[Any]) -> Ints:
        if not np.array_equal(data_sets, self._data_sets):
            raise InputError("The models must list the same data sets, in the same order.")
        return np.arange(len(data_sets))

    def _numbers_and_cost(self) -> tuple[int, float]:
        # The user's own arrays are often a few times larger than their result.
        return len(self._data_sets), 3 * NUMBER_COST * (len(self._data_sets) + self._space.ndim)

    def _factors(self, values: Values) -> tuple[Floats, Floats]:
        return np.ones((1, count_rows(values))), np.exp(self._log_probabilities(values)).T

    def _log_likelihood(self, data_set: int, values: Values) -> Floats:
        # The function always gets the whole list, since it may normalise over it.
        return self._log_probabilities(values)[:, data_set].copy()

    def _log_probabilities(self, values: Values) -> Floats:
        log_p = self._function.arrays(values).astype(float, copy=False)
        if log_p.shape[1:] != (len(self._data_sets),):
            raise ModelError(
                f"log_likelihood must return one value for each of the {len(self._data_sets):,} "
                f"data sets; it returned shape {log_p.shape[1:]} for a point."
            )
        self._require(log_p <= SLACK, values, "returned NaN or a log probability above 0")
        return log_p
