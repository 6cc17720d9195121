"""Priors, each a map from standard normal latents."""

from marglik.priors.base import Prior
from marglik.priors.continuous import (
    Angle,
    Cauchy,
    Exponential,
    HalfCauchy,
    HalfNormal,
    LogNormal,
    LogUniform,
    Normal,
    Uniform,
)
