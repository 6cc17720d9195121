"""Factor analysis, after MacKay's notes "Using BayeSys" (2004), for any number of factors."""

from collections import defaultdict
from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np

from marglik.arrays import Floats, Values
from marglik.errors import InputError, PriorError
from marglik.model import Model
from marglik.models._factors.axes import fitted_triangle, rough_fit
from marglik.models._factors.likelihood import Scatter
from marglik.models._factors.moments import (
    Moments,
    moments_of_covariance,
    moments_of_rows,
    per_variable,
)
from marglik.models._factors.structure import loading_pattern, most_identifiable
from marglik.models.overrides import positive_prior
from marglik.priors import LogNormal
from marglik.priors.families.loadings import Loadings
from marglik.results.posterior import INTERVAL, quantiles
from marglik.results.result import Result
from marglik.verdict import Caveat

# The default noise prior: its median as a share of the column's variance, and the sd of its log.
NOISE_SHARE, NOISE_SD_LOG = 0.3, 1.5
# The same for the variance of a factor that has a fixed loading.
FACTOR_SHARE, FACTOR_SD_LOG = 0.5, 2.0
# A uniqueness is flagged when its central 95% reaches below this.
NEAR_ZERO = 0.02

# For each factor, its fixed variance or the name of the parameter that holds it.
Variances = list[float | str]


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
    name: str | None = None,
) -> Model:
    """Rows x ~ N(mean, diag(noise) + V diag(s^2) V'), with loadings V and factor variances s^2.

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
        name: a label for tables and plots.
    """
    if (data is None) == (covariance is None):
        raise InputError("Give factor_analysis either data or covariance.")
    if covariance is not None:
        moments = moments_of_covariance(covariance, columns, n, divisor, mean)
    elif n is None and divisor is None:
        moments = moments_of_rows(data, columns, mean)
    else:
        raise InputError("n and divisor describe a covariance matrix: pass it as covariance=.")
    pattern = loading_pattern(moments.names, factors, loadings)
    return factor_model(moments, pattern, loading_sd, factor_variance, noise, name)


def factor_model(
    moments: Moments,
    pattern: Floats,
    loading_sd: Any = None,
    factor_variance: Any = None,
    noise: Any = None,
    name: str | None = None,
) -> Model:
    """`factor_analysis` for data that are already reduced, so that many models read them once."""
    (p, k), spread = pattern.shape, moments.spread
    notes = [*moments.notes, f"The variables, in order: {', '.join(moments.names)}."]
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
    if np.isnan(pattern).any():
        prior = {"loadings": _loadings_prior(moments, pattern, sd, variances), **prior}
    prior["noise"] = positive_prior("noise", noise, (p,))
    covariance = _Covariance(moments, pattern, variances)
    if np.isnan(pattern).all() and k > most_identifiable(p):
        notes.append(
            f"With {p} variables, {counted_factors(k)} cannot be identified: the evidence stands, "
            "but the estimates lean on the priors."
        )
    return Model(
        prior,
        covariance.log_likelihood,
        vectorized=True,
        name=name or counted_factors(k),
        data=moments.sums[np.triu_indices(p)],
        mock=covariance.mock,
        simulate=covariance.simulate,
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


class _Covariance:
    """The model's functions. They work in units of each column's spread."""

    def __init__(self, moments: Moments, pattern: Floats, variances: Variances) -> None:
        self.moments, self.pattern, self.variances = moments, pattern, variances
        self.spread = moments.spread
        eigenvalues, vectors = np.linalg.eigh(moments.freedom * moments.correlation)
        self.scatter = Scatter(vectors * np.sqrt(np.maximum(eigenvalues, 0)), moments.freedom)
        self.constant = -moments.n * np.log(self.spread).sum()
        self.mean_scatter = None
        if moments.mean_prior is not None:
            # sqrt(n) (sample mean - prior's centre) is N(0, covariance + n prior variances).
            offset, sd = np.sqrt(moments.n) * np.array(moments.mean_prior) / self.spread
            self.mean_scatter, self.mean_variance = Scatter(offset[:, None], 1), sd**2

    def parts(self, p: Values) -> tuple[Floats, Floats]:
        """Noise variances, and loadings on factors of unit variance."""
        noise = p["noise"] / self.spread**2
        loadings = np.broadcast_to(
            p.get("loadings", self.pattern), (len(noise), *self.pattern.shape)
        )
        loadings = loadings / self.spread[:, None]
        for j, variance in enumerate(self.variances):
            if isinstance(variance, str):
                loadings[:, :, j] *= np.sqrt(p[variance])[:, None]
            elif variance != 1:
                loadings[:, :, j] *= np.sqrt(variance)
        return noise, loadings

    def log_likelihood(self, p: Values) -> Floats:
        with np.errstate(over="ignore"):
            noise, loadings = self.parts(p)
        log_l = self.constant + self.scatter.log_likelihood(noise, loadings)
        if self.mean_scatter is not None:
            log_l += self.mean_scatter.log_likelihood(noise + self.mean_variance, loadings)
        return log_l

    def matrix(self, p: Values) -> Floats:
        noise, loadings = self.parts(p)
        standardised = loadings @ loadings.mT + noise[:, :, None] * np.eye(len(self.spread))
        return standardised * np.outer(self.spread, self.spread)

    def mock(self, p: Values) -> Floats:
        """The sums of products that perfect data would give."""
        rows, columns = np.triu_indices(len(self.spread))
        return self.moments.freedom * self.matrix(p)[:, rows, columns]

    def simulate(self, p: Values, rng: np.random.Generator) -> Floats:
        """Wishart sums of products, by Bartlett's decomposition."""
        noise, loadings = self.parts({name: np.asarray(value)[None] for name, value in p.items()})
        root = self.spread[:, None] * np.hstack([np.diag(np.sqrt(noise[0])), loadings[0]])
        size, freedom = root.shape[1], self.moments.freedom
        lower = np.tril(rng.normal(size=(size, min(size, freedom))))
        np.fill_diagonal(lower, np.sqrt(rng.chisquare(freedom - np.arange(lower.shape[1]))))
        return (root @ lower @ lower.T @ root.T)[np.triu_indices(len(root))]

    def derived(self, p: Values) -> Values:
        noise, loadings = self.parts(p)
        total = noise + (loadings**2).sum(axis=2)
        derived = {"uniqueness": noise / total}
        if self.variances:
            derived["standardised_loadings"] = loadings / np.sqrt(total)[:, :, None]
        return derived

    def review(self, result: Result) -> list[Caveat]:
        posterior = result.posterior
        names = [
            repr(name)
            for name, draws in zip(
                self.moments.names, posterior.values["uniqueness"].T, strict=True
            )
            if quantiles(draws, posterior.weights, INTERVAL[0]) < NEAR_ZERO
        ]
        cause = (
            f"The noise variance may be near zero (a uniqueness under {NEAR_ZERO}) "
            f"for {', '.join(names)}: a Heywood case."
        )
        remedy = (
            "The evidence then depends on the lower tail of the noise prior, so try another. "
            "Look for nearly duplicate columns, or too many factors."
        )
        return [Caveat("noise_near_zero", cause, remedy, blocks_trust=False)] if names else []
