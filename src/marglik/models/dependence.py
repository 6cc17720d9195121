"""Refuse columns that no Gaussian with a density can describe."""

from collections.abc import Sequence

import numpy as np

from marglik.arrays import Floats
from marglik.errors import InputError

# An eigenvalue of the correlation matrix below this is zero but for rounding.
SINGULAR = 1e-10
# A column that weighs less than this share of the heaviest is not named in a dependence.
NAMED_SHARE = 0.05


def check_correlation(correlation: Floats, names: Sequence[str], freedom: int) -> None:
    """With fewer degrees of freedom than columns, a singular matrix is expected and allowed."""
    eigenvalues, vectors = np.linalg.eigh(correlation)
    weights = np.abs(vectors[:, 0])
    involved = ", ".join(
        repr(name)
        for name, weight in zip(names, weights, strict=True)
        if weight > NAMED_SHARE * weights.max()
    )
    if eigenvalues[0] < -SINGULAR:
        raise InputError(
            "This is not a covariance matrix: it gives a negative variance to a combination of "
            f"{involved}. Rounded entries, or pairwise deletion of missing values, can cause that."
        )
    if eigenvalues[0] < SINGULAR and freedom >= len(names):
        raise InputError(
            f"Columns {involved} are exactly dependent, as a total is on its parts, so the "
            "likelihood has no maximum. Leave one of them out."
        )
