"""Each group's log likelihood as a function of its effects, at fixed coefficients.

Effects are (q, batch, groups), and linear predictors (batch, row in group, group). Where only the
intercept varies, exp(eta + effect) is a product, which spares two families an exp for each row at
each node.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from marglik.arrays import Floats, Ints
from marglik.models._regression.links import Link, Logistic, Poisson

# The product of so many rows' factors overflows only where their log odds average 22.
ROWS_A_PRODUCT = 32


@dataclass
class Bucket:
    """Groups of about one size. The last two axes of each array are (row in group, group)."""

    groups: Ints
    columns: Floats  # (k, rows * groups): what each parameter adds to the linear predictor
    offset: Floats
    y: Floats
    weights: Floats
    effects: Floats  # (q, rows, groups)
    start: Floats  # (q, groups): where the search for each mode begins

    @cached_property
    def weighted(self) -> Floats:
        return self.effects * self.weights

    @cached_property
    def pairs(self) -> Floats:
        return self.weighted[:, None] * self.effects

    @cached_property
    def reach(self) -> Floats:
        """(q, groups): the most that a unit of each effect adds to a linear predictor."""
        return np.abs(self.effects).max(axis=1)

    @cached_property
    def has_only_intercepts(self) -> bool:
        return len(self.effects) == 1 and bool((self.effects == 1).all())

    @cached_property
    def has_single_rows(self) -> bool:
        return bool(np.isin(self.weights, (0, 1)).all())


class Sums:
    def __init__(self, bucket: Bucket, link: Link, eta: Floats) -> None:
        self.bucket, self.link, self.eta = bucket, link, eta

    def log_likelihoods(self, effects: Floats) -> Floats:
        terms = self.link.log_terms(self._predictor(effects), self.bucket.y)
        return np.einsum("prg,rg->pg", terms, self.bucket.weights)

    def slope_and_curvature(self, effects: Floats) -> tuple[Floats, Floats]:
        slope, weight = self.link.slope_and_weight(self._predictor(effects), self.bucket.y)
        return (
            np.einsum("prg,arg->apg", slope, self.bucket.weighted),
            np.einsum("prg,abrg->abpg", weight, self.bucket.pairs),
        )

    def _predictor(self, effects: Floats) -> Floats:
        eta = self.eta
        for effect, column in zip(effects, self.bucket.effects, strict=True):
            eta = eta + effect[:, None] * column
        return eta


class _Canonical(Sums):
    """Under a canonical link, the response enters only through y * eta."""

    def __init__(self, bucket: Bucket, link: Link, eta: Floats) -> None:
        super().__init__(bucket, link, eta)
        weighted = bucket.weights * bucket.y
        self.linear, self.total = np.einsum("prg,rg->pg", eta, weighted), weighted.sum(axis=0)


class _PoissonSums(_Canonical):
    @cached_property
    def _expected(self) -> Floats:
        return np.einsum("prg,rg->pg", np.exp(self.eta), self.bucket.weights)

    def log_likelihoods(self, effects: Floats) -> Floats:
        return self.linear + self.total * effects[0] - self._expected * np.exp(effects[0])

    def slope_and_curvature(self, effects: Floats) -> tuple[Floats, Floats]:
        expected = self._expected * np.exp(effects)
        return self.total - expected, expected[None]


class _LogisticSums(_Canonical):
    @cached_property
    def _odds(self) -> Floats:
        return np.exp(self.eta) * (self.bucket.weights > 0)

    def log_likelihoods(self, effects: Floats) -> Floats:
        factors = self._factors(effects)
        if self.bucket.has_single_rows:
            starts = range(0, factors.shape[1], ROWS_A_PRODUCT)
            logs = sum(np.log(factors[:, at : at + ROWS_A_PRODUCT].prod(axis=1)) for at in starts)
        else:
            logs = np.einsum("prg,rg->pg", np.log(factors), self.bucket.weights)
        found = self.linear + self.total * effects[0] - logs
        is_finite = np.isfinite(found)
        return (
            found
            if is_finite.all()
            else np.where(is_finite, found, super().log_likelihoods(effects))
        )

    def slope_and_curvature(self, effects: Floats) -> tuple[Floats, Floats]:
        miss, weights = 1 / self._factors(effects), self.bucket.weights
        misses = np.einsum("prg,rg->pg", miss, weights)
        curvature = misses - np.einsum("prg,rg->pg", np.square(miss, out=miss), weights)
        return (self.total - weights.sum(axis=0) + misses)[None], curvature[None, None]

    def _factors(self, effects: Floats) -> Floats:
        factors = self._odds * np.exp(effects[0])[:, None]
        factors += 1
        return factors


def sums_for(bucket: Bucket, link: Link, eta: Floats) -> Sums:
    quick: dict[type, type[Sums]] = {Logistic: _LogisticSums, Poisson: _PoissonSums}
    return (quick.get(type(link), Sums) if bucket.has_only_intercepts else Sums)(bucket, link, eta)
