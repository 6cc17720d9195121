"""Finite data spaces."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from marglik.arrays import Ints
from marglik.errors import InputError

MAX_POINTS = 16
MAX_DATA_SETS = 2**MAX_POINTS
TOO_MANY = (
    f"are too many to list; the limit is {MAX_DATA_SETS:,}. "
    "Draw data sets from the models instead, with marglik.occam.simulate."
)


def labelings(n_points: int, outcomes: Sequence[Any] = (0, 1)) -> NDArray[Any]:
    """Every way to give each point an outcome, one a row; the last point changes fastest."""
    check_count("n_points", n_points, 1)
    if np.ndim(outcomes) != 1 or len(outcomes) < 2 or len(set(outcomes)) < len(outcomes):
        raise InputError(f"outcomes must list two or more different values; got {outcomes!r}.")
    check_listable(n_points, len(outcomes))
    return np.asarray(outcomes)[np.indices([len(outcomes)] * n_points).reshape(n_points, -1).T]


def check_count(name: str, value: Any, least: int) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise InputError(f"{name} must be a whole number, at least {least}; got {value!r}.")


def check_listable(n_points: int, n_outcomes: int) -> None:
    if n_points > MAX_POINTS or n_outcomes**n_points > MAX_DATA_SETS:
        raise InputError(f"{n_outcomes}^{n_points} data sets {TOO_MANY}")


def as_data_sets(data_sets: Any) -> NDArray[Any]:
    """A read-only copy, with one data set along the first axis."""
    try:
        count = len(data_sets)
        listed = np.array(data_sets if count <= MAX_DATA_SETS else ())
    except (TypeError, ValueError):
        raise InputError("data_sets must be a list or array of data sets of one shape.") from None
    if count > MAX_DATA_SETS:
        raise InputError(f"{count:,} data sets {TOO_MANY}")
    if listed.ndim == 0 or listed.size == 0 or listed.dtype == object:
        raise InputError("data_sets must be a non-empty list or array of numbers or text.")
    if len(np.unique(listed, axis=0)) < count:
        raise InputError("data_sets lists a data set twice; list each possible one once.")
    listed.flags.writeable = False
    return listed


def row_of(data_sets: NDArray[Any], data: ArrayLike) -> int:
    wanted = np.asarray(data)
    if wanted.shape == data_sets.shape[1:]:
        matches = (data_sets == wanted).reshape(len(data_sets), -1).all(axis=1)
        if matches.any():
            return int(matches.argmax())
    raise InputError(f"{data!r} is not one of the listed data sets, such as {data_sets[0]!r}.")


def labeling_numbers(data_sets: NDArray[Any], n_points: int, n_outcomes: int) -> Ints:
    """The row of `labelings` that each data set is, once its outcomes are numbered in order."""
    outcomes, codes = np.unique(data_sets, return_inverse=True)
    codes = codes.reshape(len(data_sets), -1)
    if len(outcomes) != n_outcomes or codes.shape != (n_outcomes**n_points, n_points):
        raise InputError(
            f"The models must share one data space, but this one gives {n_points} points "
            f"{n_outcomes} outcomes each, and another lists {len(codes):,} data sets of "
            f"{codes.shape[1]} values."
        )
    return np.asarray(np.ravel_multi_index(tuple(codes.T), [n_outcomes] * n_points))
