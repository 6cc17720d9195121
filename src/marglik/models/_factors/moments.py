"""All that a factor model needs to know of the data: a count, a mean and sums of products."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from marglik.arrays import Floats
from marglik.errors import InputError
from marglik.models.dependence import check_correlation
from marglik.priors import Normal
from marglik.tables import covariance_table, numeric_columns

MOST_VARIABLES = 200
FEWEST_ROWS = 3


@dataclass(frozen=True, eq=False)
class Moments:
    """Sums of products about the mean: the known one, or the sample's if there is a `mean_prior`.

    `mean_prior` holds the prior's centre less the sample mean, and its standard deviation.
    """

    names: tuple[str, ...]
    n: int
    sums: Floats
    mean_prior: tuple[Floats, Floats] | None
    notes: tuple[str, ...]

    @property
    def freedom(self) -> int:
        return self.n - (self.mean_prior is not None)

    @property
    def spread(self) -> Floats:
        return np.sqrt(np.diag(self.sums) / self.freedom)

    @property
    def correlation(self) -> Floats:
        return self.sums / self.freedom / np.outer(self.spread, self.spread)


def moments_of_rows(data: Any, columns: Sequence[str] | None, mean: Any) -> Moments:
    table = numeric_columns(data, columns, min_rows=FEWEST_ROWS)
    _check_width(table.names)
    n, p = table.values.shape
    if n == p and np.allclose(table.values, table.values.T, atol=0):
        raise InputError(
            "The table is square and symmetric, like a covariance matrix. If it is one, pass it as "
            "covariance= (--covariance on the command line)."
        )
    centre, prior = table.values.mean(axis=0), None
    estimated = mean is None or isinstance(mean, Normal) or _says(mean, "estimated")
    if not estimated:
        centre = per_variable(mean, p, 'mean must be "estimated", a Normal prior, or')
    offsets = table.values - centre
    sums = offsets.T @ offsets
    if isinstance(mean, Normal):
        mean.check()
        middle, sd = (per_variable(each, p, "The mean's prior takes") for each in mean.parameters)
        prior, note = (middle - centre, sd), f"The means have the prior {mean!r}."
    elif estimated:
        prior, note = _default_mean_prior(sums, n)
    else:
        note = "The means are taken as known."
    return _checked(Moments(table.names, n, sums, prior, (*table.notes, note)))


def moments_of_covariance(
    covariance: Any, columns: Sequence[str] | None, n: Any, divisor: Any, mean: Any
) -> Moments:
    if not (isinstance(n, Real) and float(n).is_integer() and float(n) >= FEWEST_ROWS):
        raise InputError(
            "A covariance matrix needs n, the number of observations: a whole number, at least "
            f"{FEWEST_ROWS}, not {n!r}."
        )
    n = int(float(n))
    multiplier = {"n": n, "n-1": n - 1, "1": 1}.get(str(divisor).lower().replace(" ", ""))
    if multiplier is None:
        raise InputError(
            'Say which divisor the covariance matrix has: "n-1" (as from numpy.cov, pandas and R), '
            '"n", or 1 for plain sums of products.'
        )
    if not (_says(mean, "estimated") or _says(mean, "known")):
        raise InputError(
            'Say which mean the covariance matrix was taken about: "estimated" (the sample\'s own, '
            'as is usual) or "known".'
        )
    table = covariance_table(covariance, columns)
    _check_width(table.names)
    for name, variance in zip(table.names, np.diag(table.values), strict=True):
        if variance <= 0:
            raise InputError(f"The variance of {name!r} must be above 0, not {variance:g}.")
    sums = multiplier * table.values
    prior, note = _default_mean_prior(sums, n)
    if mean == "known":
        return _checked(
            Moments(table.names, n, sums, None, (*table.notes, "The means are taken as known."))
        )
    return _checked(Moments(table.names, n, sums, prior, (*table.notes, note)))


def per_variable(value: Any, p: int, demand: str) -> Floats:
    """One finite number for each of `p` variables, from one number or from `p`."""
    try:
        numbers = np.broadcast_to(np.asarray(value, dtype=float), (p,))
        if np.isfinite(numbers).all():
            return numbers
    except (TypeError, ValueError):
        pass
    raise InputError(f"{demand} one number or one for each of the {p} variables, not {value!r}.")


def _default_mean_prior(sums: Floats, n: int) -> tuple[tuple[Floats, Floats], str]:
    note = "Each mean has a normal prior with its column's own mean and sd."
    return (np.zeros(len(sums)), np.sqrt(np.diag(sums) / (n - 1))), note


def _says(value: Any, word: str) -> bool:
    return isinstance(value, str) and value == word


def _check_width(names: Sequence[str]) -> None:
    if not 2 <= len(names) <= MOST_VARIABLES:
        raise InputError(
            f"Factor analysis takes from 2 to {MOST_VARIABLES} variables, not {len(names)}."
        )


def _checked(moments: Moments) -> Moments:
    check_correlation(moments.correlation, moments.names, moments.freedom)
    return moments
