"""A running importance sampling estimate, in bounded memory."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from marglik.arrays import Floats
from marglik.engines.weighted.cloud import Cloud
from marglik.numerics.weights import log_sum, pareto_k

MOST_KEPT = 30_000
KEPT_FLOATS = 2_000_000
LARGEST_KEPT = 10_000  # enough for the Pareto fit at ten million draws
FINITE_VARIANCE_K = 0.5
LARGEST_TAIL_FACTOR = 5.0


def kept_size(ndim: int) -> int:
    return min(MOST_KEPT, KEPT_FLOATS // ndim)


@dataclass(frozen=True)
class RunningEstimate:
    kept: Cloud
    largest: Floats
    n: int = 0
    n_allowed: int = 0
    log_total: float = -np.inf
    log_total_squared: float = -np.inf
    k: float = np.inf

    @classmethod
    def empty(cls, ndim: int) -> "RunningEstimate":
        return cls(Cloud.empty(ndim), np.empty(0))

    def adding(self, draws: Cloud, rng: np.random.Generator) -> "RunningEstimate":
        allowed = draws.allowed()
        largest = np.sort(np.concatenate([self.largest, allowed.log_w]))[-LARGEST_KEPT:]
        n_allowed = self.n_allowed + len(allowed)
        return RunningEstimate(
            (self.kept + allowed).thinned(kept_size(draws.z.shape[1]), rng),
            largest,
            self.n + len(draws),
            n_allowed,
            float(np.logaddexp(self.log_total, log_sum(allowed.log_w))),
            float(np.logaddexp(self.log_total_squared, log_sum(2 * allowed.log_w))),
            pareto_k(largest, n_allowed),
        )

    @property
    def log_z(self) -> float:
        return self.log_total - float(np.log(max(self.n, 1)))

    @cached_property
    def effective_size(self) -> float:
        if not self.n_allowed:
            return 0.0
        return float(min(max(np.exp(2 * self.log_total - self.log_total_squared), 1), self.n))

    @property
    def variance(self) -> float:
        """Of one draw's weight, relative to their mean."""
        return self.n / self.effective_size - 1 if self.n_allowed else np.inf

    @property
    def sampling_error(self) -> float:
        return float(np.sqrt(self.variance / max(self.n - 1, 1)))

    @property
    def largest_share(self) -> float:
        """How far the largest weight alone raises the estimate."""
        return (
            float(np.exp(self.largest[-1] - self.log_total) - 1 / self.n) if self.n_allowed else 1.0
        )

    @property
    def tail_error(self) -> float:
        """The mass that a Pareto tail of infinite variance leaves beyond the largest weight."""
        if self.k <= FINITE_VARIANCE_K:
            return 0.0
        factor = (2 * self.k - 1) / (1 - self.k) if self.k < 1 else np.inf
        return self.largest_share * min(factor, LARGEST_TAIL_FACTOR)

    @property
    def error(self) -> float:
        return float(np.hypot(self.sampling_error, self.tail_error))
