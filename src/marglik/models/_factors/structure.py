"""Which loadings are free, and which are fixed."""

from collections.abc import Mapping, Sequence
from itertools import combinations
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from marglik.arrays import Floats
from marglik.errors import InputError
from marglik.tables.columns import find_column

MOST_LOADINGS = 2000

FORMS = (
    "loadings must be a (variables, factors) array with NaN where a loading is free, or a list "
    "with, for each factor, the names of its variables or a mapping from names to fixed values "
    "(None for free)"
)


def loading_pattern(names: Sequence[str], factors: Any, loadings: Any) -> Floats:
    """A (variables, factors) array: NaN where a loading is free, else its fixed value."""
    p = len(names)
    if loadings is None:
        if not isinstance(factors, Integral):
            raise InputError(f"Give a whole number of factors, or loadings, not {factors!r}.")
        _check_size(p, int(factors))
        return np.full((p, int(factors)), np.nan)
    try:
        pattern = _as_array(names, loadings)
    except InputError:
        raise
    except (TypeError, ValueError) as error:
        raise InputError(f"{FORMS}: {error}.") from None
    if pattern.ndim != 2 or len(pattern) != p or np.isinf(pattern).any():
        raise InputError(f"{FORMS}. With {p} variables, it needs {p} finite rows.")
    if factors is not None and factors != pattern.shape[1]:
        raise InputError(f"factors is {factors!r}, but loadings describes {pattern.shape[1]}.")
    _check_size(*pattern.shape)
    for j in np.flatnonzero((pattern == 0).all(axis=0))[:1]:
        raise InputError(f"Factor {j + 1} has no variables: all its loadings are zero.")
    return pattern


def most_identifiable(p: int) -> int:
    """The most free factors that leave no more parameters than covariances (Ledermann 1937)."""
    return max(k for k in range(p + 1) if (p - k) ** 2 >= p + k)


def is_confirmatory(pattern: Floats) -> bool:
    """Whether there are several factors, and none has all the variables of another.

    A general factor beside group factors, or a triangle, already says what correlations would.
    """
    used = pattern != 0
    nested = (used[:, :, None] <= used[:, None, :]).all(axis=0)
    return bool(len(nested) > 1 and nested.sum() == len(nested))


def check_can_correlate(pattern: Floats) -> None:
    for i, j in combinations(range(pattern.shape[1]), 2):
        if np.array_equal(pattern[:, i], pattern[:, j], equal_nan=True):
            raise InputError(
                f"Factors {i + 1} and {j + 1} have the same variables, so their loadings can "
                "mimic any correlation between them. Correlated factors need a structure: name "
                "each one's variables, with loadings= (--structure)."
            )


def _as_array(names: Sequence[str], loadings: Any) -> Floats:
    if isinstance(loadings, pd.DataFrame) and not isinstance(loadings.index, pd.RangeIndex):
        loadings = [dict(column) for _, column in loadings.items()]
    if not (isinstance(loadings, list | tuple) and any(map(_names_variables, loadings))):
        pattern = np.array(loadings, dtype=float)
        return pattern[:, None] if pattern.ndim == 1 else pattern
    header = pd.DataFrame(columns=list(names))
    pattern = np.zeros((len(names), len(loadings)))
    for j, factor in enumerate(loadings):
        entries = factor if isinstance(factor, Mapping) else dict.fromkeys(factor)
        for name, value in entries.items():
            pattern[names.index(find_column(header, name)), j] = np.nan if value is None else value
    return pattern


def _names_variables(factor: Any) -> bool:
    listed = isinstance(factor, list | tuple | set | pd.Index)
    return isinstance(factor, Mapping) or (listed and any(isinstance(name, str) for name in factor))


def _check_size(p: int, k: int) -> None:
    if not 0 <= k <= p:
        raise InputError(f"With {p} variables there can be 0 to {p} factors, not {k}.")
    if p * k > MOST_LOADINGS:
        raise InputError(
            f"{p} variables and {k} factors make more than the limit of {MOST_LOADINGS:,} loadings."
        )
