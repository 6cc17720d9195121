"""Tell whether two samples could be from one distribution."""

import numpy as np
from scipy import stats

from marglik.arrays import Floats

# A false alarm refuses a sound model, so it must be all but impossible.
FALSE_ALARM = 1e-9
# Large samples would show up differences that are only rounding, or the error of a table.
LEAST_DISTANCE = 0.01


def differ(first: Floats, second: Floats) -> bool:
    """The Kolmogorov-Smirnov test, on all the numbers of each. NaN counts as the largest."""
    first, second = (np.nan_to_num(np.ravel(each), nan=np.inf) for each in (first, second))
    test = stats.ks_2samp(first, second, method="asymp")
    return bool(test.pvalue < FALSE_ALARM and test.statistic > LEAST_DISTANCE)


def differing_columns(first: Floats, second: Floats) -> list[int]:
    """The columns of two tables of draws that differ, alone or in their rank correlations."""
    found = [i for i in range(first.shape[1]) if differ(first[:, i], second[:, i])]
    (one, one_variance), (other, other_variance) = map(_rank_covariance, (first, second))
    limit = stats.norm.isf(FALSE_ALARM) * np.sqrt(one_variance + other_variance)
    return found or np.flatnonzero((np.abs(one - other) > limit).any(axis=0)).tolist()


def _rank_covariance(table: Floats) -> tuple[Floats, float]:
    """Scaled so that no product exceeds 1, which also bounds the variance of their mean."""
    n = len(table)
    ranks = (2 * stats.rankdata(table, axis=0) - n - 1) / n
    return ranks.T @ ranks / n, 0.2 / n  # The mean of ranks**4 is at most 1/5.
