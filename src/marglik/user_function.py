"""Call one of the user's functions on a batch, and say where it fails."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from marglik.arrays import Values
from marglik.errors import ModelError
from marglik.priors.rows import copy_of, count_rows, describe_row, each_point, take_rows


@dataclass(frozen=True)
class UserFunction:
    """A function of the parameters, which gets its own copy of them and is free to edit it.

    `pack` turns a batch into the array of vectors that a unit-cube model's functions take.
    """

    role: str
    function: Callable[[Any], Any]
    vectorized: bool
    pack: Callable[[Values], np.ndarray] | None = None

    def numbers(self, values: Values, n: int) -> np.ndarray:
        """One number for each of `n` points, in the type that the function gave."""
        if self.vectorized:
            return self._rows(self._call_batch(values, n), values, n, one_number=True)
        return np.array(self._call_each(values, n, self._number, as_is=(float, bool, np.bool_)))

    def arrays(self, values: Values) -> np.ndarray:
        """An array for each point, stacked along a leading axis."""
        n = count_rows(values)
        if self.vectorized:
            return self._rows(self._call_batch(values, n), values, n)
        return self._stack(self._call_each(values, n, as_array), values)

    def named_arrays(self, values: Values) -> dict[str, np.ndarray]:
        """The same for each entry of the mapping that the function returns."""
        n = count_rows(values)
        if self.vectorized:
            output = self._call_batch(values, n, _as_named_arrays)
            return {name: self._rows(each, values, n) for name, each in output.items()}
        outputs = self._call_each(values, n, _as_named_arrays)
        for row, output in enumerate(outputs):
            if output.keys() != outputs[0].keys():
                self.fail("returned other names than at the first point", values, row)
        return {name: self._stack([each[name] for each in outputs], values) for name in outputs[0]}

    def fail(self, what: str, values: Values, row: int, cause: Exception | None = None) -> NoReturn:
        raise ModelError(f"{self.role} {what}, at {describe_row(values, row)}") from cause

    def _call_each(
        self, values: Values, n: int, convert: Callable[[Any], Any], as_is: tuple[type, ...] = ()
    ) -> list[Any]:
        points: Iterable[Any] = each_point(values, n) if self.pack is None else self.pack(values)
        function = self.function
        outputs: list[Any] = []
        try:
            with np.errstate(all="ignore"):
                for point in points:
                    output = function(point)
                    outputs.append(output if isinstance(output, as_is) else convert(output))
        except Exception as error:
            self.fail(_what_happened(error), values, len(outputs), _cause(error))
        return outputs

    def _call_batch(self, values: Values, n: int, convert: Any = None) -> Any:
        try:
            return self._attempt(copy_of(values), convert or as_array)
        except Exception as error:
            row = self._failing_row(values, n, convert or as_array)
            what = _what_happened(error)
            if not row:
                what += " (with vectorized=True, every value has a leading batch axis)"
            self.fail(what, values, row or 0, _cause(error))

    @np.errstate(all="ignore")
    def _attempt(self, batch: Values, convert: Any) -> Any:
        return convert(self.function(batch if self.pack is None else self.pack(batch)))

    def _failing_row(self, values: Values, n: int, convert: Any) -> int | None:
        """Bisect for a row that fails alone. None if it is the batch that fails, not a row."""

        def fails(rows: np.ndarray) -> bool:
            try:
                self._attempt(take_rows(values, rows), convert)
            except Exception:
                return True
            return False

        rows = np.arange(n)
        while len(rows) > 1:
            first, second = np.array_split(rows, 2)
            rows = first if fails(first) else second
        return int(rows[0]) if fails(rows) else None

    def _number(self, output: Any) -> Any:
        array = as_array(output)
        # In one dimension, arithmetic on a unit-cube model's vector leaves an axis of length 1.
        if array.shape != () and not (self.pack is not None and array.shape == (1,)):
            raise BadOutput(f"returned the shape {array.shape} instead of one number")
        return array.ravel()[0]

    def _rows(self, array: Any, values: Values, n: int, one_number: bool = False) -> np.ndarray:
        if array.shape == (n,):
            return array
        # With no parameters there is no batch axis, and SciPy drops one of length 1.
        if (not values or n == 1) and array.shape[:1] != (n,) and not (one_number and array.ndim):
            array = np.broadcast_to(array, (n, *array.shape))
        if array.shape[:1] != (n,) or (one_number and array.ndim > 1):
            wanted = f"the shape ({n},)" if one_number else f"a leading axis of length {n}"
            self.fail(
                f"returned the shape {array.shape} for a batch of {n} points, where "
                f"vectorized=True calls for {wanted}",
                values,
                0,
            )
        return array

    def _stack(self, outputs: list[np.ndarray], values: Values) -> np.ndarray:
        for row, output in enumerate(outputs):
            if output.shape != outputs[0].shape:
                self.fail(
                    f"changed its shape from {outputs[0].shape} to {output.shape}", values, row
                )
        return np.array(outputs)


class BadOutput(Exception):
    """The function ran, but what it returned cannot be used."""


def as_array(output: Any) -> np.ndarray:
    """A NumPy copy of a number or of any library's array, wherever it is stored."""
    if type(output) is np.ndarray and output.dtype.kind == "f":
        return output.copy()
    if hasattr(output, "detach"):  # PyTorch
        output = output.detach().cpu().numpy()
    elif hasattr(output, "__cuda_array_interface__") and hasattr(output, "get"):  # CuPy
        output = output.get()
    if np.ma.is_masked(output):
        raise BadOutput("returned masked values")
    try:
        array = np.array(output)
    except ValueError:
        raise BadOutput("returned parts of different shapes") from None
    if array.dtype.kind not in "fiub":
        raise BadOutput(f"returned {repr(output)[:80]} instead of real numbers")
    return array


def _as_named_arrays(output: Any) -> dict[str, np.ndarray]:
    if not isinstance(output, Mapping):
        raise BadOutput(f"returned a {type(output).__name__} instead of a mapping from names")
    return {str(name): as_array(value) for name, value in output.items()}


def _what_happened(error: Exception) -> str:
    return str(error) if isinstance(error, BadOutput) else f"raised {type(error).__name__}: {error}"


def _cause(error: Exception) -> Exception | None:
    return None if isinstance(error, BadOutput) else error
