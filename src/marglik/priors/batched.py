"""Run a function written for one point on a whole batch.

A `Batched` looks like one point's value but carries every row, and lines the batch axis up in each
operation. Whatever it cannot do row by row, such as `if value > 0`, raises; the caller then loops.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.lib.mixins import NDArrayOperatorsMixin


class Unbatchable(TypeError):
    """The operation needs one concrete value."""


class Batched(NDArrayOperatorsMixin):
    """One point's value on the outside; `rows`, with a leading batch axis, on the inside."""

    def __init__(self, rows: np.ndarray) -> None:
        self.rows = rows

    @property
    def shape(self) -> tuple[int, ...]:
        return self.rows.shape[1:]

    @property
    def ndim(self) -> int:
        return self.rows.ndim - 1

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if method != "__call__" or options or ufunc.nout != 1:
            raise Unbatchable(ufunc.__name__)
        if ufunc is np.matmul:
            return _matmul(*inputs)
        if ufunc.signature is not None:
            raise Unbatchable(ufunc.__name__)
        return Batched(ufunc(*lined_up(inputs)))

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        if function in (np.where, np.clip) and len(args) == 3 and not options:
            return Batched(function(*lined_up(args)))
        if function in (np.sum, np.prod, np.mean, np.max, np.min, np.linalg.norm):
            return self._reduce(function, *args[1:], **options)
        if function is np.cumsum and self.ndim == 1 and len(args) == 1 and not options:
            return Batched(np.cumsum(self.rows, axis=1))
        if function is np.dot and not options:
            return _matmul(*args)
        if function is np.outer and not options and {len(point_shape(v)) for v in args} == {1}:
            left, right = (each if isinstance(each, Batched) else np.asarray(each) for each in args)
            return left[:, None] * right
        if function is np.diag and self.ndim == 1 and len(args) == 1 and not options:
            return self * np.eye(len(self))
        raise Unbatchable(function.__name__)

    def _reduce(self, function: Callable[..., Any], *args: Any, axis: Any = None) -> "Batched":
        if args:
            raise Unbatchable(function.__name__)
        axes = range(self.ndim) if axis is None else normalize_axis_tuple(axis, self.ndim)
        return Batched(function(self.rows, axis=tuple(each + 1 for each in axes)))

    def sum(self, axis: Any = None) -> "Batched":
        return self._reduce(np.sum, axis=axis)

    def mean(self, axis: Any = None) -> "Batched":
        return self._reduce(np.mean, axis=axis)

    def __getitem__(self, index: Any) -> "Batched":
        parts = index if isinstance(index, tuple) else (index,)
        # Along the last axis, the batch stays put under any kind of index.
        picked = np.moveaxis(self.rows, 0, -1)[(*parts, slice(None))]
        return Batched(np.moveaxis(picked, -1, 0))

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Iterator["Batched"]:
        return (self[index] for index in range(len(self)))

    def _refuse(self, *args: Any, **options: Any) -> NoReturn:
        raise Unbatchable("one concrete value is needed")

    __array__ = __bool__ = __float__ = __int__ = __index__ = _refuse


def point_shape(value: Any) -> tuple[int, ...]:
    """The shape of `value` as one point sees it."""
    return value.shape if isinstance(value, Batched) else np.shape(value)


def lined_up(values: Sequence[Any], ndim: int | None = None) -> list[Any]:
    """Plain arrays that broadcast as `values` would at one point, behind a batch axis."""
    if ndim is None:
        ndim = max(len(point_shape(value)) for value in values)
    return [
        value.rows.reshape(len(value.rows), *(1,) * (ndim - value.ndim), *value.shape)
        if isinstance(value, Batched)
        else value
        for value in values
    ]


def gathered(value: Any) -> Any:
    """A list that holds batched values, as one batched array; anything else as it is."""
    if not isinstance(value, list | tuple):
        return value
    items = [gathered(item) for item in value]
    if not any(isinstance(item, Batched) for item in items):
        return value
    return Batched(np.stack(np.broadcast_arrays(*lined_up(items)), axis=1))


def _matmul(left: Any, right: Any) -> Batched:
    ranks = len(point_shape(left)), len(point_shape(right))
    if not set(ranks) <= {1, 2}:
        raise Unbatchable("matmul")
    row, column = "i" * (ranks[0] - 1), "k" * (ranks[1] - 1)
    plain = [each.rows if isinstance(each, Batched) else each for each in (left, right)]
    return Batched(np.einsum(f"...{row}j,...j{column}->...{row}{column}", *plain))
