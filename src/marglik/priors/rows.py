"""Pick, copy and describe the rows of a batch of parameter values."""

from collections.abc import Iterator
from itertools import repeat
from typing import Any

import numpy as np

from marglik.arrays import Values
from marglik.priors.atoms.values import AtomValues

MOST_NUMBERS_SHOWN = 60


def count_rows(values: Values) -> int:
    """The length of the batch. With no parameters there is just one point."""
    first = next(iter(values.values()), [()])
    return len(first.active if isinstance(first, AtomValues) else first)


def take_rows(values: Values, rows: Any) -> Values:
    """The chosen rows; a copy, unless `rows` is a slice."""
    return {
        name: batch.take(rows) if isinstance(batch, AtomValues) else batch[rows]
        for name, batch in values.items()
    }


def copy_of(values: Values) -> Values:
    return {
        name: batch.take(np.arange(len(batch.active)))
        if isinstance(batch, AtomValues)
        else batch.copy()
        for name, batch in values.items()
    }


def each_point(values: Values, n: int) -> Iterator[Values]:
    """Each row as a mapping of its own, which the receiver may edit."""
    if not values:
        return ({} for _ in range(n))
    columns = [
        map(batch.point, range(n)) if isinstance(batch, AtomValues) else np.array(batch)
        for batch in values.values()
    ]
    return map(dict, map(zip, repeat(tuple(values)), zip(*columns, strict=True)))


def describe_row(values: Values, row: int) -> str:
    """One point as text, with enough digits to reproduce it."""
    point = next(each_point(take_rows(values, [row]), 1))
    return ", ".join(f"{name}={_text(value)}" for name, value in point.items()) or "the only point"


def _text(value: Any) -> str:
    if isinstance(value, AtomValues):
        return "{" + ", ".join(f"{name}: {_text(each)}" for name, each in value.items()) + "}"
    text = np.array2string(
        np.asarray(value),
        separator=", ",
        threshold=MOST_NUMBERS_SHOWN,
        formatter={"float_kind": lambda number: repr(float(number))},
    )
    return " ".join(text.split())
