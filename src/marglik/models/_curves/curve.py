"""One expression, on its data, with its noise and priors."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from marglik.arrays import Floats, Values
from marglik.models._curves.expression import PARAMETER, Tree, evaluate, names_in
from marglik.models._curves.noise import Noise
from marglik.priors.families.family import Family

BLOCK_CELLS = 2**16  # points times rows; small enough to stay in cache

# The name of an array of parameters -> the names that its elements have in the expression.
Arrays = Mapping[str, tuple[str, ...]]


@dataclass(frozen=True, eq=False)
class Curve:
    """`priors` are those of the expression's parameters, and then those of the noise."""

    tree: Tree
    inputs: dict[str, Floats]
    y: Floats
    noise: Noise
    priors: dict[str, Family]

    @cached_property
    def parameters(self) -> tuple[str, ...]:
        return names_in(self.tree, PARAMETER)

    def mean(self, p: Values) -> Floats:
        mean = evaluate(self.tree, self.inputs, as_columns(p))
        return np.broadcast_to(mean, (batch_size(p), len(self.y)))

    def log_likelihood(self, p: Values) -> Floats:
        return self.in_blocks(lambda b: self.noise.log_likelihood(b, self.mean(b), self.y), p)

    def in_blocks(self, function: Callable[[Values], Floats], p: Values) -> Floats:
        return np.concatenate([function(block) for block in blocks(p, len(self.y))])

    def thinned(self, most: int) -> "Curve":
        """At random, since every tenth row of a series would alias its periods."""
        if len(self.y) <= most:
            return self
        rows = np.sort(np.random.default_rng(0).choice(len(self.y), most, replace=False))
        inputs = {name: column[rows] for name, column in self.inputs.items()}
        return replace(self, inputs=inputs, y=self.y[rows], noise=self.noise.only(rows))


def batch_size(p: Values) -> int:
    """A model with no parameters has one point."""
    return len(next(iter(p.values()), [None]))


def blocks(p: Values, n_rows: int) -> Iterator[Values]:
    size = max(BLOCK_CELLS // n_rows, 1)
    for start in range(0, batch_size(p), size):
        yield {name: values[start : start + size] for name, values in p.items()}


def as_columns(p: Values) -> Values:
    return {name: values[:, None] for name, values in p.items()}


def as_scalars(p: Values, arrays: Arrays) -> Values:
    scalars = {name: values for name, values in p.items() if name not in arrays}
    for name in arrays.keys() & p.keys():
        scalars |= zip(arrays[name], p[name].T, strict=True)
    return scalars


def as_arrays(scalars: Values, names: tuple[str, ...], arrays: Arrays) -> Values:
    return {
        name: np.column_stack([scalars[m] for m in arrays[name]])
        if name in arrays
        else scalars[name]
        for name in names
    }
