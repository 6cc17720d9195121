"""The priors of a result whose width can be changed, and why the others' cannot."""

from collections.abc import Callable, Container, Iterator
from copy import copy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from marglik.arrays import Floats
from marglik.errors import PriorError
from marglik.priors.atoms.entry import Atoms
from marglik.priors.base import Prior, as_prior
from marglik.priors.families.continuous import LogUniform, Uniform
from marglik.priors.rows import take_rows
from marglik.priors.spaces.joint import is_dependent, named_prior
from marglik.priors.spec import to_spec
from marglik.results.record import ResultRecord
from marglik.results.reweighting.bounded import rescaled
from marglik.results.reweighting.row_priors import takes_batches
from marglik.text.digits import multiple

NO_WIDTH = "the family has no width to change"
# The range of this many even draws holds all but about 0.1% of the posterior.
BULK_DRAWS = 2000
SIZES = ("shape", "n", "pattern", "triangles")


@dataclass(frozen=True, repr=False)
class WidenedFunction:
    """A dependent prior, `factor` times as wide at every value of its parents."""

    function: Callable[[Any], Any]
    words: str
    factor: float = 1.0
    problem = None

    @property
    def description(self) -> str:
        return self.words + (f" widened {multiple(self.factor)} times" if self.factor != 1 else "")

    def widened(self, factor: float) -> "WidenedFunction":
        return replace(self, factor=self.factor * factor)

    def __call__(self, parents: Any) -> Any:
        prior: Any = as_prior(self.function(parents))
        if not getattr(prior, "is_batched", False):
            return rescaled(prior, self.factor)
        # `widened` knows nothing of batches, so the batch passes through it as one more axis.
        whole = type(prior)(**dict(zip(prior.arguments, prior.parameters, strict=False)))
        return prior.with_parameters(rescaled(whole, self.factor).parameters, prior.shape)

    def __repr__(self) -> str:
        return self.description


@dataclass(frozen=True)
class Width:
    """The `prior` of the entry `name`, or of one `attribute` of it if it is a family of atoms."""

    name: str
    entry: Any
    attribute: str | None = None
    prior: Any = None
    obstacle: str | None = None
    bulk: Floats | None = None  # The two ends of the posterior, for each element.

    @property
    def label(self) -> str:
        return self.name if self.attribute is None else f"{self.name}.{self.attribute}"

    @property
    def identity(self) -> str:
        """Equal for priors that differ only in size, as nested models' do."""
        words: Any = getattr(self.entry, "description", None)
        return _without_size(self.prior) if to_spec(self.prior) else str(words or id(self.entry))

    def at(self, factor: float) -> Any:
        with np.errstate(all="ignore"):
            return rescaled(self.prior, factor, self.bulk)

    def change(self, factor: float) -> dict[str, Any] | None:
        """The argument of `with_prior`; None if the family cannot be that wide."""
        entry = self.at(factor)
        if entry is None or entry.problem is not None:
            return None
        if self.attribute is not None:
            atoms = copy(self.entry)
            atoms.attributes = {**atoms.attributes, self.attribute: entry}
            entry = atoms
        return {self.name: entry}


def widths_of(result: ResultRecord, left_out: Container[str] = ()) -> Iterator[Width]:
    for name, record in result.priors.items():
        if name in left_out:
            continue
        entry = record.prior
        for attribute in entry.attributes if isinstance(entry, Atoms) else [None]:
            yield _examined(Width(name, entry, attribute), result)


def _without_size(value: Any) -> str:
    if isinstance(value, str):
        return value
    if not isinstance(value, Prior):
        return str([] if value is None else np.unique(value).astype(float).tolist())
    kept = [_without_size(each) for key, each in value.arguments.items() if key not in SIZES]
    return f"{repr(value).partition('(')[0]}{kept}"


def _bulk(width: Width, result: ResultRecord) -> Floats | None:
    if not len(result.posterior):
        return None
    draws = take_rows(
        {"": result.posterior.values[width.name]}, result.posterior.spread_rows(BULK_DRAWS)
    )[""]
    if width.attribute is not None:
        draws = draws[width.attribute][draws.active]
    if not len(draws):
        return None
    return np.array([draws.min(axis=0), draws.max(axis=0)])


def _examined(width: Width, result: ResultRecord) -> Width:
    given = width.entry if width.attribute is None else width.entry.attributes[width.attribute]
    if result.constraint is not None and result.constraint.source is None:
        return replace(width, obstacle="the model's constraint is code, which is not saved")
    if given is None:
        return replace(width, obstacle="the prior is code, which is not saved")
    if not is_dependent(given):
        prior = named_prior(width.label, given)
        if not prior.widened(1.0):
            return replace(width, obstacle=NO_WIDTH)
        is_flat = isinstance(getattr(prior, "base", prior), Uniform | LogUniform)
        return replace(width, prior=prior, bulk=_bulk(width, result) if is_flat else None)
    function = WidenedFunction(given, result.priors[width.name].description)
    try:
        if width.attribute is None and takes_batches(
            width.name, function.widened(2), result.original.posterior
        ):
            return replace(width, prior=function)
    except PriorError:
        return replace(width, obstacle=NO_WIDTH)
    return replace(width, obstacle="the prior is a function that the sweep cannot apply to a batch")
