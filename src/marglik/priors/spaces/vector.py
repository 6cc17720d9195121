"""The space of a model whose functions take one vector, not named values."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from marglik.arrays import Bools, Floats, Values
from marglik.errors import InputError
from marglik.priors.spaces.space import LatentSpace


class VectorSpace(LatentSpace):
    """`names` label the vector's elements. Without them it is one array called "x"."""

    def __init__(self, ndim: int, names: Sequence[str] | None) -> None:
        if not isinstance(ndim, int | np.integer) or ndim < 1:
            raise InputError(f"ndim must be a whole number, at least 1, not {ndim!r}.")
        if names is not None and (
            isinstance(names, str)
            or not all(isinstance(name, str) for name in names)
            or len(set(names)) != len(names)
            or len(names) < ndim
        ):
            raise InputError(f"names must be {ndim} different strings, not {names!r}.")
        self.ndim, self.is_named = int(ndim), names is not None
        self.names = ("x",) if names is None else tuple(map(str, names))
        self.entries: dict[str, Any] = {}
        self.has_natural: Bools = np.ones(ndim, dtype=bool)
        self.is_discrete: Bools = np.zeros(ndim, dtype=bool)

    def named(self, vectors: Floats) -> Values:
        """The inverse of `vectors`."""
        return dict(zip(self.names, vectors.T, strict=True)) if self.is_named else {"x": vectors}

    def vectors(self, values: Values) -> Floats:
        """A batch as the likelihood takes it: a new array with one row for each point."""
        if self.is_named:
            return np.column_stack([values[name] for name in self.names])
        return np.array(values["x"], order="C")  # Compiled code needs each row contiguous.

    def label(self, coordinate: int) -> str:
        return self.names[coordinate] if self.is_named else f"x[{coordinate}]"
