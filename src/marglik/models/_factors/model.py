"""Factor analysis, after MacKay's notes "Using BayeSys" (2004), for any number of factors."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from numbers import Real
from typing import Any

import numpy as np

from marglik.arrays import Floats
from marglik.engines.choose import MOST_FOR_THE_WIDER_SEARCH
from marglik.errors import InputError, PriorError
from marglik.model import Model
from marglik.models._factors.axes import fitted_triangle, rough_fit
from marglik.models._factors.covariance import Covariance, Variances
from marglik.models._factors.moments import (
    Moments,
    moments_of_covariance,
    moments_of_rows,
    per_variable,
)
from marglik.models._factors.peaks import FreeFactors
from marglik.models._factors.structure import (
    check_can_correlate,
    is_confirmatory,
    loading_pattern,
    most_identifiable,
)
from marglik.models.overrides import positive_prior
from marglik.priors import LKJ, LogNormal
from marglik.priors.families.loadings import Loadings

# The default noise prior: its median as a share of the column's variance, and the sd of its log.
NOISE_SHARE, NOISE_SD_LOG = 0.3, 1.5
# The same for the variance of a factor that has a fixed loading.
FACTOR_SHARE, FACTOR_SD_LOG = 0.5, 2.0

CORRELATED = " (correlated)"


def factor_analysis(
    data: Any = None,
    factors: int | None = None,
    *,
    columns: Sequence[str] | None = None,
    covariance: Any = None,
    n: int | None = None,
    divisor: str | int | None = None,
    mean: Any = None,
    loadings: Any = None,
    loading_sd: Any = None,
    factor_variance: Any = None,
    noise: Any = None,
    correlated: bool = False,
    lkj: float = 1.0,
    missing: str = "keep",
    name: str | None = None,
) -> Model:
    """Rows x ~ N(mean, diag(noise) + V S R S V'), with loadings V.

    S holds the factors' sds s on its diagonal, and R their correlations.
    Priors that are given are in the data's units; the defaults scale with each column.

    Args:
        data: a DataFrame or an array, one row an observation. Or give `covariance`.
        factors: how many, from 0 up, with every loading free. Or give `loadings`.
        columns: the variables to use; by default, every column of numbers.
        covariance: a matrix in place of `data`. It needs `n`, `divisor` and `mean`.
        n: the number of observations behind `covariance`.
        divisor: what the sums of products in `covariance` were divided by: "n-1", "n" or 1.
        mean: with `data`, "estimated" (the default), a Normal prior, or the known values. With
            `covariance`, "estimated" or "known". An unknown mean is integrated out exactly.
        loadings: a (variables, factors) array, NaN where free. Or a list with an item for each
            factor: its variables' names, or a mapping from names to fixed values (None for free).
        loading_sd: the sd of the free loadings' zero-mean normal prior, or one for each variable.
            By default, the column's sd.
        factor_variance: s^2, as a number or a prior that all factors share, or a list with one
            for each. By default 1, but log-normal for a factor with a non-zero fixed loading.
        noise: the prior of the noise variances. By default log-normal, with a median of 0.3 of the
            column's variance and an sd of 1.5 in the log.
        correlated: whether the factors of a structure may be correlated, as is usual in a
            confirmatory analysis. Otherwise R is the identity.
        lkj: R then has the prior LKJ with this shape. At 1 it is uniform over all matrices.
        missing: "keep" rows with missing values, each with the density of the values that it
            holds, or "drop" them.
        name: a label for tables and plots.
    """
    if (data is None) == (covariance is None):
        raise InputError("Give factor_analysis either data or covariance.")
    if covariance is not None:
        moments = moments_of_covariance(covariance, columns, n, divisor, mean)
    elif n is None and divisor is None:
        moments = moments_of_rows(data, columns, mean, missing)
    else:
        raise InputError("n and divisor describe a covariance matrix: pass it as covariance=.")
    pattern = loading_pattern(moments.names, factors, loadings)
    shape = lkj if correlated else None
    return factor_model(moments, pattern, loading_sd, factor_variance, noise, shape, name)


def factor_model(
    moments: Moments,
    pattern: Floats,
    loading_sd: Any = None,
    factor_variance: Any = None,
    noise: Any = None,
    lkj: float | None = None,
    name: str | None = None,
) -> Model:
    """`factor_analysis` for data that are already reduced, so that many models read them once.

    The factors are independent if `lkj` is None.
    """
    (p, k), spread = pattern.shape, moments.spread
    notes = [*moments.notes, f"The variables, in order: {', '.join(moments.names)}."]
    is_plain = np.isnan(pattern).all() and all(
        each is None for each in (loading_sd, factor_variance, noise)
    )
    is_large = p * (k + 1) - k * (k - 1) // 2 > MOST_FOR_THE_WIDER_SEARCH
    if noise is None:
        noise = LogNormal(np.log(NOISE_SHARE * spread**2), NOISE_SD_LOG)
        notes.append(f"Each noise prior's median is {NOISE_SHARE} of its column's variance.")
    variances, prior, units = _factor_variances(factor_variance, pattern, spread)
    if loading_sd is None:
        sd = spread[:, None] / units
    else:
        sd = np.tile(per_variable(loading_sd, p, "loading_sd must be")[:, None], k)
    if loading_sd is None and np.isnan(pattern).any():
        notes.append("Each loading's prior sd follows its column's sd.")
    if (sd <= 0).any():
        raise PriorError(f"loading_sd must be above 0, not {loading_sd!r}.")
    if lkj is not None and k > 1:
        check_can_correlate(pattern)
        prior["factor_correlations"] = LKJ(k, lkj)
    elif is_confirmatory(pattern):
        notes.append("The factors are independent; correlated=True (--correlated) frees them.")
    if np.isnan(pattern).any():
        prior = {"loadings": _loadings_prior(moments, pattern, sd, variances), **prior}
    prior["noise"] = positive_prior("noise", noise, (p,))
    covariance = Covariance(moments, pattern, variances)
    if np.isnan(pattern).all() and k > most_identifiable(p):
        notes.append(
            f"With {p} variables, {counted_factors(k)} cannot be identified: the evidence stands, "
            "but the estimates lean on the priors."
        )
    build = partial(FreeFactors, moments) if k and is_plain and is_large else Model
    return build(
        prior,
        covariance.log_likelihood,
        gradient=covariance.gradient,
        vectorized=True,
        name=name or counted_factors(k) + CORRELATED * ("factor_correlations" in prior),
        data=moments.sums[np.triu_indices(p)],
        mock=covariance.mock,
        simulate=covariance.simulate if moments.incomplete is None else None,
        derived=covariance.derived,
        review=covariance.review,
        notes=notes,
    )


def counted_factors(k: int) -> str:
    return f"{k} factor{'' if k == 1 else 's'}"


def _factor_variances(
    given: Any, pattern: Floats, spread: Floats
) -> tuple[Variances, dict[str, Any], Floats]:
    """Each factor's variance, the priors of the free ones, and the scale that defaults expect."""
    k = pattern.shape[1]
    shared = not isinstance(given, list | tuple | np.ndarray)
    if not shared and len(given) != k:
        raise InputError(f"factor_variance lists {len(given)} values for {counted_factors(k)}.")
    variances: Variances = []
    prior, units = {}, np.ones(k)
    for j, (entry, column) in enumerate(
        zip([given] * k if shared else given, pattern.T, strict=True)
    ):
        markers = np.nan_to_num(column) != 0
        if markers.any():
            units[j] = np.exp(np.log(spread[markers] / np.abs(column[markers])).mean())
        is_own = k > 1 and (entry is None or not shared)
        name = f"factor_variance_{j + 1}" if is_own else "factor_variance"
        if entry is None:
            default = LogNormal(np.log(FACTOR_SHARE * units[j] ** 2), FACTOR_SD_LOG)
            entry = default if markers.any() else 1.0
        if not isinstance(entry, Real):
            prior[name] = positive_prior(name, entry, ())
        elif not 0 < float(entry) < np.inf:
            raise InputError(f"A fixed factor_variance must be above 0, not {entry!r}.")
        variances.append(float(entry) if isinstance(entry, Real) else name)
    return variances, prior, units


def _loadings_prior(
    moments: Moments, pattern: Floats, sd: Floats, variances: Variances
) -> Loadings:
    alike = defaultdict(list)
    for j, column in enumerate(pattern.T):
        if not np.nan_to_num(column).any():
            alike[tuple(np.flatnonzero(np.isnan(column))), variances[j]].append(j)
    fit = rough_fit(moments.correlation, pattern != 0)
    triangles = []
    for (rows, _), factors in alike.items():
        if len(factors) > len(rows):
            numbers = ", ".join(str(j + 1) for j in factors)
            raise InputError(f"Factors {numbers} outnumber the variables that they all load on.")
        triangles.append(fitted_triangle(np.array(rows), np.array(factors), moments, fit, sd))
    return Loadings(pattern, sd, triangles)
