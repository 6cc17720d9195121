"""Weighted sums of P(D | w) over nodes w, for all data sets D at once."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from marglik.arrays import Bools, Floats, Ints

REPLICATES = 10
# Above this relative error a few nodes carry an estimate, and their scatter says too little.
UNRESOLVED = 0.05
# No node lies further out than this many prior sd; the prior mass beyond is part of every error.
REACH, MASS_BEYOND_REACH = 12.0, 1e-29

SUMMING_ERROR = 1e-14
# Arrays for one block of nodes hold about this many numbers, so that they stay in cache.
BLOCK_NUMBERS = 2**17


class Integrand(Protocol):
    """P(D | w) for every data set, with w given by `ndim` standard normal latents."""

    @property
    def ndim(self) -> int: ...

    @property
    def n_data_sets(self) -> int: ...

    @property
    def node_cost(self) -> float:
        """Rough nanoseconds a node. Budgets use no clock, so that a seed fixes the bits."""

    @property
    def block_size(self) -> int:
        """How many nodes to take at a time."""

    def factors(self, latent: Floats) -> tuple[Floats, Floats]:
        """New (a, n) and (b, n) arrays: P(data set i b + j | node s) = left[i, s] right[j, s]."""

    def log_probability(self, latent: Floats, data_set: int) -> Floats:
        """log P(D | w) of one data set at each node."""


@dataclass(frozen=True)
class Integral:
    """Independent estimates of every evidence, one a row, and the standard error of their mean."""

    replicates: Floats
    error: Floats

    @classmethod
    def from_replicates(cls, replicates: Floats, node_mass: float) -> "Integral":
        scatter = replicates.std(axis=0, ddof=1) / np.sqrt(len(replicates))
        return cls.guarded(replicates, scatter, node_mass)

    @classmethod
    def guarded(cls, replicates: Floats, error: Floats, node_mass: float) -> "Integral":
        """Widen unresolved errors by `node_mass`, the prior mass that may hide between nodes.

        As P(D | w) <= 1, that is also the most evidence that may hide there.
        """
        value = replicates.mean(axis=0)
        error = error + SUMMING_ERROR * value + MASS_BEYOND_REACH
        return cls(replicates, error + node_mass * (error >= UNRESOLVED * value))

    @property
    def value(self) -> Floats:
        return self.replicates.mean(axis=0)

    def take(self, data_sets: Ints) -> "Integral":
        return Integral(self.replicates[:, data_sets], self.error[data_sets])

    def within(self, tol: float) -> Bools:
        return self.error <= tol * self.value


def weighted_sum(integrand: Integrand, latent: Floats, weights: Floats) -> Floats:
    total = np.zeros(integrand.n_data_sets)
    for start in range(0, len(latent), integrand.block_size):
        block = slice(start, start + integrand.block_size)
        left, right = integrand.factors(latent[block])
        left *= weights[block]
        total += (left @ right.T).ravel()
    return total


def sum_and_squares(integrand: Integrand, latent: Floats, weights: Floats | None = None) -> Floats:
    """Two rows: the sums of weight x P(D | w), and of its square."""
    totals = np.zeros((2, integrand.n_data_sets))
    for start in range(0, len(latent), integrand.block_size):
        block = slice(start, start + integrand.block_size)
        left, right = integrand.factors(latent[block])
        if weights is not None:
            left *= weights[block]
        totals[0] += (left @ right.T).ravel()
        totals[1] += (np.square(left, out=left) @ np.square(right, out=right).T).ravel()
    return totals
