"""A curve at new inputs, from a run or from a saved file."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from marglik.arrays import Floats, Values
from marglik.models._curves.curve import Arrays, as_columns, as_scalars
from marglik.models._curves.expression import PARAMETER, Tree, evaluate, names_in
from marglik.models._curves.noise import Noise
from marglik.results.predictions.predictor import Predictor, Rows


@dataclass(eq=False, kw_only=True)
class CurvePredictor(Predictor):
    kind = "curves"

    tree: Tree
    response: str
    inputs: Rows
    scatter: Noise
    errors_name: str | None
    arrays: Arrays
    free: tuple[str, ...]
    error_bars: Floats | None

    def __post_init__(self) -> None:
        self.free = tuple(self.free)
        if self.errors_name and self.scatter.errors is not None:
            self.noise_inputs = {self.errors_name: self.scatter.errors}

    def __call__(self, p: Values, x: Rows) -> Floats:
        scalars = as_scalars(p, self.arrays)
        own = {name: scalars[name] for name in names_in(self.tree, PARAMETER)}
        return np.atleast_2d(evaluate(self.tree, x, as_columns(own)))

    def noise(self, p: Values, x: Rows, mean: Floats) -> Any:
        errors = x[self.errors_name] if self.noise_inputs and self.errors_name else None
        scatter = self.scatter if errors is None else replace(self.scatter, errors=errors)
        return scatter.distribution(p, mean)

    def state(self) -> dict[str, Any]:
        names = "tree", "response", "inputs", "errors_name", "arrays", "free", "error_bars"
        return {name: getattr(self, name) for name in names} | {"scatter": vars(self.scatter)}


def restore(state: dict[str, Any]) -> CurvePredictor:
    fields: dict[str, Any] = state | {"scatter": Noise(**state["scatter"])}
    return CurvePredictor(**fields)
