"""What each kind of regression supplies, for `models.py` to make a Model of."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from marglik.arrays import Floats, Values
from marglik.model import Reduction
from marglik.models._regression.links import Link
from marglik.models._regression.priors import Coefficients
from marglik.models._regression.scatter import Scatter
from marglik.verdict import Caveat


@dataclass(frozen=True)
class Parts:
    priors: Mapping[str, Any]
    log_likelihood: Callable[[Values], Floats]
    coefficients: Coefficients
    link: Link
    derived: Callable[[Values], Values]
    notes: Sequence[str] = ()
    scatter: Scatter | None = None  # None where the model has a parameter for its own scatter
    reviews: Sequence[Callable[[Any], Sequence[Caveat]]] = ()
    other_prior_names: Sequence[str] = ()  # which `prior=` may use
    options: Mapping[str, Any] = field(default_factory=dict)  # further keywords of Model
    reduction: Callable[[Any], Reduction] | None = None  # takes the constraint, if there is one
