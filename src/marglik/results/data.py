"""The data that a result keeps, and the check that compared models share them."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from marglik.errors import InputError

DATA_ROUNDING = 1e-12
ADDRESS = re.compile(r" at 0x[0-9a-f]+")


def data_array(data: Any) -> Any:
    """A copy as one array of numbers, dates or text. Dicts and ragged lists are flattened."""
    if data is None:
        return None
    if isinstance(data, Mapping):
        return _joined([data[key] for key in sorted(data, key=str)])
    try:
        array = np.array(data)
    except ValueError:
        return _joined(data)
    if not array.dtype.hasobject:
        return array
    try:
        return array.astype(float)
    except (TypeError, ValueError):
        if any(isinstance(item, np.ndarray | list | Mapping) for item in array.flat):
            return _joined(array.flat)
        # The address in an object's default text would differ from run to run.
        return np.array([ADDRESS.sub("", str(item)) for item in array.flat]).reshape(array.shape)


def _joined(pieces: Any) -> np.ndarray:
    flat = [np.ravel(data_array(piece)) for piece in pieces if piece is not None] or [np.empty(0)]
    if all(piece.dtype.kind in "biufc" for piece in flat):
        return np.concatenate(flat)
    return np.concatenate([piece.astype(str) for piece in flat])


def check_same_data(entries: Mapping[str, Any]) -> None:
    """Refuse models or results whose `data` differ. Those that state none cannot be checked."""
    stated = [(name, entry.data) for name, entry in entries.items() if entry.data is not None]
    for name, data in stated[1:]:
        if not _same(stated[0][1], data):
            raise InputError(
                f"{stated[0][0]!r} and {name!r} were given different data. Evidences can only be "
                "compared for the same data in the same units: to model a transformed copy, put "
                "the Jacobian in the likelihood and give the original as `data`."
            )


def _same(first: Any, second: Any) -> bool:
    if first is second:
        return True
    first, second = np.squeeze(data_array(first)), np.squeeze(data_array(second))
    if first.shape != second.shape:
        return False
    if first.dtype.kind in "biufc" and second.dtype.kind in "biufc":
        return np.allclose(first, second, rtol=DATA_ROUNDING, atol=0, equal_nan=True)
    return np.array_equal(first.astype(str), second.astype(str))
