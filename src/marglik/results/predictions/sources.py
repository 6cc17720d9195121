"""Draws of a prediction, from a ready-made model or from the user's own function."""

import inspect
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import numpy as np

from marglik.arrays import Floats, Values
from marglik.errors import InputError
from marglik.model import Model
from marglik.priors.spaces.unit_cube import UnitCube
from marglik.results.predictions.new_rows import rows_for
from marglik.results.predictions.predictor import Predictor, Rows, means_at
from marglik.user_function import UserFunction


@dataclass(frozen=True, eq=False)
class Source:
    """`n_draws` posterior draws of one model, and the means of predicting from them."""

    predictor: Predictor | Model
    values: Values
    n_draws: int

    def draws(self, x: Any, rng: np.random.Generator | None) -> tuple[Floats, Floats]:
        """The mean at each draw, and a new observation if there is an `rng`, else the mean."""
        if isinstance(self.predictor, Predictor):
            return self._of_rows(self.predictor, x, rng)
        model: Any = self.predictor
        x = deepcopy(x)  # The function may edit it.
        means = call(model, "predict", lambda p: model.predict(p, x), self.values, model.vectorized)
        if rng is None:
            return means, means
        if not simulates_anywhere(model):
            raise InputError(
                f"Model {model.name!r} does not say how new observations scatter. Give it "
                "simulate=lambda p, rng, x=...: one data set at the inputs x, which default to "
                "those of the data."
            )
        drawn = call(model, "simulate", lambda p: model.simulate(p, rng, x), self.values, False)
        if drawn.shape != means.shape:
            raise InputError(
                f"At these inputs, simulate gives the shape {drawn.shape[1:]} and predict "
                f"gives {means.shape[1:]}. They must agree."
            )
        return means, drawn

    def _of_rows(
        self, predictor: Predictor, table: Rows, rng: np.random.Generator | None
    ) -> tuple[Floats, Floats]:
        x, complete = rows_for(predictor, table, rng is not None)
        means = np.full((self.n_draws, len(complete)), np.nan)
        if complete.any():
            shape = self.n_draws, int(complete.sum())
            means[:, complete] = means_at(predictor, self.values, _kept(x, complete), shape)
        if rng is None:
            return means, means
        drawn, defined = np.full_like(means, np.nan), np.isfinite(means).all(axis=0)
        if defined.any():
            try:
                observed = predictor.observe(self.values, _kept(x, defined), means[:, defined], rng)
            except InputError:
                raise
            except ValueError as error:
                raise InputError(
                    f"No observation of {predictor.response} can be drawn at some of these rows, "
                    "where the model gives a negative rate or an error that is not positive."
                ) from error
            drawn[:, defined] = observed
        return means, drawn


def call(
    model: Model, role: str, function: Callable[[Any], Any], values: Values, vectorized: bool
) -> Floats:
    """One of the user's functions at each draw, with errors that say where it failed."""
    pack = model.space.vectors if isinstance(model.space, UnitCube) else None
    return UserFunction(role, function, vectorized, pack).arrays(values).astype(float)


def simulates_anywhere(model: Model) -> bool:
    """Whether `simulate` takes inputs, as a third argument named x."""
    if model.simulate is None:
        return False
    return list(inspect.signature(model.simulate).parameters)[2:3] == ["x"]


def _kept(x: Rows, rows: np.ndarray) -> Rows:
    return {name: column[rows] for name, column in x.items()}
