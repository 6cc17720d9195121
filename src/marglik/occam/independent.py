"""Models whose likelihood is a product over points."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from marglik.arrays import Floats, Ints, Values
from marglik.errors import InputError, ModelError
from marglik.model import Model
from marglik.occam.data_sets import (
    check_listable,
    labeling_numbers,
    labelings,
)
from marglik.occam.listed import NUMBER_COST, PRODUCT_COST, SLACK, ListedModel, as_batch
from marglik.user_function import UserFunction


class IndependentModel(ListedModel):
    """Points whose outcomes are independent given the parameters.

    `probabilities(p)` returns each point's chance of outcome 1 rather than 0, or an array
    (points, outcomes) whose rows sum to 1. With `vectorized=True` the values in `p`, and the
    result, have a leading batch axis. P(D | w) is then a product of a factor for each half of
    the points, so one matrix product sums all data sets over a block of nodes.
    """

    def __init__(
        self,
        prior: Mapping[str, Any],
        probabilities: Callable[[Values], ArrayLike],
        *,
        vectorized: bool = False,
    ) -> None:
        super().__init__(
            prior, UserFunction("probabilities", probabilities, vectorized and bool(prior))
        )
        shape = self._check_batches().shape[1:]
        if len(shape) not in (1, 2) or shape[0] == 0 or min(shape[1:], default=2) < 2:
            raise ModelError(
                f"probabilities must return shape (points,) or (points, outcomes); got {shape}."
            )
        self._n_outcomes, self._n_points, _ = self._chances(self._probe()).shape

    @property
    def data_sets(self) -> NDArray[Any]:
        check_listable(self._n_points, self._n_outcomes)
        return labelings(self._n_points, range(self._n_outcomes))

    def given(self, data: ArrayLike | None) -> Model:
        codes = np.zeros(self._n_points, int) if data is None else np.ravel(data)
        if self._n_outcomes == 2 and np.isin(codes, (-1, 1)).all():
            codes = codes > 0
        if len(codes) != self._n_points or not np.isin(codes, range(self._n_outcomes)).all():
            raise InputError(
                f"A data set is {self._n_points} outcomes numbered 0 to {self._n_outcomes - 1}; "
                f"got {data!r}."
            )
        codes = codes.astype(int)
        return self._as_model(codes, codes, self._simulate)

    def _simulate(self, point: Values, rng: np.random.Generator) -> Ints:
        below = self._chances(as_batch(point))[:-1, :, 0].cumsum(axis=0)
        return (rng.random(self._n_points) >= below).sum(axis=0)

    def _key(self, row: int) -> Ints:
        return np.array(np.unravel_index(row, [self._n_outcomes] * self._n_points))

    def _rows_for(self, data_sets: NDArray[Any]) -> Ints:
        return labeling_numbers(data_sets, self._n_points, self._n_outcomes)

    def _numbers_and_cost(self) -> tuple[int, float]:
        half = self._n_points // 2
        factors = self._n_outcomes**half + self._n_outcomes ** (self._n_points - half)
        chances = self._n_points * self._n_outcomes
        products = self._n_outcomes**self._n_points
        cost = NUMBER_COST * (chances / 2 + self._space.ndim) + factors + PRODUCT_COST * products
        return factors + chances, cost

    def _factors(self, values: Values) -> tuple[Floats, Floats]:
        by_point = self._chances(values).swapaxes(0, 1)
        half = self._n_points // 2
        sizes = self._n_outcomes**half, self._n_outcomes ** (self._n_points - half)
        # Filled in place: allocating each partial product costs more than computing it.
        left, right = np.split(np.empty((sum(sizes), by_point.shape[2])), sizes[:1])
        _fill_with_products(left, by_point[:half])
        _fill_with_products(right, by_point[half:])
        return left, right

    def _log_likelihood(self, data_set: Ints, values: Values) -> Floats:
        with np.errstate(divide="ignore"):
            return np.log(self._chances(values)[data_set, np.arange(self._n_points)]).sum(0)

    def _chances(self, values: Values) -> Floats:
        """(outcomes, points, count)."""
        chances = self._function.arrays(values).astype(float, copy=False)
        self._require((chances >= 0) & (chances <= 1), values, "returned a value outside [0, 1]")
        if chances.ndim == 2:
            return np.stack([1 - chances.T, chances.T])
        summed = np.abs(chances.sum(axis=2) - 1) <= SLACK
        self._require(summed, values, "returned a row that does not sum to 1")
        return np.ascontiguousarray(chances.T)


def _fill_with_products(products: Floats, by_point: Floats) -> None:
    """From (points, outcomes, count) chances to the (outcomes ** points, count) of labelings."""
    products[0], done = 1, 1
    for point in by_point[::-1]:
        for outcome in range(len(point) - 1, -1, -1):
            np.multiply(products[:done], point[outcome], out=products[outcome * done :][:done])
        done *= len(point)
