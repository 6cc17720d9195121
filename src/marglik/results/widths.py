"""The priors of a result whose width can be changed, and why the others' cannot."""

from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass
from typing import Any

import numpy as np

from marglik.priors.atoms import Atoms
from marglik.priors.joint import is_dependent, named_prior
from marglik.priors.spec import to_spec
from marglik.results.result import Result


@dataclass(frozen=True)
class Width:
    """The entry `name`, or one `attribute` of it if it is a family of atoms."""

    name: str
    entry: Any
    attribute: str | None = None
    can_renormalise: bool = True

    @property
    def label(self) -> str:
        return self.name if self.attribute is None else f"{self.name}.{self.attribute}"

    @property
    def prior(self) -> Any:
        prior = self.entry if self.attribute is None else self.entry.attributes[self.attribute]
        return None if prior is None or is_dependent(prior) else named_prior(self.label, prior)

    @property
    def identity(self) -> str:
        """Equal for equal priors."""
        return str(to_spec(self.prior) or id(self.entry))

    @property
    def obstacle(self) -> str | None:
        if not self.can_renormalise:
            return "the model's constraint is code, which is not saved"
        if self.prior is None:
            return "the prior is code, such as a function of other parameters"
        return "the family has no width to change" if self.prior.widened(1.0) is None else None

    def change(self, factor: float) -> dict[str, Any] | None:
        """The argument of `with_prior`; None if the family cannot be that wide."""
        with np.errstate(all="ignore"):
            entry = self.prior.widened(factor)
        if entry is None or entry.problem is not None:
            return None
        if self.attribute is not None:
            atoms = copy(self.entry)
            atoms.attributes = {**atoms.attributes, self.attribute: entry}
            entry = atoms
        return {self.name: entry}


def widths_of(result: Result) -> Iterator[Width]:
    can_renormalise = result.constraint is None or result.constraint.source is not None
    for name, record in result.priors.items():
        attributes = record.prior.attributes if isinstance(record.prior, Atoms) else [None]
        for attribute in attributes:
            yield Width(name, record.prior, attribute, can_renormalise)
