"""The inputs at which to predict, as users give them."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from marglik.arrays import Bools
from marglik.errors import InputError
from marglik.results.predictions.predictor import Predictor, Rows
from marglik.text.words import listed


def as_arrays(x: Any) -> Any:
    """Lists and the columns of a table as arrays, so that arithmetic works on them."""
    if isinstance(x, Mapping) or hasattr(x, "columns"):
        return {name: as_arrays(x[name]) for name in getattr(x, "columns", x)}
    if isinstance(x, list | tuple | range) or hasattr(x, "to_numpy"):
        try:
            return np.asarray(x)
        except ValueError:  # Parts of different lengths.
            return x
    return x


def as_table(x: Any, names: list[str]) -> dict[str, np.ndarray]:
    """Columns of one length. Bare values stand for the only one of `names`."""
    given = as_arrays(x)
    if not isinstance(given, dict):
        if len(names) > 1:
            raise InputError(f"Give a table, or a dict, with the columns {listed(names)}.")
        given = {names[0] if names else "x": given}
    columns = {str(name): np.atleast_1d(values) for name, values in given.items()}
    lengths = {len(values) for values in columns.values()}
    if not columns or 0 in lengths:
        raise InputError("There are no rows at which to predict.")
    if len(lengths - {1}) > 1 or any(values.ndim > 1 for values in columns.values()):
        shapes = ", ".join(f"{name!r} is {values.shape}" for name, values in columns.items())
        raise InputError(f"Each input must be one value or a column of one length, but {shapes}.")
    return {name: np.broadcast_to(values, max(lengths)) for name, values in columns.items()}


def rows_for(predictor: Predictor, table: Rows, observations: bool) -> tuple[Rows, Bools]:
    """The columns that a predictor needs, typed as in its data, and which rows are complete."""
    import pandas as pd

    needed = {**(predictor.noise_inputs if observations else {}), **predictor.inputs}
    if absent := [name for name in needed if name not in table]:
        only_noise = not set(absent) & set(predictor.inputs)
        raise InputError(
            f"To predict {'new observations' if only_noise else predictor.response}, the new rows "
            f"need {listed(absent)}. They have {listed(list(table))}."
        )
    complete = np.ones(len(next(iter(table.values()))), dtype=bool)
    for name in needed:
        complete &= ~pd.isna(table[name])
    return {name: _like(needed[name], table[name], complete, name) for name in needed}, complete


def _like(model: np.ndarray, values: np.ndarray, complete: Bools, name: str) -> np.ndarray:
    if model.dtype.kind not in "biufM":
        # A table reads the categories 1 and 2 as floats if another cell is empty.
        whole = values.dtype.kind == "f" and not (values[complete] % 1).any()
        if whole and not np.isin(values[complete].astype(str), model.astype(str)).any():
            values = np.where(complete, values, 0).astype(int)
        return values.astype(str)
    kind, what = (model.dtype, "dates") if model.dtype.kind == "M" else (np.dtype(float), "numbers")
    column = np.zeros(len(values), dtype=kind)
    try:
        if (values.dtype.kind == "M") != (kind.kind == "M") and values.dtype.kind in "biufM":
            raise TypeError(f"it holds {values.dtype}")
        column[complete] = values[complete]
    except (TypeError, ValueError) as error:
        raise InputError(
            f"The column {name!r} must hold {what}, as in the data ({error})."
        ) from error
    return column
