"""A prior entry for an unknown number of exchangeable components."""

from collections.abc import Mapping
from numbers import Integral
from typing import Any

import numpy as np
from scipy.special import logsumexp

from marglik.arrays import Floats
from marglik.errors import PriorError

MOST_ATOMS = 1000
# Prior mass above MOST_ATOMS that may be dropped: it moves log Z by a tenth of the default tol.
NEGLIGIBLE_MASS = 1e-3


class Atoms:
    """An unknown number of components, each with the same attributes and the same priors.

    `attributes` maps names to priors. A prior may be a function of the ordinary parameters declared
    before the atoms, and of earlier attributes of the same atom.

    `count` is the prior on the number of atoms: a discrete distribution, an integer, a range (all
    equally likely) or a mapping from count to probability. `min_count` and `max_count` cut it, and
    what remains is renormalised. Zero atoms are allowed. There are at most 1,000.
    """

    def __init__(
        self,
        attributes: Mapping[str, Any],
        count: Any,
        *,
        min_count: int = 0,
        max_count: int | None = None,
    ) -> None:
        if not isinstance(attributes, Mapping) or not attributes:
            raise PriorError(
                "Atoms needs a mapping from attribute names to priors, such as "
                f"{{'x': ml.Uniform(0, 1)}}; got {attributes!r}."
            )
        self.attributes = dict(attributes)
        self.log_count_prior = _log_count_table(count, min_count, max_count)
        allowed = np.flatnonzero(np.isfinite(self.log_count_prior))
        self.min_count, self.max_count = int(allowed[0]), int(allowed[-1])

    @staticmethod
    def bayesys_count(min_atoms: int, max_atoms: int | None, alpha: float) -> dict[int, float]:
        """BayeSys's prior on the count (Skilling 2004), to pass as `count`.

        With `alpha` zero it is uniform. With `alpha` positive the count above `min_atoms` is
        Poisson with mean `alpha`, or binomial when there is a maximum. With `alpha` negative it is
        geometric with ratio |alpha| / (|alpha| + 1). `max_atoms` of None or 0 means no maximum.
        """
        from scipy import stats  # Slow to import, and every run loads this module.

        spare = max_atoms - min_atoms if max_atoms else None
        if min_atoms < 0 or (spare is not None and spare < 0) or not np.isfinite(alpha):
            raise PriorError(
                "bayesys_count needs 0 <= min_atoms <= max_atoms and a finite alpha; got "
                f"{min_atoms}, {max_atoms} and {alpha}."
            )
        if alpha < 0:
            extra = stats.geom(1 / (1 - alpha), loc=-1)
        elif spare is not None:
            uniform = alpha == 0
            extra = (
                stats.randint(0, spare + 1)
                if uniform
                else stats.binom(spare, alpha / (alpha + spare))
            )
        elif alpha > 0:
            extra = stats.poisson(alpha)
        else:
            raise PriorError("A uniform prior on the count (alpha = 0) needs max_atoms.")
        table = np.exp(_log_count_table(extra, 0, spare))
        return {min_atoms + n: float(p) for n, p in enumerate(table) if p > 0}

    def __repr__(self) -> str:
        return f"Atoms({', '.join(self.attributes)}; {self.min_count} to {self.max_count} atoms)"


def _log_count_table(count: Any, low: int, high: int | None) -> Floats:
    """log P(n) for n from 0 to the largest count allowed."""
    for name, limit in (("min_count", low), ("max_count", 0 if high is None else high)):
        if not isinstance(limit, Integral) or not 0 <= int(limit) <= MOST_ATOMS:
            raise PriorError(
                f"{name} must be a whole number from 0 to {MOST_ATOMS}; got {limit!r}."
            )
    counts = np.arange(MOST_ATOMS + 1)
    table = _log_probabilities(count, counts)
    if np.isnan(table).any():
        raise PriorError("The prior on the count of atoms has invalid parameters.")
    if _log_probabilities(count, np.array([-1]))[0] > -np.inf:
        raise PriorError("The prior on the count of atoms allows negative counts.")
    if high is None and logsumexp(table) < np.log1p(-NEGLIGIBLE_MASS):
        raise PriorError(
            f"The prior on the count of atoms puts {-np.expm1(logsumexp(table)):.2g} of its mass "
            f"outside the whole numbers 0 to {MOST_ATOMS}. Give max_count to cut it."
        )
    table[(counts < low) | (counts > (MOST_ATOMS if high is None else high))] = -np.inf
    allowed = np.flatnonzero(np.isfinite(table))
    if not len(allowed):
        raise PriorError(f"The prior on the count of atoms allows no count from {low} to {high}.")
    return table[: allowed[-1] + 1] - logsumexp(table)


def _log_probabilities(count: Any, counts: Any) -> Floats:
    if isinstance(count, Integral):
        count = range(int(count), int(count) + 1)
    with np.errstate(divide="ignore", invalid="ignore"):
        if isinstance(count, range):
            return np.log([(n in count) / max(len(count), 1) for n in counts.tolist()])
        if isinstance(count, Mapping):
            return np.log([count.get(n, 0) / np.sum(list(count.values())) for n in counts.tolist()])
        if hasattr(count, "logpmf") and not getattr(count, "numargs", 0):
            return np.array(count.logpmf(counts), dtype=float)
        if hasattr(count, "log_density") and np.all(getattr(count, "is_discrete", False)):
            return np.array(count.log_density(counts), dtype=float)
    raise PriorError(
        "The count of atoms needs a discrete distribution such as stats.poisson(3), an integer, a "
        f"range or a mapping from count to probability; got {count!r}."
    )
