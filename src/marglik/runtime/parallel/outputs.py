"""A model's mock data and derived values on the workers: they often cost as much as log L."""

import copy
from typing import Any

import numpy as np

from marglik.arrays import Values
from marglik.model import Model
from marglik.priors.rows import count_rows, take_rows
from marglik.runtime.parallel.batches import in_c_order
from marglik.runtime.parallel.workers import Pool

TASKS_PER_WORKER = 4


def with_pooled_outputs(pool: Pool) -> Model:
    """The pool's model, for summarising a run. A vectorized one keeps its batches whole."""
    model: Model = pool.payload
    if model.vectorized:
        return model

    def spread(method: str, values: Values) -> list[Any]:
        n, values = count_rows(values), in_c_order(values)
        parts = np.array_split(np.arange(n), min(n, TASKS_PER_WORKER * pool.size))
        return pool.map(_call, [(method, take_rows(values, rows)) for rows in parts])

    def derived_of(values: Values) -> Values:
        parts = spread("derived_of", values)
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}

    pooled: Any = copy.copy(model)
    pooled.mock_of = lambda values: np.concatenate(spread("mock_of", values))
    pooled.derived_of = derived_of
    return pooled


def _call(model: Model, task: tuple[str, Values]) -> Any:
    return getattr(model, task[0])(task[1])
