"""Run a function written for one point on a whole batch, and differentiate it in reverse.

A `Batched` looks like one point's value but carries every row, and lines the batch axis up in each
operation. Whatever it cannot do row by row, such as `if value > 0`, raises; the caller then loops.
It also remembers what it was made from, so that `slopes_of_inputs` can apply the chain rule.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import count
from typing import Any, NoReturn

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.lib.mixins import NDArrayOperatorsMixin

from marglik.arrays import Floats, Values
from marglik.priors.special.derivatives import partial_derivative, summed_to

# An operand, and the map from the slope along a result to the slope along that operand.
Source = tuple[Any, Callable[[Floats], Floats]]
REDUCTIONS = (np.sum, np.prod, np.mean, np.max, np.min, np.linalg.norm)
REARRANGEMENTS = (np.reshape, np.ravel, np.transpose, np.repeat, np.tile, np.take, np.broadcast_to)
_serials = count()


class Unbatchable(TypeError):
    """The operation needs one concrete value."""


class Batched(NDArrayOperatorsMixin):
    """One point's value on the outside; `rows`, with a leading batch axis, on the inside."""

    def __init__(
        self, rows: np.ndarray, sources: Iterable[Source] | None = None, name: str | None = None
    ) -> None:
        self.rows, self.name, self.serial = rows, name, next(_serials)
        self.is_traced = sources is not None or name is not None
        self.sources = [
            (operand, back)
            for operand, back in sources or ()
            if isinstance(operand, Batched) and operand.rows.dtype.kind == "f"
        ]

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
        return _elementwise(ufunc, inputs)

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        if function in REDUCTIONS:
            return self._reduce(function, *args[1:], **options)
        if function in REARRANGEMENTS and args[0] is self:
            return self._rearranged(lambda places: function(places, *args[1:], **options))
        if options:
            raise Unbatchable(function.__name__)
        if function in (np.where, np.clip) and len(args) == 3:
            return _elementwise(function, args)
        if function is np.dot:
            return _matmul(*args)
        if function is np.outer and {len(point_shape(each)) for each in args} == {1}:
            left, right = (each if isinstance(each, Batched) else np.asarray(each) for each in args)
            return left[:, None] * right
        if function is np.diag and self.ndim == len(args) == 1:
            return self * np.eye(len(self))
        if function is np.cumsum and self.ndim == len(args) == 1:
            back = (self, lambda slope: np.cumsum(slope[:, ::-1], axis=1)[:, ::-1])
            return Batched(np.cumsum(self.rows, axis=1), [back])
        if function is np.concatenate and len(args) == 1:
            return _concatenated([gathered(each) for each in args[0]], len(self.rows))
        raise Unbatchable(function.__name__)

    def _reduce(self, function: Callable[..., Any], *args: Any, axis: Any = None) -> "Batched":
        if args:
            raise Unbatchable(function.__name__)
        own = range(self.ndim) if axis is None else normalize_axis_tuple(axis, self.ndim)
        axes, rows = tuple(each + 1 for each in own), self.rows
        result = function(rows, axis=axes)

        def back(slope: Floats) -> Floats:
            whole = np.expand_dims(result, axes)
            share: Any = np.ones(rows.shape)
            if function is np.mean:
                share *= result.size / rows.size
            elif function in (np.max, np.min):
                share = rows == whole
            elif function is not np.sum:
                share = whole / rows if function is np.prod else rows / whole
            return np.expand_dims(slope, axes) * share

        return Batched(result, [(self, back)])

    def sum(self, axis: Any = None) -> "Batched":
        return self._reduce(np.sum, axis=axis)

    def mean(self, axis: Any = None) -> "Batched":
        return self._reduce(np.mean, axis=axis)

    def _rearranged(self, arrange: Callable[[np.ndarray], Any]) -> "Batched":
        """`arrange` only picks elements, so it can be learnt from an array of their places."""
        n, size = len(self.rows), math.prod(self.shape)
        places = np.asarray(arrange(np.arange(size).reshape(self.shape)))

        def back(slope: Floats) -> Floats:
            cells = size * np.arange(n)[:, None] + places.ravel()
            sums: Any = np.bincount(cells.ravel(), slope.ravel(), n * size)
            return sums.reshape(self.rows.shape)

        return Batched(self.rows.reshape(n, size).take(places, axis=1), [(self, back)])

    def __getitem__(self, index: Any) -> "Batched":
        return self._rearranged(lambda places: places[index])

    def reshape(self, *shape: Any) -> "Batched":
        return self._rearranged(lambda places: places.reshape(*shape))

    @property
    def T(self) -> "Batched":
        return self._rearranged(np.transpose)

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Iterator["Batched"]:
        return (self[index] for index in range(len(self)))

    def _refuse(self, *args: Any, **options: Any) -> NoReturn:
        raise Unbatchable("one concrete value is needed")

    __array__ = __bool__ = __float__ = __int__ = __index__ = _refuse


