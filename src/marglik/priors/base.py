"""What may stand in a model's prior: a prior, a SciPy distribution, or a function."""

from typing import Any

from marglik.priors.prior import Prior as Prior
from marglik.priors.prior import show as show
from marglik.priors.scipy.from_scipy import wrap


def as_prior(entry: Any) -> Prior:
    """`entry` itself if it is a prior, or a SciPy distribution wrapped as one."""
    return entry if isinstance(entry, Prior) else wrap(entry)


def is_dependent(entry: Any) -> bool:
    """Whether a prior entry is a function of earlier parameters. SciPy's families are callable."""
    return callable(entry) and not isinstance(entry, type) and not hasattr(entry, "rvs")
