"""A mixture of a given number of Gaussians, in one column or several."""

from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np

from marglik.errors import InputError, PriorError
from marglik.model import Model
from marglik.models._mixtures.correlations import partial_correlation_shapes
from marglik.models._mixtures.gaussians import Gaussians
from marglik.models._mixtures.gibbs.model import GibbsModel, family_of
from marglik.models._mixtures.likelihood import MixtureData
from marglik.models._mixtures.review import Review
from marglik.models._mixtures.rounding import Rounding
from marglik.models._mixtures.widths import VARIANCE_SHAPE, steps_and_scales
from marglik.models.dependence import check_correlation
from marglik.models.overrides import positive_prior, spread_over
from marglik.priors import Beta, Dirichlet, InverseGamma, Normal
from marglik.tables import Columns, numeric_columns

MOST_COMPONENTS = 30
MOST_COLUMNS = 20
MOST_ROWS = 1_000_000
FEWEST_ROWS = 3

# The default prior of a mean is this many of its column's standard deviations wide.
MEAN_WIDTH = 2.0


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
    rounding: Any = None,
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
            the column's variance, less if it holds a much tighter group, more if coarsely rounded.
        concentration: the weights' prior is Dirichlet with this in every place. At 1, a spare,
            nearly empty component costs almost no evidence.
        rounding: the step to which values were rounded, or one for each column; 0 if they are
            exact. By default it is read from each column's ties.
        name: a label for tables and plots.
    """
    table = numeric_columns(data, columns, min_rows=FEWEST_ROWS)
    _check(table, components, variances, concentration)
    k, d = int(components), len(table.names)
    steps, scales = steps_and_scales(table.values, rounding)
    rows = MixtureData(table.values, Rounding.of(table.values, steps), correlated)
    gaussians = Gaussians(rows, k, variances == "common")
    review = Review(rows, table.names, scales if variance is None else None)
    if mean is None:
        mean = Normal(rows.centre.squeeze(), MEAN_WIDTH * rows.spread.squeeze())
    if variance is None:
        variance = InverseGamma(VARIANCE_SHAPE, scale=scales.squeeze())

    prior = gaussians.mean_priors(mean)
    if k > 1:
        prior["weights"] = Dirichlet(np.full(k, concentration))
    each = () if variances == "common" else (k,)
    if d == 1:
        variance = spread_over("variances", variance, ())
    prior["variances"] = positive_prior("variances", variance, (*each, d) if d > 1 else each)
    notes = [*table.notes, *rows.rounding.notes(table.names)]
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
    options: dict[str, Any] = {
        "vectorized": True,
        "name": name or mixture_name(k, variances),
        "data": table.values[:, 0] if d == 1 else table.values,
        "simulate": gaussians.simulate,
        "derived": gaussians.derived,
        "review": review,
        "notes": notes,
        "labels": {"overall_mean": [table.names]},
    }
    if (family := family_of(gaussians, prior, concentration, scales)) is not None:
        return GibbsModel(prior, gaussians, family, **options)
    return Model(prior, gaussians.log_likelihood, **options)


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
