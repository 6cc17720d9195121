"""All that a factor model needs to know of the data: a count, a mean and sums of products."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from marglik.arrays import Floats
from marglik.errors import InputError
from marglik.models._factors.answers import FEWEST_ROWS, answers_of, outlier_caveats
from marglik.models._factors.incomplete import IncompleteRows
from marglik.models.dependence import check_correlation
from marglik.priors import Normal
from marglik.tables import covariance_table
from marglik.verdict import Caveat

MOST_VARIABLES = 200
OWN_MEANS = "Each mean has a normal prior with its column's own mean and sd."
KNOWN_MEANS = "The means are taken as known."


@dataclass(frozen=True, eq=False)
class Moments:
    """Sums of products about the mean: the known one, or the sample's if there is a `mean_prior`.

    `mean_prior` holds the prior's centre less the sample mean, and its standard deviation.
    With `incomplete` rows, `sums` is only an estimate of what complete ones would have given, and
    the likelihood uses the rows, in units of `spread`.
    """

    names: tuple[str, ...]
    n: int
    sums: Floats
    spread: Floats
    mean_prior: tuple[Floats, Floats] | None
    notes: tuple[str, ...]
    incomplete: IncompleteRows | None = None
    caveats: tuple[Caveat, ...] = ()

    @property
    def freedom(self) -> int:
        return self.n - (self.mean_prior is not None)

    @property
    def correlation(self) -> Floats:
        # The varimax axes can magnify a last digit here until a checkpoint no longer fits them.
        sd = np.sqrt(np.diag(self.sums) / self.freedom)
        return self.sums / self.freedom / np.outer(sd, sd)


def moments_of_rows(
    data: Any, columns: Sequence[str] | None, mean: Any, missing: str = "keep"
) -> Moments:
    table = answers_of(data, columns, missing)
    _check_width(table.names)
    n, p = table.values.shape
    if n == p and np.allclose(table.values, table.values.T, atol=0):
        raise InputError(
            "The table is square and symmetric, like a covariance matrix. If it is one, pass it as "
            "covariance= (--covariance on the command line)."
        )
    centre, prior = np.nanmean(table.values, axis=0), None
    estimated = mean is None or isinstance(mean, Normal) or _says(mean, "estimated")
    if not estimated:
        centre = per_variable(mean, p, 'mean must be "estimated", a Normal prior, or')
    offsets = table.values - centre
    observed = ~np.isnan(offsets)
    filled = np.nan_to_num(offsets)
    sums = filled.T @ filled
    spread = np.sqrt(np.diag(sums) / (observed.sum(axis=0) - estimated))
    if isinstance(mean, Normal):
        mean.check()
        middle, sd = (per_variable(each, p, "The mean's prior takes") for each in mean.parameters)
        prior, note = (middle - centre, sd), f"The means have the prior {mean!r}."
    elif estimated:
        prior, note = (np.zeros(p), spread), OWN_MEANS
    else:
        note = KNOWN_MEANS
    incomplete = None
    if observed.all():
        check_correlation(_correlation(sums), table.names, n - estimated)
    else:
        _check_complete_rows(offsets[observed.all(axis=1)], table.names)
        scaled = None if prior is None else (prior[0] / spread, prior[1] / spread)
        incomplete = IncompleteRows(offsets / spread, scaled)
        sums = (n - estimated) * incomplete.best_covariance() * np.outer(spread, spread)
    notes = (*table.notes, note)
    return Moments(table.names, n, sums, spread, prior, notes, incomplete, outlier_caveats(table))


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
    freedom = n - (mean == "estimated")
    check_correlation(_correlation(sums), table.names, freedom)
    spread = np.sqrt(np.diag(sums) / freedom)
    if mean == "known":
        return Moments(table.names, n, sums, spread, None, (*table.notes, KNOWN_MEANS))
    prior = np.zeros(len(sums)), spread
    return Moments(table.names, n, sums, spread, prior, (*table.notes, OWN_MEANS))


def per_variable(value: Any, p: int, demand: str) -> Floats:
    """One finite number for each of `p` variables, from one number or from `p`."""
    try:
        numbers = np.broadcast_to(np.asarray(value, dtype=float), (p,))
        if np.isfinite(numbers).all():
            return numbers
    except (TypeError, ValueError):
        pass
    raise InputError(f"{demand} one number or one for each of the {p} variables, not {value!r}.")


def _says(value: Any, word: str) -> bool:
    return isinstance(value, str) and value == word


def _check_width(names: Sequence[str]) -> None:
    if not 2 <= len(names) <= MOST_VARIABLES:
        raise InputError(
            f"Factor analysis takes from 2 to {MOST_VARIABLES} variables, not {len(names)}."
        )


def _check_complete_rows(rows: Floats, names: Sequence[str]) -> None:
    """Among few rows, or where a column is constant in them, a dependence may be chance."""
    if len(rows) > 2 * len(names) and np.ptp(rows, axis=0).all():
        check_correlation(np.asarray(np.corrcoef(rows.T)), names, len(rows) - 1)


def _correlation(sums: Floats) -> Floats:
    root = np.sqrt(np.diag(sums))
    return sums / np.outer(root, root)
