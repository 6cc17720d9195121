"""How a marglik prior is made from the arguments of another library's distribution."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import repeat
from typing import Any, Protocol

import numpy as np

from marglik import priors
from marglik.arrays import Floats, Values
from marglik.interop.priors.constrained import ZeroSum
from marglik.interop.priors.mixtures import IndexedMixture
from marglik.priors.base import as_prior
from marglik.priors.batched import Batched
from marglik.priors.prior import Prior
from marglik.priors.rows import count_rows

Shape = tuple[int, ...]


class Untranslatable(Exception):
    """marglik has no prior of this form."""


@dataclass(frozen=True)
class Recipe:
    """`make(*arguments)` gives the prior. Each is a recipe or a *leaf*, the library's array."""

    make: Callable[..., Any]
    arguments: Sequence[Any] = ()

    def leaves(self) -> list[Any]:
        nested = [each.leaves() if isinstance(each, Recipe) else [each] for each in self.arguments]
        return [leaf for leaves in nested for leaf in leaves]

    def with_leaves(self, leaves: Iterator[Any]) -> "Recipe":
        arguments = [
            each.with_leaves(leaves) if isinstance(each, Recipe) else next(leaves)
            for each in self.arguments
        ]
        return Recipe(self.make, arguments)

    def build(self, leaves: Iterator[Any], for_one_point: bool | None = None) -> Prior:
        """The prior, from the values of its leaves. `for_one_point` is None unless they vary."""
        arguments = [
            each.build(leaves, for_one_point) if isinstance(each, Recipe) else next(leaves)
            for each in self.arguments
        ]
        prior = as_prior(self.make(*arguments))
        if for_one_point is not None:
            prior.mark_dependent(for_one_point)
        prior.check()
        return prior


class Leaves(Protocol):
    """Computes a recipe's leaves from the parameters in `names`. Each has a batch axis."""

    names: tuple[str, ...]
    varies: list[bool]

    @property
    def is_differentiable(self) -> bool: ...

    def __call__(self, values: Values, n: int) -> list[np.ndarray]: ...

    def pull_back(self, index: int, values: Values, slope: Floats) -> Values:
        """The slope along each parameter, given that along one leaf."""


class DependentEntry:
    """A prior entry that computes its arguments from the earlier parameters."""

    def __init__(self, recipe: Recipe, leaves: Leaves, description: str) -> None:
        self.recipe, self.leaves, self.description = recipe, leaves, description

    def __call__(self, p: Values) -> Prior:
        parents = {name: p[name] for name in self.leaves.names}
        if not any(isinstance(each, Batched) for each in parents.values()):
            rows = {name: np.asarray(each)[None] for name, each in parents.items()}
            return self.recipe.build((each[0] for each in self.leaves(rows, 1)), True)
        return self.for_batch(parents)

    def for_batch(self, parents: Mapping[str, Batched]) -> Prior:
        values = {name: parents[name].rows for name in self.leaves.names}

        def batched(index: int, rows: np.ndarray) -> Batched:
            if not self.leaves.is_differentiable:
                return Batched(rows)  # With no trail, slopes come from differences.
            back = _PullBack(partial(self.leaves.pull_back, index, values))
            return Batched(rows, [(parents[name], partial(back.along, name)) for name in values])

        leaves = enumerate(self.leaves(values, count_rows(values)))
        arguments = (batched(i, x) if self.leaves.varies[i] else x[0] for i, x in leaves)
        return self.recipe.build(arguments, False)


class _PullBack:
    """The library gives the slopes along all parents at once, and they are asked for in turn."""

    def __init__(self, function: Callable[[Floats], Values]) -> None:
        self.function = function
        self.slope: Floats | None = None

    def along(self, name: str, slope: Floats) -> Floats:
        if slope is not self.slope:
            self.slope, self.found = slope, self.function(slope)
        return self.found[name]


def entry_of(recipe: Recipe, leaves: Leaves, family: str) -> Prior | DependentEntry:
    """The prior itself if its arguments are fixed, or else the function that makes it."""
    if not leaves.names:
        return recipe.build(each[0] for each in leaves({}, 1))
    description = f"{family}, given {', '.join(leaves.names)}"
    return DependentEntry(recipe.with_leaves(repeat(None)), leaves, description)


def scalars(family: Callable[..., Any], leaves: Sequence[Any], shape: Shape) -> Recipe:
    """An array of independent scalars, whose arguments broadcast to `shape`."""
    unexpanded = Recipe(partial(_with_full_rank, family, len(shape)), leaves)
    return Recipe(lambda prior: prior.expanded(shape), [unexpanded])


def ready(prior: Any, shape: Shape) -> Recipe:
    """Independent copies of a scalar prior that is already made."""
    return Recipe(partial(prior.expanded, shape))


def categorical(shape: Shape, chances: Any) -> Prior:
    """Its chances may differ between elements."""
    if (shared := core(chances, 1)).ndim == 1:
        return priors.Categorical(shared, shape=shape)
    options = [priors.Integer(k, k, shape=shape) for k in range(chances.shape[-1])]
    return IndexedMixture(chances, options, 0)


def dirichlet(shape: Shape, alpha: Any) -> Prior:
    return priors.Dirichlet(alpha, shape=shape[:-1])


def multivariate_normal(shape: Shape, mean: Any, covariance: Any) -> Prior:
    return priors.MultivariateNormal(mean, core(covariance, 2), shape=shape[:-1])


def zero_sum(shape: Shape, n_axes: int, sd: Any) -> Recipe:
    fewer = (*shape[:-n_axes], *(size - 1 for size in shape[-n_axes:]))
    return Recipe(
        partial(ZeroSum, shape, n_axes), [scalars(partial(priors.Normal, 0), [sd], fewer)]
    )


def lkj(size: int, shape: Shape, eta: Any) -> Prior:
    return priors.LKJ(size, core(eta, 0), shape=shape)


def core(argument: Any, ndim: int) -> Any:
    """Without the leading axes of length 1 that a library adds for broadcasting."""
    while argument.ndim > ndim and argument.shape[0] == 1:
        argument = argument[0]
    return argument


def simplest(argument: Any) -> Any:
    """One number in place of an array of equal ones, which lets a prior use a table."""
    if isinstance(argument, Batched) or not np.all(argument == argument.flat[0]):
        return argument
    return float(argument.flat[0])


def _with_full_rank(family: Callable[..., Any], ndim: int, *arguments: Any) -> Any:
    return family(
        *(
            _padded(each, ndim) if isinstance(each, Batched) else simplest(each)
            for each in arguments
        )
    )


def _padded(argument: Batched, ndim: int) -> Batched:
    return argument if argument.ndim == ndim else argument[(None,) * (ndim - argument.ndim)]
