"""The likelihood of a Gaussian mixture, for a batch of parameters."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from marglik.arrays import Floats
from marglik.models._mixtures.correlations import LARGEST_VALUE, invert_lower
from marglik.models._mixtures.rounding import Rounding

# In units of each column's spread.
SMALLEST_SD = 1e-50
# A term this many nats under the largest adds nothing, and exp is slow where it underflows.
NEGLIGIBLE = -40.0
# Floats in one work array, so that a chunk of the batch stays in the cache.
CHUNK_FLOATS = 2**16
# Where cells can be integrated exactly, their series serves only while it is as good.
EXACT_SERIES_LIMIT = 0.1
# Otherwise it serves until its sum over the grid could be off by this much, in nats for all rows.
SERIES_ERROR = 0.005
# Cutting a wide cell into pieces lowers its error as the fourth power of their width.
MOST_PIECES = 4


class Components(NamedTuple):
    """A batch of mixtures in the data's units: weights (n, k) and means (n, k, d).

    `variances` and `roots`, the Cholesky factors of the correlation matrices, broadcast to
    (n, k, d) and (n, k, d, d).
    """

    weights: Floats
    means: Floats
    variances: Floats
    roots: Floats


class MixtureData:
    """Rows of data, standardised, with repeated rows counted and not evaluated again.

    A rounded row's density is the probability of its cell, over the cell's size. The units come
    from `like`, if it is given.
    """

    def __init__(
        self,
        values: Floats,
        rounding: Rounding,
        correlated: bool = True,
        like: Floats | None = None,
    ) -> None:
        like = values if like is None else like
        self.centre, self.spread = like.mean(axis=0), like.std(axis=0, ddof=1)
        self.distinct, self.positions, counts = np.unique(
            values, axis=0, return_inverse=True, return_counts=True
        )
        self.rows = (self.distinct - self.centre) / self.spread
        self.counts = counts.astype(float)
        self.rounding, self.steps = rounding, rounding.steps / self.spread
        self._design = np.vstack([self.rows.T, np.ones(len(self.rows))])
        self.constant = -len(values) * np.log(self.spread).sum()

        self._order = np.argsort(self.steps, kind="stable")
        edges = [(edge - self.centre) / self.spread for edge in rounding.cells(self.distinct)]
        self._cells = [each.T[self._order].copy() for each in (self.rows, *edges)]
        self._series_limit, self._slices = EXACT_SERIES_LIMIT, 1
        if correlated and (rounded := np.count_nonzero(self.steps)) > 1:
            # By Poisson's summation formula, the sum is off by about exp(-2 pi^2 / limit) a row.
            self._series_limit = 2 * np.pi**2 / np.log(len(values) / SERIES_ERROR)
            self._slices = int(MOST_PIECES ** (1 / (rounded - 1)))

    def log_likelihood(self, components: Components) -> Floats:
        result = np.empty(len(components.means))
        for draws, terms in self.log_terms(components):
            largest = terms.max(axis=0)
            if len(terms) > 1:
                terms -= largest
                np.exp(np.maximum(terms, NEGLIGIBLE, out=terms), out=terms)
                largest += np.log(terms.sum(axis=0))
            result[draws] = largest @ self.counts
        return result + self.constant

    def responsibilities(self, components: Components) -> Iterator[Floats]:
        """For each draw in turn, (k, distinct rows): the chance that a row is from a component."""
        for _, terms in self.log_terms(components):
            shares = np.exp(np.maximum(terms - terms.max(axis=0), NEGLIGIBLE))
            yield from (shares / shares.sum(axis=0)).swapaxes(0, 1)

    def log_terms(self, components: Components) -> Iterator[tuple[slice, Floats]]:
        """Chunks of the batch, each (k, draws, distinct rows): log of weight times density."""
        weights, means, variances, roots = components
        n, k, d = means.shape
        log_weights = np.log(np.maximum(weights, np.finfo(float).tiny))
        centres = np.clip((means - self.centre) / self.spread, -LARGEST_VALUE, LARGEST_VALUE)
        sds = np.clip(np.sqrt(variances) / self.spread, SMALLEST_SD, LARGEST_VALUE)
        is_rounded = self.steps.any()
        shapes = sds[..., None] * roots if is_rounded else invert_lower(roots) / sds[..., None, :]
        shapes = np.broadcast_to(shapes, (n, k, d, d))
        log_densities = self._over_cells if is_rounded else self._at_points
        step = max(1, CHUNK_FLOATS // (k * d * len(self.counts)))
        for start in range(0, n, step):
            draws = slice(start, start + step)
            yield draws, log_densities(log_weights[draws], centres[draws], shapes[draws])

    def _at_points(self, log_weights: Floats, centres: Floats, whiteners: Floats) -> Floats:
        n, k, d = centres.shape
        heights = log_weights + np.log(np.diagonal(whiteners, axis1=2, axis2=3)).sum(axis=2)
        heights -= d / 2 * np.log(2 * np.pi)
        offsets = -np.einsum("nkij,nkj->nki", whiteners, centres)
        maps = np.sqrt(0.5) * np.concatenate([whiteners, offsets[..., None]], axis=3)
        whitened = maps.transpose(2, 1, 0, 3).reshape(-1, d + 1) @ self._design
        whitened = whitened.reshape(d, k, n, -1)
        terms = np.einsum("dknr,dknr->knr", whitened, whitened)
        return np.subtract(heights.T[:, :, None], terms, out=terms)

    def _over_cells(self, log_weights: Floats, centres: Floats, roots: Floats) -> Floats:
        from marglik.models._mixtures.cells import log_cell_densities  # Numba is slow to import.

        n, k, d = centres.shape
        roots = roots.swapaxes(0, 1)[:, :, self._order].reshape(k * n, d, d)
        means = np.ascontiguousarray(centres.swapaxes(0, 1)[:, :, self._order]).reshape(k * n, d)
        covariances = np.ascontiguousarray(roots @ roots.mT)
        settings = self.steps[self._order], self._series_limit, self._slices
        terms = log_cell_densities(means, covariances, *self._cells, *settings).reshape(k, n, -1)
        terms += log_weights.T[:, :, None]
        return terms
