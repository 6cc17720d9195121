"""A mixture of a given number of Gaussians, in one column or several."""

from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np

from marglik.arrays import Floats, Values
from marglik.errors import InputError, PriorError
from marglik.model import Model
from marglik.models._mixtures.axis import ordering_basis
from marglik.models._mixtures.likelihood import (
    MixtureData,
    correlation_root,
    invert_lower,
    partial_correlation_shapes,
)
from marglik.models.dependence import check_correlation
from marglik.models.overrides import positive_prior, spread_over
from marglik.priors import Beta, Dirichlet, InverseGamma, Normal, Ordered
from marglik.results.posterior import quantiles
from marglik.results.result import Result
from marglik.tables import Columns, numeric_columns
from marglik.verdict import Caveat

MOST_COMPONENTS = 30
MOST_COLUMNS = 20
MOST_ROWS = 1_000_000
FEWEST_ROWS = 3

# The default prior of a mean is this many of its column's standard deviations wide.
MEAN_WIDTH = 2.0
# The default prior of a variance is inverse gamma, with a scale that is a share of its column's.
# Its sharp lower end keeps a component from collapsing on to a few tied values.
VARIANCE_SHAPE, VARIANCE_SHARE = 1.0, 0.02
# A component narrower than this share of the step between recorded values is fitting the rounding.
NARROWEST_IN_STEPS = 0.5


def mixture(
    data: Any,
    components: int,
    *,
    columns: Sequence[str] | None = None,
    variances: str = "free",
    correlated: bool = True,
    mean: Any = None,
    variance: Any = None,
    concentration: float = 4.0,
    name: str | None = None,
) -> Model:
    """Rows drawn from a weighted sum of Gaussians.

    The means are kept in order. Prior and likelihood treat all components alike, so this gives the
    evidence summed over all k! labellings exactly (compare Chib 1995 with Neal 1999).
    Priors that are given are in the data's units; the defaults scale with each column.

    Args:
        data: a DataFrame or an array, one row an observation.
        components: how many Gaussians, from 1 up.
        columns: the columns to use; by default, every column of numbers.
        variances: "free" for each component, or "common" to all. Correlations follow suit.
        correlated: whether columns may be correlated within a component, with a uniform prior on
            the correlation matrix.
        mean: the prior of each mean; a Normal if there are several columns. By default it is
            centred on the column's mean, with twice the column's sd.
        variance: the prior of each variance. By default InverseGamma(1), with a scale of 0.02 of
            the column's variance.
        concentration: the weights' prior is Dirichlet with this in every place. At 1, a spare,
            nearly empty component costs almost no evidence.
        name: a label for tables and plots.
    """
    table = numeric_columns(data, columns, min_rows=FEWEST_ROWS)
    _check(table, components, variances, concentration)
    k, d = int(components), len(table.names)
    gaussians = _Gaussians(table, k, variances == "common")
    spread = gaussians.data.spread
    if mean is None:
        mean = Normal(gaussians.data.centre.squeeze(), MEAN_WIDTH * spread.squeeze())
    if variance is None:
        variance = InverseGamma(VARIANCE_SHAPE, scale=VARIANCE_SHARE * spread.squeeze() ** 2)

    prior = gaussians.mean_priors(mean)
    if k > 1:
        prior["weights"] = Dirichlet(np.full(k, concentration))
    each = () if variances == "common" else (k,)
    if d == 1:
        variance = spread_over("variances", variance, ())
    prior["variances"] = positive_prior("variances", variance, (*each, d) if d > 1 else each)
    notes = list(table.notes)
    if d > 1:
        notes.append(
            f"The columns, in order: {', '.join(table.names)}. Each mean has the prior {mean!r}; "
            "mean_along and mean_across are its coordinates, in units of that prior."
        )
    if d > 1 and correlated:
        correlation = np.asarray(np.corrcoef(table.values.T))
        check_correlation(correlation, table.names, len(table.values) - 1)
        shapes = partial_correlation_shapes(d)
        prior["vine"] = Beta(shapes, shapes, shape=(*each, len(shapes)))
        notes.append("The prior of vine makes each correlation matrix uniform.")
    return Model(
        prior,
        gaussians.log_likelihood,
        vectorized=True,
        name=name or mixture_name(k, variances),
        data=table.values[:, 0] if d == 1 else table.values,
        simulate=gaussians.simulate,
        derived=gaussians.derived,
        review=gaussians.review,
        notes=notes,
    )


def mixture_name(k: int, variances: str) -> str:
    if k == 1:
        return "1 component"
    return f"{k} components, {'common variance' if variances == 'common' else 'free variances'}"


