"""What a result remembers of its prior."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from marglik.priors.atoms.entry import Atoms
from marglik.priors.spaces.joint import is_dependent, named_prior
from marglik.priors.spec import from_spec, to_spec
from marglik.text.plain import plain


@dataclass(frozen=True, eq=False)
class PriorAtDraws:
    """What is saved of a dependent prior: its family, and its arguments at each stored draw."""

    spec: Any
    parameters: tuple[np.ndarray, ...]

    @cached_property
    def typical(self) -> Any:
        return from_spec(self.spec)

    @property
    def prior(self) -> Any:
        prior = self.typical.with_parameters(self.parameters, self.typical.shape)
        prior.is_batched = True
        return prior


@dataclass(frozen=True, eq=False)
class PriorRecord:
    """A prior entry, or a constraint, in words and, where it can be, as data.

    `source` is the thing itself. It lasts only until the result is saved or pickled.
    """

    description: str
    spec: Any = None
    source: Any = None
    at_draws: PriorAtDraws | None = None

    @classmethod
    def of(cls, name: str, entry: Any) -> "PriorRecord":
        if is_dependent(entry):
            return cls(
                getattr(entry, "description", "a function of earlier parameters"), None, entry
            )
        if not isinstance(entry, Atoms):
            prior = named_prior(name, entry)
            return cls(repr(prior), to_spec(prior), prior)
        parts = {key: cls.of(f"{name}.{key}", prior) for key, prior in entry.attributes.items()}
        words = ", ".join(f"{key} ~ {part.description}" for key, part in parts.items())
        specs = {key: part.spec for key, part in parts.items()}
        spec = {"atoms": specs, "log_count_prior": plain(entry.log_count_prior)}
        storable = all(each is not None for each in specs.values())
        counts = f"{entry.min_count} to {entry.max_count} atoms"
        return cls(f"{counts}, each with {words}", spec if storable else None, entry)

    @cached_property
    def prior(self) -> Any:
        """The entry, rebuilt from its spec after loading; None if it was code."""
        if self.source is not None or self.spec is None:
            return self.source
        if "atoms" not in self.spec:
            return from_spec(self.spec)
        table = self.spec["log_count_prior"]
        allowed = {count: 1.0 for count, log_p in enumerate(table) if log_p is not None}
        atoms = Atoms({key: from_spec(spec) for key, spec in self.spec["atoms"].items()}, allowed)
        # Set in logs, since the probability of a large count underflows.
        atoms.log_count_prior = np.array([-np.inf if log_p is None else log_p for log_p in table])
        return atoms

    def __reduce__(self) -> tuple[Any, ...]:
        return PriorRecord, (self.description, self.spec, None, self.at_draws)
