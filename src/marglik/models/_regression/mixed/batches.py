"""Algebra and random numbers for a batch of parameter values."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy import special

from marglik.arrays import Floats, Values
from marglik.priors.rows import count_rows, take_rows

_SPLITMIX_STEP = np.uint64(0x9E3779B97F4A7C15)


def inverse_root(matrices: Floats) -> tuple[Floats, Floats]:
    """R with R R' the inverse, and the log determinant, of (m, m, ...) positive matrices.

    With the small axes first, each step works on all the matrices at once. For m of 1 or 2 that
    is some fifty times faster than a call to LAPACK for each.
    """
    left, size = matrices.copy(), len(matrices)
    root, log_det = np.zeros_like(left), np.zeros(left.shape[2:])
    for at in range(size):
        pivot, later = left[at, at], slice(at + 1, None)
        shares = left[at, later] / pivot
        root[at, at] = 1
        left[later, later] -= left[later, at, None] * shares
        root[: at + 1, later] -= root[: at + 1, at, None] * shares
        root[: at + 1, at] /= np.sqrt(pivot)
        log_det += np.log(pivot)
    return root, log_det


def solved(root: Floats, vectors: Floats, noise: Floats | float = 0.0) -> Floats:
    """R (R' v + noise), for (m, m, ...) and (m, ...)."""
    return (root * ((root * vectors[:, None]).sum(axis=0) + noise)).sum(axis=1)


def normals_for(values: Values, size: int) -> Floats:
    """(batch, size) normal draws that each point seeds for itself.

    What was integrated out is drawn with these, so a point gives the same draws in any batch.
    """
    return normals_from(seeds_of(values), size)


def seeds_of(values: Values) -> np.ndarray:
    rows = np.column_stack([values[name].reshape(len(values[name]), -1) for name in sorted(values)])
    return pd.util.hash_pandas_object(pd.DataFrame(rows), index=False).to_numpy()


def normals_from(seeds: np.ndarray, size: int) -> Floats:
    """`size` for each seed, by SplitMix64 (Steele, Lea & Flood 2014), which pandas hashes with.

    A NumPy generator for each seed would take 20 microseconds to make.
    """
    counters = seeds[..., None] + np.arange(size, dtype=np.uint64) * _SPLITMIX_STEP
    bits = pd.util.hash_array(counters.ravel()).reshape(counters.shape)
    return special.ndtri(((bits >> np.uint64(12)) + 0.5) / 2**52)


def chunks(values: Values, size: int) -> Iterator[Values]:
    n = count_rows(values)
    for start in range(0, n, max(size, 1)):
        yield take_rows(values, np.arange(start, min(start + max(size, 1), n)))


def joined(pieces: Iterator[Values]) -> Values:
    parts = list(pieces)
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
