"""A library's log likelihood, with its stand-ins divided out and its overflows made safe."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from marglik.arrays import Floats, Values
from marglik.interop.translation.stand_ins import stand_in_score
from marglik.priors.prior import Prior
from marglik.verdict import Caveat

# Deterministics such as one mean for each observation would swamp the summary and the memory.
LARGEST_DERIVED = 100
# Posterior draws are nudged by this share of the gap between two others, to find nearby overflow.
NUDGE, NUDGED_DRAWS = 0.2, 600
# Less than this lies too far out to move log Z by a typical tolerance.
HARMLESS_SHARE = 0.004

UNDEFINED_NEARBY = Caveat(
    "likelihood_undefined",
    "The likelihood is NaN or +inf right beside the posterior. Those points were counted as "
    "impossible, so log Z may be too low.",
    "Keep each argument valid with a prior that respects its range, or write the term that "
    "overflows in a stable form.",
)


@dataclass(frozen=True)
class Likelihood:
    """`log_terms` takes a batch, and includes the true priors of the variables with stand-ins."""

    log_terms: Callable[[Values], Floats]
    stand_ins: Mapping[str, Prior]

    def __call__(self, p: Values) -> Floats:
        # Far from the data, densities such as a truncated one overflow. The libraries' own
        # samplers reject those points, and `Review` makes sure that they do not matter.
        log_l = self.log_terms(p)
        for name, prior in self.stand_ins.items():
            log_l = log_l - prior.log_density(p[name])
        return np.where(log_l < np.inf, log_l, -np.inf)

    def gradient_from(self, of_terms: Callable[[Values], Values] | None) -> Any:
        """The gradient of this function, from that of `log_terms` if there is one."""
        return None if of_terms is None else partial(self._gradient, of_terms)

    def _gradient(self, of_terms: Callable[[Values], Values], p: Values) -> Values:
        slopes = of_terms(p)
        for name, prior in self.stand_ins.items():
            slopes[name] = slopes.get(name, 0.0) - stand_in_score(prior, p[name])
        return slopes


@dataclass(frozen=True)
class Review:
    """Withholds trust from a posterior that borders on points where the likelihood is undefined."""

    space: Any
    likelihood: Likelihood
    constraint: Callable[[Values], Any] | None = None

    def __call__(self, result: Any) -> list[Caveat]:
        if not self.space.ndim:
            return []
        rng = np.random.default_rng(0)
        latent = self.space.to_latent(result.draws(NUDGED_DRAWS, rng), rng)
        latent = latent[np.isfinite(latent).all(axis=1)]
        if not len(latent):
            return []
        values = self.space.values(
            latent + NUDGE * (rng.permutation(latent) - rng.permutation(latent))
        )
        with np.errstate(all="ignore"):
            undefined = ~(self.likelihood.log_terms(values) < np.inf)
        if self.constraint is not None:
            undefined &= self.constraint(values)
        return [UNDEFINED_NEARBY] if undefined.mean() > HARMLESS_SHARE else []
