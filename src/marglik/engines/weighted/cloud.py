"""Weighted latent points with their log likelihoods."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from marglik.arrays import Floats
from marglik.engines.contract import Target
from marglik.numerics.gaussians import LOG_2PI, squared_norm
from marglik.numerics.rows import all_finite, finite_rows
from marglik.numerics.weights import effective_size, resample

COPY_DISCOUNT = 0.25


def log_prior(z: Floats) -> Floats:
    return -0.5 * (squared_norm(z) + z.shape[-1] * LOG_2PI)


@dataclass(frozen=True)
class Cloud:
    z: Floats
    log_l: Floats
    log_w: Floats

    @classmethod
    def evaluate(cls, z: Floats, target: Target) -> "Cloud":
        """A row that is not finite lies outside the prior: it is forbidden and costs no call."""
        if all_finite(z):
            return cls(z, target(z), np.zeros(len(z)))
        inside, log_l = finite_rows(z), np.full(len(z), -np.inf)
        if inside.any():
            log_l[inside] = target(z.compress(inside, axis=0))
        z = z.copy()
        z[~inside] = 0.0
        return cls(z, log_l, np.zeros(len(z)))

    @classmethod
    def empty(cls, ndim: int) -> "Cloud":
        return cls(np.empty((0, ndim)), np.empty(0), np.empty(0))

    def __len__(self) -> int:
        return len(self.z)

    def __getitem__(self, rows: Any) -> "Cloud":
        if not isinstance(rows, np.ndarray):
            return Cloud(self.z[rows], self.log_l[rows], self.log_w[rows])
        rows = np.flatnonzero(rows) if rows.dtype == bool else rows
        # Taking rows is three times as fast as indexing them.
        return Cloud(self.z.take(rows, axis=0), self.log_l[rows], self.log_w[rows])

    def __add__(self, other: "Cloud") -> "Cloud":
        return Cloud(
            np.concatenate([self.z, other.z]),
            np.concatenate([self.log_l, other.log_l]),
            np.concatenate([self.log_w, other.log_w]),
        )

    @cached_property
    def log_p(self) -> Floats:
        """The unnormalised log posterior density of the latents."""
        return self.log_l + log_prior(self.z)

    def allowed(self) -> "Cloud":
        allowed = np.isfinite(self.log_l) & np.isfinite(self.log_w)
        return self if allowed.all() else self[allowed]

    def weighted(self, log_w: Floats | float) -> "Cloud":
        return Cloud(self.z, self.log_l, np.zeros(len(self)) + log_w)

    def counted(self, share: float = 1.0) -> "Cloud":
        """Rescale the weights to sum to the number of independent points that they are worth."""
        weights = np.exp(self.log_w - self.log_w.max())
        scale = share * effective_size(self.log_w) / weights.sum()
        return self.weighted(self.log_w - self.log_w.max() + np.log(scale))

    def distinct(self) -> "Cloud":
        """Merge the copies of a point. They add to its weight, but less than new points would."""
        _, first, group, copies = np.unique(
            self.z.sum(axis=1), return_index=True, return_inverse=True, return_counts=True
        )
        top = self.log_w.max()
        weights = np.bincount(group, np.exp(self.log_w - top)) / copies**COPY_DISCOUNT
        order = first.argsort()
        return self[first[order]].weighted(top + np.log(weights[order]))

    def resampled(self, size: int, rng: np.random.Generator) -> "Cloud":
        return self[rng.permutation(resample(self.log_w, size, rng))].weighted(0.0)

    def subset(self, size: int, rng: np.random.Generator) -> "Cloud":
        """At most `size` rows, whatever their weights."""
        return self if len(self) <= size else self[rng.choice(len(self), size, replace=False)]

    def thinned(self, size: int, rng: np.random.Generator) -> "Cloud":
        """At most `size` distinct rows whose weighted sums are unbiased for the whole cloud's.

        Priority sampling (Duffield, Lund & Thorup 2007): heavy rows keep their own weights.
        """
        if len(self) <= size:
            return self
        priority = self.log_w + rng.standard_exponential(len(self))
        order = np.argpartition(-priority, size)
        kept = self[np.sort(order[:size])]
        return kept.weighted(np.maximum(kept.log_w, priority[order[size]]))
