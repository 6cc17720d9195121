"""Rows with missing answers, and their exact likelihood with the mean integrated out.

Each row has the Gaussian density of the answers that it holds, which is right when the chance of
a gap depends only on what was observed (Rubin 1976).
"""

from typing import NamedTuple

import numpy as np

from marglik.arrays import Floats, Ints
from marglik.errors import InputError

# Multiplications in one likelihood call: about a twentieth of a second.
MOST_WORK = 200_000_000
EM_STEPS = 50
EM_RIDGE = 1e-6


class Gaps(NamedTuple):
    """Rows grouped by the columns that they lack, with zeros there.

    Group g lacks `columns[column_starts[g]:column_starts[g + 1]]`, and is `counts[g]` rows. They
    are reduced to `vectors[vector_starts[g]:vector_starts[g + 1]]`, which have the same sums of
    products, and the same sum once multiplied by `loads`.
    """

    columns: Ints
    column_starts: Ints
    counts: Floats
    vectors: Floats
    loads: Floats
    vector_starts: Ints
    n: int
    total: Floats  # of all rows
    products: Floats  # of all rows

    @classmethod
    def of(cls, rows: Floats) -> "Gaps":
        missing, filled = np.isnan(rows), np.nan_to_num(rows)
        lacking = missing.any(axis=1)
        packed = np.packbits(missing[lacking], axis=1)
        _, first, group, counts = np.unique(
            packed, axis=0, return_index=True, return_inverse=True, return_counts=True
        )
        patterns, p = missing[lacking][first], rows.shape[1]
        sizes, kept = patterns.sum(axis=1), np.minimum(counts, p + 1)
        if (kept * sizes * (p + sizes) + sizes**3).sum() > MOST_WORK:
            raise InputError(
                f"The {lacking.sum():,} incomplete rows have {len(counts):,} different sets of "
                "missing values, too many to work through at every step. Use a random sample of "
                'the rows, fewer columns, or missing="drop" (--missing drop).'
            )
        augmented = np.column_stack([filled[lacking], np.ones(len(group))])
        blocks = np.split(augmented[np.argsort(group, kind="stable")], counts.cumsum()[:-1])
        reduced = np.vstack([np.linalg.qr(b, mode="r") if len(b) > p else b for b in blocks])
        return cls(
            np.ascontiguousarray(np.nonzero(patterns)[1]),
            np.append(0, sizes.cumsum()),
            counts.astype(float),
            reduced[:, :p].copy(),
            reduced[:, p].copy(),
            np.append(0, kept.cumsum()),
            len(rows),
            filled.sum(axis=0),
            filled.T @ filled,
        )


class IncompleteRows:
    """Standardised rows, NaN where missing. Without a `mean_prior` the mean is known to be 0."""

    def __init__(self, rows: Floats, mean_prior: tuple[Floats, Floats] | None) -> None:
        self.gaps, self.observed = Gaps.of(rows), (~np.isnan(rows)).sum(axis=0)
        self.mean_prior = np.zeros((0, 0)) if mean_prior is None else np.array(mean_prior)
        self.constant = -0.5 * np.log(2 * np.pi) * self.observed.sum()

    def log_likelihood(self, covariances: Floats) -> Floats:
        return self.constant + self._marginalised(covariances, with_slopes=False)[0]

    def slopes(self, covariances: Floats) -> Floats:
        """d log L / d covariance."""
        return self._marginalised(covariances, with_slopes=True)[1]

    def best_covariance(self) -> Floats:
        """The most likely covariance of any form, by EM (Dempster, Laird & Rubin 1977)."""
        identity = np.eye(len(self.observed))
        covariance, freedom = identity, self.gaps.n - bool(self.mean_prior.size)
        for _ in range(EM_STEPS):
            step = covariance @ self.slopes(covariance[None])[0] @ covariance
            covariance = covariance + (step + step.T) / freedom + EM_RIDGE * identity
        return covariance

    def _marginalised(self, covariances: Floats, with_slopes: bool) -> tuple[Floats, Floats]:
        from marglik.models._factors.marginals import marginalised  # Numba is slow to import.

        covariances = np.ascontiguousarray(covariances)
        return marginalised(covariances, self.mean_prior, with_slopes, *self.gaps)
