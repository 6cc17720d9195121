"""The values of a family of atoms, as a likelihood or a posterior draw sees them."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from marglik.arrays import Bools


@dataclass(frozen=True, eq=False)
class AtomValues(Mapping[str, Any]):
    """Attribute name -> one value for each atom.

    For one point, arrays hold just the atoms that exist. For a batch they are padded to
    (n, most atoms, ...) with valid values, and `active` marks the atoms that exist.
    """

    attributes: Mapping[str, np.ndarray]
    active: Bools

    @property
    def count(self) -> Any:
        """The number of atoms: an integer for one point, an array for a batch."""
        return self.active.sum(axis=-1)

    def take(self, rows: Any) -> "AtomValues":
        """The rows of a batch chosen by a slice, a mask or an array of indices."""
        return AtomValues({name: values[rows] for name, values in self.items()}, self.active[rows])

    def point(self, row: int) -> "AtomValues":
        """One row of a batch, without its padding."""
        exists = self.active[row]
        return AtomValues(
            {name: values[row][exists] for name, values in self.items()}, exists[exists]
        )

    def __getitem__(self, name: str) -> Any:
        return self.attributes[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.attributes)

    def __len__(self) -> int:
        return len(self.attributes)
