"""What a result remembers of each entry of its prior."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any


@dataclass(frozen=True, eq=False)
class PriorRecord:
    """A prior in words and, where it can be, as data.

    `source` is the entry itself. It lasts only until the result is saved or pickled.
    """

    description: str
    spec: Any = None
    source: Any = None

    @classmethod
    def of(cls, entry: Any) -> "PriorRecord":
        from marglik.priors.base import Prior
        from marglik.priors.spec import to_spec

        return cls(repr(entry), to_spec(entry) if isinstance(entry, Prior) else None, entry)

    @cached_property
    def prior(self) -> Any:
        """The entry, rebuilt from its spec after loading; None if it was code."""
        from marglik.priors.spec import from_spec

        if self.source is not None or self.spec is None:
            return self.source
        return from_spec(self.spec)

    def __reduce__(self) -> tuple[Any, ...]:
        return PriorRecord, (self.description, self.spec)