def slopes_of_inputs(outputs: Iterable[tuple[Batched, Floats]]) -> Values | None:
    """Given the slope along some results, the slope along each named value that made them.

    None if one was made from bare rows, so that the trail is lost.
    """
    waiting: dict[int, tuple[Batched, Floats]] = {}

    def add(value: Batched, slope: Floats) -> None:
        if value.rows.dtype.kind == "f":
            earlier = waiting.get(value.serial)
            waiting[value.serial] = value, slope if earlier is None else earlier[1] + slope

    for output in outputs:
        add(*output)
    found = {}
    while waiting:
        value, slope = waiting.pop(max(waiting))  # Whatever used it is newer, and so is done.
        if not value.is_traced:
            return None
        if value.name is not None:
            found[value.name] = slope
        for source, back in value.sources:
            add(source, back(slope))
    return found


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

    def back(index: int, slope: Floats) -> Floats:
        return summed_to(slope[:, index], items[index].shape)

    rows = np.stack(np.broadcast_arrays(*lined_up(items)), axis=1)
    return Batched(rows, _sources(items, back))


def _sources(operands: Sequence[Any], back: Callable[[int, Floats], Floats]) -> list[Source]:
    return [(operand, partial(back, index)) for index, operand in enumerate(operands)]


def _elementwise(function: Any, operands: Sequence[Any]) -> Batched:
    plain = lined_up(operands)
    result = function(*plain)

    def back(index: int, slope: Floats) -> Floats:
        rate = partial_derivative(function, plain, index, result)
        # The branch that np.where passes over may be undefined.
        return summed_to(np.where(slope == 0, 0.0, slope * rate), operands[index].shape)

    return Batched(result, _sources(operands, back))


def _concatenated(parts: Sequence[Any], n: int) -> Batched:
    rows = [
        part.rows if isinstance(part, Batched) else np.broadcast_to(part, (n, *np.shape(part)))
        for part in parts
    ]
    ends = np.cumsum([0, *map(len, parts)])
    sources = _sources(parts, lambda index, slope: slope[:, ends[index] : ends[index + 1]])
    return Batched(np.concatenate(rows, axis=1), sources)


def _matmul(left: Any, right: Any) -> Batched:
    ranks = len(point_shape(left)), len(point_shape(right))
    if not set(ranks) <= {1, 2}:
        raise Unbatchable("matmul")
    row, column = "i" * (ranks[0] - 1), "k" * (ranks[1] - 1)
    axes, out = (f"...{row}j", f"...j{column}"), f"...{row}{column}"
    plain = [each.rows if isinstance(each, Batched) else each for each in (left, right)]

    def back(index: int, slope: Floats) -> Floats:
        rule = f"{out},{axes[1 - index]}->{axes[index]}"
        return np.einsum(rule, slope, plain[1 - index], optimize=True)

    product = np.einsum(f"{axes[0]},{axes[1]}->{out}", *plain, optimize=True)
    return Batched(product, _sources((left, right), back))
