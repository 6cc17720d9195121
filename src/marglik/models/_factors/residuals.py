"""Where a factor model misses the data."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from marglik.errors import InputError
from marglik.results.result import Result


def factor_residuals(result: Result, names: Sequence[str] | None = None) -> pd.DataFrame:
    """Each pair of variables' sum of products, in `data` and in the model's `mock`.

    `gap` is their difference in sampling sds of a Wishart matrix. With many pairs, a few beyond 2
    are to be expected; one beyond 4 is a correlation that the factors do not explain.

    Args:
        result: the result of a `factor_analysis`.
        names: the variables' names, in order. By default they are numbered from 1.
    """
    values = result.posterior.values if isinstance(result, Result) else {}
    if "uniqueness" not in values or result.data is None or result.mock is None:
        raise InputError("factor_residuals needs the result of one finished factor_analysis.")
    p = values["noise"].shape[1]
    labels = np.arange(1, p + 1) if names is None else np.asarray(list(names), dtype=object)
    if len(labels) != p:
        raise InputError(f"The model has {p} variables, but there are {len(labels)} names.")
    first, second = np.triu_indices(p)
    data, mock, squares = result.data, result.mock, result.mock[first == second]
    # The mock is the degrees of freedom times the covariance, and so gives them back.
    freedom = np.mean(
        squares / (result.posterior.weights @ (values["noise"] / values["uniqueness"]))
    )
    gap = (data - mock) / np.sqrt((squares[first] * squares[second] + mock**2) / freedom)
    pairs = pd.MultiIndex.from_arrays([labels[first], labels[second]], names=["first", "second"])
    return pd.DataFrame({"data": data, "mock": mock, "gap": gap}, index=pairs)