def _check(table: Columns, components: Any, variances: Any, concentration: Any) -> None:
    n, d = table.values.shape
    if not (isinstance(components, Integral) and 1 <= int(components) <= MOST_COMPONENTS):
        raise InputError(
            f"A mixture has from 1 to {MOST_COMPONENTS} components, not {components!r}."
        )
    if variances not in ("free", "common"):
        raise InputError(f'variances must be "free" or "common", not {variances!r}.')
    if not (isinstance(concentration, Real) and 0 < float(concentration) < np.inf):
        raise PriorError(f"concentration must be a number above 0, not {concentration!r}.")
    if d > MOST_COLUMNS or n > MOST_ROWS:
        raise InputError(
            f"A mixture takes up to {MOST_COLUMNS} columns and {MOST_ROWS:,} rows, not {d:,} and "
            f"{n:,}. Choose columns, or a random sample of the rows."
        )


class _Gaussians:
    """The model's functions."""

    def __init__(self, table: Columns, k: int, common: bool) -> None:
        self.table, self.data = table, MixtureData(table.values)
        self.k, self.d, self.distinct = k, len(table.names), 1 if common else k
        if k > len(self.data.rows):
            raise InputError(f"Too few rows: {len(self.data.rows)} differ, for {k} components.")

    def mean_priors(self, mean: Any) -> dict[str, Any]:
        k, d = self.k, self.d
        if d == 1:
            return {"means": Ordered(spread_over("means", mean, ()), k)}
        if not isinstance(mean, Normal):
            raise PriorError(f"With several columns the means' prior must be Normal, not {mean!r}.")
        self.origin, sd = spread_over("means", mean, (d,)).parameters
        self.axes = ordering_basis(self.data.rows, k, sd / self.data.spread) * sd
        return {
            "mean_along": Ordered(Normal(0, 1), k),
            "mean_across": Normal(0, 1, shape=(k, d - 1)),
        }

    def parts(self, p: Values) -> tuple[Floats, Floats, Floats, Floats]:
        """Weights, means, variances, and the Cholesky factors of the correlations."""
        n, d = len(p["variances"]), self.d
        if d == 1:
            means = p["means"][:, :, None]
        else:
            coordinates = np.concatenate([p["mean_along"][:, :, None], p["mean_across"]], axis=2)
            means = self.origin + coordinates @ self.axes
        root: Floats = np.eye(d)[None, None]
        if "vine" in p:
            root = correlation_root(p["vine"].reshape(n, self.distinct, d * (d - 1) // 2), d)
        weights = p["weights"] if self.k > 1 else np.ones((n, 1))
        return weights, means, p["variances"].reshape(n, self.distinct, d), root

    def log_likelihood(self, p: Values) -> Floats:
        weights, means, variances, root = self.parts(p)
        return self.data.log_likelihood(weights, means, variances, invert_lower(root))

    def derived(self, p: Values) -> Values:
        _, means, _, root = self.parts(p)
        derived = {"means": means} if self.d > 1 else {}
        derived["sds"] = np.sqrt(p["variances"])
        if "vine" in p:
            correlations = (root @ root.mT)[(..., *np.tril_indices(self.d, -1))]
            derived["correlations"] = correlations.reshape(p["vine"].shape)
        return derived

    def simulate(self, p: Values, rng: np.random.Generator) -> Floats:
        batch = {name: np.asarray(value)[None] for name, value in p.items()}
        weights, means, variances, root = (part[0] for part in self.parts(batch))
        roots = np.broadcast_to(np.sqrt(variances)[:, :, None] * root, (self.k, self.d, self.d))
        labels = rng.choice(self.k, size=len(self.table.values), p=weights)
        rows = rng.normal(size=self.table.values.shape)
        for j in range(self.k):
            rows[labels == j] = means[j] + rows[labels == j] @ roots[j].T
        return rows[:, 0] if self.d == 1 else rows

    def review(self, result: Result) -> list[Caveat]:
        posterior = result.posterior
        sds = posterior.values["sds"].reshape(-1, self.distinct, self.d).min(axis=1)
        names = [
            repr(name)
            for name, column, draws in zip(
                self.table.names, self.table.values.T, sds.T, strict=True
            )
            if quantiles(draws, posterior.weights, 0.5)
            < NARROWEST_IN_STEPS * np.diff(np.unique(column)).min()
        ]
        cause = (
            f"A component is narrower than the steps between the values of {', '.join(names)}, "
            "so it describes ties and not a cluster."
        )
        remedy = "Leave out columns of counts or categories, or raise the variance prior's scale."
        return [Caveat("fits_ties", cause, remedy, blocks_trust=False)] if names else []
