"""Priors that a user gives in place of a ready-made model's own."""

from typing import Any

import numpy as np

from marglik.errors import PriorError
from marglik.priors.families.family import Family
from marglik.priors.spaces.joint import named_prior

# A prior that is positive this many standard deviations down is taken to be positive everywhere.
FAR_DOWN = -30.0


def spread_over(name: str, entry: Any, shape: tuple[int, ...]) -> Family:
    """Independent copies of a continuous prior, whose arguments may vary along the last axis."""
    prior = named_prior(name, entry)
    if not isinstance(prior, Family) or prior.is_discrete:
        raise PriorError(f"The prior of {name!r} must be continuous and scalar, not {prior!r}.")
    if prior.shape not in ((), shape[-1:]):
        fits = f"one number, or {shape[-1]}" if shape else "one number"
        raise PriorError(f"The prior of {name!r} must describe {fits}, but it is {prior!r}.")
    return prior if prior.shape == shape else prior.expanded(shape)


def positive_prior(name: str, entry: Any, shape: tuple[int, ...]) -> Family:
    """`spread_over`, for a variance."""
    prior = spread_over(name, entry, shape)
    if (prior.from_latent(np.full((1, prior.n_latent), FAR_DOWN)) < 0).any():
        raise PriorError(
            f"{name!r} is a variance, but its prior {entry!r} allows negative values. "
            "Use a family such as LogNormal, Gamma or InverseGamma."
        )
    return prior
