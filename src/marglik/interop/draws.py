"""Read posterior draws in the forms that other samplers give them."""

import math
import re
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from marglik.arrays import Floats, Values
from marglik.errors import InputError

Shapes = Mapping[str, tuple[int, ...]]
WEIGHT_COLUMNS = {"weights": False, "weight": False, "log_weights": True, "log_weight": True}
MOST_NAMES_SHOWN = 12


def read_draws(
    draws: Any, shapes: Shapes, weights: Any, log_weights: Any, derived: Collection[str] = ()
) -> tuple[Values, Floats]:
    """Name -> (n, *shape) floats, and n log weights. Draws of zero weight are dropped.

    `derived` names the model's derived quantities, which are never taken for weights.
    """
    columns = _columns(draws, shapes)
    values = {name: _parameter(columns, name, shape) for name, shape in shapes.items()}
    lengths = {name: len(each) for name, each in values.items()}
    if len(set(lengths.values())) > 1:
        raise InputError(f"The parameters have different numbers of draws: {lengths}.")
    if not any(lengths.values()):
        raise InputError("There are no draws.")
    if weights is not None and log_weights is not None:
        raise InputError("Give weights or log_weights, not both.")
    given, in_logs = (weights, False) if log_weights is None else (log_weights, True)
    n = max(lengths.values())
    for name, logged in WEIGHT_COLUMNS.items():
        is_spare = name in columns and name not in shapes and name not in derived
        if given is None and is_spare and _could_be_weights(draws, columns, name, n):
            given, in_logs = columns[name], logged
    log_w = _log_weights(given, in_logs, n)
    kept = log_w > -np.inf
    for name, each in values.items():
        if not np.isfinite(each[kept]).all():
            raise InputError(f"The draws of {name!r} hold NaN or infinite values.")
    return {name: each[kept] for name, each in values.items()}, log_w[kept]


def _could_be_weights(draws: Any, columns: Mapping[str, Any], name: str, n: int) -> bool:
    """Whether a column so named is not plainly a variable of the other sampler's model."""
    column = np.asarray(columns[name])
    if column.size != n or column.dtype.kind not in "fiu":
        return False
    if WEIGHT_COLUMNS[name]:
        return True
    # ArviZ and Stan (which writes lp__) hold Markov chains, whose draws have no weights.
    is_chain = hasattr(getattr(draws, "posterior", draws), "data_vars") or "lp__" in columns
    return not (is_chain or (column < 0).any())


def _columns(draws: Any, shapes: Shapes) -> Mapping[str, Any]:
    posterior = getattr(draws, "posterior", None)
    if hasattr(posterior, "data_vars"):  # ArviZ: an InferenceData before 1.0, then a DataTree.
        draws = posterior
    if hasattr(draws, "data_vars"):
        axes = [axis for axis in ("chain", "draw", "sample") if axis in draws.dims]
        return {
            str(name): each.transpose(*axes, ..., missing_dims="ignore")
            for name, each in draws.data_vars.items()
        }
    if isinstance(draws, Mapping):
        return {str(name): each for name, each in draws.items()}
    if hasattr(draws, "columns"):
        return {str(name).strip(): draws[name] for name in draws.columns}
    if isinstance(draws, np.ndarray) and draws.dtype.names:
        return {name: draws[name] for name in draws.dtype.names}
    if not (isinstance(draws, list | tuple) or hasattr(draws, "__array__")):
        raise InputError(
            "draws must be a mapping from names to arrays, a DataFrame, an ArviZ object or an "
            f"array, not a {type(draws).__name__}."
        )
    return _split(_floats(draws, "draws"), shapes)


def _split(array: Floats, shapes: Shapes) -> Values:
    ends = np.cumsum([math.prod(shape) for shape in shapes.values()])
    array = array[:, None] if array.ndim == 1 else array
    if array.shape[-1:] != (ends[-1],):
        raise InputError(
            f"The draws have the shape {array.shape}, but their last axis must hold the "
            f"{ends[-1]} numbers of {', '.join(shapes)}, in that order."
        )
    parts = np.split(array, ends[:-1], axis=-1)
    return {
        name: part.reshape(*array.shape[:-1], *shape)
        for (name, shape), part in zip(shapes.items(), parts, strict=True)
    }


def _parameter(columns: Mapping[str, Any], name: str, shape: tuple[int, ...]) -> Floats:
    if name not in columns:
        return _from_elements(columns, name, shape)
    column = columns[name]
    if getattr(column, "dtype", None) == np.dtype(object):  # A table with an array in each cell.
        column = list(column)
    array = _floats(column, f"The draws of {name!r}")
    leading = array.ndim - len(shape)
    if leading not in (1, 2) or array.shape[leading:] != shape:
        raise InputError(
            f"The draws of {name!r} have the shape {array.shape}, but the parameter's shape is "
            f"{shape}, to follow one axis of draws or two of chains and draws."
        )
    return array.reshape(math.prod(array.shape[:leading]), *shape)


def _from_elements(columns: Mapping[str, Any], name: str, shape: tuple[int, ...]) -> Floats:
    """Gather columns such as x[0, 1], or Stan's x[1,2] and x.1.2, which count from 1."""
    pattern = re.compile(re.escape(name) + r"(\[\d+(, ?\d+)*\]|(\.\d+)+)")
    elements = {
        tuple(map(int, re.findall(r"\d+", found[1]))): column
        for label, column in columns.items()
        if (found := pattern.fullmatch(label))
    }
    if not elements:
        shown = ", ".join(list(columns)[:MOST_NAMES_SHOWN]) or "nothing"
        more = ", ..." if len(columns) > MOST_NAMES_SHOWN else ""
        raise InputError(f"The draws have no {name!r}. They hold {shown}{more}.")
    for first in 0, 1:
        wanted = [tuple(i + first for i in index) for index in np.ndindex(shape)]
        if set(wanted) == set(elements):
            array = _floats([elements[index] for index in wanted], f"The draws of {name!r}")
            return array.reshape(len(wanted), -1).T.reshape(-1, *shape)
    raise InputError(
        f"The draws have {len(elements)} columns for {name!r}, which do not fill its shape {shape}."
    )


def _log_weights(given: Any, in_logs: bool, n: int) -> Floats:
    if given is None:
        return np.zeros(n)
    array = _floats(given, "The weights").ravel()
    if len(array) != n:
        raise InputError(f"There are {len(array):,} weights for {n:,} draws.")
    with np.errstate(divide="ignore", invalid="ignore"):
        log_w = array if in_logs else np.log(array)
    if not (log_w < np.inf).all() or not (log_w > -np.inf).any():
        raise InputError("The weights must be finite, 0 or more, and not all 0.")
    return log_w - log_w.max()


def _floats(values: Any, what: str) -> Floats:
    try:
        return np.asarray(values, dtype=float)
    except (TypeError, ValueError) as error:
        raise InputError(f"{what} must be an array of numbers: {error}") from error
