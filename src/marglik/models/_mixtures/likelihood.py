"""The likelihood of a Gaussian mixture, for a batch of parameters."""

import numpy as np

from marglik.arrays import Floats

# In units of each column's spread. Within these bounds no square below overflows.
SMALLEST_SD = 1e-50
LARGEST_VALUE = 1e50
# A term this many nats under the largest adds nothing, and exp is slow where it underflows.
NEGLIGIBLE = -40.0
# Floats in one work array, so that a chunk of the batch stays in the cache.
CHUNK_FLOATS = 2**16


class MixtureData:
    """Rows of data, standardised, with repeated rows counted and not evaluated again."""

    def __init__(self, values: Floats) -> None:
        self.centre, self.spread = values.mean(axis=0), values.std(axis=0, ddof=1)
        distinct, counts = np.unique(values, axis=0, return_counts=True)
        self.rows = (distinct - self.centre) / self.spread
        self.counts = counts.astype(float)
        self._design = np.vstack([self.rows.T, np.ones(len(distinct))])
        self._constant = -len(values) * np.log(np.sqrt(2 * np.pi) * self.spread).sum()

    def log_likelihood(
        self, weights: Floats, means: Floats, variances: Floats, whitener: Floats
    ) -> Floats:
        """log L from weights (n, k), means (n, k, d) and variances, in the data's own units.

        `whitener` is the inverse of the Cholesky factor of the correlation matrix. It and the
        variances broadcast to (n, k, d, d) and (n, k, d).
        """
        n, k, d = means.shape
        centres = np.clip((means - self.centre) / self.spread, -LARGEST_VALUE, LARGEST_VALUE)
        sds = np.clip(np.sqrt(variances) / self.spread, SMALLEST_SD, LARGEST_VALUE)
        slopes = np.broadcast_to(whitener / sds[..., None, :], (n, k, d, d))
        heights = np.log(np.maximum(weights, np.finfo(float).tiny))
        heights = heights + np.log(np.diagonal(slopes, axis1=2, axis2=3)).sum(axis=2)
        offsets = -np.einsum("nkij,nkj->nki", slopes, centres)
        maps = np.sqrt(0.5) * np.concatenate([slopes, offsets[..., None]], axis=3)

        step = max(1, CHUNK_FLOATS // (k * d * len(self.counts)))
        result = np.empty(n)
        for start in range(0, n, step):
            rows = slice(start, start + step)
            result[rows] = self._chunk(maps[rows], heights[rows])
        return result + self._constant

    def _chunk(self, maps: Floats, heights: Floats) -> Floats:
        n, k, d, _ = maps.shape
        whitened = (maps.transpose(2, 1, 0, 3).reshape(-1, d + 1) @ self._design).reshape(
            d, k, n, -1
        )
        terms = np.einsum("dknr,dknr->knr", whitened, whitened)
        np.subtract(heights.T[:, :, None], terms, out=terms)
        if k == 1:
            return terms[0] @ self.counts
        largest = terms.max(axis=0)
        terms -= largest
        np.exp(np.maximum(terms, NEGLIGIBLE, out=terms), out=terms)
        return (largest + np.log(terms.sum(axis=0))) @ self.counts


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


def invert_lower(root: Floats) -> Floats:
    """Invert a stack of small lower-triangular matrices by forward substitution."""
    d = root.shape[-1]
    inverse = np.zeros_like(root)
    for i in range(d):
        row = np.eye(d)[i] - np.einsum("...j,...jk->...k", root[..., i, :i], inverse[..., :i, :])
        inverse[..., i, :] = np.clip(row / root[..., i, i, None], -LARGEST_VALUE, LARGEST_VALUE)
    return inverse
