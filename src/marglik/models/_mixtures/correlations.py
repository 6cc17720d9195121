"""Correlation matrices from their partial correlations, for a batch."""

import numpy as np

from marglik.arrays import Floats

# Within this bound no square of a whitened value overflows.
LARGEST_VALUE = 1e50


def partial_correlation_shapes(d: int) -> Floats:
    """Beta(a, a) shapes that make a correlation matrix uniform, whatever the order of its columns.

    One for each (1 + partial correlation) / 2 of the C-vine, in the order of `np.tril_indices`
    (Lewandowski, Kurowicka & Joe 2009).
    """
    return (d - np.tril_indices(d, -1)[1]) / 2


def correlation_root(fractions: Floats, d: int) -> Floats:
    """The Cholesky factor (..., d, d) from (1 + partial correlations) / 2, (..., d (d - 1) / 2)."""
    below = (..., *np.tril_indices(d, -1))
    partial = np.broadcast_to(np.eye(d), (*fractions.shape[:-1], d, d)).copy()
    partial[below] = 2 * fractions - 1
    unexplained = np.ones_like(partial)
    unexplained[below] = 4 * fractions * (1 - fractions)
    left = np.cumprod(unexplained[..., :-1], axis=-1)
    partial[..., 1:] *= np.sqrt(np.maximum(left, np.finfo(float).eps ** 2))
    return partial


def partial_fractions(root: Floats) -> Floats:
    """The inverse of `correlation_root`."""
    left = np.sqrt(np.cumsum(root[..., ::-1] ** 2, axis=-1)[..., ::-1])
    below = (..., *np.tril_indices(root.shape[-1], -1))
    return (1 + root[below] / left[below]) / 2


def invert_lower(root: Floats) -> Floats:
    """Invert a stack of small lower-triangular matrices by forward substitution."""
    d = root.shape[-1]
    inverse = np.zeros_like(root)
    for i in range(d):
        row = np.eye(d)[i] - np.einsum("...j,...jk->...k", root[..., i, :i], inverse[..., :i, :])
        inverse[..., i, :] = np.clip(row / root[..., i, i, None], -LARGEST_VALUE, LARGEST_VALUE)
    return inverse
