"""Sums and tests along the rows of a tall array, where NumPy's own reductions are slow."""

import numpy as np

from marglik.arrays import Bools, Floats


def row_sums(x: Floats) -> Floats:
    return x @ np.ones(x.shape[-1])


def all_finite(x: Floats) -> bool:
    return np.count_nonzero(np.isfinite(x)) == x.size


@np.errstate(all="ignore")
def finite_rows(x: Floats) -> Bools:
    return np.isfinite(row_sums(x.reshape(len(x), -1 if x.size else 0)))


def median(x: Floats) -> Floats:
    """Along the last axis, which holds no NaN. NumPy's takes five times as long on a short one."""
    ordered, size = np.sort(x), x.shape[-1]
    return (ordered[..., (size - 1) // 2] + ordered[..., size // 2]) / 2
